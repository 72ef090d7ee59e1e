"""Named axes: the only shape type of the IR."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias, overload

from ngraph_ir.op_graph.errors import (
    AxisError,
    IncompatibleAxesError,
    UnmatchedAxesError,
    did_you_mean,
)
from ngraph_ir.op_graph.lengths import LengthRule, Product, Span, Total
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
    UndecidedError,
    differ,
    exceeds,
    product,
    settled,
    symbol,
)

__all__ = [
    "Axes",
    "Axis",
    "AxisError",
    "FlattenedAxis",
    "IncompatibleAxesError",
    "UnmatchedAxesError",
    "make_axes",
    "make_axis",
    "slice_axis",
]

AxesLike: TypeAlias = "Axis | Iterable[Any] | Mapping[str, Any]"
AxisPick: TypeAlias = "Axis | str"
AxesPick: TypeAlias = "AxesLike | str"

_serials = itertools.count()


class GeneratedName(str):
    """The name of an axis that was given none. It means nothing outside this process."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_name, (type(self), str(self))


def _unpickled_name(kind: type[GeneratedName], text: str) -> GeneratedName:
    """Axes that this process makes later get other names."""
    while next(_serials) < int(text.removeprefix("axis_")):
        pass
    return kind(text)


class MadeUpName(GeneratedName):
    """The name of an axis that the library made from a bare length, so that no user holds it."""

    __slots__ = ()


class DefaultName(str):
    """An ordinary name, such as "F", that a layer gave to a bare length."""

    __slots__ = ()


class Axis:
    """A named dimension. Equality and hash use the name only; the length may be unset."""

    # Replaced whenever any length is assigned, which outdates every cached derived length.
    _epoch = object()
    # Whether neither its name nor its length can change.
    _is_frozen = False
    # While the length is unset, what stands for it.
    _unknown: Length | None = None
    # The ops whose values its length follows from.
    _counts: tuple[Any, ...] = ()

    def __init__(
        self, length: Length | None = None, name: str | None = None, docstring: str | None = None
    ) -> None:
        if name is None:
            name = GeneratedName(f"axis_{next(_serials)}")
        self._name = _checked_name(name)
        self._given = _checked_length(length, self._name)
        self.docstring = docstring

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._rename(_checked_name(name))

    @property
    def length(self) -> int | None:
        """None while it is unset. To read a length that `ng.jit` leaves free is to pin it."""
        length = self._set_length()
        return operator.index(settled(length)) if isinstance(length, Symbolic) else length

    @length.setter
    def length(self, length: int | None) -> None:
        self._resize(_checked_length(length, self.name))

    def named(self, name: str) -> Self:
        """Rename this axis, and return it."""
        self.name = name
        return self

    @property
    def is_batch(self) -> bool:
        return self._key == "N"

    @property
    def is_recurrent(self) -> bool:
        return self._key == "REC"

    @property
    def is_channel(self) -> bool:
        return self._key == "C"

    @property
    def is_flattened(self) -> bool:
        return False

    @property
    def _is_made_up(self) -> bool:
        """Whether the library chose the name, which then says nothing of what the axis means."""
        return isinstance(self.name, MadeUpName | DefaultName) or self.name.startswith("POS_")

    @property
    def _key(self) -> Hashable:
        """What axes are matched by."""
        return self._name

    def _set_length(self) -> Length | None:
        return self._given

    @property
    def _is_set(self) -> bool:
        """Whether it has a length, if only a free one of a compilation that is under way."""
        return self._set_length() is not None

    @property
    def _length(self) -> Length:
        """The length, free or not, without pinning it."""
        length = self._set_length()
        if length is None:
            return self._unset_length()
        return length if type(length) is int else settled(length)

    def _unset_length(self) -> Length:
        if self._unknown is None:
            self._unknown = symbol(self.name, self)
        return self._unknown

    def _differs(self, other: Axis | Length) -> bool:
        """Whether the two lengths are set, and are not equal."""
        length = other._set_length() if isinstance(other, Axis) else other
        own = self._set_length()
        return own is not None and length is not None and own != length and differ(own, length)

    def _is_below(self, length: Length) -> bool:
        """Whether the length is set, and is less than that."""
        return self._is_set and exceeds(length, self._length)

    @property
    def _extent(self) -> int:
        """The length as a number, for code that has values. A free length is pinned."""
        length = self.length
        if length is None and self._counts:
            raise AxisError.at_source(
                f"the length of axis {self.name!r} is not known: the data decides it",
                hint="ng.tensor_size gives it as an op",
            )
        if length is None:
            raise AxisError.at_source(f"the length of axis {self.name!r} is not set")
        return length

    def _rename(self, name: str) -> None:
        self._name = name

    def _resize(self, length: Length | None) -> None:
        self._given = length
        Axis._epoch = object()

    def __getstate__(self) -> dict[str, Any]:
        """A free length belongs to one compilation, so a copy has it unset."""
        state = vars(self).items()
        return {name: None if isinstance(x, Symbolic) else x for name, x in state}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Axis):
            return NotImplemented
        return self is other or self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __add__(self, other: AxesLike) -> Axes:
        return Axes(self) + other

    def __sub__(self, other: AxesPick) -> Axes:
        return Axes(self) - other

    def __and__(self, other: AxesPick) -> Axes:
        return Axes(self) & other

    def __or__(self, other: AxesLike) -> Axes:
        return Axes(self) | other

    def __str__(self) -> str:
        length = str(self._length) if self._is_set else "?"
        return f"{self.name}={'?' if length == self.name and not length.isdigit() else length}"

    def __repr__(self) -> str:
        return f"Axis({self})"


