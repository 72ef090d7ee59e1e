"""Float16 tensors are computed in float32, and stay so between ops, as in ONNX Runtime on a CPU.

An entry gets float32 operands, and its results are `Unrounded`. What is stored or fed is widened
only where it is computed with, so a table's rows are gathered first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ngraph_ir.importers.stand_ins import Unrounded, rounded, unrounded
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.dtypes import FLOAT16, FLOAT32, is_float
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted

Build = Callable[[Sequence[Any]], Any]

_ONNX_FLOAT16 = 10
# They can add to a cache.
_JOINING = ("Concat", "Scatter", "ScatterElements", "ScatterND", "TensorScatter")
# They give elements of their operands, so they lose nothing in float16.
_MOVING = frozenset(
    [
        *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
        *("Slice", "Split", "Pad", "Gather", "GatherElements", "GatherND", "Compress"),
        *("Where", "Trilu", "DepthToSpace", "SpaceToDepth", "ReverseSequence", *_JOINING),
    ]
)
# The beginnings of the op types that keep an operand as it is, or to which its type matters.
_TYPED = (
    *("Sequence", "SplitToSequence", "Optional", "BitCast", "IsInf", "Unique", "EyeLike", "Random"),
    *("Range", "Quantize", "Dequantize", "com.microsoft.Quantize", "com.microsoft.Dequantize"),
    "ai.onnx.",
)
# The inputs that an entry widens itself, as late as it can: weights, tables and caches.
_WIDENED_LATER = {
    **dict.fromkeys(["MatMul", "Gemm", "Conv", "ConvTranspose"], (1,)),
    **{
        f"com.microsoft.{op_type}": places
        for op_type, places in {
            **dict.fromkeys(["FusedMatMul", "FusedGemm", "FusedConv", "NhwcConv"], (1,)),
            "Attention": (1, 4),
            "EmbedLayerNormalization": (2, 3, 4),
            "GroupQueryAttention": (3, 4, 7, 8),
            "MatMulBnb4": (2,),
            "MatMulNBits": (2, 3),
            "MultiHeadAttention": (1, 2, 6, 7),
            "RotaryEmbedding": (2, 3),
        }.items()
    },
}
# For each result, the input whose type it has, where that is not the first. None is no input's.
_TYPED_LIKE: dict[str, tuple[int | None, ...]] = {
    "BatchNormalization": (0, 3, 4),
    "LayerNormalization": (0, None, None),
    "RMSNormalization": (1,),
    "SimplifiedLayerNormalization": (1, None),
    "com.microsoft.EmbedLayerNormalization": (2, None, 2),
    "com.microsoft.SkipLayerNormalization": (0, None, None, 0),
    "com.microsoft.SkipSimplifiedLayerNormalization": (2, None, None, 0),
}


def in_float32(build: Build, inputs: Sequence[Any], call: Call) -> Any:
    """`build(inputs)`, for the entry of a node that may compute with float16."""
    node = call.source
    if node.op_type == "Identity":
        return build(inputs)
    if node.op_type in ("Cast", "CastLike") and inputs:
        return _cast(build, inputs, call)
    if not any(map(_is_float16, inputs)):
        return build(inputs)
    if node.subnets or node.op_type.startswith(_TYPED):
        return build(list(map(rounded, inputs)))
    if node.op_type in _MOVING and node.attributes.get("reduction", "none") == "none":
        return _moved(build, inputs, call)
    return _computed(build, inputs, node.op_type)


def _is_float16(x: Any) -> bool:
    return isinstance(x, Unrounded) or (isinstance(x, Op) and x.dtype == FLOAT16)


def _widened(x: Any) -> Any:
    return converted(unrounded(x), FLOAT32) if _is_float16(x) else x


def _stored(x: Any) -> Any:
    """An explicit cast does round, unless its result is computed with at once."""
    return x.cast if isinstance(x, Unrounded) and x.cast is not None else x


def _listed(result: Any) -> Sequence[Any]:
    return result if type(result) in (tuple, list) else [result]


def _as_float16(x: Any) -> Any:
    return Unrounded(x) if isinstance(x, Op) and x.dtype == FLOAT32 else x


def _cast(build: Build, inputs: Sequence[Any], call: Call) -> Any:
    x, *like = inputs
    gives_float16 = (
        _is_float16(like[0]) if like else call.source.attributes.get("to") == _ONNX_FLOAT16
    )
    source = unrounded(_stored(x))
    result = build([source, *map(rounded, like)])
    if not gives_float16:
        return result
    return x if _is_float16(x) else Unrounded(converted(source, FLOAT32), result)


def _moved(build: Build, inputs: Sequence[Any], call: Call) -> Any:
    """A cache on its way from an input to an output stays float16, so what joins it is rounded."""
    inputs = list(map(_stored, inputs))
    are_wide = [isinstance(x, Unrounded) for x in inputs if _is_float16(x)]
    joins_narrow = call.source.op_type in _JOINING and not all(are_wide)
    if not any(are_wide) or (joins_narrow and call.is_output_through(_MOVING)):
        return build(list(map(rounded, inputs)))
    return list(map(_as_float16, _listed(build(list(map(_widened, inputs))))))


def _computed(build: Build, inputs: Sequence[Any], op_type: str) -> Any:
    sources = _TYPED_LIKE.get(op_type, (0,))
    leading = unrounded(inputs[sources[0] or 0])
    if not (isinstance(leading, Op) and is_float(leading.dtype)):
        # The type of a quantised op's result is that of its scales.
        return build(list(map(rounded, inputs)))
    later = _WIDENED_LATER.get(op_type, ())
    operands = [unrounded(x) if place in later else _widened(x) for place, x in enumerate(inputs)]
    results = _listed(build(operands))
    sources += (0,) * (len(results) - len(sources))
    return [
        _as_float16(result) if source is not None and _is_float16(inputs[source]) else result
        for result, source in zip(results, sources, strict=False)
    ]
