"""Fourier transforms along a named axis. A complex tensor is a pair, `(real, imaginary)`."""

from __future__ import annotations

import operator
from typing import Literal, TypeAlias, Unpack, get_args

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis, AxisPick, DerivedAxis, renamed_axis
from ngraph_ir.op_graph.constructor import Tags, constructor, require_keywords
from ngraph_ir.op_graph.errors import AxisError, GraphError, did_you_mean
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.lengths import Span, Total
from ngraph_ir.op_graph.matching import joint_axes, pick_axis
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import SQRT
from ngraph_ir.op_graph.ops.fourier import Fourier, Kind, fitted, joined, one_side, parted
from ngraph_ir.op_graph.ops.leaves import Size
from ngraph_ir.op_graph.ops.operands import arithmetic_dtype, converted, operand_as, valued
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.origin import Origin, current_origin

__all__ = ["fft", "ifft", "irfft", "rfft"]

Complex: TypeAlias = "tuple[Operand, Operand] | Op"
Norm = Literal["backward", "ortho", "forward"]


@intercepted
def fft(
    x: Complex,
    axis: AxisPick,
    n: int | Axis | None = None,
    norm: Norm | None = "backward",
    **tags: Unpack[Tags],
) -> tuple[Op, Op]:
    """The discrete Fourier transform of a pair, or of a real tensor, along `axis`.

    With `n`, a length or an axis of that length, `x` is first cut short or padded with zeros.
    `norm` says which direction divides by the length; with "ortho" both divide by its root.
    """
    return _pair("fft", x, axis, n, norm, tags)


@intercepted
def ifft(
    x: Complex,
    axis: AxisPick,
    n: int | Axis | None = None,
    norm: Norm | None = "backward",
    **tags: Unpack[Tags],
) -> tuple[Op, Op]:
    """The inverse of `fft`."""
    return _pair("ifft", x, axis, n, norm, tags)


@intercepted
def rfft(
    x: Op,
    axis: AxisPick,
    n: int | Axis | None = None,
    norm: Norm | None = "backward",
    **tags: Unpack[Tags],
) -> tuple[Op, Op]:
    """The first `n // 2 + 1` frequencies of the `fft` of a real tensor."""
    if isinstance(x, tuple | list):
        raise GraphError.at_source(
            "rfft takes a real tensor, not a pair", hint="ng.fft.fft takes (real, imaginary)"
        )
    return _pair("rfft", x, axis, n, norm, tags)


@constructor
def irfft(
    x: Complex,
    axis: AxisPick,
    n: int | Axis | None = None,
    norm: Norm | None = "backward",
    **_: Unpack[Tags],
) -> Op:
    """The real tensor of length `n` whose `rfft` is `x`.

    For m frequencies `n` is by default `2 * (m - 1)`, so an odd length has to be given.
    """
    return _transform("irfft", x, axis, n, norm)[0]


def _pair(
    kind: Kind, x: Complex, axis: AxisPick, n: int | Axis | None, norm: Norm | None, tags: Tags
) -> tuple[Op, Op]:
    require_keywords(kind, tags, ["x", "axis", "n", "norm", *Tags.__annotations__])
    outer = current_origin()
    with Origin(outer.line, {**outer.metadata, **(tags.get("metadata") or {})}):
        real, imaginary = _transform(kind, x, axis, n, norm)
    if (name := tags.get("name")) is not None:
        real.name, imaginary.name = name, f"{name}_imaginary"
    return real, imaginary


def _transform(
    kind: Kind, x: Complex, axis: AxisPick, n: int | Axis | None, norm: Norm | None
) -> list[Op]:
    if norm not in (None, *get_args(Norm)):
        raise GraphError.at_source(
            f"unknown norm {norm!r}", hint=did_you_mean(str(norm), get_args(Norm))
        )
    if isinstance(axis, Op):
        raise GraphError.at_source(
            f"{kind} takes an axis after its operand, not an op",
            hint=f"the parts go in as one pair, as in ng.fft.{kind}((real, imaginary), axis)",
        )
    given = _parts(x)
    dtype = dtypes.as_float(arithmetic_dtype(given))
    parts = [operand_as(part, dtypes.widened(dtype)) for part in given]
    axes = joint_axes(f"take the {kind}", parts)
    along = pick_axis(broadcast_to(parts[0], axes), axis, f"take the {kind} along")
    parts = [broadcast_to(part, (axes - along) + along) for part in parts]

    signal = _signal(kind, along, n)
    operand = parts[0] if kind == "rfft" else joined(*parts)
    if n is not None:
        operand = fitted(operand, one_side(signal) if kind == "irfft" else signal)
    result = _normalised(Op(Fourier(kind, signal), operand), signal, kind, norm)
    made = result.axes[result.axes.index(along)]
    order = Axes(made if own == along else own for own in axes)
    results = [result] if kind == "irfft" else parted(result)
    return [converted(broadcast_to(part, order), dtype) for part in results]


def _parts(x: Complex) -> list[Operand]:
    if not isinstance(x, tuple | list):
        return [valued(x), 0]
    if len(x) != 2:
        raise GraphError.at_source(f"a complex tensor is (real, imaginary), not {len(x)} parts")
    return list(x)


def _signal(kind: Kind, along: Axis, n: int | Axis | None) -> Axis:
    if isinstance(n, Axis):
        return n if n == along else renamed_axis(n, along)
    if n is None and kind == "irfft":
        paired = DerivedAxis(along, Span(1), [along])
        return DerivedAxis(along, Total(), [paired, paired])
    if n is None:
        return along
    if not hasattr(n, "__index__") or n < 1:
        raise AxisError.at_source(f"n is a whole number from 1 up, or an Axis, not {n!r}")
    return DerivedAxis(along, Total(operator.index(n)), ())


def _normalised(x: Op, signal: Axis, kind: Kind, norm: Norm | None) -> Op:
    length = converted(Op(Size(Axes(signal))), x.dtype)
    if norm == "ortho":
        return x / SQRT(length)
    return x / length if (norm == "forward") == (kind in ("fft", "rfft")) else x
