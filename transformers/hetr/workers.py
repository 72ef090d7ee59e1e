"""A thread that takes one task at a time, and ends when it is dropped."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeAlias

from ngraph_ir.op_graph.errors import DeviceError

# What to do, and a lock to release when that is done. None ends the thread.
_Task: TypeAlias = "tuple[Callable[[], None], threading.Lock] | None"


class Worker:
    def __init__(self, name: str) -> None:
        self._tasks: SimpleQueue[_Task] = SimpleQueue()
        self._busy = threading.Lock()
        self._thread = threading.Thread(target=_serve, args=[self._tasks], name=name, daemon=True)
        self._thread.start()
        weakref.finalize(self, _end, self._thread, self._tasks).atexit = False

    def is_alive(self) -> bool:
        """A forked child has none of its parent's threads."""
        return self._thread.is_alive()

    def start(self, task: Callable[[], None]) -> None:
        """The task must not raise."""
        self._busy = threading.Lock()
        self._busy.acquire()
        self._tasks.put((task, self._busy))

    def wait(self, seconds: float | None) -> bool:
        """Whether the latest task is done."""
        if not self.is_alive():
            raise DeviceError("this process was forked during the call, which it cannot finish")
        if is_done := self._busy.acquire(timeout=-1 if seconds is None else seconds):
            self._busy.release()
        return is_done


def _serve(tasks: SimpleQueue[_Task]) -> None:
    while (task := tasks.get()) is not None:
        task[0]()
        # The task's owner may be dropped as soon as the lock is free.
        busy, task = task[1], None
        busy.release()


def _end(thread: threading.Thread, tasks: SimpleQueue[_Task]) -> None:
    tasks.put(None)
    if thread is not threading.current_thread():
        thread.join(1)  # The collector may have struck while a lock that the thread needs is held.
