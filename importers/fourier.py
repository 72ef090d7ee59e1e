"""Fourier transforms along the last dimension but one. The last is real, or real and imaginary."""

from __future__ import annotations

from ngraph_ir import fft
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.op_graph.dtypes import FLOAT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.symbolic import Length, exceeds


def transform(x: Op, length: Length, inverse: bool = False, onesided: bool = False) -> Op:
    """As `np.fft.fft` or `ifft`, or if it is `onesided`, as `rfft` or `irfft`, in float64."""
    if exceeds(1, length) or ps.rank(x) < 2 or ps.shape(x)[-1] not in (1, 2):
        raise ModelError(f"cannot take a transform of length {length} of the shape {ps.shape(x)}")
    limits.require_size([length, 2], FLOAT64, "its transform")
    real, *others = ps.unstack(converted(x, FLOAT64), -1)
    given, along = (real, others[0]) if others else real, real.axes[-1]
    is_whole = length == ps.shape(x)[-2] and not (inverse and onesided)
    n = None if is_whole else axis_of(length, along.name)
    if inverse:
        parts = [fft.irfft(given, along, n)] if onesided else [*fft.ifft(given, along, n)]
    elif not onesided:
        parts = [*fft.fft(given, along, n)]
    elif others:
        parts = [ps.slice_along(part, -1, 0, length // 2 + 1) for part in fft.fft(given, along, n)]
    else:
        parts = [*fft.rfft(real, along, n)]
    return ps.named(converted(ps.stack(parts, -1), x.dtype), [*ps.names(x)[:-2], None, None])
