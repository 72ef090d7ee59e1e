"""Reshaping, transposing, slicing, joining and padding."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, cast

from ngraph_ir import language as ng
from ngraph_ir.importers.computed import count_of
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.guesses import guess
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.positional.leaves import as_op, full, length_op
from ngraph_ir.importers.positional.naming import (
    axes_for,
    axis_at,
    axis_names,
    dimension,
    dimensions,
    is_counted,
    joint_length,
    labelled,
    like,
    may_be_negative,
    named,
    names,
    shape,
    stretched,
    stretching,
)
from ngraph_ir.importers.shape_arithmetic import ENDLESS, is_less
from ngraph_ir.op_graph.axes import Axes, Axis, renamed_axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.joining import Window, _folded
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.views import Relabel, broadcast_to, relabelled
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
    coincide,
    differ,
    exceeds,
    least,
    positive_part,
    product,
    simplest,
)

Bound: TypeAlias = "Length | Op | None"


def _running_products(lengths: Iterable[Length]) -> Iterable[Length]:
    return itertools.accumulate(lengths, operator.mul, initial=1)


def reshape(x: Op, lengths: Sequence[Length]) -> Op:
    """`np.reshape`. A dimension that stays as it is keeps its name."""
    new = list(map(simplest, _completed(shape(x), list(lengths))))
    old = shape(x)
    if tuple(new) == old:
        return x
    if any(map(is_counted, (*old, *new))) and product(old) != product(new):
        # Only a run can tell that the sizes are equal, and so every axis takes part in its check.
        # Each is derived, or Split would take an input's axis for one that is left to follow.
        whole, axes = Axis(name="POS_whole"), Axes(renamed_axis(a, a.name) for a in axes_for(new))
        return Op(Split(whole, axes), Op(Merge(x.axes, whole), x))
    if 0 in old:
        return full(new, 0, x.dtype)
    groups, own = _groups(old, new), names(x)
    kept = {
        targets[0]: sources[0] for sources, targets in groups if len(sources) == len(targets) == 1
    }
    wanted = [own[kept[place]] if place in kept else None for place in range(len(new))]
    for end in (0, -1):
        if old and new and old[end] == new[end] == 1:
            wanted[end] = own[end]
    axes = axes_for(new, wanted)
    if 1 in old:
        x = x[tuple(0 if length == 1 else slice(None) for length in old)]
    # What stays takes its new axis at once, and the rest get names that no new one has.
    stays = {source: axes[target] for target, source in kept.items()}
    before = {p: stays.get(p) or axis_of(n, f"POS_old{p}") for p, n in enumerate(old) if n != 1}
    if [(a.name, a._length) for a in x.axes] != [(a.name, a._length) for a in before.values()]:
        x = Op(Relabel(Axes(before.values())), x)
    for sources, targets in groups:
        parts, new_parts = Axes(before[p] for p in sources), Axes(axes[p] for p in targets)
        if len(targets) == 1:
            x = x if len(sources) == 1 else Op(Merge(parts, new_parts[0]), x)
        elif len(sources) == 1:
            x = Op(Split(parts[0], new_parts), x)
        else:
            whole = Axis(name="POS_whole")
            x = Op(Split(whole, new_parts), Op(Merge(parts, whole), x))
    return broadcast_to(x, axes)


def resolved_shape(x: Op, asked: Sequence[Length | Op], copies_zeros: bool = False) -> list[Length]:
    """A shape for `reshape`, with a count for each element that is computed. Such an element may
    turn out to be -1, or a 0 that `copies_zeros` of `x`."""
    old, wanted = shape(x), list(asked)
    if not any(isinstance(n, Op) for n in asked):
        return cast(list[Length], wanted)
    for at, n in enumerate(asked[: len(old) * copies_zeros]):
        if isinstance(n, Op):
            wanted[at] = ng.where(ng.equal(n, 0), length_op(old[at]), n)
    others = math.prod(abs(as_op(n)) for n in wanted)
    rest = length_op(product(old)) // ng.maximum(others, 1)
    return [
        count_of(ng.where(ng.equal(n, -1), rest, n)) if isinstance(n, Op) else n for n in wanted
    ]


def as_signed(n: Length | Op) -> Length | Op:
    """A length as it is, unless only a run can tell its sign. Then it is an op."""
    return length_op(n) if not isinstance(n, Op) and may_be_negative(n) else n


def length_or(n: Length | Op, default: Length | Op) -> Length:
    """`n` as a length, where -1 stands for `default`."""
    if isinstance(n := as_signed(n), Op):
        return count_of(ng.where(ng.equal(n, -1), as_op(default), n))
    chosen = default if n == -1 else n
    return count_of(chosen) if isinstance(chosen, Op) else chosen


def _completed(old: Sequence[Length], new: list[Length]) -> list[Length]:
    asked, total = tuple(new), product(old)
    if new.count(-1) == 1 and (others := product(n for n in new if n != -1)) != 0:
        new[new.index(-1)] = total // others
    if any(exceeds(0, n) for n in new) or differ(product(new), total):
        raise ModelError(f"cannot reshape {tuple(old)} to {asked}")
    return new


def _groups(old: Sequence[Length], new: Sequence[Length]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions that hold the same elements. None has the length 1."""
    sources = [place for place, length in enumerate(old) if length != 1]
    targets = [place for place, length in enumerate(new) if length != 1]
    ends = {size: end for end, size in enumerate(_running_products(new[p] for p in targets))}
    sizes = enumerate(_running_products(old[place] for place in sources))
    cuts = [(end, ends[size]) for end, size in sizes if size in ends]
    if cuts[-1] != (len(sources), len(targets)):
        cuts.append((len(sources), len(targets)))
    return [(sources[a:b], targets[c:d]) for (a, c), (b, d) in itertools.pairwise(cuts)]


