"""DequantizePacked: the blocks of GGUF's formats. Each decoder takes one block to a row."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.bits import bit_fields, reinterpreted
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.onnx.types import dtype_of
from ngraph_ir.importers.registry import choose
from ngraph_ir.op_graph.dtypes import FLOAT16, FLOAT32, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted

_NONLINEAR = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
_TWICE_FLOAT4 = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]


def _bytes(blocks: Op, start: int, stop: int) -> Op:
    return ps.slice_along(blocks, 1, start, stop)


def _float(blocks: Op, start: int, dtype: DType = FLOAT16) -> Op:
    unsigned = np.dtype(f"u{dtype.itemsize}")
    parts = converted(_bytes(blocks, start, start + dtype.itemsize), unsigned)
    places = ps.constant(256 ** np.arange(dtype.itemsize), unsigned)
    bits = ps.reduce(ng.sum, ps.elementwise(ng.multiply, parts, places), 1, keep_dims=True)
    return converted(reinterpreted(converted(bits, unsigned), dtype), FLOAT32)


def _signed(blocks: Op, start: int, stop: int) -> Op:
    return converted(converted(_bytes(blocks, start, stop), np.dtype(np.int8)), FLOAT32)


def _codes(blocks: Op, start: int, stop: int, bits: int, run: int) -> Op:
    """Each run of bytes gives the lowest field of them all, then the next field, and so on."""
    count, size = ps.shape(blocks)[0], stop - start
    runs = ps.reshape(_bytes(blocks, start, stop), [count, size // run, run])
    fields = ps.move(bit_fields(runs, bits), 3, 2)
    return converted(ps.reshape(fields, [count, size * 8 // bits]), FLOAT32)


def _joined(low: Op, high: Op, factor: int) -> Op:
    return ps.elementwise(lambda low, high: low + factor * high, low, high)


def _looked_up(table: list[int] | list[float], codes: Op) -> Op:
    return ps.gather(ps.constant(table, FLOAT32), converted(codes, np.dtype(np.int32)), 0)


def _scaled(codes: Op, scales: Op, offsets: Op | None = None) -> Op:
    """A block is divided evenly among its scales."""
    (count, size), parts = ps.shape(codes), ps.shape(scales)[1]
    by_part = ps.reshape(codes, [count, parts, size // parts])
    values = ps.elementwise(ng.multiply, by_part, ps.unsqueeze(scales, 2))
    if offsets is not None:
        values = ps.elementwise(ng.add, values, ps.unsqueeze(offsets, 2))
    return ps.reshape(values, [count, size])


def _q4_or_q5(blocks: Op, bits: int, has_offset: bool) -> Op:
    size = int(ps.shape(blocks)[1])
    codes = _codes(blocks, size - 16, size, 4, 16)
    if bits == 5:
        codes = _joined(codes, _codes(blocks, size - 20, size - 16, 1, 1), 16)
    if has_offset:
        return _scaled(codes, _float(blocks, 0), _float(blocks, 2))
    return _scaled(codes - 2 ** (bits - 1), _float(blocks, 0))


def _q2_k(blocks: Op) -> Op:
    scales, lows = ps.split(_codes(blocks, 0, 16, 4, 16), 1, [16, 16])
    return _scaled(
        _codes(blocks, 16, 80, 2, 32),
        _scaled(scales, _float(blocks, 80)),
        -_scaled(lows, _float(blocks, 82)),
    )


def _q3_k(blocks: Op) -> Op:
    codes = _joined(_codes(blocks, 32, 96, 2, 32), _codes(blocks, 0, 32, 1, 32), 4) - 4
    scales = _joined(_codes(blocks, 96, 104, 4, 8), _codes(blocks, 104, 108, 2, 4), 16) - 32
    return _scaled(codes, _scaled(scales, _float(blocks, 108)))


def _q4_k_or_q5_k(blocks: Op, bits: int) -> Op:
    size = int(ps.shape(blocks)[1])
    codes = _codes(blocks, size - 128, size, 4, 32)
    if bits == 5:
        codes = _joined(codes, _codes(blocks, 16, 48, 1, 32), 16)

    def six_bits(which: int) -> Op:
        """Four bytes hold the first four numbers, and the top two bits of the other four."""
        first = _bytes(blocks, 4 + 4 * which, 8 + 4 * which)
        low = _bytes(_codes(blocks, 12, 16, 4, 4), 4 * which, 4 * which + 4)
        numbers = ps.concat([converted(first % 64, FLOAT32), _joined(low, first // 64, 16)], 1)
        return _scaled(numbers, _float(blocks, 2 * which))

    return _scaled(codes, six_bits(0), -six_bits(1))


def _q6_k(blocks: Op) -> Op:
    codes = _joined(_codes(blocks, 0, 128, 4, 64), _codes(blocks, 128, 192, 2, 32), 16) - 32
    return _scaled(codes, _scaled(_signed(blocks, 192, 208), _float(blocks, 208)))


def _iq4_nl(blocks: Op) -> Op:
    return _scaled(_looked_up(_NONLINEAR, _codes(blocks, 2, 18, 4, 16)), _float(blocks, 0))


def _iq4_xs(blocks: Op) -> Op:
    scales = _joined(_codes(blocks, 4, 8, 4, 1), _codes(blocks, 2, 4, 2, 1), 16) - 32
    codes = _looked_up(_NONLINEAR, _codes(blocks, 8, 136, 4, 16))
    return _scaled(codes, _scaled(scales, _float(blocks, 0)))


def _mxfp4(blocks: Op) -> Op:
    scales = _looked_up([2.0 ** (n - 128) for n in range(256)], _bytes(blocks, 0, 1))
    return _scaled(_looked_up(_TWICE_FLOAT4, _codes(blocks, 1, 17, 4, 16)), scales)


# The elements and the bytes of a block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Op], Op]]] = {
    "gguf:q4_0": (32, 18, partial(_q4_or_q5, bits=4, has_offset=False)),
    "gguf:q4_1": (32, 20, partial(_q4_or_q5, bits=4, has_offset=True)),
    "gguf:q5_0": (32, 22, partial(_q4_or_q5, bits=5, has_offset=False)),
    "gguf:q5_1": (32, 24, partial(_q4_or_q5, bits=5, has_offset=True)),
    "gguf:q8_0": (32, 34, lambda x: _scaled(_signed(x, 2, 34), _float(x, 0))),
    "gguf:q8_1": (32, 36, lambda x: _scaled(_signed(x, 4, 36), _float(x, 0))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, partial(_q4_k_or_q5_k, bits=4)),
    "gguf:q5_k": (256, 176, partial(_q4_k_or_q5_k, bits=5)),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda x: _scaled(_signed(x, 4, 260), _float(x, 0, FLOAT32))),
    "gguf:iq4_nl": (32, 18, _iq4_nl),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:mxfp4": (32, 17, _mxfp4),
}


@onnx_op("DequantizePacked", since=29)
def dequantize_packed(x: Op, *, format: str, shape: list[int], output_dtype: int = 1) -> Op:
    elements, size, decode = choose("format", format, _FORMATS)
    if not shape or shape[-1] % elements:
        raise ModelError(f"the rows of the shape {shape} are not made of blocks of {elements}")
    blocks = ps.reshape(x, [ps.product(shape) // elements, size])
    return converted(ps.reshape(decode(blocks), shape), dtype_of(output_dtype))
