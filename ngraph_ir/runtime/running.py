"""A loaded executable at one set of lengths, and the one native call that runs it."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from ngraph_ir.runtime.host_calls import bound_calls
from ngraph_ir.runtime.loader import Loaded, Table
from ngraph_ir.runtime.memory import Array
from ngraph_ir.runtime.tables import FINISHED, PAUSED, TOO_LARGE, Header
from ngraph_ir.runtime.workspace import result_maker

# A call of up to some hundredths of a second is not worth interrupting.
_ATOMIC_CYCLES = 1e8
# An enumeration's member takes as long to look up as a small kernel does to run.
_WORKSPACE, _POOL = int(Header.WORKSPACE), int(Header.POOL)


class Unserved(Exception):
    """The lengths are too large, or else some kernel has no variant for them yet."""

    def __init__(self, is_too_large: bool) -> None:
        self.is_too_large = is_too_large


class FailedCheck(Exception):
    """`step` is the offset of an index check, which found a fault among the `indices`."""

    def __init__(self, step: int, indices: bytes, length: int) -> None:
        self.step, self.indices, self.length = step, indices, length


class Pausing(Protocol):
    """What a long call tells when it comes back to Python."""

    def pause(self) -> None: ...

    def begin_writing(self) -> None: ...


class Run:
    """Any number of threads may call it at once. Each gets an arena and a copy of the table."""

    def __init__(
        self, loaded: Loaded, lengths: Sequence[int], call: Callable[[], Pausing] | None = None
    ) -> None:
        table, lacking = loaded.bound(lengths)
        if lacking:
            raise Unserved(lacking == TOO_LARGE)
        executable, resources = loaded.executable, loaded.resources
        arena, scratch, cycles, chunks = table[Header.ARENA_BYTES : Header.MOST_CHUNKS + 1]
        self._threads = resources.threads if chunks > 1 else 1
        self._pool, self._alone = loaded.pool(self._threads), loaded.pool(1).address
        self._workspace, self._nbytes = resources.workspace, arena + self._threads * scratch
        try:
            self._workspace.idle.append(self._workspace.take(self._nbytes))
        except MemoryError:
            raise Unserved(True) from None
        self.loaded, self.table, self._call = loaded, table, call
        self._run, self._resume = loaded.runtime.run, loaded.runtime.resume
        self._makers = [result_maker(each, table[each.shape]) for each in executable.results]
        self.host_calls = bound_calls(loaded, table)
        # Within a host call, a signal handler or a user's function could change state unnoticed.
        self.is_atomic = cycles < _ATOMIC_CYCLES and not (self.host_calls and loaded.has_state)
        table[Header.POOL], table[Header.MAY_PAUSE] = self._pool.address, not self.is_atomic
        self._first_stop = table[Header.FIRST_WRITE] = (
            table[Header.STEP_BYTES] if self.is_atomic else executable.first_write
        )
        self.use_own_table()

    def use_own_table(self) -> None:
        """From now on, calls that take turns all run on `table` itself."""
        self._idle = [_with_address(self.table)]

    def __call__(self, arguments: Sequence[Array], results: Sequence[Array] = ()) -> list[Array]:
        """The results are new arrays, unless they are given."""
        made = [*results] if results else [*map(operator.call, self._makers)]
        arrays = (*map(np.ascontiguousarray, arguments), *made)
        arena = self._workspace.take(self._nbytes)
        try:
            own = self._idle.pop()
        except IndexError:
            own = _with_address(self.table[:])
        table, address = own
        table[_WORKSPACE] = arena.word
        try:
            if self._threads > 1:
                self._pool.callers.add(arena)
                # Where the callers fill the cores, the pool's threads would only be in their way.
                is_crowded = len(self._pool.callers) >= self._threads
                table[_POOL] = self._alone if is_crowded else self._pool.address
            if (outcome := self._run(address, arrays)) != FINISHED:
                self._finish(table, address, outcome, arena.block)
        finally:
            self._pool.callers.discard(arena)
            self._idle.append(own)
            self._workspace.idle.append(arena)
        return made

    def _finish(self, table: Table, address: ctypes.c_void_p, outcome: int, _arena: Array) -> None:
        """A traceback may hold views of the arena, and through this frame it holds the arena."""
        call, end, host_calls = self._call and self._call(), self._first_stop, self.host_calls
        while outcome != FINISHED:
            if outcome in host_calls:
                function, operands = host_calls[outcome]
                function(*[view(table[slot] + offset) for view, slot, offset in operands])
                if call:
                    call.pause()
            elif outcome != PAUSED:
                raise self._failed_check(table, outcome)
            elif call and table[Header.PAUSED_AT] < end:
                call.pause()
            else:
                if call:
                    call.begin_writing()
                end = table[Header.STEP_BYTES]
            outcome = self._resume(address, end)

    def _failed_check(self, table: Table, step: int) -> FailedCheck:
        slot, offset, count, length = table[(table[Header.STEPS] + step) // 8 + 4 :][:4]
        start = table[table[Header.SLOTS] // 8 + slot] + offset
        nbytes = count * self.loaded.executable.index_bytes[step]
        return FailedCheck(step, ctypes.string_at(start, nbytes), length)


def _with_address(table: Table) -> tuple[Table, ctypes.c_void_p]:
    return table, ctypes.c_void_p(table.buffer_info()[0])
