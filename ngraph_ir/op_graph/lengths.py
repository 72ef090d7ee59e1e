"""Rules that derive an axis's length from other lengths, which may be free."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Protocol

from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
    ceil_div,
    exceeds,
    greatest,
    least,
    positive_part,
    product,
)

# No axis is this long.
ENDLESS = 2**60


class LengthRule(Protocol):
    def __call__(self, *lengths: Length) -> Length: ...


@dataclass(frozen=True)
class Total:
    """The sum of the lengths and `extra`: renaming, padding and joining."""

    extra: Length = 0

    saved_as = SavedForm("total", extra=int)

    def __call__(self, *lengths: Length) -> Length:
        return sum(lengths, self.extra)


@dataclass(frozen=True)
class Remainder:
    """The first length less the others."""

    saved_as = SavedForm("remainder")

    def __call__(self, *lengths: Length) -> Length:
        return lengths[0] - sum(lengths[1:])


@dataclass(frozen=True)
class Product:
    saved_as = SavedForm("product")

    def __call__(self, *lengths: Length) -> Length:
        return product(lengths)


@dataclass(frozen=True)
class Quotient:
    """What is left of the first length when the others are split off."""

    saved_as = SavedForm("quotient")

    def __call__(self, *lengths: Length) -> Length:
        parts = product(lengths[1:])
        return lengths[0] if exceeds(1, parts) else lengths[0] // parts


@dataclass(frozen=True)
class Least:
    saved_as = SavedForm("least")

    def __call__(self, *lengths: Length) -> Length:
        return reduce(least, lengths)


class Run(NamedTuple):
    """`length` positions. If that is 0, `start` may lie anywhere."""

    start: Length
    length: Length
    step: int


@dataclass(frozen=True)
class Span:
    """A hashable `slice`. As a rule, the number of positions that it selects."""

    start: Length | None = None
    stop: Length | None = None
    step: int | None = None

    saved_as = SavedForm("span", start=int | None, stop=int | None, step=int | None)

    def __call__(self, *lengths: Length) -> Length:
        return self.positions(lengths[0]).length

    def __repr__(self) -> str:
        bounds = ["" if part is None else str(part) for part in (self.start, self.stop, self.step)]
        return ":".join(bounds).removesuffix(":" if self.step is None else "")

    def positions(self, length: Length) -> Run:
        step = self.step or 1
        if isinstance(length, int) and Symbolic not in (type(self.start), type(self.stop)):
            chosen = range(length)[self.as_slice()]
            return Run(chosen.start, len(chosen), step)
        low, high = (0, length) if step > 0 else (-1, length - 1)

        def place(bound: Length | None, default: Length, is_lower: bool) -> Length:
            """A bound is not clamped on the side where it would select nothing anyway."""
            if bound is None:
                return default
            if isinstance(bound, int) and abs(bound) >= ENDLESS:
                return high if bound > 0 else low
            if bound < 0:
                return greatest(length + bound, low) if is_lower else length + bound
            return bound if is_lower else least(bound, high)

        if step > 0:
            start = place(self.start, low, True)
            reach = place(self.stop, high, False) - start
        else:
            start = place(self.start, high, False)
            reach = start - place(self.stop, low, True)
        step = max(min(step, ENDLESS), -ENDLESS)
        return Run(start, ceil_div(positive_part(reach), abs(step)), step)

    def as_slice(self) -> slice:
        return slice(self.start, self.stop, self.step)
