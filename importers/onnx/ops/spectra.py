"""Fourier transforms, as matrix products. The last dimension is real, or real and imaginary."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.known import (
    Int,
)
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.op_graph.dtypes import (
    FLOAT64,
    Array,
)
from ngraph_ir.op_graph.op import Op


def _basis(inputs: int, outputs: int, length: int, sign: int) -> Array:
    """Indexed by (position, its part, frequency, its part)."""
    limits.require_size([inputs, 2, outputs, 2], FLOAT64, "its matrix")
    turns = np.outer(np.arange(inputs), np.arange(outputs)) % length / length
    cos, sin = np.cos(2 * np.pi * turns), sign * np.sin(2 * np.pi * turns)
    return np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 3, 1)


@onnx_op("DFT", since=20)
def dft(
    x: Op, length: Int | None = None, axis: Int = -2, *, inverse: int = 0, onesided: int = 0
) -> Op:
    x = ps.move(x, axis, -2)
    given, parts = map(int, ps.shape(x)[-2:])
    from_half = inverse and onesided
    length = length or (2 * (given - 1) if from_half else given)
    half = length // 2 + 1
    used = min(given, half if from_half else length)
    basis = _basis(used, half if onesided and not inverse else length, length, 1 if inverse else -1)
    if from_half:
        # The missing frequencies are the conjugates of these, apart from the first and the middle.
        counts = np.where(2 * np.arange(used) % length, 2, 1)
        basis = basis[..., :1] * counts[:, None, None, None]
    matrix = ps.constant(basis[:, :parts] / (length if inverse else 1), FLOAT64)
    result = ps.einsum("...tp,tpfq->...fq", [ps.slice_along(x, -2, 0, used), matrix])
    return ps.move(ng.cast(result, x.dtype), -2, axis)


@onnx_op("DFT", since=17)
def dft_by_attribute(
    x: Op, length: Int | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Op:
    return dft(x, length, axis, inverse=inverse, onesided=onesided)


@onnx_op("STFT", settings=[2])
def stft(
    signal: Op, step: Int, window: Op | None = None, length: Int | None = None, *, onesided: int = 1
) -> Op:
    total = ps.shape(signal)[1]
    length = length or int(total if window is None else ps.shape(window)[0])
    starts = ps.unsqueeze(ps.iota((total - length) // step + 1) * step, 1)
    frames = ps.gather(signal, ps.elementwise(ng.add, starts, ps.iota(length)), 1)
    if window is not None:
        frames = frames * ps.along(window, frames, 2)
    return dft(frames, onesided=onesided)