class FrozenAxis(Axis):
    """An axis of the compiler's own copy of a graph, which no user can reach to change it."""

    _is_frozen = True


class CountedAxis(Axis):
    """An axis whose length is the value of `count`, an int64 scalar op. It is unset until a run."""

    _is_frozen = True

    def __init__(self, count: Any, name: str | None = None) -> None:
        super().__init__(None, name)
        self.count, self._counts = count, (count,)

    def _unset_length(self) -> Length:
        if self._unknown is None:
            self._unknown = symbol(self.name, self, may_be_zero=True)
        return self._unknown

    def _rename(self, name: str) -> None:
        raise AxisError.at_source(f"cannot rename {self}: it is counted", hint="use ng.rename")

    def _resize(self, length: Length | None) -> None:
        raise AxisError.at_source(f"cannot set the length of {self}: the data decides it")


class DerivedAxis(Axis):
    """An axis whose length is `rule` of the lengths of `sources`, and that follows their changes.

    It shares its name with `namesake`, until it is renamed.
    """

    def __init__(self, namesake: Axis, rule: LengthRule, sources: Iterable[Axis]) -> None:
        while type(namesake) is DerivedAxis:
            namesake = namesake._namesake
        self._namesake: Axis = (
            Axis(name=namesake.name) if type(namesake) is CountedAxis else namesake
        )
        self._rule = rule
        self._sources = tuple(sources)
        if counts := [op for axis in (*self._sources, self._namesake) for op in axis._counts]:
            self._counts = tuple(dict.fromkeys(counts))
        self.docstring = None
        self._is_frozen = all(axis._is_frozen for axis in self._sources)
        self._update()

    @property
    def name(self) -> str:
        return self._namesake.name

    @name.setter
    def name(self, name: str) -> None:
        self._rename(_checked_name(name))

    def _set_length(self) -> Length | None:
        if self._is_outdated():
            self._sources_first(DerivedAxis._is_outdated, DerivedAxis._update)
        return self._given

    def _unset_length(self) -> Length:
        def express(axis: DerivedAxis) -> None:
            try:
                axis._unknown = axis._rule(*(source._length for source in axis._sources))
            except UndecidedError:
                axis._unknown = symbol(axis.name, axis, may_be_zero=True)

        if self._unknown is None:
            self._sources_first(lambda axis: axis._given is axis._unknown is None, express)
        assert self._unknown is not None
        return self._unknown

    def _resize(self, length: Length | None) -> None:
        if length != self.length:
            raise AxisError.at_source(
                f"cannot set the length of {self}: it follows from {list(self._sources)}",
                hint="set the lengths that it follows from",
            )

    @property
    def _key(self) -> Hashable:
        return self._namesake._key

    def _rename(self, name: str) -> None:
        self._namesake = Axis(name=name)

    def _sources_first(
        self, needs: Callable[[DerivedAxis], bool], work: Callable[[DerivedAxis], None]
    ) -> None:
        """Not `post_order`, which would take axes of one name for one axis."""
        pending = [self]
        while pending:
            sources = pending[-1]._sources
            if needy := [x for x in sources if isinstance(x, DerivedAxis) and needs(x)]:
                pending += needy
            else:
                work(pending.pop())

    def _is_outdated(self) -> bool:
        return not (self._is_frozen or self._computed_in is Axis._epoch)

    def _update(self) -> None:
        epoch, sources = Axis._epoch, self._sources
        is_set = all(axis._is_set for axis in sources)
        self._given = self._rule(*[axis._length for axis in sources]) if is_set else None
        self._unknown, self._computed_in = None, epoch


