"""Which loop of a kernel fills the vectors, and how many lanes they get."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ngraph_ir.op_graph.dtypes import widened
from ngraph_ir.op_graph.symbolic import (
    ceil_div,
    hint,
)
from ngraph_ir.transformers.cpu import elementwise
from ngraph_ir.transformers.cpu.access import Lanes, access_cycles
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.loops.instructions import Access, Load, Reduce
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.statements import Kind

# Several registers side by side hide the latency of a long chain, at a price in compile time.
_MAX_REGISTERS_PER_VALUE, _MAX_UNROLLED_CYCLES = 4, 800
_HORIZONTAL_CYCLES = 12


def estimated_cycles(kernel: Kernel, target: Target, vector: int | None) -> float:
    lanes, masks, total = target.vector_bytes // 4, kernel.loops_used(), 0.0
    extents = list(map(hint, kernel.extents))
    steps = [ceil_div(n, lanes) if loop == vector else n for loop, n in enumerate(extents)]
    inner = ((1 << len(kernel.inner)) - 1) << len(kernel.outer)

    def varies(number: int) -> bool:
        return vector is not None and bool(masks[number] >> vector & 1)

    def count(mask: int) -> int:
        # The part loop divides the inner loops, and so adds no work.
        mask &= ~int(kernel.in_parts)
        return math.prod(n for loop, n in enumerate(steps) if mask >> loop & 1)

    for number, each in enumerate(kernel.instructions):
        mask, cost = masks[number], float(elementwise.cycles(each))
        if isinstance(each, Reduce):
            is_across = vector is not None and vector >= len(kernel.outer)
            total += count(mask) * _HORIZONTAL_CYCLES * is_across
            mask |= inner
        elif isinstance(each, Access) and vector is not None:
            stride = None if any(map(varies, each.computed)) else each.strides[vector]
            active = min(lanes, extents[vector])
            cost = access_cycles(stride, active, not isinstance(each, Load))
        total += count(mask) * cost * (2 if each.dtype.itemsize == 8 and varies(number) else 1)
    return total


def vector_loop(kernel: Kernel, target: Target) -> int | None:
    """The inner loops qualify only if they may run in any order."""
    last = len(kernel.extents if kernel.kind is Kind.MAP else kernel.outer)
    candidates = [*reversed(range(kernel.in_parts, last)), None]
    return min(candidates, key=lambda loop: estimated_cycles(kernel, target, loop))


def lane_count(kernel: Kernel, target: Target, vector: int, numbers: Sequence[int]) -> int:
    """As many as the registers allow for the instructions `numbers`."""
    masks, instructions = kernel.loops_used(), kernel.instructions
    varying = [n for n in numbers if masks[n] >> vector & 1 or isinstance(instructions[n], Reduce)]
    last_use = {arg: n for n in varying for arg in instructions[n].args}
    live: dict[int, int] = {}
    peak = cycles = 0
    for number in varying:
        each = instructions[number]
        size, cost = max(widened(each.dtype).itemsize, 4), elementwise.cycles(each)
        live[number] = size
        peak = max(peak, sum(live.values()) + (2 * size if cost > 1 else 0))
        cycles += cost
        for done in (number, *each.args):
            if last_use.get(done, number) == number and not isinstance(instructions[done], Reduce):
                live.pop(done, None)
    lanes = _MAX_REGISTERS_PER_VALUE * target.vector_bytes // 4
    while lanes > target.vector_bytes // 4 and (
        peak * lanes > target.registers * target.vector_bytes
        or cycles * lanes * 4 > _MAX_UNROLLED_CYCLES * target.vector_bytes
    ):
        lanes //= 2
    return min(lanes, Lanes.holding(hint(kernel.extents[vector])).width)
