"""How the axes of operands are matched by name, and the errors when they do not match."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence

from ngraph_ir.op_graph.axes import Axes, AxesPick, Axis, AxisPick, FlattenedAxis, make_axes
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import (
    AxisError,
    IncompatibleAxesError,
    UnmatchedAxesError,
    did_you_mean,
)
from ngraph_ir.op_graph.op import Op


def meet(a: Axis, b: Axis, action: str, operands: Sequence[Op]) -> Axis:
    """Two axes that must be equally long. Gives `a`, unless only `b`'s length is known."""
    if a is b or not b._is_set:
        return a
    if not a._is_set:
        return b
    if isinstance(a, FlattenedAxis) and isinstance(b, FlattenedAxis) and a == b:
        refine(a.axes, b.axes, action, operands)
    if a._differs(b):
        if operands and any(axis is b for axis in operands[0].axes):
            a, b = b, a  # The message follows the order of the operands.
        hint = "if they are different axes, give one a new name with ng.rename"
        if 1 in (a.length, b.length):
            hint = "a length of 1 does not stretch; drop that axis with ng.slice_along_axis"
        raise IncompatibleAxesError.at_source(
            f"cannot {action}: axis {a.name!r} has length {a.length} on one side "
            f"and {b.length} on the other",
            operands,
            hint,
        )
    return a


def refine(axes: Axes, others: Axes, action: str, operands: Sequence[Op]) -> Axes:
    """`axes`, after each has met its namesake among `others`."""
    if axes is others or not others:
        return axes
    by_key: dict[Hashable, Axis] = {axis._key: axis for axis in others}
    met = [meet(axis, by_key.get(axis._key, axis), action, operands) for axis in axes]
    return axes if all(a is b for a, b in zip(met, axes, strict=True)) else Axes._distinct(met)


def joint_axes(action: str, operands: Sequence[Op]) -> Axes:
    """The axes of an elementwise result: y's if they include all of x's, else x's then y's."""
    axes = operands[0].axes
    for operand in operands[1:]:
        other = operand.axes
        if other is axes or not other:
            continue
        if axes.is_sub_set(other):
            axes = refine(other, axes, action, operands)
        else:
            axes = refine(axes, other, action, operands) | other
    return axes


def refuse_accidental_outer(action: str, operands: Sequence[Op]) -> None:
    """Two tensors may each lack an axis of the other's only if users named all those axes."""
    widest, *others = sorted(operands, key=lambda x: -len(x.axes))
    axes = widest.axes
    for other in others:
        if other.axes is axes or not (extra := other.axes - axes):
            continue
        missing = axes - other.axes
        if made_up := [axis for axis in (*missing, *extra) if axis._is_made_up]:
            raise UnmatchedAxesError.at_source(
                f"cannot apply {action}: only one side has {missing} and only the other {extra}, "
                f"which makes an outer product, and the name {made_up[0].name!r} was made up",
                operands,
                "name the axes, with ng.tensor(array, names), a layer's axes= or ng.cast_role; "
                "or ask for the outer product with ng.broadcast",
            )
        axes |= extra


def pick_axes(x: Op, picks: AxesPick, action: str, operands: Sequence[Op] = ()) -> Axes:
    """The axes of `x` that an argument names, in the argument's order."""
    items: Iterable[object] = [picks] if isinstance(picks, str | Axis) else picks
    if isinstance(items, Mapping):
        items = make_axes(items)
    elif not isinstance(items, Iterable):
        items = [items]
    return make_axes([pick_axis(x, item, action, operands) for item in items])


def pick_axis(x: Op, pick: AxisPick | object, action: str, operands: Sequence[Op] = ()) -> Axis:
    """The axis of `x` that an Axis or a name stands for."""
    operands = operands or [x]
    if isinstance(pick, Axes) and len(pick) == 1:
        pick = pick[0]
    elif isinstance(pick, Iterable) and not isinstance(pick, str):
        pick = make_axes([pick])[0]
    if not isinstance(pick, str | Axis):
        raise AxisError.at_source(
            f"cannot {action} {pick!r}: axes are picked by name, not by position",
            operands,
            f"pass an Axis or one of the names {list(x.axes.names)}",
        )
    position = x.axes._position(pick)
    if position is None:
        name = pick if isinstance(pick, str) else pick.name
        whose = "the" if len(operands) == 1 else "one"
        raise AxisError.at_source(
            f"cannot {action} [{name}]: {whose} operand has no such axis",
            operands,
            did_you_mean(name, x.axes.names),
        )
    return x.axes[position]


def require_within(x: Op, axes: Axes, action: str, operands: Sequence[Op]) -> Axes:
    """Checks that `x` can be broadcast to `axes`, and gives those."""
    if extra := x.axes - axes:
        raise IncompatibleAxesError.at_source(
            f"cannot {action}: {extra} is not among {axes}",
            operands,
            f"reduce, slice or rename {extra[0].name!r} first; "
            + did_you_mean(extra[0].name, axes.names),
        )
    return refine(axes, x.axes, action, operands)


def aligned(values: Array, axes: Axes, target: Axes) -> Array:
    """A view of `values` that NumPy broadcasts against an array laid out as `target`."""
    if axes is target or not axes:
        return values
    keys, wanted = axes._keys, target._keys
    ordered = values.transpose([keys.index(key) for key in wanted if key in keys])
    return ordered[(*(slice(None) if key in keys else None for key in wanted), ...)]
