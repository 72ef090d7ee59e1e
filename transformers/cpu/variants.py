"""Compiles the variants of kernels, each only once while it is in use or among the most recent."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cachetools import LRUCache

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.symbolic import Formula
from ngraph_ir.transformers.cpu.jit import stored_object_code
from ngraph_ir.transformers.cpu.recipes import Recipe
from ngraph_ir.transformers.cpu.tables import VARIANT_REGISTERS, Measure

_RECENT_KERNELS = 256
# Each thread costs memory, and only one at a time can write a kernel's source.
_KERNELS_PER_THREAD, _MAX_THREADS = 8, 6


@dataclass(frozen=True, eq=False)
class Variant:
    """Object code for the lengths that pass the guards of `measure`."""

    code: bytes
    measure: Formula
    prepacked_bytes: int
    # Whether the disk cache had it.
    was_stored: bool

    def serves(self, lengths: Sequence[int]) -> bool:
        return min(self.measure(lengths)[len(Measure) :], default=0) >= 0


@dataclass(frozen=True, eq=False)
class CompiledKernel:
    """The variants of a recipe that have been needed so far. No two serve the same lengths."""

    recipe: Recipe
    variants: list[Variant] = field(default_factory=list)

    def serving(self, lengths: Sequence[int]) -> Variant | None:
        return next((variant for variant in self.variants if variant.serves(lengths)), None)


_in_use: weakref.WeakValueDictionary[Recipe, CompiledKernel] = weakref.WeakValueDictionary()
_recent: LRUCache[Recipe, CompiledKernel] = LRUCache(_RECENT_KERNELS)


def kernel_of(recipe: Recipe) -> CompiledKernel:
    with no_fork:
        kernel = _recent[recipe] = _in_use.setdefault(recipe, CompiledKernel(recipe))
    return kernel


def compile_variants(wanted: Sequence[tuple[CompiledKernel, Sequence[int]]], threads: int) -> int:
    """Gives each kernel a variant for its lengths. The result is how many no cache had."""
    count = 0
    with no_fork:
        while lacking := {kernel: at for kernel, at in wanted if not kernel.serving(at)}:
            for kernel, variant in _compile_all(lacking, threads).items():
                kernel.variants.append(variant)
                count += not variant.was_stored
    return count


def _compile(recipe: Recipe, lengths: Sequence[int]) -> Variant:
    text, measure, prepacked_bytes = recipe.generate(lengths)
    assert measure.registers <= VARIANT_REGISTERS
    code, was_stored = stored_object_code(text, recipe.target)
    variant = Variant(code, measure, prepacked_bytes, was_stored)
    assert variant.serves(lengths)
    return variant


def _compile_all(
    wanted: Mapping[CompiledKernel, Sequence[int]], threads: int
) -> dict[CompiledKernel, Variant]:
    done: dict[CompiledKernel, Variant] = {}
    pending = list(wanted)
    queue = iter(pending)

    def work() -> None:
        for kernel in queue:
            done[kernel] = _compile(kernel.recipe, wanted[kernel])

    def assist() -> None:
        # The caller tries again, and raises the error itself.
        with contextlib.suppress(Exception):
            work()

    assistants = []
    try:
        # No thread can start once the interpreter is exiting.
        with contextlib.suppress(RuntimeError):
            for _ in range(1, min(threads, _MAX_THREADS, len(wanted) // _KERNELS_PER_THREAD)):
                (thread := threading.Thread(target=assist)).start()
                assistants.append(thread)
        work()
    finally:
        pending.clear()
        for thread in assistants:
            thread.join()
    return {
        kernel: done.get(kernel) or _compile(kernel.recipe, at) for kernel, at in wanted.items()
    }
