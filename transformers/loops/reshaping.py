"""Kernels that compute the same as a given one, over other loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ngraph_ir.op_graph.symbolic import Length
from ngraph_ir.transformers.loops.instructions import (
    Apply,
    Cast,
    Instruction,
    Product,
    Reduce,
    Strided,
)
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.statements import Kind


def merge_loops(kernel: Kernel) -> Kernel:
    """Makes one loop of neighbours that every access steps through as a single run."""
    strides = {each.strides for each in kernel.instructions if isinstance(each, Strided)}
    extents, kept = list(kernel.extents), []
    for loop in range(len(extents)):
        is_boundary = loop + 1 in (len(kernel.outer), len(extents)) or (
            kernel.in_parts and not loop
        )
        if is_boundary or any(s[loop] != s[loop + 1] * kernel.extents[loop + 1] for s in strides):
            kept.append(loop)
        else:
            extents[loop + 1] *= extents[loop]
    return _with_loops(kernel, kept, extents)


def without_single_loops(kernel: Kernel) -> Kernel:
    """Drops the outer loops of one point."""
    outer = range(kernel.in_parts, len(kernel.outer))
    kept = [loop for loop, extent in enumerate(kernel.extents) if extent != 1 or loop not in outer]
    return merge_loops(_with_loops(kernel, kept, kernel.extents))


def _with_loops(kernel: Kernel, kept: Sequence[int], extents: Sequence[Length]) -> Kernel:
    if len(kept) == len(extents):
        return kernel

    def narrowed(instruction: Instruction) -> Instruction:
        if not isinstance(instruction, Strided):
            return instruction
        return replace(instruction, strides=tuple([instruction.strides[loop] for loop in kept]))

    return kernel._replace(
        outer=tuple(extents[loop] for loop in kept if loop < len(kernel.outer)),
        inner=tuple(extents[loop] for loop in kept if loop >= len(kernel.outer)),
        instructions=tuple(map(narrowed, kernel.instructions)),
    )


def as_sweeps(contraction: Kernel) -> Kernel:
    """One sweep adds up the products, and a second is the epilogue."""
    at, product = contraction.find(Product)
    dtype, before = product.dtype, contraction.instructions[:at]
    narrow = [arg for arg in dict.fromkeys(product.args) if before[arg].dtype != dtype]
    factors = [Cast(dtype, (arg,)) for arg in narrow]
    args = tuple([at + narrow.index(arg) if arg in narrow else arg for arg in product.args])
    total = at + len(factors) + 1
    terms: tuple[Instruction, ...] = (
        *factors,
        Apply(dtype, args, "multiply"),
        Reduce(dtype, (total - 1,), "add"),
    )

    def moved(numbers: Sequence[int]) -> tuple[int, ...]:
        return tuple([number if number < at else number + total - at for number in numbers])

    after = [replace(each, args=moved(each.args)) for each in contraction.instructions[at + 1 :]]
    sweeps = (total,), *map(moved, contraction.sweeps)
    return contraction._replace(
        kind=Kind.MAP, instructions=(*before, *terms, *after), sweeps=sweeps
    )
