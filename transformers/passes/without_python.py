"""Host calls, for targets on which no Python runs. Only a Fourier transform has another form.

A short transform is one matrix product. A long one is split into short ones, and one that cannot
be split becomes a convolution that can. All are computed in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import FLOAT64, Array
from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import MINIMUM
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.fourier import PARTS, Fourier, fitted, joined, multiplicity, parted
from ngraph_ir.op_graph.ops.leaves import Constant, Iota, Size
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.transcendental import COS, SIN
from ngraph_ir.op_graph.ops.views import Relabel
from ngraph_ir.transformers.passes.rewriting import Rule, rule

# Up to this length, one product takes less time than the steps of a split.
_MAX_DIRECT = 256
_SIGNAL = "fft.signal"


def without_python(refusal: Callable[[Op, HostCall], Exception]) -> Rule:
    @rule(HostCall)
    def host_call_as_kernels(op: Op) -> Op | None:
        """A Fourier transform -> products. Any other host call is refused."""
        assert isinstance(op._primitive, HostCall)
        if not isinstance(op._primitive, Fourier):
            raise refusal(op, op._primitive)
        return _as_products(op, op._primitive)

    return host_call_as_kernels


def _as_products(op: Op, fourier: Fourier) -> Op:
    kind, signal, x = fourier.kind, fourier.signal, converted(op.args[0], FLOAT64)
    if kind == "irfft":
        x = x * multiplicity(signal, x)
    made = op.axes[op.axes.index(signal)]
    given, whole, kept = (
        Axis(axis._length, _SIGNAL) for axis in (x.axes[x.axes.index(signal)], signal, made)
    )
    result = _sums(_renamed(x, {signal: given}), whole, -1 if kind in ("fft", "rfft") else 1, kept)
    result = _renamed(parted(result)[0] if kind == "irfft" else result, {kept: made})
    return converted(result, op.dtype)


def _renamed(x: Op, axes: dict[Axis, Axis]) -> Op:
    return Op(Relabel(Axes(axes.get(axis, axis) for axis in x.axes)), x)


def _sums(x: Op, whole: Axis, sign: int, kept: Axis) -> Op:
    """The frequencies `kept`, unscaled, of `x` padded with zeros to `whole`. It may be real."""
    length = whole._length
    if not isinstance(length, int):
        return _by_convolution(x, whole, sign, kept)
    if length <= _MAX_DIRECT:
        return _by_matrix(x, whole, sign, kept)
    factors = [n for n in range(2, min(math.isqrt(length), _MAX_DIRECT) + 1) if not length % n]
    if not factors:
        return _by_convolution(x, whole, sign, kept)
    return fitted(_by_factors(fitted(x, whole), whole, factors[-1], sign), kept)


def _rotations(rows: Axis, columns: Axis, whole: Axis, sign: int) -> Array:
    """For each row and column, the matrix that turns by their product over `whole` of a circle."""
    steps = np.outer(np.arange(rows._extent), np.arange(columns._extent)) % whole._extent
    angles = 2 * np.pi * (steps / whole._extent)
    cos, sin = np.cos(angles), sign * np.sin(angles)
    return np.array([[cos, sin], [-sin, cos]]).transpose(2, 3, 0, 1)


def _by_matrix(x: Op, whole: Axis, sign: int, kept: Axis) -> Op:
    given, parts = x.axes[x.axes.index(whole)], Axis(2, PARTS)
    frequency, part = Axis(kept._length, "fft.frequency"), Axis(2, "fft.part")
    turns, axes = _rotations(given, frequency, whole, sign), Axes([given, frequency, parts, part])
    if parts not in x.axes:
        turns, axes = turns[:, :, 0], axes - parts
    product = Op(Dot(axes & x.axes), x, Op(Constant(np.ascontiguousarray(turns), axes)))
    return _renamed(product, {frequency: kept, part: parts})


def _times(x: Op, y: Op) -> Op:
    """The product of complex numbers, of which `x` may be real."""
    if PARTS not in x.axes.names:
        return x * y
    (real, imaginary), (cos, sin) = parted(x), parted(y)
    return real * y + imaginary * joined(-sin, cos)


def _by_factors(x: Op, whole: Axis, count: int, sign: int) -> Op:
    """Cooley and Tukey's method: transform a table's columns, turn each entry, then its rows."""
    rows = Axis(count, f"{whole.name}.row")
    columns = Axis(whole._extent // count, f"{whole.name}.column")
    table = _sums(Op(Split(whole, rows + columns), x), rows, sign, rows)
    turns = np.ascontiguousarray(_rotations(rows, columns, whole, sign)[:, :, 0])
    table = _times(table, Op(Constant(turns, rows + columns + Axis(2, PARTS))))
    return Op(Merge(columns + rows, whole), _sums(table, columns, sign, columns))


def _by_convolution(x: Op, whole: Axis, sign: int, kept: Axis) -> Op:
    """Bluestein's method. One program serves all the free lengths that need the same `size`."""
    size = _MAX_DIRECT
    while size < 2 * whole._length - 1:
        size *= 2
    ring, length = Axis(size, whole.name), Op(Size(Axes(whole)))

    def chirp(at: Op, sign: int) -> Op:
        steps = converted(at * at % (2 * length), FLOAT64)
        angle = steps * (sign * math.pi) / converted(length, FLOAT64)
        return joined(COS(angle), SIN(angle))

    at = Op(Iota(ring))
    turns = chirp(at, sign)
    signal = _sums(_times(fitted(x, ring), turns), ring, -1, ring)
    kernel = _sums(chirp(MINIMUM(at, size - at), -sign), ring, -1, ring) / size
    return fitted(_times(_sums(_times(signal, kernel), ring, 1, ring), turns), kept)