def flatten(x: Op, position: int) -> Op:
    """A matrix, whose rows are the dimensions before `position`."""
    lengths = shape(x)
    if not -len(lengths) <= position <= len(lengths):
        raise ModelError(f"cannot flatten a rank of {len(lengths)} at dimension {position}")
    return reshape(x, [product(lengths[:position]), product(lengths[position:])])


def transpose(x: Op, order: Sequence[int] | None = None) -> Op:
    rank = len(x.axes)
    order = range(rank)[::-1] if order is None else dimensions(order, rank)
    if len(order) != rank:
        raise ModelError(f"{list(order)} is no order of {rank} dimensions")
    return named(broadcast_to(x, Axes(x.axes[place] for place in order)))


def move(x: Op, source: int, target: int) -> Op:
    """`np.moveaxis`."""
    order = list(range(len(x.axes)))
    order.insert(dimension(target, len(order)), order.pop(dimension(source, len(order))))
    return transpose(x, order)


def squeeze(x: Op, positions: int | Iterable[int] | None = None) -> Op:
    """By default it drops every dimension whose length is known to be 1."""
    lengths = shape(x)
    if positions is None:
        for place in [place for place, length in enumerate(lengths) if is_counted(length)]:
            x = _settled_as_one_or_not(x, place)
        lengths = shape(x)
        positions = [place for place, length in enumerate(lengths) if coincide(length, 1)]
    dropped = dimensions(positions, len(lengths))
    if wrong := [place for place in dropped if differ(lengths[place], 1)]:
        raise ModelError(f"cannot squeeze dimension {wrong[0]} of the shape {lengths}")
    if not all(coincide(lengths[place], 1) for place in dropped):
        return reshape(x, [n for place, n in enumerate(lengths) if place not in dropped])
    return named(x[tuple(0 if place in dropped else slice(None) for place in range(len(lengths)))])


def _settled_as_one_or_not(x: Op, place: int) -> Op:
    """The count itself is checked, so that no later length is looked at if the guess is wrong."""
    length = length_op(shape(x)[place])
    made = guess(f"whether dimension {place} is 1 long", is_one := ng.equal(length, 1))
    problem = "cannot drop every dimension of length 1: a computed length is 1; list them"
    answer, is_right, problem = made or (False, ng.logical_not(is_one), problem)
    x = stretch_of(x, place, 0, count_of(required(length, is_right, problem)))
    return reshape(x, [1 if at == place else n for at, n in enumerate(shape(x))]) if answer else x


def unsqueeze(x: Op, positions: int | Sequence[int]) -> Op:
    """`np.expand_dims`."""
    listed = list(positions) if isinstance(positions, Iterable) else [positions]
    axes = list(x.axes)
    for place in sorted(dimensions(listed, len(axes) + len(listed))):
        axes.insert(place, Axis(1, f"POS_new{place}"))
    return named(broadcast_to(x, Axes(axes)))


def expand(x: Op, lengths: Sequence[Length]) -> Op:
    """`x` broadcast against a shape, in which a length of 1 stretches too."""
    rank = max(len(lengths), len(x.axes))
    x = unsqueeze(x, range(rank - len(x.axes)))
    old, asked = shape(x), [*[1] * (rank - len(lengths)), *lengths]
    if any(joint := [joint_length(pair) for pair in zip(old, asked, strict=True)]) or 0 in joint:
        # Both sides are stretched, so that a run checks each.
        target = stretched(full(asked, True), joint)
        x = stretched(x, joint)
        fits = target[tuple(slice(1) for _ in asked)]
        x = like(required(x, fits, "the shape to broadcast to does not fit"), x)
        old, asked = shape(x), [b if n is None else n for n, b in zip(joint, asked, strict=True)]
    new, stays = [], []
    for a, b in zip(old, asked, strict=True):
        if exceeds(0, b) or (stretches := stretching([a, b])) is None:
            raise ModelError(f"cannot broadcast the shape {old} to {tuple(lengths)}")
        new.append(simplest(a if stretches[1] else b))
        stays.append(not stretches[0])
    axes = axes_for(
        new, [name if stay else None for name, stay in zip(names(x), stays, strict=True)]
    )
    kept = x[tuple(slice(None) if stay else 0 for stay in stays)]
    return broadcast_to(relabelled(kept, Axes(itertools.compress(axes, stays))), axes)


