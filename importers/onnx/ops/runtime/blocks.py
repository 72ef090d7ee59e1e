"""Weights of a few bits, with a scale for each block. They stay packed."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.bits import bit_fields
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.onnx.ops.quantization import nibbles, per_block
from ngraph_ir.importers.onnx.ops.runtime.operands import plus, require_default
from ngraph_ir.importers.onnx.registry import runtime_op
from ngraph_ir.importers.registry import choose
from ngraph_ir.op_graph.dtypes import INT64, is_float, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.symbolic import Length, ceil_div

_PER_BYTE = {2: 4, 4: 2, 8: 1}
# What the codes of bitsandbytes' two 4-bit types stand for.
_FP4 = [sign * n / 12 for sign in (1, -1) for n in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]


def _unpacked(packed: Op, bits: int, count: Length | None = None) -> Op:
    """The first `count` numbers along the last dimension. A byte's low bits come first."""
    *outer, size = ps.shape(packed)
    per_byte = choose("bits", bits, _PER_BYTE)
    if bits == 4:
        return nibbles(packed, size * per_byte if count is None else count)
    numbers = ps.reshape(bit_fields(packed, bits), [*outer, size * per_byte])
    return ps.slice_along(numbers, -1, None, count)


def _dequantized(codes: Op, scales: Op, zeros: Op | int) -> Op:
    wide = widened(scales.dtype)
    zeros = converted(zeros, wide) if isinstance(zeros, Op) else zeros
    return ps.elementwise(
        lambda x, zero, scale: (x - zero) * scale, converted(codes, wide), zeros, scales
    )


@runtime_op("MatMulNBits", settings=[2, 3])
def matmul_n_bits(
    a: Op,
    packed: Op,
    scales: Op,
    zeros: Op | None = None,
    g_idx: Op | None = None,
    bias: Op | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Op:
    """`accuracy_level` allows a coarser type for `a`, which is not taken up."""
    require_default("weight_prepacked", weight_prepacked)
    if 0 in ps.shape(packed):
        raise UnsupportedError("empty weights are not supported")
    blocks = ceil_div(K, block_size)
    codes = _unpacked(ps.reshape(packed, [N, blocks * block_size * bits // 8]), bits, K)
    if zeros is not None:
        zeros = ps.reshape(zeros, [N, -1])
        zeros = zeros if is_float(zeros.dtype) else _unpacked(zeros, bits, blocks)

    def for_codes(of_blocks: Op) -> Op:
        table = ps.reshape(of_blocks, [N, blocks])
        if g_idx is None:
            return per_block(table, codes, 1, block_size)
        return ps.gather(table, ps.slice_along(g_idx, 0, None, K), 1, wraps=False)

    middle = 2 ** (bits - 1) if zeros is None else for_codes(zeros)
    weights = _dequantized(codes, for_codes(scales), middle)
    product = ps.matmul(converted(a, weights.dtype), weights, transpose_b=True)
    return converted(plus(product, bias), a.dtype)


@runtime_op("MatMulBnb4", settings=[2])
def matmul_bnb4(
    a: Op,
    packed: Op,
    scales: Op,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Op:
    """The blocks run on from row to row, and a byte's high bits come first."""
    table = ps.constant(choose("quant_type", quant_type, {0: _FP4, 1: _NF4}), widened(a.dtype))
    blocks = ceil_div(N * K, block_size)
    codes = ps.reshape(ps.flip(bit_fields(ps.reshape(packed, [ceil_div(N * K, 2)]), 4), 1), [-1])
    whole = ps.pad(codes, [(0, blocks * block_size - ps.shape(codes)[0])])
    values = ps.gather(table, ps.reshape(whole, [blocks, block_size]), 0, wraps=False)
    scaled = ps.reshape(ps.elementwise(ng.multiply, values, ps.reshape(scales, [blocks, 1])), [-1])
    weights = ps.reshape(ps.slice_along(scaled, 0, None, N * K), [N, K])
    product = ps.matmul(converted(a, weights.dtype), weights, transpose_b=bool(transB))
    return converted(product, a.dtype)


@runtime_op("GatherBlockQuantized", settings=[2])
def gather_block_quantized(
    data: Op,
    indices: Op,
    scales: Op,
    zeros: Op | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    is_narrow: int = 0,
) -> Op:
    """Only what is gathered is dequantised. An index that is out of range gives zeros.

    The reader sets `is_narrow` if the data's own type has few bits. Otherwise bytes are packed.
    """
    rank = ps.rank(data)
    along, across = ps.dimension(gather_axis, rank), ps.dimension(quantize_axis, rank)
    is_packed = not is_narrow and bits != 8
    if is_packed and (along == rank - 1 or across != rank - 1):
        raise UnsupportedError(
            "packed data must be quantised, and not gathered, along its last axis"
        )
    if ps.rank(scales) != rank:
        raise ModelError(f"the scales {ps.shape(scales)} do not fit the data {ps.shape(data)}")
    size, indices = ps.length_op(ps.shape(data)[along]), converted(indices, INT64)
    is_inside = ng.logical_and(indices >= -size, indices < size)
    at = ng.where(is_inside, ng.where(indices < 0, indices + size, indices), 0)
    codes = ps.gather(data, at, along)
    codes = _unpacked(codes, bits) if is_packed else codes

    def for_codes(table: Op, is_packed: bool = False) -> Op:
        size = block_size or int(ps.shape(data)[across])
        own = at // size if along == across else at
        rows = ps.gather(table, own * 0 if ps.shape(table)[along] == 1 else own, along)
        if along == across:
            return rows
        place = across if across < along else across - rank
        blocks = ps.iota(ps.shape(codes)[place]) // size
        return ps.gather(_unpacked(rows, bits) if is_packed else rows, blocks, place)

    default = 0 if is_narrow else 2 ** (bits - 1)
    middle = default if zeros is None else for_codes(zeros, is_packed)
    values = _dequantized(codes, for_codes(scales), middle)
    is_kept = ps.unsqueeze(is_inside, range(along + 1 - rank, 0))
    return converted(ps.select(is_kept, values, 0), scales.dtype)
