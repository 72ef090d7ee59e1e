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
    """`scope` is the path of a layer, or the name of a node in an imported file.

    In a backward pass, both are those of the op whose label is `derivative_of`.
    """

    path: str
    number: int
    scope: str = ""
    derivative_of: str = ""

    def __str__(self) -> str:
        return f"{os.path.basename(self.path)}:{self.number}"

    @property
    def place(self) -> str:
        return f"{self.scope!r} at {self}" if self.scope else str(self)

    @property
    def text(self) -> str:
        return linecache.getline(self.path, self.number).strip()


def caller_line() -> SourceLine:
    """The innermost line on the stack that is not part of this package."""
    frame: FrameType = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith(_NOT_USERS) and (back := frame.f_back):
        frame = back
    # Each op on tensors comes here, and a named tuple's own constructor is slow.
    return tuple.__new__(SourceLine, (frame.f_code.co_filename, frame.f_lineno, _scope.get(), ""))


@contextlib.contextmanager
def in_scope(path: str) -> Iterator[None]:
    token = _scope.set(path)
    try:
        yield
    finally:
        _scope.reset(token)
