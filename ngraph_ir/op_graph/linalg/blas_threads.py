"""Holds the BLAS libraries to one thread while LAPACK works for a graph.

How they split their work changes the result's bits, and their idle threads spin on the cores that
the next kernel needs.
"""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from ngraph_ir.forking import make_lock, no_fork


@cache
def _libraries() -> list[Any]:
    """Those that are loaded, so SciPy's must be by now."""
    with no_fork:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas").lib_controllers


class _OneThread:
    """The count of threads belongs to the process, so the last call to leave puts it back."""

    def __init__(self) -> None:
        self._lock = make_lock()
        self._calls = 0
        self._before: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        libraries = _libraries()
        with self._lock:
            if not self._calls:
                self._before = [(library, library.num_threads) for library in libraries]
            for library in libraries:
                library.set_num_threads(1)
            self._calls += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self.release()

    def release(self) -> None:
        for library, threads in self._before:
            library.set_num_threads(threads)
        self._calls, self._before = 0, []


ONE_THREAD = _OneThread()
# A child has none of the threads that were within a call.
os.register_at_fork(after_in_child=ONE_THREAD.release)
