"""Dimensions by position, and the names that they keep. One without a name is called `POS_k`."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TypeAlias

from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.lengths import axis_of, free_axis
from ngraph_ir.op_graph.axes import NO_AXES, Axes, Axis, DerivedAxis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.stretching import Joint, Stretch
from ngraph_ir.op_graph.ops.views import Relabel, relabelled
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
    are_equal,
    coincide,
    differ,
    is_at_most,
    simplest,
)

Names: TypeAlias = Sequence[str | None]


def rank(x: Op) -> int:
    return len(x.axes)


def shape(x: Op) -> tuple[Length, ...]:
    return tuple([n if type(n := axis._length) is int else simplest(n) for axis in x.axes])


def is_counted(length: Length) -> bool:
    """Whether the data decides it, so that no call at hand answers questions about it."""
    is_open = isinstance(length, Symbolic) and length.judge is None
    return is_open and bool(axis_of(length, "POS_0")._counts)


def may_be_negative(length: Length) -> bool:
    """Whether only a run can tell."""
    return is_counted(length) and not is_at_most(0, length)


def _is_one_row(n: Length) -> bool:
    """The last row of a free length, say, is better taken for 1 than for equal to other lengths."""
    return isinstance(n, Symbolic) and is_at_most(n, 1) and coincide(n, 1)


def joint_length(lengths: Sequence[Length]) -> Length | None:
    """What lengths broadcast to, if only a run can tell which of them stretch."""
    longer = [n for n in dict.fromkeys(lengths) if n != 1]
    if len(longer) < 2 or not any(map(is_counted, longer)):
        return None
    if len(longer := [n for n in longer if not _is_one_row(n)]) < 2:
        return None
    if fixed := [n for n in longer if isinstance(n, int)]:
        return fixed[0]
    axes = [axis_of(n, "POS_0") for n in longer]
    return reduce(lambda a, b: DerivedAxis(a, Joint(), [a, b]), axes)._length


def stretched(x: Op, lengths: Sequence[Length | None]) -> Op:
    """`x` with these lengths for its last dimensions, which must be the same or 1 in a run.

    None leaves a dimension as it is, and so does a length that is known to be 1.
    """
    wanted = [*[None] * len(x.axes), *lengths][len(lengths) :]
    axes = [
        axis if n is None or own in (1, n) else axis_of(n, axis.name)
        for axis, own, n in zip(x.axes, shape(x), wanted, strict=True)
    ]
    return x if all(map(operator.is_, axes, x.axes)) else Op(Stretch(Axes(axes)), x)


def stretching(lengths: Sequence[Length]) -> list[bool] | None:
    """Which of the lengths that meet in one dimension stretch, or None if they do not fit.

    Free lengths are first taken to be equal, so that a batch of 1 is no special case.
    """
    longer = [n for n in dict.fromkeys(lengths) if n != 1]
    if len(longer) > 1:
        longer = [n for n in longer if not _is_one_row(n)]
        if any(differ(longer[0], n) for n in longer[1:]):
            longer = [n for n in longer if not are_equal(n, 1)]
            if any(differ(longer[0], n) for n in longer[1:]):
                return None
    return [bool(longer) and n not in longer for n in lengths]


def dimension(position: int, rank: int) -> int:
    """A position from 0; a negative one counts from the end."""
    if not -rank <= operator.index(position) < rank:
        raise ModelError(f"there is no dimension {position} in a rank of {rank}")
    return operator.index(position) % rank


def dimensions(positions: int | Iterable[int] | None, rank: int) -> list[int]:
    """Distinct positions from 0. None stands for all."""
    if positions is None:
        return list(range(rank))
    listed = list(positions) if isinstance(positions, Iterable) else [positions]
    found = [dimension(position, rank) for position in listed]
    if len(set(found)) < len(found):
        raise ModelError(f"a dimension is repeated in {listed}")
    return found


def axis_at(x: Op, position: int) -> Axis:
    return x.axes[dimension(position, len(x.axes))]


def axes_at(x: Op, positions: int | Iterable[int] | None) -> Axes:
    return Axes(x.axes[position] for position in dimensions(positions, len(x.axes)))


def own_name(axis: Axis | None) -> str | None:
    return None if axis is None or axis.name.startswith("POS_") else axis.name


def names(x: Op) -> list[str | None]:
    return [own_name(axis) for axis in x.axes]


def axis_names(wanted: Names) -> list[str]:
    """A name that is missing, or already taken by an earlier dimension, is the position's."""
    return [
        name if name and name not in wanted[:place] else f"POS_{len(wanted) - 1 - place}"
        for place, name in enumerate(wanted)
    ]


def axes_for(lengths: Sequence[Length], wanted: Names | None = None) -> Axes:
    """Axes for a shape. A dimension as long as a free axis is by default named after it."""
    if not lengths:
        return NO_AXES
    wanted = wanted or [None] * len(lengths)
    filled = [
        name or (None if (free := own_name(free_axis(length))) in wanted else free)
        for name, length in zip(wanted, lengths, strict=True)
    ]
    return Axes(map(axis_of, lengths, axis_names(filled)))


def named(x: Op, wanted: Names | None = None) -> Op:
    """`x` under these names, by default its own, with the others following their positions."""
    return labelled(x, axis_names(names(x) if wanted is None else wanted))


def labelled(x: Op, labels: Sequence[str]) -> Op:
    """`x` under exactly these axis names."""
    if x.axes.names == tuple(labels):
        return x
    axes = [
        a if a.name == name else axis_of(simplest(a._length), name)
        for a, name in zip(x.axes, labels, strict=True)
    ]
    return Op(Relabel(Axes(axes)), x)


def like(x: Op, other: Op) -> Op:
    """`x` under the names of `other`, as branches and the carries of loops need."""
    return x if x.axes is other.axes else relabelled(x, other.axes)


def require_names(wanted: Names, rank: int, what: str) -> None:
    given = [name for name in wanted if name is not None]
    if isinstance(wanted, str) or len(wanted) != rank or len(set(given)) < len(given):
        raise ModelError(f"{what} needs {rank} distinct axis names, not {wanted!r}")


def with_names(x: Op, wanted: Names, what: str) -> Op:
    """`x` with the names that a user gives. None leaves a dimension its own."""
    require_names(wanted, len(x.axes), what)
    kept = [None if name in wanted else name for name in names(x)]
    return named(x, [new or old for new, old in zip(wanted, kept, strict=True)])
