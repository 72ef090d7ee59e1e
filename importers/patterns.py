"""Which plain calls one translation of a model serves, as plain data."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from ngraph_ir.runtime.guards import Guards, Shapes
from ngraph_ir.runtime.memory import Array, DType


class ShapePattern(NamedTuple):
    """All the inputs' dimensions are taken in a row, and have `labels`.

    Free lengths are read at `deciders`. Each dimension must equal the free length that `sources`
    names, or the one among `fixed` that a negative number counts back to. Free lengths of one
    of `groups` have one name. `missed` are the declared numbers that the first call broke.
    """

    labels: Sequence[str]
    deciders: Sequence[int]
    fixed: list[int]
    sources: Sequence[int]
    groups: Sequence[Hashable]
    missed: Sequence[tuple[int, int]]
    guards: Guards

    def objection(self, shapes: Shapes) -> str | None:
        """Why shapes of the right ranks are not served, or None if they are.

        They are served only if they would have got this very translation, had they come first.
        """
        labels, deciders, fixed, sources, groups, missed, guards = self
        given = list(itertools.chain.from_iterable(shapes))
        free = [given[at] for at in deciders]
        known = free + fixed
        wanted = [known[at] for at in sources]
        if given != wanted:
            at = next(at for at, length in enumerate(given) if length != wanted[at])
            taken = wanted[at] if sources[at] < 0 else labels[deciders[sources[at]]]
            return f"{labels[at]} was taken to be {taken}, but is {given[at]}"
        if groups and len(set(zip(groups, free, strict=True))) < len(free):
            return "dimensions of one name had different lengths, and now have the same"
        for position, declared in missed:
            if free[position] == declared:
                return f"{labels[deciders[position]]} is {declared}, as declared"
        return None if guards.hold(free) else guards.objection(free)


class CallPattern(NamedTuple):
    """`names` are the inputs that the program takes, of `types`, which are a dtype and a rank.

    `read` are those whose values it holds. `exact_because` tells why it serves one set of shapes
    alone, if free lengths were tried.
    """

    names: list[str]
    types: list[tuple[DType, int]]
    shapes: ShapePattern
    read: Mapping[str, Array]
    exact_because: str = ""

    def objection(self, arrays: Mapping[str, Array]) -> str | None:
        """Why it does not serve a call, or None if it does."""
        if arrays.keys() != {*self.names, *self.read}:
            return "other tensors are fed"
        fed = [arrays[name] for name in self.names]
        if [(array.dtype, array.ndim) for array in fed] != self.types:
            return "an input has another type or rank"
        for name, held in self.read.items():
            if not _is_same(arrays[name], held):
                return f"the values of {name!r} decide a shape or a setting, and have changed"
        objection = self.shapes.objection([array.shape for array in fed])
        return objection and (self.exact_because or objection)


def _is_same(a: Array, b: Array) -> bool:
    return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
