"""What decides a kernel's code, and the variant of it that suits given lengths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ngraph_ir.op_graph.symbolic import (
    Assumptions,
    Length,
    Symbolic,
    product,
    unit_of,
)
from ngraph_ir.op_graph.symbolic.length import of_atom
from ngraph_ir.runtime.formulas import Formula
from ngraph_ir.runtime.tables import KERNEL
from ngraph_ir.transformers.cpu.builder import Module
from ngraph_ir.transformers.cpu.contraction import generate_contraction
from ngraph_ir.transformers.cpu.entry import KernelEntry
from ngraph_ir.transformers.cpu.sorting import generate_sort
from ngraph_ir.transformers.cpu.sparse import generate_sparse
from ngraph_ir.transformers.cpu.sweeps import generate_sweeps
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.tile_groups import LONG_KEYS, generate_tiles
from ngraph_ir.transformers.cpu.tiling import choose_tiling
from ngraph_ir.transformers.cpu.vectorising import vector_loop
from ngraph_ir.transformers.loops.factors import factors_of
from ngraph_ir.transformers.loops.instructions import Product
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.plan import Launch
from ngraph_ir.transformers.loops.reshaping import as_sweeps, without_single_loops
from ngraph_ir.transformers.loops.statements import Kind

_GENERATORS = {
    Kind.MAP: generate_sweeps,
    Kind.RECUR: generate_sweeps,
    Kind.ADD_TO: generate_sweeps,
    Kind.CONTRACT: generate_contraction,
    Kind.SPARSE: generate_sparse,
    Kind.SORT: generate_sort,
    Kind.TILES: generate_tiles,
}
# So many rows of a product are too few to pay for packing its other operand.
_FEW_ROWS = 16
# A free vector loop this short gets code for its exact length, if it is run very often.
_SHORT = 7


class Source(NamedTuple):
    """One variant. `measure` gives a `Measure` and then its guards, from the free lengths.

    `operands` are those that a launch touches, which a prepacked constant need not be.
    """

    text: str
    measure: Formula
    prepacked_bytes: int
    operands: frozenset[int]


class Recipe(NamedTuple):
    """`kernel` has only numbers. Each of its lengths in turn is multiplied by the free length that
    `factors` names, if any. `constants` are the operands that may be packed beforehand."""

    kernel: Kernel
    factors: tuple[int | None, ...]
    target: Target
    constants: frozenset[int]

    @classmethod
    def of(
        cls, kernel: Kernel, target: Target, constants: frozenset[int]
    ) -> tuple[Recipe, list[Length]]:
        """With the free lengths that it is to be given."""
        numbers: dict[Length, int] = {}
        factors: list[int | None] = []

        def multiple(length: Length) -> int:
            count, unit = unit_of(length)
            factors.append(None if unit == 1 else numbers.setdefault(unit, len(numbers)))
            return count

        kernel = kernel.with_lengths(multiple)
        return cls(kernel, tuple(factors) if numbers else (), target, constants), list(numbers)

    def generate(self, lengths: Sequence[int]) -> Source:
        """What the generators ask about the lengths decides which others the code also serves."""
        kernel, assumptions = self.kernel, Assumptions()
        if self.factors:
            symbols = [assumptions.symbol(f"n{n}", length) for n, length in enumerate(lengths)]
            factors = (1 if number is None else symbols[number] for number in self.factors)
            kernel = self._specialised(
                kernel.with_lengths(lambda n: n * next(factors)), assumptions
            )
        entry = KernelEntry(Module(self.target), KERNEL, self.constants, assumptions.symbols)
        work = _GENERATORS[kernel.kind](entry, kernel)
        measures = work.items, work.cycles, work.scratch_bytes, work.grain
        measure = assumptions.formula([*measures, *assumptions.guards()])
        return Source(str(entry.fn.module), measure, work.prepacked_bytes, frozenset(entry.touched))

    def _specialised(self, kernel: Kernel, assumptions: Assumptions) -> Kernel:
        """Asks whether a free length is 1, or short, only where that calls for other code."""
        if kernel.kind is Kind.CONTRACT:
            return self._specialised_product(kernel, assumptions)
        if kernel.kind is Kind.TILES:
            return _specialised_tiles(kernel, assumptions)
        if _GENERATORS[kernel.kind] is not generate_sweeps:
            return kernel
        while (vector := vector_loop(kernel, self.target)) is not None:
            extent, others = kernel.extents[vector], [*kernel.extents]
            del others[vector]
            if isinstance(extent, int):
                break
            # The longer it is, the more often: so nearly all calls answer the first question alike.
            is_often = product(others) // 64 // extent // extent // extent // extent >= 1
            if not (is_often and 1 <= extent <= _SHORT):
                break
            _pin(extent)
            kernel = without_single_loops(kernel.with_lengths(assumptions.resolved))
        return kernel

    def _specialised_product(self, kernel: Kernel, assumptions: Assumptions) -> Kernel:
        if any(extent < 1 for extent in kernel.inner):
            return as_sweeps(kernel)
        number, _ = kernel.find(Product)
        if choose_tiling(kernel, self.target, number, self.constants).is_prepacked:
            return kernel
        is_vector = False
        for factor in factors_of(kernel):
            strides = zip(kernel.outer, factor.strides, strict=False)
            known, rows = unit_of(product(extent for extent, stride in strides if not stride))
            if isinstance(rows, int) or known > _FEW_ROWS:
                continue
            if rows <= 1:
                _pin(rows)
                is_vector |= known == 1
            elif rows * known <= _FEW_ROWS:
                for atom in rows.atoms():
                    atom.hint = max(2, _FEW_ROWS // 2 // known)
        kernel = without_single_loops(kernel.with_lengths(assumptions.resolved))
        return self._specialised(as_sweeps(kernel), assumptions) if is_vector else kernel


def _specialised_tiles(kernel: Kernel, assumptions: Assumptions) -> Kernel:
    rows, keys = kernel.extents[-2:]
    if isinstance(rows, Symbolic) and rows <= 1:
        _pin(rows)
    if isinstance(keys, Symbolic) and keys < 1:
        _pin(keys)
    elif isinstance(keys, Symbolic) and assumptions.resolved(rows) != 1 and keys > LONG_KEYS:
        for atom in (*keys.atoms(), *(rows.atoms() if isinstance(rows, Symbolic) else ())):
            atom.hint = 8 * LONG_KEYS
    return kernel.with_lengths(assumptions.resolved)


def _pin(extent: Symbolic) -> None:
    for atom in extent.atoms():
        int(of_atom(atom))


def packable(launch: Launch) -> frozenset[int]:
    """The operands of a product that are the same in every call, whatever its lengths."""
    kernel = launch.kernel
    if kernel.kind is not Kind.CONTRACT:
        return frozenset()
    found = set()
    for factor in factors_of(kernel):
        places = [launch.operands[operand] for operand in factor.operands(kernel)]
        read = kernel._replace(instructions=tuple(kernel.instructions[n] for n in factor.numbers))
        loops = zip(kernel.outer, factor.strides, strict=False)
        lengths = [*(place.offset for place in places), *(n for n, stride in loops if stride)]
        lengths += read._replace(outer=()).lengths()
        if all(p.space == "constant" for p in places) and all(isinstance(n, int) for n in lengths):
            found |= factor.operands(kernel)
    return frozenset(found)
