"""Loads an executable into this process: links its kernels, packs its constants and binds it."""

from __future__ import annotations

import ctypes
import math
import weakref
from array import array
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.mapped import release
from ngraph_ir.transformers.cpu.assistants import in_parallel
from ngraph_ir.transformers.cpu.bind import formula_words
from ngraph_ir.transformers.cpu.entry import KERNEL, PREPACK, PREPACK_SCRATCH_BYTES
from ngraph_ir.transformers.cpu.executable import Executable, SiteRecord, Tensor
from ngraph_ir.transformers.cpu.jit import Library
from ngraph_ir.transformers.cpu.kernel_cache import compile_variants
from ngraph_ir.transformers.cpu.steps import ZEROS
from ngraph_ir.transformers.cpu.tables import TOO_LARGE, Header, Site
from ngraph_ir.transformers.cpu.threads import Pool, runtime
from ngraph_ir.transformers.cpu.variants import Variant
from ngraph_ir.transformers.cpu.workspace import Workspace
from ngraph_ir.transformers.memory import address_of, aligned_empty, cannot_allocate

_PREPACK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)
# A long launch runs in pieces of about a tenth of a second, so that a call can be interrupted.
_PIECE_CYCLES = 250_000_000
_SAMPLED_BYTES, _COMPARED_BYTES = 256, 2**20

_libraries: weakref.WeakKeyDictionary[Variant, Library] = weakref.WeakKeyDictionary()
_blocks: weakref.WeakValueDictionary[tuple[int, bytes], Array] = weakref.WeakValueDictionary()


# Each step of NumPy's takes microseconds once a model's weights have passed through the caches.
Table: TypeAlias = "array[int]"


