"""The line of user code that is building an op."""

from __future__ import annotations

import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple


class SourceLine(NamedTuple):
    path: str
    number: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.path)}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.path, self.number).strip()


def caller_line() -> SourceLine:
    """The innermost line on the stack that is not part of this package."""
    frame: FrameType = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith("ngraph_ir.") and (back := frame.f_back):
        frame = back
    # Each op on tensors comes here, and a named tuple's own constructor is slow.
    return tuple.__new__(SourceLine, (frame.f_code.co_filename, frame.f_lineno))
