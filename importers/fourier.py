"""Fourier transforms along the last dimension but one. The last is real, or real and imaginary.

A short transform is one matrix product. A long one is split into short ones, and one that cannot
be split becomes a convolution that can. All are computed in float64.
"""

from __future__ import annotations

import math

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.dtypes import FLOAT64, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.symbolic import Length, exceeds, least

# Up to this length, one product takes less time than the steps of a split.
_MAX_DIRECT = 256


def transform(x: Op, length: Length, inverse: bool = False, onesided: bool = False) -> Op:
    """As `np.fft.fft` or `ifft`, or if it is `onesided`, as `rfft` or `irfft`."""
    if exceeds(1, length) or ps.rank(x) < 2 or ps.shape(x)[-1] not in (1, 2):
        raise ModelError(f"cannot take a transform of length {length} of the shape {ps.shape(x)}")
    limits.require_size([length, 2], FLOAT64, "its transform")
    half, wide = length // 2 + 1, converted(x, FLOAT64)
    used = least(ps.shape(x)[-2], half if inverse and onesided else length)
    wide = ps.slice_along(wide, -2, 0, used)
    if inverse and onesided:
        # The missing frequencies are the conjugates of these, apart from the first and the middle.
        is_paired = 2 * ps.iota(used) % ps.length_op(length)
        wide = wide * ps.along(converted(ng.where(is_paired, 2, 1), FLOAT64), wide, -2)
    kept = half if onesided and not inverse else length
    result = _sums(wide, length, 1 if inverse else -1, kept)
    if inverse:
        result = result / ps.length_op(length, FLOAT64)
    result = ps.slice_along(result, -1, 0, 1) if inverse and onesided else result
    return ps.named(converted(result, x.dtype), [*ps.names(x)[:-2], None, None])


def _sums(x: Op, length: Length, sign: int, kept: Length) -> Op:
    """The first `kept` frequencies, unscaled, of `x` padded with zeros to `length`."""
    if not isinstance(length, int):
        return _by_convolution(x, length, sign, kept)
    if length <= _MAX_DIRECT:
        x = x if isinstance(ps.shape(x)[-2], int) else _padded(x, length)
        given, parts = map(int, ps.shape(x)[-2:])
        turns = _rotations(given, int(kept), length, sign)[:, :, :parts]
        return ps.einsum("...tp,tfpq->...fq", [x, ps.constant(turns)])
    factors = [n for n in range(2, min(math.isqrt(length), _MAX_DIRECT) + 1) if not length % n]
    if not factors:
        return _by_convolution(x, length, sign, kept)
    return ps.slice_along(_by_factors(x, factors[-1], length // factors[-1], sign), -2, 0, kept)


def _rotations(rows: int, columns: int, length: int, sign: int) -> Array:
    """For each row and column, the matrix that turns by their product over `length` of a circle."""
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    cos, sin = np.cos(2 * np.pi * turns), sign * np.sin(2 * np.pi * turns)
    return np.array([[cos, sin], [-sin, cos]]).transpose(2, 3, 0, 1)


def _padded(x: Op, length: Length) -> Op:
    return ps.pad(x, [*[(0, 0)] * (ps.rank(x) - 2), (0, length - ps.shape(x)[-2]), (0, 0)])


def _times(x: Op, y: Op) -> Op:
    """The product of complex numbers, of which `x` may lack its imaginary part."""
    real, imaginary = (ps.slice_along(y, -1, part, part + 1) for part in (0, 1))
    first = ps.elementwise(ng.multiply, ps.slice_along(x, -1, 0, 1), y)
    if ps.shape(x)[-1] == 1:
        return first
    second = ps.elementwise(
        ng.multiply, ps.slice_along(x, -1, 1, 2), ps.concat([-imaginary, real], -1)
    )
    return ps.elementwise(ng.add, first, second)


def _by_factors(x: Op, rows: int, columns: int, sign: int) -> Op:
    """Cooley and Tukey's method: transform a table's columns, turn each entry, then its rows."""
    *batch, _, parts = ps.shape(x)
    table = ps.reshape(_padded(x, rows * columns), [*batch, rows, columns, parts])
    table = ps.move(_sums(ps.move(table, -3, -2), rows, sign, rows), -3, -2)
    table = _times(table, ps.constant(_rotations(rows, columns, rows * columns, sign)[:, :, 0]))
    table = _sums(table, columns, sign, columns)
    return ps.reshape(ps.move(table, -3, -2), [*batch, rows * columns, 2])


def _by_convolution(x: Op, length: Length, sign: int, kept: Length) -> Op:
    """Bluestein's method. One program serves all the free lengths that need the same `size`."""
    size = _MAX_DIRECT
    while size < 2 * length - 1:
        size *= 2

    def chirp(at: Op, sign: int) -> Op:
        steps = converted(at * at % ps.length_op(2 * length), FLOAT64)
        angle = steps * (sign * math.pi) / ps.length_op(length, FLOAT64)
        return ps.stack([ng.cos(angle), ng.sin(angle)], -1)

    at = ps.iota(size)
    turns = chirp(at, sign)
    signal = _sums(_times(_padded(x, size), turns), size, -1, size)
    kernel = _sums(chirp(ng.minimum(at, size - at), -sign), size, -1, size) / size
    return ps.slice_along(_times(_sums(_times(signal, kernel), size, 1, size), turns), -2, 0, kept)
