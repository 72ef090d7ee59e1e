"""Transcendental functions of float32 and float64 vectors: range reduction, then a polynomial."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ngraph_ir.op_graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32
from ngraph_ir.transformers.cpu.coefficients import COEFFICIENTS
from ngraph_ir.transformers.cpu.conversions import convert
from ngraph_ir.transformers.cpu.values import Value, aligned, mangled


def _by_width(x: Value, single: float, double: float) -> float:
    return single if x.dtype == FLOAT32 else double


def _polynomial(name: str, x: Value) -> Value:
    *lower, highest = COEFFICIENTS[name, x.dtype.itemsize]
    result = x.like(highest)
    for coefficient in reversed(lower):
        result = result.fma(x, coefficient)
    return result


def _reduced(x: Value, name: str) -> tuple[Value, Value, Value]:
    """x = n * unit + rest. Gives the rest, n, and an integer whose low bits are n's."""
    parts = COEFFICIENTS[name, x.dtype.itemsize]
    # Beside a number this large, only whole numbers are left.
    shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = x.fma(1 / sum(parts), shifter)
    count = shifted - shifter
    for part in parts:
        x = count.fma(-part, x)
    return x, count, shifted.bits


def _power_of_two(exponent: Value, like: Value) -> Value:
    """Only the low bits of `exponent` count."""
    info = np.finfo(like.dtype)
    return ((exponent + (info.maxexp - 1)) << info.nmant).view(like.dtype)


