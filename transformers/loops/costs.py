"""The work that a kernel has to do, however it is compiled."""

from __future__ import annotations

import math

from ngraph_ir.op_graph.dtypes import is_float
from ngraph_ir.transformers.loops.kernels import MEMORY, Kernel


def _points(kernel: Kernel, mask: int) -> int:
    loops = enumerate(kernel.extents)
    return math.prod(extent for loop, extent in loops if (mask & ~int(kernel.in_parts)) >> loop & 1)


def float_operations(kernel: Kernel) -> int:
    """A function such as exp counts as one. Sparse products are not counted."""
    total = 0
    for (name, dtype, _, _), mask in zip(kernel.instructions, kernel.loops_used(), strict=True):
        if is_float(dtype) and name not in MEMORY:
            points = _points(kernel, -1 if name in ("reduce", "product") else mask)
            total += 2 * points if name == "product" else points
    return total


def bytes_moved(kernel: Kernel) -> int:
    """Each element that is read or written counts once, even if windows overlap."""
    total = 0
    for (name, dtype, _, access), mask in zip(
        kernel.instructions, kernel.loops_used(), strict=True
    ):
        if name in ("load", "store", "add_to"):
            steps = zip(access.strides, kernel.extents, strict=True)
            span = 1 + sum(abs(stride) * (extent - 1) for stride, extent in steps)
            points = _points(kernel, mask)
            total += (points if access.scales else min(points, span)) * dtype.itemsize
    return total
