"""Integer arithmetic on lengths that are still free, as polynomials in the lengths of axes.

A free length is taken to be at least 1. A question that this does not settle raises NeedsLengths.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ngraph_ir.importers.errors import NeedsLengths
from ngraph_ir.op_graph.axes import Axis, DerivedAxis, renamed_axis
from ngraph_ir.op_graph.lengths import Least, LengthRule, Product, Quotient, Remainder, Span, Total
from ngraph_ir.op_graph.ops.windows import Slide

# Files write "to the end" as a huge bound. No axis is longer than this.
_ENDLESS = 2**31 - 2
_serials = itertools.count()


class _Unknown:
    """The length of `axis`, where no polynomial gives it. Equal keys mean equal lengths."""

    def __init__(self, axis: Axis, key: object, least: int) -> None:
        self.axis, self.key, self.least = axis, key, least
        self.serial = next(_serials)
        self._hash = hash(key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unknown) and self._hash == other._hash and self.key == other.key

    def __hash__(self) -> int:
        return self._hash


# Unknowns with their powers.
_Monomial: TypeAlias = frozenset[tuple[_Unknown, int]]
_ONE: _Monomial = frozenset()


class FreeLength:
    """Use it as an int. `==` tells whether two are always equal, and never raises."""

    def __init__(self, terms: Mapping[_Monomial, int]) -> None:
        self._terms = terms
        self._axis: Axis | None = None

    def __add__(self, other: Length) -> Length:
        terms = Counter(self._terms)
        terms.update(_terms(other))
        return _polynomial(terms)

    def __mul__(self, other: Length) -> Length:
        terms: Counter[_Monomial] = Counter()
        for (a, m), (b, n) in itertools.product(self._terms.items(), _terms(other).items()):
            terms[frozenset((Counter(dict(a)) + Counter(dict(b))).items())] += m * n
        return _polynomial(terms)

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

    def __lt__(self, other: Length) -> bool:
        if is_at_most(self + 1, other):
            return True
        if is_at_most(other, self):
            return False
        raise NeedsLengths(f"whether {self} < {other}")

    def __ge__(self, other: Length) -> bool:
        return not self < other

    def __le__(self, other: Length) -> bool:
        return self < other + 1

    def __gt__(self, other: Length) -> bool:
        return not self <= other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FreeLength) and self._terms == other._terms

    def __hash__(self) -> int:
        return hash(frozenset(self._terms.items()))

    def __index__(self) -> int:
        raise NeedsLengths(f"the number {self}")

    def __bool__(self) -> bool:
        return not are_equal(self, 0)

    def __repr__(self) -> str:
        products = (
            [str(n)] * (n != 1 or not monomial) + [each.axis.name for each in _factors(monomial)]
            for monomial, n in self._terms.items()
        )
        return " + ".join(map("*".join, products))


Length: TypeAlias = int | FreeLength


def _terms(length: Length) -> Mapping[_Monomial, int]:
    return length._terms if isinstance(length, FreeLength) else {_ONE: operator.index(length)}


def _polynomial(terms: Mapping[_Monomial, int]) -> Length:
    kept = {monomial: n for monomial, n in terms.items() if n}
    return FreeLength(kept) if any(kept) else kept.get(_ONE, 0)


def _factors(monomial: _Monomial) -> list[_Unknown]:
    factors = [unknown for unknown, power in monomial for _ in range(power)]
    return sorted(factors, key=operator.attrgetter("serial"))


def _unknown(axis: Axis, key: object, least: int) -> FreeLength:
    return FreeLength({frozenset({(_Unknown(axis, key, least), 1)}): 1})


def derived(rule: LengthRule, sources: Sequence[Length], least: int = 0) -> Length:
    """`rule` of some lengths, which is known to be at least `least`."""
    if not any(isinstance(n, FreeLength) for n in sources):
        return rule(*map(operator.index, sources))
    axis = DerivedAxis(Axis(name="length"), rule, [axis_of(n, "length") for n in sources])
    return _unknown(axis, (rule, *sources), least)


def _lower_bound(length: Length) -> float:
    terms = _terms(length).items()
    if any(monomial and n < 0 for monomial, n in terms):
        return -math.inf
    return sum(n * math.prod(each.least for each in _factors(monomial)) for monomial, n in terms)


def is_at_most(a: Length, b: Length) -> bool:
    """Whether `a <= b` whatever the free lengths are."""
    if isinstance(a, FreeLength) != isinstance(b, FreeLength) and (
        (isinstance(b, int) and b >= _ENDLESS) or (isinstance(a, int) and a <= -_ENDLESS)
    ):
        return True
    return _lower_bound(b - a) >= 0


def are_equal(a: Length, b: Length) -> bool:
    if a == b or is_at_most(a + 1, b) or is_at_most(b + 1, a):
        return a == b
    raise NeedsLengths(f"whether {a} equals {b}")


def least(a: Length, b: Length) -> Length:
    if is_at_most(a, b):
        return a
    if is_at_most(b, a):
        return b
    bound = min(_lower_bound(a), _lower_bound(b))
    if bound == -math.inf:
        raise NeedsLengths(f"the lesser of {a} and {b}")
    return derived(Least(), [a - int(bound), b - int(bound)]) + int(bound)


def greatest(a: Length, b: Length) -> Length:
    return b if is_at_most(a, b) else a if is_at_most(b, a) else a + b - least(a, b)


def _quotient(a: Length, b: Length) -> Length:
    if len(_terms(b)) == 1:
        ((monomial, divisor),) = _terms(b).items()
        terms = {}
        for own, n in _terms(a).items():
            powers = Counter(dict(own))
            powers.subtract(dict(monomial))
            # A constant term need not divide, since the quotient is rounded down.
            if min(powers.values(), default=0) < 0 or (own and n % divisor):
                break
            terms[frozenset((+powers).items())] = n // divisor
        else:
            return _polynomial(terms)
    for factor in (1, *(m // n for m in _terms(a).values() for n in _terms(b).values())):
        if a == b * factor:
            return factor
    if isinstance(b, int) and b > 0 and not is_at_most(0, a):
        # Whole multiples of the divisor come out, and what is left is not negative.
        whole = _polynomial({monomial: n // b for monomial, n in _terms(a).items()})
        return whole + (a - whole * b) // b
    if not (is_at_most(0, a) and is_at_most(0, b)):
        raise NeedsLengths(f"the sign of {a} // {b}")
    return derived(Quotient(), [a, b])


def length_of(axis: Axis) -> Length:
    """The length of an axis, as an int if it is set."""
    pending = [axis]
    while pending:
        top = pending[-1]
        if not _is_new(top):
            pending.pop()
        elif missing := [each for each in getattr(top, "_sources", ()) if _is_new(each)]:
            pending += missing
        else:
            vars(top)["_as_length"] = _expressed(top)
    return vars(axis)["_as_length"] if axis.length is None else axis.length


def _is_new(axis: Axis) -> bool:
    return axis.length is None and "_as_length" not in vars(axis)


def _expressed(axis: Axis) -> Length:
    if not isinstance(axis, DerivedAxis):
        return _unknown(axis, id(axis), 1)
    rule, sources = axis._rule, [length_of(each) for each in axis._sources]
    arguments: Any = sources
    if isinstance(rule, Total | Remainder | Product):
        return rule(*arguments)
    if isinstance(rule, Quotient):
        return sources[0] // math.prod(arguments[1:])
    if isinstance(rule, Slide) and rule.stride == 1 and isinstance(taps := sources[1], int):
        return sources[0] + sum(rule.pads(1, taps)) - rule.span(taps) + 1
    if rule == Span(step=-1):
        return sources[0]
    return _unknown(axis, (rule, *sources), int(isinstance(rule, Slide)))


def free_axis(length: Length) -> Axis | None:
    """The axis of an input whose free length this is."""
    terms = list(_terms(length).items())
    if len(terms) == 1 and terms[0][1] == 1 and len(factors := _factors(terms[0][0])) == 1:
        return None if isinstance(factors[0].axis, DerivedAxis) else factors[0].axis
    return None


def axis_of(length: Length, name: str) -> Axis:
    """An axis of that length and name."""
    if not isinstance(length, FreeLength):
        return Axis(length, name)
    if length._axis is None:
        length._axis = free_axis(length) or _built(length)
        vars(length._axis)["_as_length"] = length
    return length._axis if length._axis.name == name else renamed_axis(length._axis, name)


def _built(length: FreeLength) -> Axis:
    namesake = Axis(name="length")
    added, taken = list[Axis](), list[Axis]()
    for monomial, n in length._terms.items():
        factors = [Axis(abs(n), "length"), *(each.axis for each in _factors(monomial))]
        (added if n > 0 else taken).append(DerivedAxis(namesake, Product(), factors))
    return DerivedAxis(namesake, Remainder(), [DerivedAxis(namesake, Total(), added), *taken])