class Loaded:
    """Everything whose address a table holds lives as long as this does."""

    def __init__(
        self,
        executable: Executable,
        state: Sequence[Array],
        threads: int,
        workspace: Workspace,
        lane: int,
    ) -> None:
        self.executable, self.threads, self.workspace = executable, threads, workspace
        self.kernels_compiled = 0
        self._lane, self._runtime = lane, runtime()
        self._pools: dict[int, Pool] = {}
        self._formula = np.array([*formula_words(executable.formula), *executable.patched], INT64)
        self._blocks = {
            "state": state,
            "constant": executable.constants,
            ZEROS.space: [np.zeros(1, INT64)],
        }
        # The sites' choices, and the packed constants.
        self._kept: list[Array] = []
        self._table = table = array("q", executable.table.tobytes())
        for (space, number), slot in executable.slots.items():
            table[table[Header.SLOTS] // 8 + slot] = self._blocks[space][number].ctypes.data
        table[Header.FORMULA], table[Header.THREADS] = self._formula.ctypes.data, threads
        table[Header.WORKSPACE], table[Header.PIECE_CYCLES] = (
            workspace.words.ctypes.data,
            _PIECE_CYCLES,
        )
        self._registers = table[Header.REGISTERS] // 8

    def bound(self, lengths: Sequence[int]) -> tuple[Table, ctypes.c_void_p]:
        """A table that is ready to run, and its address."""
        inputs = self.executable.formula.inputs
        for is_last_try in (False, True):
            table = self._table[:]
            table[self._registers : self._registers + inputs] = array("q", lengths[:inputs])
            address = ctypes.c_void_p(table.buffer_info()[0])
            if not (lacking := self._runtime.bind(address)):
                break
            if lacking == TOO_LARGE or is_last_try:
                raise self._too_large(lengths[:inputs])
            self._add_variants(np.asarray(table))
        arena, scratch, _, chunks = table[Header.ARENA_BYTES : Header.MOST_CHUNKS + 1]
        threads = self.threads if chunks > 1 else 1
        if threads not in self._pools:
            self._pools[threads] = self._runtime.pool(threads, self._lane)
        table[Header.POOL] = self._pools[threads].address
        try:
            self.workspace.reserve(arena + threads * scratch)
        except MemoryError:
            raise self._too_large(lengths[:inputs]) from None
        return table, address

    def _too_large(self, lengths: Sequence[int]) -> MemoryError:
        executable = self.executable
        words = executable.table.tolist()
        for at, value in zip(executable.patched, executable.formula(lengths), strict=True):
            words[at] = value

        def nbytes(tensor: Tensor) -> int:
            return math.prod(words[tensor.shape]) * tensor.dtype.itemsize

        total = f"{words[Header.ARENA_BYTES] / 2**30:,.1f} GiB of intermediate values"
        blamed = max(
            filter(None, (executable.largest, *executable.results)), key=nbytes, default=None
        )
        if blamed is None:
            return MemoryError(f"cannot allocate {total}")
        context = f", the largest among {total}" if blamed is executable.largest else ""
        return cannot_allocate(nbytes(blamed), blamed.description + context)

    def _add_variants(self, table: Array) -> None:
        sites = [(site, table[site.word :]) for site in self.executable.sites]
        lacking = [
            (site, site_lengths(words))
            for site, words in sites
            if words[Site.POINTS] and not words[Site.KERNEL]
        ]
        wanted = dict.fromkeys((site.kernel, lengths) for site, lengths in lacking)
        self.kernels_compiled += compile_variants(list(wanted), self.threads)
        variants = {key: each for key in wanted if (each := key[0].serving(key[1]))}
        chosen = [(site, variants[site.kernel, lengths]) for site, lengths in lacking]
        packing = [(site, variant) for site, variant in chosen if variant.prepacked_bytes]
        jobs = [partial(self._prepacked, *each, _linked(each[1]).addresses[1]) for each in packing]
        blocks = dict(zip(packing, map(_shared, in_parallel(jobs, self.threads)), strict=True))
        self._kept += blocks.values()
        for site, variant in chosen:
            packed = address_of(blocks[site, variant]) if variant.prepacked_bytes else 0
            fields = self._table[site.word + Site.CHOICES], _linked(variant).addresses[0], packed
            self._kept.append(np.array([*fields, *formula_words(variant.measure)], INT64))
            self._table[site.word + Site.CHOICES] = address_of(self._kept[-1])

    def _prepacked(self, site: SiteRecord, variant: Variant, prepack: int) -> Array:
        block = aligned_empty((variant.prepacked_bytes,), np.dtype(np.uint8))
        block[:] = 0  # A narrow last panel leaves a gap.
        # Only constants are read, but the code looks up every operand and length.
        operands = np.zeros((len(site.kernel.recipe.kernel.instructions), 2), INT64)
        for operand, number, offset in site.constants:
            operands[operand, 1] = self.executable.constants[number].ctypes.data + offset
        words = np.zeros(Site.LENGTHS + variant.measure.inputs, INT64)
        words[Site.PACKED] = block.ctypes.data
        zeros = self._blocks[ZEROS.space][0].ctypes.data
        scratch = aligned_empty((PREPACK_SCRATCH_BYTES,), np.dtype(np.uint8))
        _PREPACK(prepack)(zeros, operands.ctypes.data, words.ctypes.data, 0, 1, address_of(scratch))
        for _, number, _ in site.constants:
            release(self.executable.constants[number])
        return block


def site_lengths(site: Array) -> tuple[int, ...]:
    return tuple(site[Site.LENGTHS : site[Site.BYTES] // 8].tolist())


def _linked(variant: Variant) -> Library:
    with no_fork:
        if variant not in _libraries:
            symbols = [KERNEL, PREPACK] if variant.prepacked_bytes else [KERNEL]
            _libraries[variant] = Library(variant.code, symbols)
        return _libraries[variant]


def _shared(block: Array) -> Array:
    """An equal block that is in use, so that other sites and programs hold no further copy."""
    sample = len(block), block[:: len(block) // _SAMPLED_BYTES | 1].tobytes()
    with no_fork:
        known = _blocks.setdefault(sample, block)
    pieces = (slice(at, at + _COMPARED_BYTES) for at in range(0, len(block), _COMPARED_BYTES))
    is_equal = known is not block and all(np.array_equal(known[p], block[p]) for p in pieces)
    return known if is_equal else block
