"""A card, which all transformers and tensors on it share: its memory, and turns at its driver."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from ngraph_ir.forking import make_lock
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import DeviceError
from ngraph_ir.transformers.gpu import discovery
from ngraph_ir.transformers.gpu.driver import MAIN, Driver
from ngraph_ir.transformers.gpu.pool import Pool

_BOUNCE_BYTES = 8 * 2**20


class Memory(NamedTuple):
    """A card's bytes: `used` by this process's state, tensors and computations, `reserved` for
    those and for reuse, and what the driver says is `free`, of the `total`."""

    used: int
    reserved: int
    free: int
    total: int


class Block:
    """Memory that goes back to the pool once nothing refers to it."""

    def __init__(self, card: Card, address: int, nbytes: int) -> None:
        self.address, self.nbytes = address, nbytes
        card.when_dropped(self, partial(card.pool.free, address))


class Card:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.pool = driver, Pool(driver)
        self.name = f"gpu:{driver.index}"
        self._lock, self._process = threading.RLock(), os.getpid()
        self._dropped: deque[Callable[[], object]] = deque()
        self._bounce: Array | None = None

    @contextmanager
    def turn(self) -> Iterator[Driver]:
        if os.getpid() != self._process:
            raise DeviceError(
                f"{self.name} was opened before this process was forked, which CUDA does not "
                "survive\n  hint: start processes with the 'spawn' method"
            )
        with self._lock, self.driver.activated():
            while self._dropped:
                self._dropped.popleft()()
            yield self.driver

    def when_dropped(self, owner: object, release: Callable[[], object]) -> None:
        """The collector may strike in any thread, or during a capture, so the next turn does it."""
        weakref.finalize(owner, self._dropped.append, release).atexit = False

    def when_idle(self, owner: object, release: Callable[[], object]) -> None:
        """As `when_dropped`, for what work on the main stream may still be using."""
        self.when_dropped(owner, lambda: (self.driver.synchronize(), release()))

    def allocate(self, nbytes: int, purpose: Callable[[], str]) -> Block:
        with self.turn() as driver:
            try:
                return Block(self, self.pool.allocate(nbytes), nbytes)
            except MemoryError:
                free, total = driver.free_bytes() / 2**30, driver.total_bytes / 2**30
                raise MemoryError(
                    f"cannot allocate {nbytes / 2**30:,.1f} GiB for {purpose()}: {self.name} has "
                    f"{free:,.1f} of {total:,.1f} GiB free; use a smaller batch, "
                    "ng.checkpoint or a 16-bit dtype, or close other transformers"
                ) from None

    def pin(self, nbytes: int) -> Array:
        try:
            return self.driver.pin(nbytes)
        except MemoryError:
            raise MemoryError(
                f"cannot pin {nbytes / 2**30:,.1f} GiB of host memory for transfers to and from "
                f"{self.name}; keep large inputs on the card, with ng.to_device"
            ) from None

    def memory(self) -> Memory:
        with self.turn() as driver:
            pool = self.pool
            return Memory(
                pool.used_bytes, pool.reserved_bytes, driver.free_bytes(), driver.total_bytes
            )

    def upload(self, address: int, array: Array) -> None:
        with self.turn() as driver:
            for start, piece, pinned in self._pieces(np.ascontiguousarray(array)):
                pinned[...] = piece
                driver.upload(address + start, pinned, MAIN)
                driver.synchronize()

    def download(self, array: Array, address: int) -> None:
        with self.turn() as driver:
            for start, piece, pinned in self._pieces(array):
                driver.download(pinned, address + start, MAIN)
                driver.synchronize()
                piece[...] = pinned

    def _pieces(self, array: Array) -> Iterator[tuple[int, Array, Array]]:
        if self._bounce is None:
            self._bounce = self.pin(_BOUNCE_BYTES)
        raw = array.reshape(-1).view(np.uint8)
        for start in range(0, len(raw), _BOUNCE_BYTES):
            piece = raw[start : start + _BOUNCE_BYTES]
            yield start, piece, self._bounce[: len(piece)]


_lock = make_lock()
_cards: dict[int, Card] = {}


def card_at(device_id: int | str) -> Card:
    """Raises DeviceError if it cannot be used."""
    index = str(device_id if isinstance(device_id, str) else operator.index(device_id))
    if not (index.isascii() and index.isdigit()):
        raise DeviceError(f"a card's device_id is a number from 0, not {device_id!r}")
    with _lock:
        if int(index) not in _cards:
            _cards[int(index)] = Card(discovery.open_driver(int(index)))
        return _cards[int(index)]
