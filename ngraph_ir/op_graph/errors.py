"""Errors that name the user's line, the operands and a way out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

from ngraph_ir.op_graph.origin import current_origin

if TYPE_CHECKING:
    from ngraph_ir.op_graph.op import Op


class GraphError(ValueError):
    """A graph, or a value given to it, is not valid."""

    @classmethod
    def at_source(cls, problem: str, operands: Iterable[Op] = (), hint: str | None = None) -> Self:
        """The error for the op that is being built, with its line and its operands."""
        line = current_origin().line
        lines = [problem, f"{line}  {line.text}".rstrip()]
        lines += [f"operand: {op._as_given(line)._describe()}" for op in operands]
        if hint:
            lines.append(f"hint: {hint}")
        return cls("\n  ".join(lines))


class AxisError(GraphError):
    """An axis is missing, repeated or has an unusable length."""


class IncompatibleAxesError(AxisError):
    """Axes that must agree do not."""


class UnmatchedAxesError(IncompatibleAxesError):
    """Neither of two sets of axes contains the other."""


class OutOfRangeError(GraphError, IndexError):
    """An index lies outside its axis."""


def did_you_mean(name: str, among: Iterable[str]) -> str:
    """A hint for an unknown name: the closest known one, or else the choices."""
    import difflib

    known = list(among)
    by_lower = {choice.lower(): choice for choice in known}
    if close := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]!r}?"
    if not known:
        return "there is nothing to choose from"
    return f"choose from {', '.join(map(repr, known[:12]))}{', ...' if known[12:] else ''}"
