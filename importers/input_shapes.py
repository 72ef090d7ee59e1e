"""The shapes that one translation serves: which lengths are free, and what it assumes of them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.patterns import ShapePattern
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
        # The fields of a `ShapePattern`.
        self._labels: list[str] = []
        self._deciders: list[int] = []
        self._fixed: list[int] = []
        self._sources: list[int] = []
        self._groups: list[Hashable] = []
        self._missed: list[tuple[int, int]] = []
        self._symbols: dict[Hashable, tuple[int, Length]] = {}
        for (label, shape), own in zip(shapes.items(), declared, strict=True):
            names = axis_names([None] * len(shape))
            labels = [f"{label}.shape[{place}]" for place in range(len(shape))]
            self.axes.append(Axes(map(self._axis, labels, names, shape, own)))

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

    def pattern(self) -> ShapePattern:
        """Once translating is over, so that all the guards are in."""
        has_rivals = len(set(self._groups)) < len(self._groups)
        return ShapePattern(
            self._labels,
            self._deciders,
            self._fixed[::-1],
            self._sources,
            self._groups if has_rivals else (),
            self._missed,
            self.assumptions.as_data(),
        )
