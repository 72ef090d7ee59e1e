"""Elementwise functions that the language lacks, from those that it has. Operands align by name."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers.norms import in_float32
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.op import Op

# Beyond this, x * x + 1 is x * x in every float type.
_HUGE = 1e9


@in_float32
def asinh(x: Op) -> Op:
    size = ng.where(x < 0, -x, x)
    near = ng.minimum(size, _HUGE)
    result = _or_logarithm(size, ng.log1p(near + near * near / (1 + ng.sqrt(1 + near * near))))
    return ng.where(x < 0, -result, result)


@in_float32
def acosh(x: Op) -> Op:
    excess = ng.minimum(x, _HUGE) - 1
    return _or_logarithm(x, ng.log1p(excess + ng.sqrt(excess) * ng.sqrt(excess + 2)))


def _or_logarithm(x: Op, moderate: Op) -> Op:
    return ng.where(x >= _HUGE, ng.log(ng.maximum(x, 1)) + math.log(2), moderate)


@in_float32
def atanh(x: Op) -> Op:
    return (ng.log1p(x) - ng.log1p(-x)) / 2


def integer_power(x: Op, exponent: Op) -> Op:
    """Exact, and wrapping on overflow. A negative exponent rounds towards zero."""
    result, square, rest = x * 0 + 1, x, abs(exponent)
    for _ in range(6):
        result, square, rest = (
            ng.where(rest % 2, result * square, result),
            square * square,
            rest // 2,
        )
    # An exponent of 64 or more overflows unless the base is 0, 1 or -1.
    result = ng.where(rest, result * square, result)
    return ng.where(ng.logical_and(exponent < 0, abs(x) > 1), 0, result)


def _powers_of_two(dtype: DType) -> Op:
    unsigned = np.dtype(f"u{dtype.itemsize}")
    bits = 8 * dtype.itemsize
    return ng.constant(1 << np.arange(bits, dtype=unsigned), {"POS_bit": bits}, unsigned)


def bitwise(function: Callable[[Op, Op], Op], a: Op, b: Op) -> Op:
    """A logical function of each pair of bits."""
    powers = _powers_of_two(a.dtype)
    bits = function(*(ng.cast(x, powers.dtype) // powers % 2 for x in (a, b)))
    return ng.cast(ng.sum(ng.where(bits, powers, 0), "POS_bit"), a.dtype)


def _factor(count: Op, dtype: DType) -> Op:
    """Two to the power of `count`, unsigned, or 0 if no such bit exists."""
    powers = _powers_of_two(dtype)
    top = 8 * dtype.itemsize - 1
    inside = ng.clip(count, 0, top)
    return ng.where(ng.equal(inside, count), ng.take(powers, "POS_bit", inside), 0)


def shift_left(x: Op, count: Op) -> Op:
    factor = _factor(count, x.dtype)
    return ng.cast(ng.cast(x, factor.dtype) * factor, x.dtype)


def shift_right(x: Op, count: Op) -> Op:
    """Arithmetic for signed types."""
    factor = _factor(count, x.dtype)
    shifted = ng.cast(ng.cast(ng.where(x < 0, -x - 1, x), factor.dtype) // factor, x.dtype)
    return ng.where(x < 0, -shifted - 1, shifted)
