"""Compiles the variants of kernels, each only once while it is in use or among the most recent."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from cachetools import LRUCache

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.symbolic import Formula
from ngraph_ir.transformers.cpu.assistants import in_parallel
from ngraph_ir.transformers.cpu.jit import stored_object_code
from ngraph_ir.transformers.cpu.recipes import Recipe
from ngraph_ir.transformers.cpu.tables import VARIANT_REGISTERS, Measure

_RECENT_KERNELS = 256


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
            jobs = [partial(_compile, kernel.recipe, at) for kernel, at in lacking.items()]
            for kernel, variant in zip(lacking, in_parallel(jobs, threads), strict=True):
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
