"""Slow work on the cache, in order, in a thread that lasts while there is any."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable

from ngraph_ir.forking import make_lock

# Each job keeps what it will write in memory, so a caller that is this far ahead waits.
_MAX_JOBS = 64
_NICENESS = 10

_jobs: deque[Callable[[], object]] = deque()
_workers: list[threading.Thread] = []
_lock = make_lock()


def submit(job: Callable[[], object]) -> None:
    """The process does not exit before it is done. An OSError only means that it is not."""
    if len(_jobs) >= _MAX_JOBS:
        finish()
    with _lock:
        _jobs.append(job)
        if not _workers:
            worker = threading.Thread(target=_work, name="ngraph_ir cache", daemon=False)
            try:
                worker.start()
            except RuntimeError:  # No thread can start once the interpreter is exiting.
                _jobs.clear()
            else:
                _workers.append(worker)


def finish() -> None:
    """Waits for the jobs so far, unless it is one of them."""
    for worker in _workers[:]:
        if worker is not threading.current_thread():
            worker.join()


def _work() -> None:
    try:
        # On Linux this is of one thread, which then takes only what compiling and calls leave.
        with contextlib.suppress(OSError):
            os.nice(_NICENESS)
        while job := _next_job():
            with contextlib.suppress(OSError, MemoryError):
                job()
    except BaseException:
        _forget()
        raise


def _next_job() -> Callable[[], object] | None:
    with _lock:
        if _jobs:
            return _jobs.popleft()
        _workers.clear()
        return None


def _forget() -> None:
    _jobs.clear()
    _workers.clear()


os.register_at_fork(after_in_child=_forget)
