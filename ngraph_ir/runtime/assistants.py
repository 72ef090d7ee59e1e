"""Shares the work of compiling or loading among threads that last no longer than it does."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

# Each thread costs memory, and only one at a time can run Python.
_MAX_THREADS = 6

_Result = TypeVar("_Result")


def in_parallel(
    jobs: Sequence[Callable[[], _Result]], threads: int, jobs_per_thread: int = 8
) -> list[_Result]:
    done: dict[int, _Result] = {}
    pending = list(range(len(jobs)))
    queue = iter(pending)

    def work() -> None:
        for number in queue:
            done[number] = jobs[number]()

    def assist() -> None:
        # The caller tries again, and raises the error itself.
        with contextlib.suppress(Exception):
            work()

    assistants = []
    try:
        # No thread can start once the interpreter is exiting.
        with contextlib.suppress(RuntimeError):
            for _ in range(1, min(threads, _MAX_THREADS, len(jobs) // jobs_per_thread)):
                (thread := threading.Thread(target=assist)).start()
                assistants.append(thread)
        work()
    finally:
        pending.clear()
        for thread in assistants:
            thread.join()
    return [done[number] if number in done else job() for number, job in enumerate(jobs)]
