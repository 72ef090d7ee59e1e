"""Where an op's named axes lie among the dimensions of an ONNX tensor.

Renaming, reordering and repeating change only this record. Data moves when a node needs it to.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ngraph_ir.onnx_export.nodes import Tensor
from ngraph_ir.onnx_export.shaping import Shaper
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.symbolic import Length, product

Dims: TypeAlias = "Sequence[Axis | None]"
# For each dimension, the axes that are merged into it.
Groups: TypeAlias = Sequence[Sequence[Axis]]


@dataclass(frozen=True)
class Value:
    """`dims` has None for a dimension of length 1. The value repeats along its other `axes`."""

    tensor: Tensor
    dims: tuple[Axis | None, ...]
    axes: Axes

    @property
    def stored(self) -> list[Axis]:
        return [axis for axis in self.dims if axis]

    def length(self, axis: Axis) -> Length:
        if axis in self.dims:
            return self.tensor.shape[self.dims.index(axis)]
        return self.axes[self.axes.index(axis)]._length

    def in_order(self, axes: Iterable[Axis]) -> list[Axis]:
        """As they are stored. Those that are not come first."""
        return sorted(axes, key=lambda axis: self.dims.index(axis) if axis in self.dims else -1)


def placed(tensor: Tensor, dims: Dims, axes: Axes) -> Value:
    pairs = zip(dims, tensor.shape, strict=True)
    return Value(tensor, tuple(None if length == 1 else axis for axis, length in pairs), axes)


def singly(dims: Dims) -> list[list[Axis]]:
    return [[axis] if axis else [] for axis in dims]


def completed(dims: Dims, wanted: Iterable[Axis], order: Axes) -> list[Axis | None]:
    """`dims` with each of `wanted` that they lack, before the axis that follows it in `order`."""
    result, missing, at = list(dims), set(wanted) - set(dims), len(dims)
    for axis in reversed(order):
        if axis in missing:
            result.insert(at, axis)
        elif axis in result:
            at = result.index(axis)
    return result


def whole_dims(value: Value, axes: Iterable[Axis] | None = None) -> list[Axis | None]:
    """Its dimensions, with those of `axes`, by default all, along which it only repeats."""
    wanted = [axis for axis in (value.axes if axes is None else axes) if value.length(axis) != 1]
    return completed(value.dims, wanted, value.axes)


def arranged(b: Shaper, value: Value, groups: Groups, repeats: bool = True) -> Tensor:
    """A tensor with these dimensions. Unless it `repeats`, one that is not stored has length 1."""
    x, dims = value.tensor, value.dims
    groups = [group if repeats or any(a in dims for a in group) else () for group in groups]
    flat = [axis for group in groups for axis in group]
    order = [dims.index(axis) for axis in flat if axis in dims]
    if order != sorted(order):
        moved = iter(order)
        x = b.transpose(x, [next(moved) if axis else at for at, axis in enumerate(dims)])
    if any(axis not in dims and value.length(axis) != 1 for axis in flat):
        x = b.reshape(x, [value.length(axis) if axis in dims else 1 for axis in flat])
        x = b.expand(x, [value.length(axis) for axis in flat])
    return b.reshape(x, [product(map(value.length, group)) for group in groups])


def aligned(b: Shaper, value: Value, dims: Dims) -> Tensor:
    """An operand that ONNX broadcasts to `dims`."""
    first = next((at for at, axis in enumerate(dims) if axis and axis in value.dims), len(dims))
    is_ready = value.dims == tuple(axis if axis in value.dims else None for axis in dims)
    if is_ready and not value.tensor.is_weight:
        return value.tensor
    return arranged(b, value, singly(dims[first:]), repeats=False)


def ungrouped(b: Shaper, x: Tensor, groups: Groups, axes: Axes) -> Value:
    """The value on `axes` of a tensor in which some of them are merged."""
    dims: list[Axis | None] = []
    shape: list[Length] = []
    for group, length in zip(groups, x.shape, strict=True):
        parts = [own for own in (axes[axes.index(axis)] for axis in group) if own._length != 1]
        dims += parts or [None]
        shape += [axis._length for axis in parts] if len(parts) > 1 else [length if parts else 1]
    return placed(b.reshape(x, shape), dims, axes)
