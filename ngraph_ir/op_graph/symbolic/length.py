"""Integer arithmetic on lengths that are free, as polynomials in atoms.

There are three ways to ask about one. A cost model takes its `hint`. `==` and `is_at_most` say
what is true of every call. `<`, `are_equal` and `int()` also answer for the call at hand, and then
record a guard; with no call at hand they raise `UndecidedError`.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping
from typing import Any, TypeAlias

import numpy as np

from ngraph_ir.op_graph.symbolic.atoms import Atom, Judge, Monomial, Terms
from ngraph_ir.runtime.formulas import Operation

# What cost models take a symbol for, and the least that they take a fraction of one for.
TYPICAL, _TYPICAL_FRACTION = 64, 8
# A proof gives up after this many steps.
_PROOF_STEPS = 48

_unjudged_atoms: MutableMapping[Hashable, Atom] = weakref.WeakValueDictionary()


class UndecidedError(ValueError):
    """The answer depends on lengths that only a call gives. The message is the question."""


class Symbolic:
    """`constant` plus multiples of products of atoms. Use it as an int; it is always truthy."""

    __slots__ = ("_hash", "constant", "judge", "terms")

    def __init__(self, terms: Terms, constant: int = 0) -> None:
        self.terms, self.constant = terms, constant
        self._hash = hash((terms, constant))
        self.judge: Judge | None = terms[0][0][0].judge
        for monomial, _ in terms:
            for atom in monomial:
                if atom.judge is not self.judge:
                    self.judge = None

    def __add__(self, other: Length) -> Length:
        if not isinstance(other, Symbolic):
            if not hasattr(other, "__index__"):
                return NotImplemented
            return Symbolic(self.terms, self.constant + operator.index(other)) if other else self
        terms = dict(self.terms)
        for monomial, factor in other.terms:
            terms[monomial] = terms.get(monomial, 0) + factor
        return polynomial(terms, self.constant + other.constant)

    def __mul__(self, other: Length) -> Length:
        if not isinstance(other, Symbolic):
            if not hasattr(other, "__index__"):
                return NotImplemented
            if (factor := operator.index(other)) in (0, 1):
                return self if factor else 0
            return Symbolic(tuple([(m, n * factor) for m, n in self.terms]), self.constant * factor)
        if not (self.constant or other.constant) and len(self.terms) == len(other.terms) == 1:
            ((left, m),), ((right, n),) = self.terms, other.terms
            return Symbolic(((tuple(sorted(left + right, key=_serial)), m * n),))
        terms: dict[Monomial, int] = {}
        for left, m in (*self.terms, ((), self.constant)):
            for right, n in (*other.terms, ((), other.constant)):
                monomial = tuple(sorted(left + right, key=_serial))
                terms[monomial] = terms.get(monomial, 0) + m * n
        return polynomial(terms, terms.pop(()))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Length:
        return self * -1

    def __sub__(self, other: Length) -> Length:
        return self + other * -1

    def __rsub__(self, other: Length) -> Length:
        return -self + other

    def __floordiv__(self, other: Length) -> Length:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Length) -> Length:
        return _quotient(other, self)

    def __mod__(self, other: Length) -> Length:
        return self - self // other * other

    def __rmod__(self, other: Length) -> Length:
        return other - other // self * self

    def __ge__(self, other: Length) -> bool:
        return _is_not_negative(self - other)

    def __le__(self, other: Length) -> bool:
        return _is_not_negative(other - self)

    def __gt__(self, other: Length) -> bool:
        return not self <= other

    def __lt__(self, other: Length) -> bool:
        return not self >= other

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Symbolic)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __hash__(self) -> int:
        return self._hash

    def __index__(self) -> int:
        """Pins the length: what is made with it then serves this value alone."""
        if self.judge is None:
            raise UndecidedError(f"the number {self}")
        self.judge.assume_equal(self, self.value)
        return self.value

    @property
    def value(self) -> int:
        """In the call at hand. It is for messages and guards, and must decide nothing else."""
        return self.evaluated(_value)

    def evaluated(self, value_of: Callable[[Atom], Any]) -> Any:
        return sum([math.prod(map(value_of, m), start=n) for m, n in self.terms], self.constant)

    def atoms(self) -> list[Atom]:
        return [atom for monomial, _ in self.terms for atom in monomial]

    def __repr__(self) -> str:
        return _text(self, depth=6)


Length: TypeAlias = int | Symbolic

_serial, _value, _hint = map(operator.attrgetter, ("serial", "value", "hint"))


def polynomial(terms: Mapping[Monomial, int], constant: int) -> Length:
    kept = [term for term in terms.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: [-atom.serial for atom in reversed(term[0])])
    return Symbolic(tuple(kept), constant) if kept else constant


def of_atom(atom: Atom) -> Length:
    if atom.judge is not None and atom in atom.judge.solved:
        return atom.judge.solved[atom]
    return Symbolic((((atom,), 1),))


def symbol(name: str, owner: object = None, may_be_zero: bool = False) -> Symbolic:
    """A length for which no call is at hand. By default it is taken to be at least 1."""
    atom = Atom(Operation.SYMBOL, (), None, 0, TYPICAL)
    atom.name, atom.owner, atom.lowest = name, owner, int(not may_be_zero)
    return Symbolic((((atom,), 1),))


def _applied(operation: Operation, x: Length, y: Length) -> Length:
    judges = {n.judge for n in (x, y) if isinstance(n, Symbolic)}
    judge = judges.pop() if len(judges) == 1 else None
    known, key = _unjudged_atoms if judge is None else judge.atoms, (operation, x, y)
    if (atom := known.get(key)) is None:
        value, typical = (
            max(operation(*[n if isinstance(n, int) else n.evaluated(of) for n in (x, y)]), 0)
            for of in (_value, _hint)
        )
        if operation is Operation.DIVIDE:
            typical = max(typical, _TYPICAL_FRACTION)
        atom = known.setdefault(key, Atom(operation, (x, y), judge, value, typical))
    return of_atom(atom)


def hint(length: Length) -> int:
    """A typical magnitude, which never depends on a call. A free length's is never 0 or 1."""
    return max(abs(length.evaluated(_hint)), 2) if isinstance(length, Symbolic) else abs(length)


