"""What one compilation has taken for granted about its free lengths.

A question that cannot be proved is answered from the call at hand, and the answer becomes a guard.
Every call that passes the guards would have got the same answers, and so the same program: which
call came first makes no difference.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager

from ngraph_ir.op_graph.origin import current_origin
from ngraph_ir.op_graph.source import SourceLine
from ngraph_ir.op_graph.symbolic.atoms import Atom, Terms
from ngraph_ir.op_graph.symbolic.formulas import atoms_under, formula_of
from ngraph_ir.op_graph.symbolic.length import (
    TYPICAL,
    Length,
    Symbolic,
    is_at_most,
    of_atom,
    reduced_terms,
    settled,
)
from ngraph_ir.runtime.formulas import Formula, Operation
from ngraph_ir.runtime.guards import Claim, Guards


class Assumptions:
    """Its symbols may be 0. The values of a call are given in the order in which they were made."""

    def __init__(self) -> None:
        self.symbols: list[Atom] = []
        self.atoms: MutableMapping[Hashable, Atom] = {}
        # The guards: each of these sums is at least so much.
        self.lower_bounds: dict[Terms, int] = {}
        # What stands for an atom in lengths that are made from now on.
        self.solved: dict[Atom, Length] = {}
        # What stands for a whole length.
        self.aliases: dict[Length, Length] = {}
        self._lines: dict[Terms, SourceLine] = {}
        self._check: Formula | None = None

    def symbol(self, name: str, value: int, owner: object = None) -> Length:
        """A new free length, which has `value` in the call at hand."""
        atom = Atom(Operation.SYMBOL, (), self, value, TYPICAL)
        taken = sum(other.name.rstrip("'") == name for other in self.symbols)
        atom.name, atom.owner = name + "'" * taken, owner
        self.symbols.append(atom)
        self._check = None
        return of_atom(atom)

    def lengths(self) -> list[Length]:
        """The symbols, in terms of as few of them as the guards so far allow."""
        return [self.resolved(of_atom(atom)) for atom in self.symbols]

    def resolved(self, length: Length) -> Length:
        solved = self.solved.keys()
        while solved and isinstance(length, Symbolic) and not solved.isdisjoint(length.atoms()):
            length = length.evaluated(of_atom)
        return settled(length)

    def guards(self) -> list[Length]:
        """A call passes if none of them is negative."""
        return [Symbolic(terms, -bound) for terms, bound in self.lower_bounds.items()]

    def formula(self, lengths: Iterable[Length]) -> Formula:
        return formula_of(self.symbols, lengths)

    def hold(self, values: Sequence[int]) -> bool:
        if self._check is None:
            self._check = self.formula(self.guards())
        return not self.lower_bounds or min(self._check(values)) >= 0

    def objection(self, values: Sequence[int]) -> str:
        """In words, the first guard that the values do not pass."""
        return self.as_data().objection(values)

    def as_data(self) -> Guards:
        """The guards so far."""
        names = tuple([atom.name for atom in self.symbols])
        return Guards(
            self.formula(self.guards()), names, tuple(map(self._claim, self.lower_bounds))
        )

    def _claim(self, terms: Terms) -> Claim:
        side, bound = Symbolic(terms), self.lower_bounds[terms]
        opposite = tuple([(monomial, -n) for monomial, n in terms])
        relation = "==" if self.lower_bounds.get(opposite) == -bound else ">="
        if terms[0][1] < 0:
            side, bound, relation = Symbolic(opposite), -bound, relation.replace(">", "<")
        used = atoms_under([side])
        symbols = tuple([at for at, atom in enumerate(self.symbols) if atom in used])
        return Claim(self._lines[terms].place, f"{side} {relation} {bound}", symbols)

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """What is assumed within it is forgotten afterwards."""
        before = self.lower_bounds, self.solved, self.aliases, self._lines
        self.lower_bounds, self.solved = dict(self.lower_bounds), dict(self.solved)
        self.aliases, self._lines = dict(self.aliases), dict(self._lines)
        try:
            yield
        finally:
            self.lower_bounds, self.solved, self.aliases, self._lines = before
            self._check = None

    def assume_not_negative(self, length: Length) -> None:
        if isinstance(length, Symbolic) and not is_at_most(0, length):
            common, terms = reduced_terms(length)
            self.lower_bounds[terms] = -(length.constant // common)
            self._lines[terms], self._check = current_origin().line, None

    def assume_equal(self, x: Length, y: Length) -> None:
        x, y = settled(x), settled(y)
        if x == y:
            return
        self.assume_not_negative(x - y)
        self.assume_not_negative(y - x)
        if isinstance(gap := self.resolved(x) - self.resolved(y), Symbolic):
            self._solve(gap)
        spellings = [x, y, self.resolved(x), self.resolved(y)]
        simplest = min(spellings[2:], key=_complexity)
        self.aliases |= {other: simplest for other in spellings if other != simplest}

    def _solve(self, zero: Symbolic) -> None:
        """For an atom that stands alone: the newest, or a symbol that is the sum of others."""
        common, terms = reduced_terms(zero)
        zero = Symbolic(terms, zero.constant // common)
        signs = [factor > 0 for _, factor in terms]
        is_plain = all(atom.operation is Operation.SYMBOL for atom in zero.atoms())
        sums = [term for term in terms if is_plain and signs.count(term[1] > 0) == 1]
        for monomial, factor in (*sums, terms[0]):
            if len(monomial) == abs(factor) == zero.atoms().count(monomial[0]) == 1:
                self.solved[monomial[0]] = Symbolic(((monomial, 1),)) - zero * factor
                return


def _complexity(length: Length) -> tuple[int, ...]:
    """A symbol comes before all that is made of it: to stand for such a thing would never end."""
    if not isinstance(length, Symbolic):
        return (-1,)
    atoms = length.atoms()
    return max(atom.serial for atom in atoms), len(length.terms), len(atoms)