def tile(x: Op, repeats: Sequence[Length]) -> Op:
    if len(repeats) != len(x.axes):
        raise ModelError(f"cannot tile the shape {shape(x)} by {tuple(repeats)}")
    pairs = list(zip(repeats, shape(x), strict=True))
    spread = expand(unsqueeze(x, range(0, 2 * len(pairs), 2)), [n for pair in pairs for n in pair])
    return reshape(spread, [count * length for count, length in pairs])


def index(x: Op, items: Sequence[Any]) -> Op:
    """`x[items]`, as in NumPy, for integers, slices, None and `...`. Each may be computed."""
    items = list(items)
    gap = [slice(None)] * (len(x.axes) - sum(i is not None and i is not ... for i in items))
    at = next((place for place, item in enumerate(items) if item is ...), len(items))
    items[at : at + 1] = gap
    taken = [item for item in items if item is not None]
    if len(taken) != len(x.axes):
        raise ModelError(f"cannot take {len(taken)} indices of the shape {shape(x)}")
    for place, item in enumerate(taken):
        if isinstance(item, Op) or (isinstance(item, Symbolic) and is_counted(item)):
            one = ng.broadcast(as_op(item), Axes(Axis(1, "POS_taken")))
            x, taken[place] = labelled(ng.take(x, x.axes[place], one), x.axes.names), 0
        elif isinstance(item, Symbolic):
            start = item + shape(x)[place] * is_less(item, 0)
            if exceeds(0, start) or exceeds(start + 1, shape(x)[place]):
                raise ModelError(f"the index {item} is out of range for the shape {shape(x)}")
            x, taken[place] = stretch_of(x, place, start, 1), 0
        elif isinstance(item, slice) and item != slice(None):
            x, taken[place] = slice_along(x, place, item.start, item.stop, item.step), slice(None)
    if any(not isinstance(item, slice) for item in taken):
        x = named(x[tuple(taken)])
    remaining = [item for item in items if item is None or isinstance(item, slice)]
    return unsqueeze(x, [place for place, item in enumerate(remaining) if item is None])


def slice_along(x: Op, position: int, start: Bound, stop: Bound, step: Bound = 1) -> Op:
    """A Python slice of one dimension. An op among its parts is an integer scalar."""
    place = dimension(position, len(x.axes))
    if isinstance(start, Op) or isinstance(stop, Op) or isinstance(step, Op | Symbolic):
        parts = (length_op(n) if isinstance(n, Symbolic) else n for n in (start, stop, step))
        return ng.slice_along_axis(x, x.axes[place], slice(*parts))
    step = 1 if step is None else operator.index(step)
    length = shape(x)[place]
    if isinstance(length, Symbolic):
        forwards = 1 if step > 0 else -1
        start = None if isinstance(start, int) and start * forwards <= -ENDLESS else start
        stop = None if isinstance(stop, int) and stop * forwards >= ENDLESS else stop
        start = None if start == 0 and step > 0 else start
    if not any(isinstance(each, Symbolic) for each in (start, stop)):
        if (start, stop, step) == (None, None, 1):
            return x
        return ng.slice_along_axis(x, x.axes[place], slice(start, stop, step))
    if step < 0:
        flipped = ng.flip(x, x.axes[place])
        mirrored = [None if bound is None else -1 - bound for bound in (start, stop)]
        return slice_along(flipped, place, mirrored[0], mirrored[1], -step)

    def clamped(bound: Length) -> Length:
        if (is_negative := is_less(bound, 0)) == 0:
            return least(bound, length)
        position = positive_part(bound + length * is_negative)
        return position if is_negative == 1 else least(position, length)

    first, last = clamped(0 if start is None else start), length if stop is None else clamped(stop)
    stretch = stretch_of(x, place, first, positive_part(last - first))
    return stretch if step == 1 else slice_along(stretch, place, None, None, step)


def stretch_of(x: Op, place: int, start: Length, count: Length) -> Op:
    if start == 0 and count == shape(x)[place]:
        return x
    name = x.axes[place].name
    first, taken = (positive_part(n) if may_be_negative(n) else n for n in (start, count))
    piece = Op(Window(axis_of(first, name), axis_of(taken + first - start, name)), x)
    if (first, taken) == (start, count):
        return piece
    # Its length is another if either is negative, which a run then reports.
    return Op(Relabel(Axes(axis_of(count, name) if a.name == name else a for a in x.axes)), piece)


