"""Fourier transforms, by DFT."""

from __future__ import annotations

from ngraph_ir.onnx_export.layouts import Value, ungrouped
from ngraph_ir.onnx_export.lowering import Lowering, lowers
from ngraph_ir.op_graph.dtypes import FLOAT64, INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.fourier import PARTS, Fourier, fitted, multiplicity, parted
from ngraph_ir.op_graph.ops.slicing import flip
from ngraph_ir.op_graph.symbolic import greatest, positive_part


@lowers(Fourier)
def _fourier(lowering: Lowering, op: Op, primitive: Fourier) -> Value | Op:
    b, (x,), kind, signal = lowering.b, op.args, primitive.kind, primitive.signal
    if kind == "irfft":  # Few runtimes have the inverse of one side.
        both_sides = fitted(x * multiplicity(signal, x), signal)
        return parted(Op(Fourier("ifft", signal), both_sides))[0]
    if kind == "ifft":  # ONNX's divides by the length, which ONNX Runtime rounds to float32.
        return flip(Op(Fourier("fft", signal), flip(x, PARTS)), PARTS)
    batch, (frequencies, parts) = list(op.axes[:-2]), op.axes[-2:]
    given = lowering.tensor(x, [batch, [signal], [] if kind == "rfft" else [parts]])
    rows = given.shape[0]
    # ONNX Runtime refuses an empty batch.
    given = b.pad(given, [(0, positive_part(1 - rows)), (0, 0), (0, 0)], b.constant(0, x.dtype))
    # Its float32 loses three digits at a length that is no power of 2.
    made = b.node(
        "DFT",
        [b.cast(given, FLOAT64), None, b.constant(1, INT64)],
        [greatest(rows, 1), frequencies._length, 2],
        onesided=int(kind == "rfft"),
    )
    made = b.stretch_of(made, 0, 0, rows)
    return ungrouped(b, b.cast(made, op.dtype), [batch, [frequencies], [parts]], op.axes)
