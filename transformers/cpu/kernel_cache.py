"""Keeps the variants of each kernel in memory, while it is in use or among the most recent."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from cachetools import LRUCache

from ngraph_ir import progress
from ngraph_ir.forking import no_fork
from ngraph_ir.runtime.assistants import in_parallel
from ngraph_ir.transformers.cpu.recipes import Recipe
from ngraph_ir.transformers.cpu.variants import Variant, stored_or_compiled
from ngraph_ir.transformers.loops.statements import Kind

_RECENT_KERNELS = 256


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
            # The largest go first, so that no thread is left to finish one alone.
            lacking = dict(sorted(lacking.items(), key=lambda x: _size(x[0].recipe), reverse=True))
            jobs = [
                partial(stored_or_compiled, kernel.recipe, at) for kernel, at in lacking.items()
            ]
            with progress.stage("compiling kernels", len(jobs)) as stage:
                variants = in_parallel(list(map(stage.counted, jobs)), threads)
            for kernel, variant in zip(lacking, variants, strict=True):
                kernel.variants.append(variant)
                count += not variant.was_stored
    return count


def _size(recipe: Recipe) -> tuple[int, ...]:
    kernel = recipe.kernel
    return kernel.kind is Kind.TILES, len(kernel.inner), len(kernel.instructions)
