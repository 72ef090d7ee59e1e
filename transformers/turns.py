"""Any number of threads may read a transformer's state at once, and one that writes is alone.

Those who wait to read go in as soon as a write ends, and a writer waits only for those who are
in, so neither kind starves. An exception may come between any two calls, as that of Ctrl-C does,
so each `finally` does first what must not be left undone.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from threading import get_ident
from typing import Any, TypeVar

from ngraph_ir.forking import renew_if_orphaned

# A thread that has been interrupted may fail to ring, so the others look again after this long.
_PATIENCE_SECONDS = 0.1

_Result = TypeVar("_Result")


class Turns:
    """Turns nest. A thread that reads and then writes lets other writers in between."""

    def __init__(self) -> None:
        self._writers = threading.RLock()
        # The thread that writes, or that waits for the readers to leave.
        self._writer: int | None = None
        # The thread of each turn, by a token.
        self._readers: dict[object, int] = {}
        self._waiting: dict[object, int] = {}
        # One for each thread that waits.
        self._bells: list[SimpleQueue[None]] = []

    def read(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """As `work` within `reading`, but quick enough for each call."""
        token = object()
        try:
            self._readers[token] = get_ident()
            if self._writer is not None:
                self._await_writer(token)
            return work(*arguments)
        finally:
            self._readers.pop(token, None)
            if self._bells:
                self._ring()

    def write(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """As `work` within `writing`, but quick enough for each call."""
        own = self._stop_reading() if self._readers else None
        with self._writers:
            outer = self._writer
            try:
                self._writer = get_ident()
                if self._readers and outer is None:
                    self._wait_until(lambda: not self._readers)
                return work(*arguments)
            finally:
                self._writer = outer
                if own or self._bells:
                    self._let_readers_in(own, outer)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        token = object()
        try:
            self._readers[token] = get_ident()
            if self._writer is not None:
                self._await_writer(token)
            yield
        finally:
            self._readers.pop(token, None)
            self._ring()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        own = self._stop_reading()
        with self._writers:
            outer = self._writer
            try:
                self._writer = get_ident()
                if outer is None:
                    self._wait_until(lambda: not self._readers)
                yield
            finally:
                self._writer = outer
                self._let_readers_in(own, outer)

    def recover_from_fork(self) -> bool:
        """In a new child: whether a thread that is gone had the turn to write."""
        me = get_ident()
        self._readers = {token: own for token, own in self._readers.items() if own == me}
        self._waiting, self._bells = {}, []
        if was_writing := renew_if_orphaned(self._writers):
            self._writer = None
        return was_writing

    def _await_writer(self, token: object) -> None:
        me = get_ident()
        if self._writer == me or list(self._readers.values()).count(me) > 1:
            return
        try:
            while self._writer is not None:
                del self._readers[token]
                self._waiting[token] = me
                self._ring()
                self._wait_until(lambda: token in self._readers or self._writer is None)
                del self._waiting[token]
                if token in self._readers:
                    return
                self._readers[token] = me
        finally:
            self._waiting.pop(token, None)

    def _stop_reading(self) -> dict[object, int]:
        """Or else two readers that both came to write would wait for each other."""
        me = get_ident()
        own = {token: me for token, thread in self._readers.copy().items() if thread == me}
        for token in own:
            del self._readers[token]
        if own:
            self._ring()
        return own

    def _let_readers_in(self, own: dict[object, int] | None, outer: int | None) -> None:
        self._readers.update(own or {})
        if outer is None:
            self._readers.update(self._waiting)
            self._ring()

    def _wait_until(self, is_time: Callable[[], bool]) -> None:
        if is_time():
            return
        bell: SimpleQueue[None] = SimpleQueue()
        bells = self._bells
        try:
            bells.append(bell)
            while not is_time():
                with contextlib.suppress(Empty):
                    bell.get(timeout=_PATIENCE_SECONDS)
        finally:
            bells.remove(bell)

    def _ring(self) -> None:
        for bell in self._bells[:]:
            bell.put(None)
