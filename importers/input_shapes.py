"""The shapes that one translation serves: which lengths are free, and what it assumes of them."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence

from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.positional.naming import axis_names
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.symbolic import Assumptions, Length

Shape = tuple[int, ...]
Declared = Sequence[int | str | None]


class InputShapes:
    """Axes for the shapes of one call. A length is free unless it is the number that is declared.

    Dimensions with one name share a length, if they are equally long in the call.
    """

    def __init__(self, shapes: Mapping[str, Shape], declared: Sequence[Declared]) -> None:
        self.assumptions = Assumptions()
        self.axes: list[Axes] = []
        self._labels: list[str] = []
        # Of all the dimensions in a row: where symbols are read, and which are fixed or repeated.
        self._deciders: list[int] = []
        self._fixed: list[int] = []
        self._sources: list[int] = []
        self._groups: list[Hashable] = []
        # The declared numbers that this call has not kept to, by the position of their symbols.
        self._missed: list[tuple[int, int]] = []
        self._symbols: dict[Hashable, tuple[int, Length]] = {}
        for (label, shape), own in zip(shapes.items(), declared, strict=True):
            names = axis_names([None] * len(shape))
            labels = [f"{label}.shape[{place}]" for place in range(len(shape))]
            self.axes.append(Axes(map(self._axis, labels, names, shape, own)))
        self._has_rivals = len(set(self._groups)) < len(self._groups)

    def _axis(self, label: str, name: str, length: int, declared: int | str | None) -> Axis:
        self._labels.append(label)
        if declared == length:
            self._fixed.append(length)
            self._sources.append(-len(self._fixed))
            return Axis(length, name)
        group = declared if isinstance(declared, str) else len(self._sources)
        if (group, length) not in self._symbols:
            axis = Axis(name=name)
            axis._given = self.assumptions.symbol(
                group if isinstance(group, str) else label, length, axis
            )
            if isinstance(declared, int):
                self._missed.append((len(self._deciders), declared))
            self._symbols[group, length] = len(self._deciders), axis._length
            self._deciders.append(len(self._sources))
            self._groups.append(group)
        position, symbol = self._symbols[group, length]
        self._sources.append(position)
        return axis_of(symbol, name)

    def fix_pinned(self) -> None:
        """Tells the compiler of the free lengths that have turned out to take just one value."""
        for atom, length in zip(self.assumptions.symbols, self.assumptions.lengths(), strict=True):
            if isinstance(length, int):
                atom.owner.length = length

    def objection(self, shapes: Sequence[Shape]) -> str | None:
        """Why shapes of the right ranks are not served, or None if they are.

        They are served only if they would have got this very translation, had they come first.
        """
        given = list(itertools.chain.from_iterable(shapes))
        free = [given[at] for at in self._deciders]
        known = free + self._fixed[::-1]
        wanted = [known[at] for at in self._sources]
        if given != wanted:
            at = next(at for at, length in enumerate(given) if length != wanted[at])
            source = self._sources[at]
            taken = wanted[at] if source < 0 else self._labels[self._deciders[source]]
            return f"{self._labels[at]} was taken to be {taken}, but is {given[at]}"
        if self._has_rivals and len(set(zip(self._groups, free, strict=True))) < len(free):
            return "dimensions of one name had different lengths, and now have the same"
        for position, declared in self._missed:
            if free[position] == declared:
                return f"{self._labels[self._deciders[position]]} is {declared}, as declared"
        return None if self.assumptions.hold(free) else self.assumptions.objection(free)
