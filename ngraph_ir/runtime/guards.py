"""Which lengths and shapes a compiled program serves, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ngraph_ir.runtime.formulas import Formula

Shapes: TypeAlias = Sequence[tuple[int, ...]]


class Claim(NamedTuple):
    """A guard in words: the `place` in the user's code that needs it, and the symbols in it."""

    place: str
    text: str
    symbols: tuple[int, ...]


class Guards(NamedTuple):
    """Lengths pass if no output of `formula` is negative. Each output has its claim."""

    formula: Formula
    names: tuple[str, ...]
    claims: tuple[Claim, ...]

    def hold(self, lengths: Sequence[int]) -> bool:
        return not self.claims or min(self.formula(lengths)) >= 0

    def objection(self, lengths: Sequence[int]) -> str:
        """In words, the first guard that the lengths do not pass."""
        rooms = zip(self.claims, self.formula(lengths), strict=True)
        place, text, symbols = next(claim for claim, room in rooms if room < 0)
        given = ", ".join(f"{self.names[at]}={lengths[at]}" for at in symbols)
        return f"{place} needs {text}, but {given}"


class Domain(NamedTuple):
    """The shapes of a program's arguments. `deciders` has the argument and the dimension that each
    free length is read from, and `formula` gives all dimensions, of which `parts` are each one's.

    `ranks` are those that are fed: 0 for a scalar, which is broadcast.
    """

    ranks: list[int]
    deciders: list[tuple[int, int]]
    guards: Guards
    formula: Formula
    parts: list[slice]

    def lengths(self, shapes: Shapes) -> list[int]:
        return [shapes[argument][dimension] for argument, dimension in self.deciders]

    def find(self, shapes: Shapes) -> tuple[list[int], Shapes] | None:
        """The free lengths, and the shapes with scalars broadcast. None if they are not served."""
        if list(map(len, shapes)) != self.ranks:
            return None
        if not self.guards.hold(lengths := self.lengths(shapes)):
            return None
        wanted = list(map(tuple(self.formula(lengths)).__getitem__, self.parts))
        if wanted != list(shapes) and any(
            a and a != b for a, b in zip(shapes, wanted, strict=True)
        ):
            return None
        return lengths, wanted

    def objection(self, shapes: Shapes) -> str:
        """Why it does not serve valid shapes."""
        if list(map(len, shapes)) != self.ranks:
            return "a scalar takes the place of an array, or an array that of a scalar"
        return self.guards.objection(self.lengths(shapes))
