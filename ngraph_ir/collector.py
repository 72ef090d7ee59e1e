"""Keeps Python's cycle collector from walking a graph again and again while it is being built."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The thread that has paused the collector, and will resume it.
_pausing: list[int] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    try:
        _pausing[:] = [threading.get_ident()]
        gc.disable()
        yield
    finally:
        _pausing.clear()
        gc.enable()


def _resume_in_child() -> None:
    """A child process has none of its parent's other threads."""
    if _pausing not in ([], [threading.get_ident()]):
        _pausing.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
