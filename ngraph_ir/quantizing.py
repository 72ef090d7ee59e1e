"""Weights in 8 and 4 bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Unpack

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axis, AxisPick
from ngraph_ir.op_graph.constructor import Tags, constructor, require_keywords
from ngraph_ir.op_graph.dtypes import FLOAT32, INT8, UINT8
from ngraph_ir.op_graph.errors import AxisError, GraphError
from ngraph_ir.op_graph.matching import pick_axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.blocks import Nibbles, PerBlock
from ngraph_ir.op_graph.ops.leaves import Constant
from ngraph_ir.op_graph.ops.operands import converted, valued
from ngraph_ir.op_graph.ops.windows import count, sized, spare_axis
from ngraph_ir.op_graph.symbolic import ceil_div
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.evaluation import evaluate
from ngraph_ir.transformers.registry import make_transformer_factory

# A 4-bit code is stored as this much more, so that it has no sign.
_NIBBLE_ZERO = 8
# Three quarters of a bfloat16's last bit or more, so that a product with it rounds to the next.
_NEXT_UP = 1 + 3 * 2.0**-9


class _Encoded(NamedTuple):
    codes: Op
    scales: Op


def quantize(
    tensor: Op,
    bits: int = 8,
    axis: AxisPick | None = None,
    block: int | None = None,
    **tags: Unpack[Tags],
) -> Op:
    """`tensor` rounded to codes of 8 or 4 `bits` times a scale, as a frozen float32 weight.

    Each `block` positions along `axis` share a scale, or by default all of them. It should be the
    axis that `dot` sums over, and is by default the last. A constant is quantised at once, and only
    its codes and scales are kept. Any other op is quantised in each call.
    """
    require_keywords("quantize", tags, ("tensor", "bits", "axis", "block", "name", "metadata"))
    tensor = valued(tensor)
    if bits not in (4, 8):
        raise GraphError.at_source(f"weights are quantised to 8 or 4 bits, not {bits!r}")
    if not (dtypes.is_float(tensor.dtype) and tensor.axes):
        raise GraphError.at_source("only a float tensor with axes can be quantised", [tensor])
    along = tensor.axes[-1] if axis is None else pick_axis(tensor, axis, "quantise along")
    if not along.length:
        raise AxisError.at_source(f"cannot quantise along {along}: it needs a length", [tensor])
    size = None if block is None else count(block, "block", 1)
    return _built(lambda: _quantized(tensor, bits, sized(along, along._extent), size), **tags)


@constructor
def _built(build: Callable[[], Op], **_: Unpack[Tags]) -> Op:
    """Tensors are hidden in `build`, since computing the result at once would widen it again."""
    return build()


def _quantized(tensor: Op, bits: int, axis: Axis, block: int | None) -> Op:
    if not _is_known(tensor):
        return _decoded(_encoded(ng.stop_gradient(tensor), bits, axis, block), bits, axis, block)
    # As an argument, it is read where it lies, and equal shapes share their kernels.
    given = ng.placeholder(tensor.axes, tensor.dtype)
    ops = _encoded(given, bits, axis, block)
    with make_transformer_factory("cpu")() as native:
        value = tensor._primitive.reference(tensor) if tensor.is_constant else None
        value = evaluate(tensor, transformer=native) if value is None else value
        codes, scales = evaluate(list(ops), {given: value}, native)
    if not np.isfinite(scales.astype(FLOAT32)).all():
        raise GraphError.at_source("cannot quantise a tensor with NaN or infinity", [tensor])
    kept = (Op(Constant(array, op.axes)) for array, op in zip((codes, scales), ops, strict=True))
    return _decoded(_Encoded(*kept), bits, axis, block)


def _is_known(tensor: Op) -> bool:
    leaves = (op for op in post_order([tensor], Op._predecessors) if not op.args)
    return tensor.axes._are_set and all(op.is_constant for op in leaves)


def _encoded(tensor: Op, bits: int, axis: Axis, block: int | None) -> _Encoded:
    x = converted(tensor, FLOAT32)
    blocks, within = (x, axis) if block is None else _in_blocks(x, axis, block)
    above, below = (ng.maximum(ng.max(each, within), 0) for each in (blocks, -blocks))
    larger, smaller = ng.maximum(above, below), ng.minimum(above, below)
    step = larger / 127 if bits == 8 else ng.maximum(larger / 8, smaller / 7)
    step = step if block is None else _rounded_up(step)
    # Four bits have one more negative code, which the sign of the scale gives to the larger side.
    scales = step if bits == 8 else ng.where(above > below, -step, step)
    top = 2 ** (bits - 1)
    codes = ng.clip(ng.round(x / _spread(scales, axis, block)), -top, top - 1)
    if bits == 8:
        return _Encoded(converted(codes, INT8), scales)
    pairs, half = _in_blocks(converted(codes + _NIBBLE_ZERO, UINT8), axis, 2)
    low, high = (ng.slice_along_axis(pairs, half, place) for place in (0, 1))
    return _Encoded(low + high * 16, scales)


def _in_blocks(x: Op, axis: Axis, size: int) -> tuple[Op, Axis]:
    """`x` padded with zeros, with `axis` counting the blocks. And the axis within a block."""
    if spare := -axis._extent % size:
        x = ng.pad(x, [(0, spare * (each == axis)) for each in x.axes])
    within, blocks = spare_axis("within", x.axes, size), sized(axis, ceil_div(axis._extent, size))
    return ng.split_axis(x, axis.name, [blocks, within]), within


def _rounded_up(step: Op) -> Op:
    """In bfloat16, which has float32's range. Rounded down, it would clip the largest weight."""
    narrow = dtypes.named("bfloat16")
    near = converted(converted(step, narrow), FLOAT32)
    return converted(ng.where(near < step, near * _NEXT_UP, near), narrow)


def _spread(scales: Op, axis: Axis, block: int | None) -> Op:
    return converted(scales if block is None else Op(PerBlock(axis, block), scales), FLOAT32)


def _decoded(encoded: _Encoded, bits: int, axis: Axis, block: int | None) -> Op:
    codes, scales = encoded
    if bits == 4:
        whole = converted(Op(Nibbles(axis), codes), FLOAT32) - _NIBBLE_ZERO
    else:
        whole = converted(codes, FLOAT32)
    return whole * _spread(scales, axis, block)
