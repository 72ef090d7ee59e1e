"""Follows dimensions through views, which rename, reorder, split and merge their axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import WHOLE, Slice, Update
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.symbolic import Length
from ngraph_ir.op_graph.symbolic.length import exact_quotient


@dataclass(eq=False)
class Dim:
    """It gets two `parts` when a view splits it."""

    length: Length
    parts: tuple[Dim, ...] = ()


# What each axis of an op is made of, in row-major order. An axis of length 1 has nothing.
Naming: TypeAlias = dict[Axis, tuple[Dim, ...]]
# Makes an op of a primitive and its arguments.
Maker: TypeAlias = Callable[..., Op]


def fresh(axes: Iterable[Axis]) -> Naming:
    return {axis: () if axis._length == 1 else (Dim(axis._length),) for axis in axes}


def finest(dims: Iterable[Dim]) -> tuple[Dim, ...]:
    return tuple([part for dim in dims for part in (finest(dim.parts) or (dim,))])


def dims_of(naming: Naming, axes: Iterable[Axis] | None = None) -> tuple[Dim, ...]:
    return finest(dim for axis in (naming if axes is None else axes) for dim in naming[axis])


def is_pointwise(op: Op) -> bool:
    return isinstance(op._primitive, Elementwise | Cast)


def viewed(op: Op) -> Op | None:
    """The tensor of which `op` is the whole, under other axes or repeated."""
    primitive = op._primitive
    if isinstance(primitive, Broadcast | Relabel | Merge | Split):
        return op.args[0]
    if isinstance(primitive, Slice | Update):
        pairs = zip(primitive.items, op.args[0].axes._lengths, strict=True)
        if all(n == 1 if isinstance(item, int) else item == WHOLE for item, n in pairs):
            return op.args[-1]
    return None


def unviewed(op: Op) -> Op:
    while (source := viewed(op)) is not None:
        op = source
    return op


def of_argument(op: Op, naming: Naming, arg: Op) -> Naming | None:
    """`op` is pointwise or a view. It is None if a split does not fall between dimensions."""
    primitive = op._primitive
    if isinstance(primitive, Relabel):
        return {old: naming[new] for old, new in zip(arg.axes, op.axes, strict=True)}
    if isinstance(primitive, Split):
        naming = {**naming, primitive.axis: dims_of(naming, primitive.parts)}
    elif isinstance(primitive, Merge):
        parts = [arg.axes[arg.axes.index(part)] for part in primitive.parts]
        if (divided := _divided(naming[primitive.into], parts)) is None:
            return None
        naming = naming | divided
    return {axis: naming.get(axis, ()) for axis in arg.axes}


def of_user(user: Op, arg: Op, naming: Naming) -> Naming | None:
    """`user` is pointwise or a view. It is None if that has dimensions which `arg` lacks."""
    primitive = user._primitive
    if isinstance(primitive, Relabel):
        return {new: naming[old] for old, new in zip(arg.axes, user.axes, strict=True)}
    if isinstance(primitive, Merge):
        naming = {**naming, primitive.into: dims_of(naming, primitive.parts)}
    elif isinstance(primitive, Split):
        parts = [user.axes[user.axes.index(part)] for part in primitive.parts]
        if (divided := _divided(naming[primitive.axis], parts)) is None:
            return None
        naming = naming | divided
    if any(axis not in naming and axis._length != 1 for axis in user.axes):
        return None
    return {axis: naming.get(axis, ()) for axis in user.axes}


def _divided(whole: Sequence[Dim], parts: Sequence[Axis]) -> Naming | None:
    left, naming = list(finest(whole)), Naming()
    for part in reversed(parts):
        needed, naming[part] = part._length, ()
        while needed != 1:
            if not left:
                return None
            last = left.pop()
            if (rest := exact_quotient(needed, last.length)) is None:
                if (outer := exact_quotient(last.length, needed)) is None:
                    return None
                last.parts = Dim(outer), Dim(needed)
                left.append(last.parts[0])
                last, rest = last.parts[1], 1
            needed, naming[part] = rest, (last, *naming[part])
    return None if left else naming


def on_dims(op: Op, naming: Naming, axes: Mapping[Dim, Axis], make: Maker = Op) -> Op:
    """A view of `op` with the axis of each of its dimensions, and no other."""
    if not all(naming[axis] for axis in op.axes):
        op = make(Slice(tuple([WHOLE if naming[axis] else 0 for axis in op.axes])), op)
    groups = [Axes([axes[dim] for dim in finest(naming[axis])]) for axis in op.axes]
    op = make(Relabel(Axes([_joined(group) for group in groups])), op)
    for group in groups:
        op = make(Split(_joined(group), group), op) if len(group) > 1 else op
    return op


def on_own_axes(op: Op, naming: Naming, axes: Mapping[Dim, Axis], own: Axes) -> Op:
    """The inverse of `on_dims`, for a tensor whose axes were `own`."""
    longer = [axis for axis in own if naming[axis]]
    groups = [Axes([axes[dim] for dim in finest(naming[axis])]) for axis in longer]
    for group in groups:
        op = Op(Merge(group, _joined(group)), op) if len(group) > 1 else op
    ordered = Op(Broadcast(Axes([_joined(group) for group in groups])), op)
    return Op(Broadcast(own), Op(Relabel(Axes(longer)), ordered))


def _joined(group: Axes) -> Axis:
    return group[0] if len(group) == 1 else Axis(group._size, "*".join(group.names))
