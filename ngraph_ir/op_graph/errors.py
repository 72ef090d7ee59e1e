"""Errors that name the user's line, the operands and a way out."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from typing import Protocol, Self

from ngraph_ir.op_graph.origin import current_origin
from ngraph_ir.op_graph.source import SourceLine


class Blamed(Protocol):
    """What an error reads of an op. Axes raise errors too, and lie below `Op`."""

    _line: SourceLine
    _asked_name: str | None

    @property
    def axes(self) -> Sized: ...

    @property
    def args(self) -> Iterable[Blamed]: ...

    def _describe(self) -> str: ...


class GraphError(ValueError):
    """A graph, or a value given to it, is not valid."""

    @classmethod
    def at_source(
        cls, problem: str, operands: Iterable[Blamed] = (), hint: str | None = None
    ) -> Self:
        """The error for the op that is being built, with its line and its operands."""
        line = current_origin().line
        lines = [problem, line.quoted]
        given = [_as_given(op, line) for op in operands]
        # A literal is already to be seen in the line.
        shown = [op for op in given if op.axes or op._line is not line] or given
        lines += [f"operand: {op._describe()}" for op in shown]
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


class CheckError(GraphError):
    """A condition that the graph checks as it runs, such as an imported assertion, is false."""


class DeviceError(GraphError):
    """A device is misspelt, absent or has failed, or operands are on different ones."""


def _as_given(op: Blamed, line: SourceLine) -> Blamed:
    """The user's own op, behind the conversions that the constructor at `line` has added."""
    # All the ops of one constructor call share one SourceLine object.
    while op._line is line and op._asked_name is None:
        sources = [arg for arg in op.args if arg.axes]
        if len(sources) != 1 or sources[0].axes is not op.axes:
            break
        op = sources[0]
    return op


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
