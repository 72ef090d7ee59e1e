"""The work that a kernel has to do, however it is compiled."""

from __future__ import annotations

import math

from ngraph_ir.op_graph.dtypes import is_float
from ngraph_ir.transformers.loops.instructions import Access, Arithmetic, Product, Reduce
from ngraph_ir.transformers.loops.kernels import Kernel


def _points(kernel: Kernel, mask: int) -> int:
    loops = enumerate(kernel.extents)
    return math.prod(
        int(extent) for loop, extent in loops if (mask & ~int(kernel.in_parts)) >> loop & 1
    )


def operations(kernel: Kernel) -> int:
    """Those on floats, and the products of integers, whose other arithmetic is mostly indexing.

    A function such as exp counts as one. Sparse products are not counted; hidden keys are.
    """
    if kernel.tiles:
        return sum(map(operations, kernel.members)) // int(kernel.outer[0])
    total = 0
    for each, mask in zip(kernel.instructions, kernel.loops_used(), strict=True):
        if isinstance(each, Product) or (is_float(each.dtype) and isinstance(each, Arithmetic)):
            points = _points(kernel, -1 if isinstance(each, Reduce | Product) else mask)
            total += 2 * points if isinstance(each, Product) else points
    return total


def bytes_moved(kernel: Kernel) -> int:
    """Each element that is read or written counts once, even if windows overlap."""
    outside = kernel.tiles.operands if kernel.tiles else math.inf
    return sum(_bytes_moved(member, outside) for member in kernel.members)


def _bytes_moved(kernel: Kernel, operands: float) -> int:
    total = 0
    for number, mask in enumerate(kernel.loops_used()):
        if isinstance(each := kernel.instructions[number], Access) and each.operand < operands:
            touched = _points(kernel, mask) * each.dtype.itemsize
            total += touched if each.scales else min(touched, kernel.span_bytes(number))
    return total