class FlattenedAxis(DerivedAxis):
    """Several axes seen as one, in row-major order. It has no role."""

    def __init__(self, axes: AxesLike) -> None:
        self.axes = make_axes(axes)
        super().__init__(self, Product(), self.axes)

    @property
    def name(self) -> str:
        return f"({','.join(self.axes.names)})"

    @name.setter
    def name(self, name: str) -> None:
        raise AxisError.at_source(
            f"cannot rename {self}: a flattened axis is named by its components",
            hint="ng.rename gives a tensor a plain axis in its place",
        )

    @property
    def is_flattened(self) -> bool:
        return True

    @property
    def _is_made_up(self) -> bool:
        return any(axis._is_made_up for axis in self.axes)

    @property
    def _key(self) -> Hashable:
        return self.axes._keys

    def __repr__(self) -> str:
        return f"FlattenedAxis({self.axes})"


class Axes(Sequence[Axis]):
    """An immutable sequence of axes with distinct names."""

    __slots__ = ("_axes",)
    _axes: tuple[Axis, ...]

    def __init__(self, axes: AxesLike = ()) -> None:
        if isinstance(axes, Axis):
            axes = (axes,)
        elif isinstance(axes, Mapping):
            axes = [make_axis(length, name) for name, length in axes.items()]
        elif isinstance(axes, str) or not isinstance(axes, Iterable):
            raise _not_an_axis(axes)
        self._axes = tuple([item if isinstance(item, Axis) else _nested(item) for item in axes])
        keys = self._keys
        if len(set(keys)) < len(keys):
            repeated = next(axis for axis in self._axes if keys.count(axis._key) > 1)
            raise AxisError.at_source(
                f"axis {repeated.name!r} is repeated in {self}",
                hint="a tensor's axes need distinct names; ng.rename gives one a new name",
            )

    @classmethod
    def _distinct(cls, axes: Iterable[Axis]) -> Axes:
        """Skips the checks, for axes that are known to differ."""
        made = cls.__new__(cls)
        made._axes = tuple(axes)
        return made

    @property
    def _keys(self) -> tuple[Hashable, ...]:
        return tuple([axis._key for axis in self._axes])

    @property
    def _extents(self) -> tuple[int, ...]:
        return tuple([axis._extent for axis in self._axes])

    @property
    def _lengths(self) -> tuple[Length, ...]:
        return tuple([axis._length for axis in self._axes])

    @property
    def _size(self) -> Length:
        return product([axis._length for axis in self._axes])

    @property
    def _are_set(self) -> bool:
        return all(axis._is_set for axis in self._axes)

    @property
    def _counts(self) -> tuple[Any, ...]:
        return tuple([op for axis in self._axes for op in axis._counts])

    def _is_empty(self) -> bool:
        """Whether a length is set, and is 0."""
        return any(axis._is_below(1) for axis in self._axes)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple([axis.name for axis in self._axes])

    @property
    def lengths(self) -> tuple[int | None, ...]:
        return tuple([axis.length for axis in self._axes])

    @property
    def full_lengths(self) -> tuple[Any, ...]:
        """The lengths, with a nested tuple for each flattened axis."""
        return tuple(
            axis.axes.full_lengths if isinstance(axis, FlattenedAxis) else axis.length
            for axis in self._axes
        )

    @property
    def size(self) -> int:
        """The number of elements. Every length must be set."""
        return math.prod(self._extents)

    def index(self, axis: AxisPick) -> int:  # type: ignore[override]
        """The position of an axis, given as an Axis or by name."""
        if not isinstance(axis, Axis | str):
            raise _not_an_axis(axis)
        position = self._position(axis)
        if position is None:
            name = axis if isinstance(axis, str) else axis.name
            raise AxisError.at_source(
                f"there is no axis {name!r} in {self}", hint=did_you_mean(name, self.names)
            )
        return position

    def _position(self, axis: AxisPick) -> int | None:
        if isinstance(axis, str):
            return self.names.index(axis) if axis in self.names else None
        key = axis._key
        for position, own in enumerate(self._axes):
            if own._key == key:
                return position
        return None

    def set_shape(self, shape: Sequence[int]) -> None:
        """Assign one length to each axis."""
        if len(shape) != len(self):
            raise AxisError.at_source(f"shape {tuple(shape)} does not fit the axes {self}")
        lengths = [_checked_length(n, axis.name) for axis, n in zip(self, shape, strict=True)]
        for axis, length in zip(self, lengths, strict=True):
            axis._resize(length)

    def find_by_name(self, name: str) -> Axes:
        return Axes._distinct(axis for axis in self._axes if axis.name == name)

    def flatten(self) -> FlattenedAxis:
        return FlattenedAxis(self)

    def batch_axis(self) -> Axis | None:
        return next((axis for axis in self._axes if axis.is_batch), None)

    def recurrent_axis(self) -> Axis | None:
        return next((axis for axis in self._axes if axis.is_recurrent), None)

    def channel_axis(self) -> Axis | None:
        return next((axis for axis in self._axes if axis.is_channel), None)

    def batch_axes(self) -> Axes:
        return Axes._distinct(axis for axis in self._axes if axis.is_batch)

    def sample_axes(self) -> Axes:
        """All but N."""
        return Axes._distinct(axis for axis in self._axes if not axis.is_batch)

    def feature_axes(self) -> Axes:
        """All but N and REC."""
        return Axes._distinct(axis for axis in self.sample_axes() if not axis.is_recurrent)

    def is_sub_set(self, other: AxesLike) -> bool:
        return set(self._keys) <= set(make_axes(other)._keys)

    def is_super_set(self, other: AxesLike) -> bool:
        return set(self._keys) >= set(make_axes(other)._keys)

    def is_equal_set(self, other: AxesLike) -> bool:
        return set(self._keys) == set(make_axes(other)._keys)

    def is_not_equal_set(self, other: AxesLike) -> bool:
        return not self.is_equal_set(other)

    def __add__(self, other: AxesLike) -> Axes:
        return Axes(self._axes + make_axes(other)._axes)

    def __sub__(self, other: AxesPick) -> Axes:
        keys = _picked_keys(other)
        return Axes._distinct([axis for axis in self._axes if axis._key not in keys])

    def __and__(self, other: AxesPick) -> Axes:
        keys = _picked_keys(other)
        return Axes._distinct([axis for axis in self._axes if axis._key in keys])

    def __or__(self, other: AxesLike) -> Axes:
        return Axes._distinct(self._axes + (make_axes(other) - self)._axes)

    def __radd__(self, other: AxesLike) -> Axes:
        return make_axes(other) + self

    def __rsub__(self, other: AxesLike) -> Axes:
        return make_axes(other) - self

    def __rand__(self, other: AxesLike) -> Axes:
        return make_axes(other) & self

    def __ror__(self, other: AxesLike) -> Axes:
        return make_axes(other) | self

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Axes):
            return self._axes == other._axes
        if not isinstance(other, Axis | list | tuple):
            return NotImplemented
        try:
            return self._axes == Axes(other)._axes
        except AxisError:
            return False

    def __hash__(self) -> int:
        return hash(self._axes)

    @overload
    def __getitem__(self, item: int | str) -> Axis: ...
    @overload
    def __getitem__(self, item: slice) -> Axes: ...
    def __getitem__(self, item: int | str | slice) -> Axis | Axes:
        if isinstance(item, slice):
            return Axes._distinct(self._axes[item])
        return self._axes[self.index(item) if isinstance(item, str) else item]

    def __contains__(self, axis: object) -> bool:
        return isinstance(axis, Axis | str) and self._position(axis) is not None

    def __iter__(self) -> Iterator[Axis]:
        return iter(self._axes)

    def __len__(self) -> int:
        return len(self._axes)

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self._axes))}]"

    def __repr__(self) -> str:
        return f"Axes({self})"


