"""NumPy's positional rules, in named axes. The axis `POS_k` is k places from the end.

Each function here reads its operands by position, whatever their axes are called, and gives an
op whose axes are `POS_{rank-1}`, ..., `POS_0`. A length that is unset is taken not to be 1.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.errors import AxisError, IncompatibleAxesError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import dot
from ngraph_ir.op_graph.ops.slicing import tensor_slice
from ngraph_ir.op_graph.ops.views import broadcast_to, with_names

Shape: TypeAlias = int | Iterable[int | None]
Dimensions: TypeAlias = int | Iterable[int] | None


def position_names(rank: int) -> tuple[str, ...]:
    return tuple([f"POS_{k}" for k in reversed(range(rank))])


def shape_axes(shape: Shape) -> Axes:
    """New axes for a shape, in which None leaves a length unset."""
    lengths = list(shape) if isinstance(shape, Iterable) else [shape]
    return Axes(map(Axis, lengths, position_names(len(lengths))))


def by_position(x: Op) -> Op:
    """`x` with its axes named after their positions."""
    return _named(x, position_names(len(x.axes)))


def _named(x: Op, names: Sequence[str]) -> Op:
    return x if x.axes.names == tuple(names) else with_names(x, names)


def axis_at(x: Op, dimension: int) -> Axis:
    """The axis at a position, which counts from the end if it is negative."""
    rank = len(x.axes)
    if not -rank <= operator.index(dimension) < rank:
        raise AxisError.at_source(f"there is no dimension {dimension} in a rank of {rank}", [x])
    return x.axes[operator.index(dimension)]


def axes_at(x: Op, dimensions: Dimensions) -> Axes:
    """The axes at one position or several; None stands for all."""
    if dimensions is None:
        return x.axes
    listed = list(dimensions) if isinstance(dimensions, Iterable) else [dimensions]
    axes = [axis_at(x, dimension) for dimension in listed]
    if len(set(axes)) < len(axes):
        raise AxisError.at_source(f"a dimension is repeated in {listed}", [x])
    return Axes(axes)


def stretchable(operands: Sequence[Op], skip: int = 0) -> list[Op]:
    """The operands by position, each without the axes of length 1 that another one stretches.

    Broadcasting by name then does what NumPy's does. The last `skip` dimensions are left alone.
    """
    operands = [by_position(x) for x in operands]
    stretched: dict[Axis, Axis] = {}
    for x in operands:
        for axis in x.axes[: max(len(x.axes) - skip, 0)]:
            if _is_single(axis):
                continue
            if axis not in stretched or not stretched[axis]._is_set:
                stretched[axis] = axis
            elif axis._differs(stretched[axis]):
                shapes = " and ".join(str(each.axes.lengths) for each in operands)
                raise IncompatibleAxesError.at_source(
                    f"cannot broadcast the shapes {shapes}",
                    operands,
                    "counted from the end, lengths must be equal or 1",
                )

    def squeezed(x: Op) -> Op:
        items = [0 if axis in stretched and _is_single(axis) else slice(None) for axis in x.axes]
        return tensor_slice(x, items) if 0 in items else x

    return [squeezed(x) for x in operands]


def _is_single(axis: Axis) -> bool:
    return axis._is_set and not axis._differs(1)


def _in_position_order(x: Op) -> Op:
    return broadcast_to(x, Axes(x.axes[x.axes.index(name)] for name in position_names(len(x.axes))))


def elementwise(function: Callable[..., Op], *operands: Any) -> Op:
    """`function` of ops and numbers, with NumPy's broadcasting."""
    aligned = iter(stretchable([x for x in operands if isinstance(x, Op)]))
    return _in_position_order(
        function(*(next(aligned) if isinstance(x, Op) else x for x in operands))
    )


def reduction(function: Callable[..., Op], x: Op, dimensions: Dimensions, keep_dims: bool) -> Op:
    """`function(x, reduction_axes)` over dimensions, which `keep_dims` leaves with length 1."""
    x = by_position(x)
    over = axes_at(x, dimensions)
    result = function(x, over)
    if keep_dims:
        return broadcast_to(result, Axes(Axis(1, a.name) if a in over else a for a in x.axes))
    return by_position(result)


def matrix_product(a: Op, b: Op, transpose_a: bool = False, transpose_b: bool = False) -> Op:
    """`np.matmul`: leading dimensions broadcast, and a vector's missing dimension is left out."""
    if not (a.axes and b.axes):
        raise AxisError.at_source("cannot take the matrix product of a scalar", [a, b])
    left, right = stretchable([a, b], skip=2)
    left = _with_roles(left, len(a.axes), ("inner", "row") if transpose_a else ("row", "inner"))
    right = _with_roles(
        right, len(b.axes), ("column", "inner") if transpose_b else ("inner", "column")
    )
    inner = [x.axes[x.axes.index("inner")] for x in (left, right)]
    if inner[0]._differs(inner[1]):
        raise IncompatibleAxesError.at_source(
            f"cannot take the matrix product of the shapes {a.axes.lengths} and "
            f"{b.axes.lengths}: the inner lengths are {inner[0].length} and {inner[1].length}",
            [a, b],
            "transpose_a and transpose_b swap an operand's last two dimensions",
        )
    product = dot(left, right, "inner")
    order = (*position_names(max(len(a.axes), len(b.axes)))[:-2], "row", "column")
    axes = Axes(axis for name in order for axis in product.axes.find_by_name(name))
    return by_position(broadcast_to(product, axes))


def _with_roles(x: Op, rank: int, roles: tuple[str, str]) -> Op:
    return _named(x, ["inner"] if rank == 1 else [*x.axes.names[:-2], *roles])
