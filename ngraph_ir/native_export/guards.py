"""Restates what a translation or a compilation has assumed, in terms of the model's lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ngraph_ir.native_export.formulas import Splicer
from ngraph_ir.native_export.models import Exportable
from ngraph_ir.op_graph.symbolic import Assumptions, Length, Symbolic, symbol
from ngraph_ir.op_graph.symbolic.atoms import Atom
from ngraph_ir.runtime.formulas import Formula


class Condition(NamedTuple):
    """A guard in words."""

    side: str
    relation: str
    bound: int

    def __str__(self) -> str:
        return f"{self.side} {self.relation} {self.bound}"


def in_words(conditions: Iterable[Condition]) -> str:
    """Bounds that meet become one equation."""
    relations: dict[tuple[str, int], str] = {}
    for side, relation, bound in conditions:
        relations[side, bound] = "==" if (side, bound) in relations else relation
    parts = [str(Condition(side, each, bound)) for (side, bound), each in relations.items()]
    return " and ".join(parts) or "any lengths"


class Symbols:
    """Those of `assumptions`, which are the inputs' `dimensions`. They get the model's names."""

    def __init__(
        self,
        assumptions: Assumptions,
        dimensions: Sequence[int],
        model: Exportable,
        splicer: Splicer,
    ) -> None:
        self._assumptions, self._splicer = assumptions, splicer
        self._numbers: list[int] = []
        self._stand_ins: dict[Atom, Length] = {}
        lengths = list(map(symbol, model.lengths))
        for atom, dimension in zip(assumptions.symbols, dimensions, strict=True):
            if (at := model.length_at(dimension)) is None:
                self._numbers.append(splicer.constant(atom.value))
                self._stand_ins[atom] = atom.value
            else:
                self._numbers.append(splicer.inputs[at])
                self._stand_ins[atom], atom.name = lengths[at], model.lengths[at]

    def applied(self, formula: Formula) -> list[int]:
        """Splices in a formula of these symbols."""
        return self._splicer.applied(formula, self._numbers)

    def guards(self) -> dict[Condition, int]:
        guards = [guard for guard in self._assumptions.guards() if not self._is_settled(guard)]
        rooms = self.applied(self._assumptions.formula(guards))
        return dict(zip(map(_condition, guards), rooms, strict=True))

    def settled(self, lengths: Sequence[int]) -> list[int]:
        """The lengths, with each that the guards have solved for worked out from the others."""
        given = [lengths[n] if n < len(lengths) else n for n in self._numbers]
        solutions = self._assumptions.formula(self._assumptions.lengths())
        solved = zip(self._numbers, self._splicer.applied(solutions, given), strict=True)
        changed = {at: new for at, new in solved if at < len(lengths) and new != lengths[at]}
        return [changed.get(at, length) for at, length in enumerate(lengths)]

    def _is_settled(self, guard: Length) -> bool:
        """It always holds if it compares a length with itself, or has only fixed ones."""
        assert isinstance(guard, Symbolic)
        is_plain = all(atom in self._stand_ins for atom in guard.atoms())
        return is_plain and isinstance(guard.evaluated(self._stand_ins.__getitem__), int)


def _condition(guard: Length) -> Condition:
    assert isinstance(guard, Symbolic)
    if guard.terms[0][1] < 0:
        return Condition(str(guard.constant - guard), "<=", guard.constant)
    return Condition(str(guard - guard.constant), ">=", -guard.constant)
