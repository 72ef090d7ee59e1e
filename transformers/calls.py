"""A call in progress: it may stop until its first write, and must finish from then on."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

from ngraph_ir.transformers.signals import HeldSignals


class Abandoned(Exception):
    """Ends the work of a device whose call has stopped."""


class Call:
    """Within `with Call():`, signal handlers run only where the program says that they may.

    The threads of devices may use it too. Handlers run in the thread that made it.
    """

    def __init__(self) -> None:
        self.is_writing = self.is_stopped = False
        # Set where no handler but that of Ctrl-C should run before the end.
        self.pauses_only_for_interrupts = False
        self._signals = HeldSignals()
        # Whether it is within `interruptible`, where a callback may make calls of its own.
        self._is_open = False
        # No device begins to write while a handler runs.
        self._gate = threading.RLock()

    def __enter__(self) -> Self:
        try:
            self._signals.hold()
        except BaseException:
            self._signals.release()
            raise
        self._token = current_call.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        current_call.reset(self._token)
        del self._token
        self._signals.release()

    def pause(self) -> None:
        """A program calls this now and then. It raises if the call is to stop."""
        signals = self._signals
        if not self._is_own_thread():
            if self.is_stopped:
                raise Abandoned
        elif signals.has_interrupt if self.pauses_only_for_interrupts else signals.pending:
            with self._gate:
                if not self.is_writing or signals.has_second_interrupt:
                    with self._released():
                        pass

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Lets handlers run at any time within, for work in Python that changes nothing."""
        if self.pauses_only_for_interrupts or self._is_open or not self._is_own_thread():
            yield
            return
        with self._released():
            try:
                self._is_open = True
                yield
            finally:
                self._is_open = False

    @contextmanager
    def _released(self) -> Iterator[None]:
        try:
            self._signals.release()
            yield
            self._signals.hold()
        except BaseException:
            self.is_stopped = True
            raise

    def begin_writing(self) -> None:
        """A program calls this before it changes state. It is the last chance to stop."""
        if self._signals.has_interrupt:
            self.pause()
        with self._gate:
            if self.is_stopped:
                raise Abandoned
            self.is_writing = True

    def _is_own_thread(self) -> bool:
        return self._signals.thread == threading.get_ident()


class _NoCall(Call):
    """For a program that is run on its own."""

    def pause(self) -> None:
        pass

    def begin_writing(self) -> None:
        pass

    def _is_own_thread(self) -> bool:
        return False


current_call: ContextVar[Call] = ContextVar("ngraph_ir.call", default=_NoCall())  # noqa: B039
