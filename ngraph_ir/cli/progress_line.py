"""One line on a terminal that says how far a slow command has got."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from ngraph_ir import progress

# A command that is quicker shows nothing.
QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1


class _Line:
    """It is there only while a stage is, so whatever is printed between stages finds it cleared."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal, self._started = terminal, time.monotonic()
        self._stages: list[progress.Stage] = []
        self._width, self._is_closed = 0, False
        self._changed = threading.Condition()
        threading.Thread(target=self._redraw, daemon=True).start()

    def begin(self, stage: progress.Stage) -> None:
        with self._changed:
            self._stages.append(stage)
            self._changed.notify()

    def end(self, stage: progress.Stage) -> None:
        with self._changed:
            self._stages.remove(stage)
            if not self._stages:
                self._write("")

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
            self._write("")

    def _redraw(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed, QUIET_SECONDS)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stages or self._is_closed)
                if self._is_closed:
                    return
                self._write(self._text(self._stages[-1]))
            time.sleep(_REDRAW_SECONDS)

    def _text(self, stage: progress.Stage) -> str:
        parts = f", {stage.done:,} of {stage.total:,}" if stage.total else ""
        return f"ngraph-ir: {stage.name}{parts} ({time.monotonic() - self._started:.0f} s)"

    def _write(self, text: str) -> None:
        """Every terminal knows spaces and returns. A line that wraps could not be cleared."""
        if text or self._width:
            with suppress(OSError):  # The terminal may have gone.
                text = text[: (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1]
                width, self._width = self._width, len(text)
                self._terminal.write(f"\r{text.ljust(width)}\r")
                self._terminal.flush()


@contextmanager
def showing_progress() -> Iterator[None]:
    """On standard error, if that is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    line = progress.watcher = _Line(sys.stderr)
    try:
        yield
    finally:
        progress.watcher = None
        line.close()
