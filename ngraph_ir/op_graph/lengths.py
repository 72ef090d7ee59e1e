"""Rules that derive an axis's length from other lengths, which may be unset until a call."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol


class LengthRule(Protocol):
    def __call__(self, *lengths: int) -> int: ...


@dataclass(frozen=True)
class Total:
    """The sum of the lengths and `extra`: renaming, padding and joining."""

    extra: int = 0

    def __call__(self, *lengths: int) -> int:
        return sum(lengths) + self.extra


@dataclass(frozen=True)
class Remainder:
    """The first length less the others."""

    def __call__(self, *lengths: int) -> int:
        return lengths[0] - sum(lengths[1:])


@dataclass(frozen=True)
class Product:
    def __call__(self, *lengths: int) -> int:
        return math.prod(lengths)


@dataclass(frozen=True)
class Quotient:
    """What is left of the first length when the others are split off."""

    def __call__(self, *lengths: int) -> int:
        return lengths[0] // max(math.prod(lengths[1:]), 1)


@dataclass(frozen=True)
class Least:
    def __call__(self, *lengths: int) -> int:
        return min(lengths)


@dataclass(frozen=True)
class Span:
    """A hashable `slice`. As a rule, the number of positions that it selects."""

    start: int | None = None
    stop: int | None = None
    step: int | None = None

    def __call__(self, *lengths: int) -> int:
        return len(self.positions(lengths[0]))

    def __repr__(self) -> str:
        bounds = ["" if part is None else str(part) for part in (self.start, self.stop, self.step)]
        return ":".join(bounds).removesuffix(":" if self.step is None else "")

    def positions(self, length: int) -> range:
        return range(length)[self.as_slice()]

    def as_slice(self) -> slice:
        return slice(self.start, self.stop, self.step)