def split(x: Op, position: int, sizes: Sequence[Length]) -> list[Op]:
    length, total = shape(x)[dimension(position, len(x.axes))], sum(sizes)
    if differ(total, length) or any(exceeds(0, size) for size in sizes):
        raise ModelError(f"cannot split a length of {length} into {tuple(sizes)}")
    if total != length and is_counted(total - length):
        x = Op(
            Relabel(
                Axes(axis_of(total, a.name) if a is axis_at(x, position) else a for a in x.axes)
            ),
            x,
        )
    starts = itertools.accumulate(sizes, initial=0)
    return [
        stretch_of(x, dimension(position, len(x.axes)), start, size)
        if any(isinstance(n, Symbolic) for n in (start, size, length))
        else slice_along(x, position, start, start + size)
        for start, size in zip(starts, sizes, strict=False)
    ]


def unstack(x: Op, position: int) -> list[Op]:
    place = dimension(position, len(x.axes))
    return [named(ng.slice_along_axis(x, x.axes[place], i)) for i in range(shape(x)[place])]


def concat(pieces: Sequence[Op], position: int) -> Op:
    if len({len(x.axes) for x in pieces}) != 1:
        raise ModelError(f"cannot join the shapes {[shape(x) for x in pieces]}")
    wanted = [next(filter(None, each), None) for each in zip(*map(names, pieces), strict=True)]
    labels = axis_names(wanted)
    along = labels[dimension(position, len(labels))]
    return ng.concat_along_axis([labelled(x, labels) for x in pieces], along)


def stack(pieces: Sequence[Op], position: int = 0) -> Op:
    return concat([unsqueeze(x, position) for x in pieces], position)


def flip(x: Op, positions: int | Iterable[int] | None) -> Op:
    return ng.flip(x, [x.axes[place] for place in dimensions(positions, len(x.axes))])


def pad(
    x: Op, widths: Sequence[Sequence[Length]], mode: str = "constant", value: Op | float = 0
) -> Op:
    """`np.pad` by `(before, after)` for each dimension. A negative width cuts instead."""
    if len(widths) != len(x.axes):
        raise ModelError(f"cannot pad the shape {shape(x)} by {len(widths)} pairs of widths")
    if isinstance(value, Op):
        value = reshape(value, [])
    fixed = []
    for place, (before, after) in enumerate(widths):
        is_free = isinstance(before, Symbolic) or isinstance(after, Symbolic)
        if is_free:
            x, before, after = _padded_freely(x, place, before, after, mode, value), 0, 0
        before, after = operator.index(before), operator.index(after)
        if mode == "constant" and before * after < 0:
            # The cut may reach into what the other side adds.
            added = [
                (max(before, 0), max(after, 0)) if at == place else (0, 0)
                for at in range(len(widths))
            ]
            x, before, after = pad(x, added, mode, value), min(before, 0), min(after, 0)
        x = slice_along(x, place, max(-before, 0), after if after < 0 else None)
        before, after = max(before, 0), max(after, 0)
        if mode == "wrap" and (before or after):
            x = _repeated(x, place, before, after, mode)
        fixed.append((0, 0) if mode == "wrap" else (before, after))
    return ng.pad(x, fixed, mode=mode, value=value) if any(map(any, fixed)) else x


def _padded_freely(
    x: Op, place: int, before: Length, after: Length, mode: str, value: Op | float
) -> Op:
    """By widths that are free, and so may cut in one call and add in another."""

    def border(width: Length) -> Op:
        return full([width if at == place else n for at, n in enumerate(shape(x))], value, x.dtype)

    def cut(x: Op) -> Op:
        start = positive_part(-before)
        count = shape(x)[place] - start - positive_part(-after)
        if exceeds(0, count):
            raise ModelError(f"cannot pad the shape {shape(x)} by {before} and {after}")
        return stretch_of(x, place, start, count)

    if mode != "constant":
        return _repeated(cut(x), place, positive_part(before), positive_part(after), mode)
    return cut(concat([border(positive_part(before)), x, border(positive_part(after))], place))


def _repeated(x: Op, place: int, before: Length, after: Length, mode: str) -> Op:
    """`x` padded with its own elements."""
    axis, length = x.axes[place], shape(x)[place]
    if mode not in ("wrap", "edge", "reflect", "symmetric") or exceeds(1, length):
        raise ModelError(f"cannot pad the shape {shape(x)} in the mode {mode!r}")
    at = ng.arange(axis_of(length + before + after, axis.name), "int64") - length_op(before)
    size = length_op(length)
    return ng.take(x, axis, at % size if mode == "wrap" else _folded(at, size, mode))
