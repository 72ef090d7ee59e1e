"""How often a `jit` function has been traced and compiled, and why."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

_MAX_REASONS = 32


@dataclass(frozen=True)
class JitStats:
    traces: int = 0
    """Graphs that Python has built."""
    compiles: int = 0
    """One for each trace, and one for each length that a trace's program could not serve."""
    retraced_because: tuple[str, ...] = ()
    """The reason for each trace after the first, or for the latest 32."""
    recompiled_because: tuple[str, ...] = ()
    """The same for compiles."""

    def with_trace(self, reason: str | None) -> Self:
        reasons = () if reason is None else (reason,)
        return replace(
            self.with_compiles(1, reasons),
            traces=self.traces + 1,
            retraced_because=(*self.retraced_because, *reasons)[-_MAX_REASONS:],
        )

    def with_compiles(self, count: int, reasons: tuple[str, ...]) -> Self:
        return replace(
            self,
            compiles=self.compiles + count,
            recompiled_because=(*self.recompiled_because, *reasons)[-_MAX_REASONS:],
        )