def _scaled(x: Value, count: Value, count_bits: Value) -> Value:
    """x * 2**count, rounded once where it overflows or is denormal."""
    native = x.fn.target.vector_bytes // x.dtype.itemsize
    if x.fn.target.name != "avx512" or x.lanes < native:
        half = count_bits >> 1
        return x * _power_of_two(half, x) * _power_of_two(count_bits - half, x)
    if x.lanes > native:
        halves = range(x.lanes // 2), range(x.lanes // 2, x.lanes)
        low, high = (_scaled(x.shuffle(h), count.shuffle(h), count_bits) for h in halves)
        return low.shuffle(range(x.lanes), high)
    name = f"llvm.x86.avx512.mask.scalef.p{'s' if x.dtype == FLOAT32 else 'd'}.512"
    every_lane, usual_rounding = x.fn.constant(-1, np.dtype(f"i{native // 8}")), 4
    options = every_lane, x.fn.constant(usual_rounding, INT32)
    return x.fn.call(name, x.dtype, native, x, count, x, *options)


def _small_expm1(rest: Value) -> Value:
    return (rest * rest).fma(_polynomial("exp", rest), rest)


def _exp_below_overflow(x: Value) -> Value:
    rest, count, bits = _reduced(x.at_least(_by_width(x, -104.5, -746)), "ln2")
    return _scaled(_polynomial("exp", rest).fma(rest, 1).fma(rest, 1), count, bits)


def exp(x: Value) -> Value:
    return _exp_below_overflow(x.at_most(_by_width(x, 89, 710)))


def normal_exp(x: Value) -> Value:
    """For x up to 0. What would be denormal is 0, so a single power of two scales the rest."""
    rest, _, bits = _reduced(x, "ln2")
    near_one = _polynomial("exp", rest).fma(rest, 1).fma(rest, 1)
    is_tiny = x < math.ceil(math.log(np.finfo(x.dtype).tiny))
    return is_tiny.select(0, near_one * _power_of_two(bits, x))


def expm1(x: Value) -> Value:
    rest, _, bits = _reduced(x.at_least(-40).at_most(_by_width(x, 89, 710)), "ln2")
    # Half the scale, which is finite wherever the result is.
    half = _power_of_two(bits - 1, x)
    return (abs(x) < 2.0**-60).select(x, half.fma(_small_expm1(rest), half - 0.5) * 2)


def tanh(x: Value) -> Value:
    rest, _, bits = _reduced((abs(x) * 2).at_most(40), "ln2")
    scale = _power_of_two(bits, x)
    growth = scale.fma(_small_expm1(rest), scale - 1)
    return (growth / (growth + 2)).apply("copysign", x)


def sigmoid(x: Value) -> Value:
    small = _exp_below_overflow(-abs(x))
    return (x >= 0).select(1, small) / (1 + small)


def _positive_log(x: Value, extra_exponent: Value | None = None) -> Value:
    """Of a normal number."""
    digits = np.finfo(x.dtype).nmant
    exponent = (x.bits - x.like(math.sqrt(0.5)).bits) >> digits
    excess = (x.bits - (exponent << digits)).view(x.dtype) - 1
    ratio = excess / (excess + 2)
    square = ratio * ratio
    near_one = ratio.fma(square.fma(_polynomial("log", square), -excess), excess)
    count = convert(convert(exponent, INT32), x.dtype)
    count = count + extra_exponent if extra_exponent else count
    high, low = COEFFICIENTS["ln2", x.dtype.itemsize]
    return count.fma(high, count.fma(low, near_one))


def _outside_log_domain(x: Value, inside: Value) -> Value:
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(inside, special)


def log(x: Value) -> Value:
    is_denormal = x < float(np.finfo(x.dtype).tiny)
    normal = x * is_denormal.select(x.like(2.0**64), 1)
    return _outside_log_domain(x, _positive_log(normal, is_denormal.select(x.like(-64), 0)))


def log1p(x: Value) -> Value:
    total = 1 + x
    lost = (x - (total - 1)) / total
    return total.equals(1).select(x, _outside_log_domain(total, _positive_log(total) + lost))


def _sine(x: Value, quarter_turns: int, library_name: str) -> Value:
    rest, _, bits = _reduced(x, "half_pi")
    square, quadrant = rest * rest, bits + quarter_turns
    sine = (rest * square).fma(_polynomial("sin", square), rest)
    cosine = square.fma(_polynomial("cos", square), 1)
    size = (quadrant & 1).equals(0).select(sine, cosine)
    sign = (quadrant & 2) << (8 * x.dtype.itemsize - 2)
    signed = (size.bits ^ sign).view(x.dtype)
    result = x.fn.variable(signed if quarter_turns else x.equals(0).select(x, signed))
    # Beyond this, three parts of pi are too few, and the C library reduces exactly.
    is_huge = abs(x) > _by_width(x, 2.0**16, 2.0**30)
    with x.fn.when(any_lane(is_huge)):
        result.value = is_huge.select(_lane_by_lane(library_name, x), result.value)
    return x.fn.finish(result)


def any_lane(flags: Value) -> Value:
    if flags.lanes == 1:
        return flags
    return flags.fn.call(f"llvm.vector.reduce.or.{mangled(BOOL, flags.lanes)}", BOOL, 1, flags)


def _lane_by_lane(library_name: str, *args: Value) -> Value:
    """The C library's function."""
    fn, dtype, vectors = args[0].fn, args[0].dtype, aligned(*args)
    nbytes = vectors[0].lanes * dtype.itemsize
    slots = [fn.stack_slot(nbytes) for _ in args]
    for slot, vector in zip(slots, vectors, strict=True):
        fn.store(slot, vector)
    with fn.loop(0, nbytes, dtype.itemsize) as at:
        lane = [fn.load(slot.offset(at), dtype) for slot in slots]
        name = library_name + ("f" if dtype == FLOAT32 else "")
        fn.store(slots[0].offset(at), fn.call(name, dtype, 1, *lane))
    return fn.load(slots[0], dtype, vectors[0].lanes)


def erf(x: Value) -> Value:
    size = abs(x).at_most(_by_width(x, 4, 6))
    near_zero = size.fma(_polynomial("erf", size * size), size)
    far = 1 - _exp_below_overflow(_polynomial("log_erfc", size - 1))
    return (size < 1).select(near_zero, far).apply("copysign", x)


def power(x: Value, y: Value) -> Value:
    if x.dtype == FLOAT64:
        return _lane_by_lane("pow", x, y)
    size = convert(exp(convert(y, FLOAT64) * log(convert(abs(x), FLOAT64))), FLOAT32)
    size = (y.equals(0) | x.equals(1) | (x.equals(-1) & y.equals(y))).select(1, size)
    is_whole, half = y.apply("floor").equals(y), y * 0.5
    is_odd = is_whole & half.apply("floor").differs(half)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return is_complex.select(math.nan, is_odd.select(size.apply("copysign", x), size))


TRANSCENDENTAL: dict[str, Callable[..., Value]] = {
    "sin": lambda x: _sine(x, 0, "sin"),
    "cos": lambda x: _sine(x, 1, "cos"),
    **{f.__name__: f for f in (exp, normal_exp, expm1, tanh, sigmoid, log, log1p, erf)},
    "power": power,
}
