"""Writes to tensors, and the ops that order them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.errors import GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.matching import require_within
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.leaves import constant, shape_hint
from ngraph_ir.op_graph.ops.operands import as_op, operand_as, refuse_bool, valued
from ngraph_ir.op_graph.ops.slicing import Items, Slice, Update, sliced_axes
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, relabelled
from ngraph_ir.op_graph.primitive import IDENTITY, Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class Assign(Primitive):
    """Of (tensor, value): write to the tensor, or to the slice of it that `path` leads to."""

    path: tuple[Items, ...]

    has_value = False
    saved_as = SavedForm("assign", path=tuple[Items, ...])

    @property
    def is_partial(self) -> bool:
        return bool(self.path)

    def result_type(self, *args: Op) -> TensorType:
        target, value = args
        if target._storage_kind is None and target.axes._counts:
            raise GraphError.at_source(
                "cannot assign to a part that a mask or a computed bound selects",
                [target],
                "assign to the whole, as in ng.assign(x, ng.where(mask, value, x))",
            )
        if target._storage_kind is None:
            raise GraphError.at_source(
                f"cannot assign to this {target._primitive.label}",
                [target],
                "assign to a variable, persistent tensor, placeholder or temporary, "
                "or to a slice of one",
            )
        require_within(value, self.window(target), "assign", args)
        return NO_AXES, target.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(), Argument(op.dtype)]

    def window(self, target: Op) -> Axes:
        """The axes of what is written."""
        axes = target.axes
        for items in self.path:
            axes = sliced_axes(target, axes, items)
        return axes

    def written(self, axes: Axes, value: Op, old: Op | None = None) -> Op:
        """The tensor after the write, in pure ops. Only a write to a slice needs the old value."""
        if old is None:
            return Op(Broadcast(axes), value)
        enclosing = [old]
        for items in self.path[:-1]:
            enclosing.append(Op(Slice(items), enclosing[-1]))
        for base, items in zip(reversed(enclosing), reversed(self.path), strict=True):
            value = Op(Update(items), base, value)
        return value


class AssignWhere(Assign):
    """Of (tensor, mask, value): what a loop or a branch has written, and to which elements."""

    saved_as = SavedForm("assign_where", path=tuple[Items, ...])

    @property
    def is_partial(self) -> bool:
        return True

    def result_type(self, *args: Op) -> TensorType:
        return super().result_type(args[0], args[2])

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(), Argument(), Argument(op.dtype)]


class DoAll(Primitive):
    has_value = False
    saved_as = SavedForm("doall")

    def result_type(self, *args: Op) -> TensorType:
        return NO_AXES, dtypes.FLOAT32


@dataclass(frozen=True, eq=False)
class Sequential(Primitive):
    has_value: bool

    saved_as = SavedForm("sequential", has_value=bool)

    def result_type(self, *args: Op) -> TensorType:
        return args[-1].axes, args[-1].dtype

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return dy if position == len(args) - 1 else None


@constructor
def assign(lvalue: Op, rvalue: Any, **_: Unpack[Tags]) -> Op:
    """Write `rvalue` to a tensor or a slice of one. Ops broadcast by name, arrays by position."""
    refuse_bool(rvalue)
    target = window = valued(lvalue)
    value = operand_as(
        rvalue if isinstance(rvalue, Op) else _positional(rvalue, window), window.dtype
    )
    path: list[Items] = []
    is_relabelled = False
    while isinstance(target._primitive, Slice) or _is_relabelled_slice(target):
        if isinstance(target._primitive, Slice):
            path.insert(0, target._primitive.items)
        else:
            is_relabelled = True
        target = target.args[0]
    write = Assign(tuple(path))
    if is_relabelled:
        require_within(value, window.axes, "assign", [window, value])
        value = relabelled(Op(Broadcast(window.axes), value), write.window(target))
    return Op(write, target, value)


def _is_relabelled_slice(op: Op) -> bool:
    return isinstance(op._primitive, Relabel) and isinstance(op.args[0]._primitive, Slice)


def _positional(value: Any, target: Op) -> Op:
    """An array as a constant on the target's trailing axes; a dimension of 1 is repeated."""
    array = dtypes.as_array(value)
    trailing = target.axes[len(target.axes) - array.ndim :] if array.ndim else NO_AXES
    if array.ndim > len(target.axes):
        raise IncompatibleAxesError.at_source(
            f"cannot assign an array of shape {array.shape}",
            [target],
            shape_hint(array.shape, target.axes),
        )
    axes = Axes(axis for axis, length in zip(trailing, array.shape, strict=True) if length != 1)
    return constant(array.squeeze(), axes, target.dtype)


@constructor
def fill(x: Op, scalar: Operand, **_: Unpack[Tags]) -> Op:
    """Write one value to every element of a tensor, or of a slice of one."""
    if scalar.axes if isinstance(scalar, Op) else dtypes.as_array(scalar).ndim:
        raise GraphError.at_source("fill takes a scalar", hint="write a tensor with ng.assign")
    is_truth = isinstance(scalar, bool | np.bool_) and as_op(x).dtype == dtypes.BOOL
    return assign(x, np.asarray(scalar) if is_truth else scalar)


@constructor
def set_item(tensor: Op, item: Any, value: Any, **_: Unpack[Tags]) -> Op:
    """`assign(tensor[item], value)`."""
    return assign(tensor[item], value)


@constructor
def doall(ops: Iterable[Operand], **_: Unpack[Tags]) -> Op:
    """Run all of `ops`, in no order. It has no value."""
    return Op(DoAll(), *map(as_op, ops))


@constructor
def sequential(ops: Iterable[Operand], **_: Unpack[Tags]) -> Op:
    """Run `ops` in order. The value is the last one's; a tensor is read where it is listed."""
    steps = [op if op._storage_kind is None else Op(IDENTITY, op) for op in map(as_op, ops)]
    return Op(Sequential(steps[-1]._primitive.has_value), *steps) if steps else Op(DoAll())
