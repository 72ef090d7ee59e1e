"""From a user's tensors and names to the layouts and the types that LAPACK takes."""

from __future__ import annotations

from collections.abc import Iterable

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, AxesPick, Axis
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.linalg.matrix_ops import ordered
from ngraph_ir.op_graph.matching import pick_axes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import common_dtype, converted, valued


def matrix_axes(a: Op, axes: AxesPick) -> Axes:
    """Its rows and its columns."""
    if not isinstance(a, Op) or isinstance(axes, Op):
        raise TypeError(
            f"expected a tensor and the names of its matrix, such as ('i', 'j'), not "
            f"{type(a).__name__} and {type(axes).__name__}; ng.tensor names the axes of an array"
        )
    is_ordered = isinstance(axes, Iterable) and not isinstance(axes, set | frozenset)
    pair = pick_axes(valued(a), axes, "take a matrix along") if is_ordered else Axes()
    if len(pair) != 2:
        raise AxisError.at_source(
            f"a matrix is a pair of axes, its rows and its columns, not {axes!r}",
            [a],
            "name both, as in ('i', 'j')",
        )
    return pair


def result_dtype(*operands: Op) -> DType:
    return dtypes.as_float(common_dtype([valued(x) for x in operands]))


def stacked(a: Op, pair: Iterable[Axis], result: DType) -> Op:
    """`a` with `pair` last, in the type in which a result of that type is computed."""
    last = Axes(pair)
    return ordered(converted(a, dtypes.widened(result)), (a.axes - last) + last)
