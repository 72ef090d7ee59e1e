"""Fourier transforms and the mel scale. A signal's last dimension is its one or two parts."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import fourier, limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.known import Float, Int, OneLength
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.onnx.types import dtype_of
from ngraph_ir.op_graph.dtypes import FLOAT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import differ


@onnx_op("DFT", since=20)
def dft(
    x: Op, length: OneLength | None = None, axis: Int = -2, *, inverse: int = 0, onesided: int = 0
) -> Op:
    x = ps.move(x, axis, -2)
    if length is None:
        given = ps.shape(x)[-2]
        length = 2 * (given - 1) if inverse and onesided else given
    return ps.move(fourier.transform(x, length, bool(inverse), bool(onesided)), -2, axis)


@onnx_op("DFT", since=17)
def dft_by_attribute(
    x: Op, length: OneLength | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Op:
    return dft(x, length, axis, inverse=inverse, onesided=onesided)


@onnx_op("STFT", settings=[2])
def stft(
    signal: Op,
    step: Int,
    window: Op | None = None,
    length: OneLength | None = None,
    *,
    onesided: int = 1,
) -> Op:
    """ONNX Runtime also takes a real signal without its last dimension, as exporters know."""
    signal = ps.unsqueeze(signal, 2) if ps.rank(signal) == 2 else signal
    if ps.rank(signal) != 3 or step < 1:
        raise ModelError(f"cannot cut frames from the shape {ps.shape(signal)} in steps of {step}")
    total = ps.shape(signal)[1]
    if length is None:
        length = total if window is None else ps.shape(window)[0]
    if window is not None and differ(ps.shape(window)[0], length):
        raise ModelError(f"a window of shape {ps.shape(window)} does not fit frames of {length}")
    starts = ps.unsqueeze(ps.iota((total - length) // step + 1) * step, 1)
    frames = ps.gather(signal, ps.elementwise(ng.add, starts, ps.iota(length)), 1)
    if window is not None:
        frames = frames * ps.along(window, frames, 2)
    return dft(frames, onesided=onesided)


@onnx_op("MelWeightMatrix", since=17)
def mel_weight_matrix(
    bands: Int, length: Int, rate: Int, lowest: Float, highest: Float, *, output_datatype: int = 1
) -> Op:
    """Triangles whose corners lie on whole bins, evenly spaced on the mel scale."""
    count = length // 2 + 1
    limits.require_size([count, bands], FLOAT64, "its matrix")
    if rate < 1 or not 0 <= lowest <= highest or (length + 1) * highest // rate >= count:
        raise ModelError(f"{lowest} to {highest} Hz is no band of a signal with the rate {rate}")
    mels = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2, endpoint=False)
    # The first corner is exact, since rounding could move it off a bin that it lies on.
    hertz = np.append(lowest, 700 * np.expm1(mels[1:]))
    corners, at = (length + 1) * hertz // rate, np.arange(count)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slope = np.maximum(np.where(at < peak, peak - left, right - peak), 1)
    return ps.constant(np.maximum(1 - abs(at - peak) / slope, 0), dtype_of(output_datatype))
