"""A single measured value beside its target."""

from dataclasses import asdict, dataclass
from typing import Any

MEBIBYTE = 2**20


@dataclass(frozen=True)
class Figure:
    """`target` is the most that the value should be, unless `more_is_better`.

    `readings` are the raw measurements. A miss by no more than `noise`, a fraction, is a tie.
    """

    name: str
    value: float
    unit: str
    target: float | None
    detail: str
    readings: Any
    more_is_better: bool = False
    noise: float = 0.0

    @property
    def verdict(self) -> str | None:
        if self.target is None:
            return None
        shortfall = self.target - self.value if self.more_is_better else self.value - self.target
        return (
            "met"
            if shortfall <= 0
            else "tie"
            if shortfall <= self.noise * self.target
            else "MISSED"
        )

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"verdict": self.verdict}