NO_AXES = Axes._distinct(())


def make_axis(length: Any = None, name: str | None = None, docstring: str | None = None) -> Axis:
    """A new axis, uniquely named by default. A length left unset is bound by each call.

    The length may be an integer scalar op, whose value then decides it as the graph runs.
    """
    if hasattr(length, "_as_axis"):
        axis: Axis = length._as_axis(name)
        axis.docstring = docstring
        return axis
    return Axis(length, name, docstring)


def made_up_axis(length: Any = None) -> Axis:
    """A new axis for a length that a user gave without one."""
    return make_axis(length, MadeUpName(f"axis_{next(_serials)}"))


def make_axes(axes: AxesLike = ()) -> Axes:
    """Axes from one Axis, an iterable or `{name: length}`; a nested sequence is flattened."""
    return axes if type(axes) is Axes else Axes(axes)


def slice_axis(axis: Axis, s: slice) -> Axis:
    """An axis with the same name, and the length of the slice."""
    if not isinstance(s, slice):
        raise TypeError(f"slice_axis takes a slice, not {s!r}")
    span = as_span(s)
    return axis if span == Span() else DerivedAxis(axis, span, [axis])


def as_span(s: slice) -> Span:
    bounds = [None if part is None else operator.index(part) for part in (s.start, s.stop, s.step)]
    if bounds[2] == 0:
        raise AxisError.at_source("a slice's step cannot be zero")
    return Span(*bounds)