def settled(length: Length) -> Length:
    """The one spelling of all the lengths that have been found equal to this one."""
    while isinstance(length, Symbolic) and length.judge and length in length.judge.aliases:
        length = length.judge.aliases[length]
    return length


def simplest(length: Length) -> Length:
    """As `settled`, and with each atom that the guards have solved for replaced."""
    if isinstance(length, Symbolic) and length.judge is not None:
        return length.judge.resolved(length)
    return length


def unit_of(length: Length) -> tuple[int, Length]:
    """A length as the greatest whole multiple of another, which is 1 for an int."""
    if not isinstance(length, Symbolic):
        return length, 1
    common = math.gcd(length.constant, *[n for _, n in length.terms])
    terms = tuple([(monomial, n // common) for monomial, n in length.terms])
    return common, Symbolic(terms, length.constant // common)


def product(lengths: Iterable[Length]) -> Length:
    # Each step on a free length makes a new one, so the known ones are multiplied apart.
    known: Length = 1
    free: Length | None = None
    for length in lengths:
        if type(length) is int:
            known *= length
        else:
            free = length if free is None else free * length
    return known if free is None else free * known


def ceil_div(x: Any, y: Any) -> Any:
    """Of lengths, rounded up."""
    return (x + y - 1) // y


def positive_part(length: Length) -> Length:
    """The greater of `length` and 0."""
    if not isinstance(length, Symbolic):
        return max(length, 0)
    if is_at_most(0, length):
        return length
    if is_at_most(length, 0):
        return 0
    (monomial, factor), *others = length.terms
    if factor < 0:
        return length + positive_part(-length)
    if not others and factor == len(monomial) == 1 and monomial[0].operation is Operation.MAXIMUM:
        return positive_part(monomial[0].operands[0] + length.constant)
    return _applied(Operation.MAXIMUM, length, 0)


def greatest(x: Length, y: Length) -> Length:
    return y + positive_part(x - y)


def least(x: Length, y: Length) -> Length:
    return x - positive_part(x - y)


def scaled(length: Length, factor: float, in_float32: bool = False) -> Length:
    """Rounded down, after the product has been rounded as a float."""
    operation = Operation.SCALE_IN_FLOAT32 if in_float32 else Operation.SCALE
    bits = int(np.float64(factor).view(np.int64))
    if not isinstance(length, Symbolic):
        return operation(length, bits)
    if factor == int(factor) and not in_float32:
        return length * int(factor)
    return _applied(operation, positive_part(length), bits)


def _quotient(x: Length, y: Length) -> Length:
    if isinstance(y, Symbolic):
        if (exact := exact_quotient(x, y)) is not None:
            return exact
        multiple, unit = unit_of(y)
        if isinstance(unit, Symbolic) and (exact := exact_quotient(x, unit)) is not None:
            return exact // multiple
        if x >= 0 and y >= 0:
            return _applied(Operation.DIVIDE, x, y)
        return operator.index(x) // operator.index(y)
    if (y := operator.index(y)) < 0:
        return -x // -y
    assert isinstance(x, Symbolic)
    if all(n < 0 for _, n in x.terms if n % y) and any(n % y for _, n in x.terms):
        return -ceil_div(-x, y)  # So that a quotient that is rounded up has one spelling.
    # Whole multiples of the divisor come out, and what is left is not negative.
    whole = polynomial({monomial: n // y for monomial, n in x.terms}, x.constant // y)
    rest = x - whole * y
    if not isinstance(rest, Symbolic):
        return whole
    common = math.gcd(y, *[n for _, n in rest.terms])
    rest = Symbolic(tuple([(m, n // common) for m, n in rest.terms]), rest.constant // common)
    y //= common
    (monomial, factor), *others = rest.terms
    if not others and factor == len(monomial) == 1 and monomial[0].operation is Operation.DIVIDE:
        inner, divisor = monomial[0].operands
        if isinstance(divisor, int):
            return whole + (inner + rest.constant * divisor) // (divisor * y)
    return whole + _applied(Operation.DIVIDE, rest, y)


def exact_quotient(x: Length, y: Length) -> Length | None:
    """By long division, if that leaves nothing."""
    if not isinstance(y, Symbolic):
        multiple, unit = unit_of(x)
        return multiple // y * unit if y and multiple % y == 0 else None
    lead, divisor = y.terms[0]
    quotient: Length = 0
    for _ in range(_PROOF_STEPS):
        if not isinstance(x, Symbolic):
            return None if x else quotient
        for monomial, factor in x.terms:
            if not factor % divisor and all(monomial.count(a) >= lead.count(a) for a in lead):
                break
        else:
            return None
        left = list(monomial)
        for atom in lead:
            left.remove(atom)
        part = Symbolic(((tuple(left), factor // divisor),)) if left else factor // divisor
        x, quotient = x - part * y, quotient + part
    return None


def highest(length: Length, limits: Mapping[Atom, Length]) -> Length:
    """An upper bound without some symbols, each of which lies between 0 and its limit."""
    return _ends(length, limits)[1]


def _ends(length: Length, limits: Mapping[Atom, Length]) -> tuple[Length, Length]:
    if not isinstance(length, Symbolic):
        return length, length

    def ends(atom: Atom) -> tuple[Length, Length]:
        if atom.operation is Operation.SYMBOL:
            return (0, limits[atom]) if atom in limits else (of_atom(atom),) * 2
        (low, high), (least_divisor, most) = (_ends(each, limits) for each in atom.operands)
        if (low, least_divisor) == (high, most):
            return (of_atom(atom),) * 2
        if atom.operation is Operation.DIVIDE and isinstance(divisor := atom.operands[1], int):
            return 0, positive_part(high) // divisor
        assert atom.operation in (Operation.DIVIDE, Operation.MAXIMUM)
        return 0, positive_part(high)

    low: Length = length.constant
    high = low
    for monomial, factor in length.terms:
        lows, highs = (product(side) * factor for side in zip(*map(ends, monomial), strict=True))
        low, high = (low + lows, high + highs) if factor > 0 else (low + highs, high + lows)
    return low, high


def is_at_most(x: Length, y: Length) -> bool:
    """Whether `x <= y` can be proved, for all the calls that the guards so far let in."""
    room = y - x
    if not isinstance(room, Symbolic):
        return room >= 0
    return (room.judge is None or room.value >= 0) and _Proof().shows(room)


def _is_not_negative(length: Length) -> bool:
    if is_at_most(0, length) or is_at_most(length, -1):
        return is_at_most(0, length)
    assert isinstance(length, Symbolic)
    if length.judge is None:
        raise UndecidedError(f"whether {length} >= 0")
    length.judge.assume_not_negative(length if length.value >= 0 else -1 - length)
    return length.value >= 0


def are_equal(x: Length, y: Length) -> bool:
    x, y = settled(x), settled(y)
    if not isinstance(gap := x - y, Symbolic):
        return not gap
    if gap.judge is None:
        if is_at_most(gap, 0) and is_at_most(0, gap):
            return True
        if is_at_most(1, gap) or is_at_most(gap, -1):
            return False
        raise UndecidedError(f"whether {x} equals {y}")
    if gap.value:
        return not (gap > 0 if gap.value > 0 else gap < 0)
    gap.judge.assume_equal(x, y)
    return True


def differ(x: Length, y: Length) -> bool:
    """For checks: it is False if there is no telling yet, and the check is made again later."""
    try:
        return x is not y and not are_equal(x, y)
    except UndecidedError:
        return False


def coincide(x: Length, y: Length) -> bool:
    """As `are_equal`, but False if there is no telling."""
    try:
        return are_equal(x, y)
    except UndecidedError:
        return False


def exceeds(x: Length, y: Length) -> bool:
    """`x > y`, for checks, as `differ` is."""
    try:
        return x > y
    except UndecidedError:
        return False


class _Proof:
    """Shows that a length is not negative: by ranges, or by bounding its newest atom."""

    def __init__(self) -> None:
        self._steps = _PROOF_STEPS

    def shows(self, length: Length) -> bool:
        if not isinstance(length, Symbolic):
            return length >= 0
        self._steps -= 1
        if self._steps < 0:
            return False
        if _lower_bound(length) >= 0:
            return True
        (monomial, factor), *others = length.terms
        atom = monomial[-1]
        if atom.operation is Operation.SYMBOL:
            return False
        # The length is rest + slope * atom.
        slope: Length = Symbolic(((monomial[:-1], factor),)) if monomial[1:] else factor
        rest = polynomial(dict(others), length.constant)
        if factor > 0 and self.shows(rest + slope * _range(atom)[0]):
            return True
        x, y = atom.operands
        if atom.operation is Operation.MAXIMUM:
            return self.shows(rest + slope * x) and (factor > 0 or self.shows(rest))
        if atom.operation is Operation.DIVIDE and isinstance(y, int):
            return self.shows(rest * y + slope * (x - (y - 1) * (factor > 0)) + y - 1)
        return False


def _range(atom: Atom) -> tuple[int, float]:
    if atom.judge is None:
        return atom.lowest, math.inf
    bounds = atom.judge.lower_bounds
    return max(bounds.get((((atom,), 1),), 0), 0), -bounds.get((((atom,), -1),), -math.inf)


def _lower_bound(length: Symbolic) -> float:
    total = 0.0
    for monomial, factor in length.terms:
        ends = [_range(atom)[factor < 0] for atom in monomial]
        total += factor * math.prod(ends) if all(ends) else 0
    if length.judge is not None:
        common, terms = reduced_terms(length)
        total = max(total, common * length.judge.lower_bounds.get(terms, -math.inf))
    return total + length.constant


def reduced_terms(length: Symbolic) -> tuple[int, Terms]:
    """The greatest common factor of its terms, and those without it."""
    common = math.gcd(*[n for _, n in length.terms])
    return common, tuple([(monomial, n // common) for monomial, n in length.terms])


def _text(length: Length, depth: int) -> str:
    if not isinstance(length, Symbolic):
        return str(length)

    def of(atom: Atom) -> str:
        if atom.operation is Operation.SYMBOL or not depth:
            return atom.name or "..."
        x, y = (_text(operand, depth - 1) for operand in atom.operands)
        if atom.operation is Operation.DIVIDE:
            return f"({'//'.join(n if n.isalnum() else f'({n})' for n in (x, y))})"
        if atom.operation is Operation.MAXIMUM:
            return f"max({x}, {y})"
        return f"floor(({x})*{np.int64(atom.operands[1]).view(np.float64)})"

    terms = sorted(length.terms, key=lambda term: (term[1] < 0, term[0][-1].serial))
    parts = [(n, "*".join([str(abs(n))] * (abs(n) != 1) + [*map(of, m)])) for m, n in terms]
    parts += [(length.constant, str(abs(length.constant)))] if length.constant else []
    text = "".join(f"{'-' if n < 0 else '+'}{part}" for n, part in parts)
    return text.removeprefix("+")
