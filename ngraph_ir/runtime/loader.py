"""Loads an executable into this process: links its kernels, and fills in its addresses."""

from __future__ import annotations

import weakref
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ngraph_ir.runtime.executable import Executable, SiteCode
from ngraph_ir.runtime.linking import Library
from ngraph_ir.runtime.memory import Array, address_of
from ngraph_ir.runtime.tables import KERNEL, ZEROS, Header, Site
from ngraph_ir.runtime.threads import Pool, Runtime
from ngraph_ir.runtime.workspace import Workspace

# A long launch runs in pieces of about a tenth of a second, so that a call can be interrupted.
_PIECE_CYCLES = 250_000_000

_libraries: weakref.WeakValueDictionary[bytes, Library] = weakref.WeakValueDictionary()

# Each step of NumPy's takes microseconds once a model's weights have passed through the caches.
Table: TypeAlias = "array[int]"


class Resources(NamedTuple):
    """What programs run with. Those of one `lane` share a pool of threads."""

    threads: int
    workspace: Workspace
    lane: int = 0


class Loaded:
    """Everything whose address a table holds lives as long as this does.

    `functions` has what fills the result of each host call, by the offset of its step.
    """

    def __init__(
        self,
        executable: Executable,
        functions: Mapping[int, Callable[..., None]],
        state: Sequence[Array],
        runtime: Runtime,
        given: Resources,
    ) -> None:
        self.functions, self.has_state = functions, bool(state)
        self.executable, self.runtime, self.resources = executable, runtime, given
        self.codes: list[SiteCode] = []
        self._pools: dict[int, Pool] = {}
        self._formula = np.array([*executable.formula.words(), *executable.patched], np.int64)
        blocks: dict[str, Mapping[int, Array]] = {
            "state": dict(enumerate(state)),
            "constant": executable.constants,
            ZEROS: {0: np.zeros(1, np.int64)},
        }
        self._kept: list[object] = [blocks]
        self._table = table = array("q", executable.table.tobytes())
        for (space, number), slot in executable.slots.items():
            table[table[Header.SLOTS] // 8 + slot] = blocks[space][number].ctypes.data
        table[Header.FORMULA], table[Header.THREADS] = self._formula.ctypes.data, given.threads
        table[Header.PIECE_CYCLES] = _PIECE_CYCLES
        self._registers = table[Header.REGISTERS] // 8

    def add(self, codes: Iterable[SiteCode]) -> None:
        """One thread at a time may add, while any may bind."""
        for each in codes:
            library = _libraries.get(each.code) or Library(each.code, [KERNEL])
            _libraries[each.code] = library
            packed = 0 if each.packed is None else each.packed.ctypes.data
            fields = self._table[each.word + Site.CHOICES], library.addresses[0], packed
            choice = np.array([*fields, *each.measure.words()], np.int64)
            self._kept += library, choice
            self.codes.append(each)
            self._table[each.word + Site.CHOICES] = address_of(choice)

    def bound(self, lengths: Sequence[int]) -> tuple[Table, int]:
        """A table for these lengths, and what the native `bind` has said of it."""
        table, inputs = self._table[:], self.executable.formula.inputs
        table[self._registers : self._registers + inputs] = array("q", lengths[:inputs])
        return table, self.runtime.bind(table.buffer_info()[0])

    def pool(self, threads: int) -> Pool:
        if threads not in self._pools:
            self._pools[threads] = self.runtime.pool(threads, self.resources.lane)
        return self._pools[threads]
