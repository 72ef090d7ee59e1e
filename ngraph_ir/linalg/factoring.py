"""Matrices as products of factors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from ngraph_ir.linalg.operands import matrix_axes, result_dtype, stacked
from ngraph_ir.op_graph.axes import AxesPick, Axis, AxisPick
from ngraph_ir.op_graph.constructor import Tags, constructor, require_keywords
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.linalg.factors import eigh_factors, qr_factors, svd_factors
from ngraph_ir.op_graph.linalg.matrix_ops import SymmetricPart, ordered
from ngraph_ir.op_graph.linalg.triangular import Cholesky
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.origin import Origin, current_origin


def _symmetric(a: Op) -> Op:
    return Op(SymmetricPart(a.axes[-2:]), a)


@constructor
def cholesky(a: Op, axes: AxesPick, **_: Unpack[Tags]) -> Op:
    """The lower triangle `l`, with the axes of `a`, for which `l` times its transpose is `a`.

    It takes the mean of `a` and its transpose, and raises `LinAlgError` unless that is positive
    definite.
    """
    pair, dtype = matrix_axes(a, axes), result_dtype(a)
    lower = Op(Cholesky(a.axes - pair), _symmetric(stacked(a, pair, dtype)))
    return converted(ordered(lower, a.axes), dtype)


def _factors(
    function: str,
    decompose: Callable[[Op, Axis], list[Op]],
    a: Op,
    axes: AxesPick,
    new_axis: AxisPick,
    tags: Tags,
) -> list[Op]:
    """`name` goes to the first factor."""
    require_keywords(function, tags, ("new_axis", "name", "metadata"))
    outer = current_origin()
    with Origin(outer.line, {**outer.metadata, **(tags.get("metadata") or {})}):
        pair, dtype = matrix_axes(a, axes), result_dtype(a)
        inner = new_axis if isinstance(new_axis, Axis) else Axis(name=new_axis)
        if inner in a.axes:
            raise AxisError.at_source(
                f"cannot join the factors by the axis {inner.name!r}: the operand already has it",
                [a],
                "give another name as new_axis",
            )
        factors = [converted(x, dtype) for x in decompose(stacked(a, pair, dtype), inner)]
    if (name := tags.get("name")) is not None:
        factors[0].name = name
    return factors


@intercepted
def eigh(a: Op, axes: AxesPick, new_axis: AxisPick = "k", **tags: Unpack[Tags]) -> tuple[Op, Op]:
    """The ascending eigenvalues along `k`, and the unit eigenvectors along `(i, k)`.

    `axes` is `(i, j)`, and `k` is `new_axis`. It takes the mean of `a` and its transpose.
    """
    values, vectors = _factors(
        "eigh", lambda a, inner: eigh_factors(_symmetric(a), inner), a, axes, new_axis, tags
    )
    return values, vectors


@intercepted
def svd(a: Op, axes: AxesPick, new_axis: AxisPick = "k", **tags: Unpack[Tags]) -> tuple[Op, Op, Op]:
    """`u` along `(i, k)`, the descending `s` along `k`, and `v` along `(k, j)`.

    `axes` is `(i, j)`, and `k` is `new_axis`, as long as the shorter of them. `a` is
    `dot(u * s, v, k)`.
    """
    left, values, right = _factors("svd", svd_factors, a, axes, new_axis, tags)
    return left, values, right


@intercepted
def qr(a: Op, axes: AxesPick, new_axis: AxisPick = "k", **tags: Unpack[Tags]) -> tuple[Op, Op]:
    """`q` with orthonormal columns along `(i, k)`, and the upper triangle `r` along `(k, j)`.

    `axes` is `(i, j)`, and `k` is `new_axis`, as long as the shorter of them. `a` is
    `dot(q, r, k)`.
    """
    q, r = _factors("qr", qr_factors, a, axes, new_axis, tags)
    return q, r
