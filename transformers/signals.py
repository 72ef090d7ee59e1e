"""Holds back Python's signal handlers, which could otherwise run between any two statements."""

from __future__ import annotations

# `signal` wraps these functions in conversions to enums, which cost ten times as much.
import _signal  # type: ignore[import-not-found]
import signal
import threading
from collections.abc import Callable
from itertools import compress
from types import FrameType

_NUMBERS = sorted(map(int, signal.valid_signals()))


class HeldSignals:
    """Between `hold` and `release`, signals are only noted. Only the main thread gets any."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.pending: dict[int, FrameType | None] = {}
        self.has_interrupt = self.has_second_interrupt = False
        self._is_holding = False
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}

    def hold(self) -> None:
        if self.thread != threading.main_thread().ident:
            return
        self._is_holding = True
        handlers = list(map(_signal.getsignal, _NUMBERS))
        self._handlers = dict(
            compress(zip(_NUMBERS, handlers, strict=True), map(callable, handlers))
        )
        for number in self._handlers:
            _signal.signal(number, self._note)

    def release(self) -> None:
        """Puts the handlers back, and runs those whose signals have come."""
        if not self._is_holding or self.thread != threading.get_ident():
            return
        self._is_holding = self.has_interrupt = self.has_second_interrupt = False
        try:
            for number, handler in self._handlers.items():
                _signal.signal(number, handler)
        finally:
            self._run_pending()

    def _note(self, number: int, frame: FrameType | None) -> None:
        handler = self._handlers[number]
        # A child that another thread has forked inherits this handler, but not the call.
        if not self._is_holding or self.thread != threading.get_ident():
            _signal.signal(number, handler)
            handler(number, frame)
            return
        if number == signal.SIGINT or handler is signal.default_int_handler:
            self.has_interrupt, self.has_second_interrupt = True, self.has_interrupt
        self.pending[number] = frame

    def _run_pending(self) -> None:
        if self.pending:
            number = next(iter(self.pending))
            try:
                self._handlers[number](number, self.pending.pop(number))
            finally:
                self._run_pending()