def renamed_axis(axis: Axis, namesake: AxisPick) -> Axis:
    """An axis with the length of `axis` and the name of `namesake`."""
    return DerivedAxis(
        Axis(name=namesake) if isinstance(namesake, str) else namesake, Total(), [axis]
    )


def _picked_keys(picks: AxesPick) -> tuple[Hashable, ...]:
    if type(picks) is Axes:
        return picks._keys
    if isinstance(picks, str):
        return (picks,)
    if isinstance(picks, Mapping) or not isinstance(picks, Iterable):
        return make_axes(picks)._keys
    return tuple([pick if isinstance(pick, str) else Axes([pick])[0]._key for pick in picks])


def _nested(item: object) -> FlattenedAxis:
    if isinstance(item, str) or not isinstance(item, Iterable):
        raise _not_an_axis(item)
    return FlattenedAxis(item)


def _not_an_axis(item: object) -> AxisError:
    return AxisError.at_source(
        f"expected an Axis, not {item!r}",
        hint="use ng.make_axis(length, name), or give all the axes as {name: length}",
    )


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"an axis name is a string, not {name!r}")
    return name


def _checked_length(length: Any, name: str) -> Length | None:
    if length is None or isinstance(length, Symbolic):
        return length
    if isinstance(length, bool) or not hasattr(length, "__index__"):
        raise TypeError(f"the length of axis {name!r} must be an integer or None, not {length!r}")
    if length < 0:
        raise AxisError.at_source(f"axis {name!r} cannot have the negative length {length}")
    return operator.index(length)
