"""Compiles kernels, each only once while it is in use or among the most recent."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.transformers.cpu.builder import Module
from ngraph_ir.transformers.cpu.contraction import generate_contraction
from ngraph_ir.transformers.cpu.entry import KERNEL, PREPACK, KernelEntry, Work
from ngraph_ir.transformers.cpu.jit import Library
from ngraph_ir.transformers.cpu.sorting import generate_sort
from ngraph_ir.transformers.cpu.sparse import generate_sparse
from ngraph_ir.transformers.cpu.sweeps import generate_sweeps
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.plan import Launch
from ngraph_ir.transformers.loops.statements import Kind
from ngraph_ir.transformers.memory import aligned_empty

_RECENT_KERNELS = 256
# Each thread costs memory, and only one at a time can write a kernel's source.
_KERNELS_PER_THREAD, _MAX_THREADS = 8, 6
_GENERATORS = {
    Kind.MAP: generate_sweeps,
    Kind.RECUR: generate_sweeps,
    Kind.ADD_TO: generate_sweeps,
    Kind.CONTRACT: generate_contraction,
    Kind.SPARSE: generate_sparse,
    Kind.SORT: generate_sort,
}


class Recipe(NamedTuple):
    """All that decides a kernel's code. `constants` are the operands that never change."""

    kernel: Kernel
    target: Target
    constants: frozenset[int]

    @classmethod
    def of(cls, launch: Launch, target: Target) -> Recipe:
        places = enumerate(launch.operands if launch.kernel.kind is Kind.CONTRACT else ())
        return cls(launch.kernel, target, frozenset(n for n, p in places if p.space == "constant"))

    def generate(self) -> tuple[str, Work]:
        entry = KernelEntry(Module(self.target), KERNEL, self.constants)
        work = _GENERATORS[self.kernel.kind](entry, self.kernel)
        return str(entry.fn.module), work


class CompiledKernel:
    def __init__(self, recipe: Recipe) -> None:
        source, self.work = recipe.generate()
        symbols = [KERNEL, PREPACK] if self.work.prepacked_bytes else [KERNEL]
        self.library = Library(source, recipe.target, symbols)
        self.address = self.library.addresses[0]

    def prepacked(self, addresses: Sequence[int]) -> Array:
        """The extra operand, from the addresses of the others; only constants are read."""
        block = aligned_empty((self.work.prepacked_bytes,), np.dtype(np.uint8))
        block[:] = 0  # A narrow last panel leaves a gap.
        slots = np.array([*addresses, block.ctypes.data], INT64)
        operands = np.array([(slot, 0) for slot in range(len(slots))], INT64)
        _SIGNATURE(self.library.addresses[1])(slots.ctypes.data, operands.ctypes.data, 0, 1, 0)
        return _shared(block)


def _shared(block: Array) -> Array:
    """An equal block that is in use, so that programs for other lengths hold no further copy."""
    sample = len(block), block[:: len(block) // _SAMPLED_BYTES | 1].tobytes()
    with no_fork:
        known = _blocks.setdefault(sample, block)
    pieces = (slice(at, at + _COMPARED_BYTES) for at in range(0, len(block), _COMPARED_BYTES))
    is_equal = known is not block and all(np.array_equal(known[p], block[p]) for p in pieces)
    return known if is_equal else block


_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)
_in_use: weakref.WeakValueDictionary[Recipe, CompiledKernel] = weakref.WeakValueDictionary()
_SAMPLED_BYTES, _COMPARED_BYTES = 256, 2**20
_blocks: weakref.WeakValueDictionary[tuple[int, bytes], Array] = weakref.WeakValueDictionary()
_recent: LRUCache[Recipe, CompiledKernel] = LRUCache(_RECENT_KERNELS)


def compiled(recipes: Sequence[Recipe], threads: int) -> tuple[list[CompiledKernel], int]:
    """The code of each, and how many no cache had."""
    with no_fork:
        known = {recipe: _in_use.get(recipe) for recipe in recipes}
        new = _compile_all([recipe for recipe, code in known.items() if code is None], threads)
        codes = {recipe: code or new[recipe] for recipe, code in known.items()}
        _in_use.update(new)
        _recent.update(codes)
    return [codes[r] for r in recipes], sum(not code.library.was_stored for code in new.values())


def _compile_all(recipes: list[Recipe], threads: int) -> dict[Recipe, CompiledKernel]:
    done: dict[Recipe, CompiledKernel] = {}
    pending = list(recipes)
    queue = iter(pending)

    def work() -> None:
        for recipe in queue:
            done[recipe] = CompiledKernel(recipe)

    def assist() -> None:
        # The caller tries again, and raises the error itself.
        with contextlib.suppress(Exception):
            work()

    assistants = []
    try:
        # No thread can start once the interpreter is exiting.
        with contextlib.suppress(RuntimeError):
            for _ in range(1, min(threads, _MAX_THREADS, len(recipes) // _KERNELS_PER_THREAD)):
                (thread := threading.Thread(target=assist)).start()
                assistants.append(thread)
        work()
    finally:
        pending.clear()
        for thread in assistants:
            thread.join()
    return {recipe: done.get(recipe) or CompiledKernel(recipe) for recipe in recipes}
