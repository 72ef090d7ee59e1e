"""Integer products of bytes, as MatMulInteger. Runtimes are slow on products of int32."""

from __future__ import annotations

from ngraph_ir.onnx_export.nodes import Tensor
from ngraph_ir.onnx_export.shaping import RESHAPES, Shaper
from ngraph_ir.op_graph.dtypes import INT8, INT32, UINT8
from ngraph_ir.op_graph.symbolic import product


def byte_product(b: Shaper, x: Tensor, y: Tensor) -> Tensor | None:
    """The MatMul of `x` and `y`, if each is bytes, perhaps less a zero point."""
    if x.dtype != INT32 or not ((left := _codes(b, x)) and (right := _codes(b, y))):
        return None
    columns = product(right[1].shape)
    is_by_column = len(y.shape) == 2 and right[1].shape[-1:] == y.shape[-1:] == (columns,)
    if product(left[1].shape) != 1 or not (columns == 1 or is_by_column):
        return None
    zeros = b.reshape(left[1], ()), b.reshape(right[1], [columns] if is_by_column else [])
    inputs = [_unsigned(b, each) for each in (left[0], right[0], *zeros)]
    return b.node("MatMulInteger", inputs, [*x.shape[:-1], y.shape[-1]], INT32)


def _codes(b: Shaper, x: Tensor) -> tuple[Tensor, Tensor] | None:
    """The bytes and the zero points, of one type, whose difference is `x`."""
    if x.op_type in (*RESHAPES, "Transpose") and (found := _codes(b, x.inputs[0])):
        codes, zero = found
        if product(zero.shape) != 1:
            return None
        is_moved = x.op_type == "Transpose"
        return b.transpose(codes, x.attributes["perm"]) if is_moved else b.reshape(
            codes, x.shape
        ), zero
    wide, zero = x.inputs if x.op_type == "Sub" else (x, b.constant(0, INT32))
    if wide.op_type != "Cast" or (codes := wide.inputs[0]).dtype not in (INT8, UINT8):
        return None
    if zero.value is not None and (zero.value.astype(codes.dtype) == zero.value).all():
        zero = b.cast(zero, codes.dtype)
    elif zero.op_type == "Cast":
        zero = zero.inputs[0]
    return (codes, zero) if zero.dtype == codes.dtype and codes.shape == x.shape else None


def _unsigned(b: Shaper, x: Tensor) -> Tensor:
    """A signed byte plus 128, since ONNX Runtime's kernels for signed ones may saturate."""
    if x.dtype == UINT8:
        return x
    if x.value is not None:
        return b.constant(x.value.view(UINT8) ^ 128, name=x.name)
    return b.map("BitwiseXor", b.cast(x, UINT8), 128)
