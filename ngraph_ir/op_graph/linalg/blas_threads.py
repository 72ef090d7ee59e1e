"""Holds SciPy's OpenBLAS to one thread while LAPACK works for a graph.

How it splits its work changes the result's bits, and its idle threads spin on the cores that the
next kernel needs. threadpoolctl will not do: it ignores all callers but one thread.
"""

from __future__ import annotations

import ctypes
import os
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

from ngraph_ir.forking import make_lock

# As SciPy's wheels and other builds name a function.
_SPELLINGS = ("scipy_openblas_{}", "scipy_openblas_{}64_", "openblas_{}", "openblas_{}64_")


class _OneThread:
    """The count of threads belongs to the process, so the last call to leave puts it back."""

    def __init__(self, get_threads: Any, set_threads: Any) -> None:
        self._get_threads, self._set_threads = get_threads, set_threads
        self._lock = make_lock()
        self._calls = self._before = 0
        os.register_at_fork(after_in_child=self._forget_calls)

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._before = self._get_threads()
                self._set_threads(1)
            self._calls += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._set_threads(self._before)

    def _forget_calls(self) -> None:
        """A child has none of the threads that were within one."""
        if self._calls:
            self._calls = 0
            self._set_threads(self._before)


def one_thread(module: ModuleType) -> AbstractContextManager[None]:
    """For the OpenBLAS that an extension module is linked with. Another BLAS keeps its setting."""
    library = ctypes.PyDLL(module.__file__)
    for spelling in _SPELLINGS:
        getter, setter = (spelling.format(f"{verb}_num_threads") for verb in ("get", "set"))
        if hasattr(library, getter):
            return _OneThread(library[getter], library[setter])
    return nullcontext()
