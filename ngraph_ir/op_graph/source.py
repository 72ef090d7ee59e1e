"""The line of user code that is building an op, and the part of the model that it is in."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

_scope: ContextVar[str] = ContextVar("ngraph_ir.scope", default="")
# This package, and the modules whose decorators stand between it and its callers.
_NOT_USERS = ("ngraph_ir.", "functools", "contextlib")


class SourceLine(NamedTuple):
    """A line of Python within the layer `scope`, or the node `scope` of an imported model.

    A node has a `node_type`, and no path. In a backward pass, all are those of the op whose label
    is `derivative_of`.
    """

    path: str
    number: int
    scope: str = ""
    derivative_of: str = ""
    node_type: str = ""

    @classmethod
    def of_node(cls, name: str, node_type: str) -> SourceLine:
        return cls("", 0, name, "", node_type)

    def __str__(self) -> str:
        if self.node_type:
            return f"node {self.scope!r} ({self.node_type})"
        return f"{os.path.basename(self.path)}:{self.number}" if self.path else "the model's inputs"

    @property
    def place(self) -> str:
        return f"{self.scope!r} at {self}" if self.scope and self.path else str(self)

    @property
    def title(self) -> str:
        """One printable line, for a list of what kernels compute."""
        parts = (self.node_type, self.scope) if self.node_type else (self.scope, str(self))
        title = " ".join(filter(None, parts)) + " (gradient)" * bool(self.derivative_of)
        return title if title.isprintable() else repr(title)[1:-1]

    @property
    def text(self) -> str:
        return linecache.getline(self.path, self.number).strip()

    @property
    def quoted(self) -> str:
        return f"{self}  {self.text}".rstrip()


# That of an imported model's placeholders, which belong to no node.
MODEL_INPUTS = SourceLine("", 0)


def caller_line() -> SourceLine:
    """The innermost line on the stack that is not part of this package."""
    frame: FrameType = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith(_NOT_USERS) and (back := frame.f_back):
        frame = back
    # Each op on tensors comes here, and a named tuple's own constructor is slow.
    fields = frame.f_code.co_filename, frame.f_lineno, _scope.get(), "", ""
    return tuple.__new__(SourceLine, fields)


@contextlib.contextmanager
def in_scope(path: str) -> Iterator[None]:
    token = _scope.set(path)
    try:
        yield
    finally:
        _scope.reset(token)
