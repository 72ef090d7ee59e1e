"""Which blobs a caller feeds, and their likely shapes. A NetDef states neither."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ngraph_ir.importers.caffe2.nets import Operator
from ngraph_ir.importers.caffe2.ops.windows import CONVOLUTIONS, POOLS
from ngraph_ir.importers.net import Input
from ngraph_ir.importers.nodes import NetNode, Weight
from ngraph_ir.op_graph.dtypes import FLOAT32, INT32, INT64, DType

_PREPROCESS = "PackedInt8BGRANHWCToNCHWCStylizerPreprocess"
_NORMS = ("SpatialBN", "InstanceNorm", "GroupNorm", "AffineChannel")
# Their first input is data, and the others are weights.
_LAYERS = {*CONVOLUTIONS, *_NORMS, "ConvTranspose", "FC", "FCTransposed", "PRelu", _PREPROCESS}
_ON_IMAGES = {*POOLS, *_NORMS, "PadImage", "LRN", "ResizeNearest", "ChannelShuffle"}
_KEEP_SHAPE = {
    *("Add", "Sub", "Mul", "Div", "Scale", "Clip", "Relu", "Sigmoid", "Tanh", "Dropout", "Cast"),
    *("Copy", "Alias", "CopyCPUToGPU", "StopGradient"),
}
_TAKE_LABELS = {"LabelCrossEntropy", "SoftmaxWithLoss", "Accuracy"}
_PERMUTED_FROM = {"NHWC2NCHW": (0, 2, 3, 1), "NCHW2NHWC": (0, 3, 1, 2)}
_MOST_STEPS = 8

Uses: TypeAlias = Mapping[str, tuple[NetNode, int]]
_Shape: TypeAlias = Sequence[int | None]


def is_weight(op_type: str, position: int) -> bool:
    return (
        position == 0
        if op_type.startswith("SparseLengths")
        else op_type in _LAYERS and position > 0
    )


def stub_shape(fill: Operator) -> tuple[int, ...] | None:
    """The shape of a fill of zeros, with which exporters create an input's blob."""
    shape = fill.arguments.get("shape")
    if fill.type not in ("ConstantFill", "GivenTensorFill") or fill.inputs:
        return None
    values = fill.arguments.get("values", fill.arguments.get("value", 0))
    return tuple(shape) if isinstance(shape, list) and not np.any(values) else None


def is_stub(fill: Operator, reader: Operator, position: int) -> bool:
    """Whether a blob of the init net is a single zero that only holds the place of an input."""
    shape = stub_shape(fill)
    if shape is None or math.prod(shape) != 1 or is_weight(reader.type, position):
        return False
    is_exporters = (fill.type, shape) == ("GivenTensorFill", (1, 1))
    return is_exporters or position == 0 or _vector_type(reader.type, position, 0) is not None


def guessed_input(name: str, uses: Uses, weights: Mapping[str, Weight]) -> Input:
    """From the operators that first read the blob `name`."""
    if name not in uses:
        return Input()
    node, position = uses[name]
    if position and node.attributes.get("label_prob"):
        return Input(FLOAT32)
    if (dtype := _vector_type(node.op_type, position, len(node.inputs))) is not None:
        return Input(dtype, (None,), is_guess=True)
    if node.op_type in ("Gather", "BatchGather") and position == 1:
        return Input(INT64)
    shape = _shape(name, uses, weights, _MOST_STEPS)
    if node.op_type == _PREPROCESS:
        return Input(np.dtype(np.uint8), shape, is_guess=True)
    return Input(FLOAT32 if node.op_type in _LAYERS else None, shape, is_guess=True)


def _vector_type(op_type: str, position: int, count: int) -> DType | None:
    """The type of an input that holds labels, indices or lengths."""
    if op_type.startswith("SparseLengths") and position > 0:
        return {count - 1: INT32, count - 2: INT64}.get(position, FLOAT32)
    return INT32 if op_type in _TAKE_LABELS and position == 1 else None


def _shape(name: str, uses: Uses, weights: Mapping[str, Weight], steps: int) -> _Shape | None:
    node, position = uses.get(name, (None, 0))
    if node is None or position or not steps or not node.outputs:
        return None
    if node.op_type == _PREPROCESS:
        return None, None, None, 4
    weight = weights.get(node.inputs[1]) if len(node.inputs) > 1 else None
    if weight and (found := _from_weights(node, weight.value.shape)):
        return found
    later = _shape(node.outputs[0], uses, weights, steps - 1)
    if node.op_type in _KEEP_SHAPE or (node.op_type in _NORMS and later):
        return later
    image = later if later and len(later) == 4 else (None,) * 4
    if node.op_type in _PERMUTED_FROM:
        return [image[place] for place in _PERMUTED_FROM[node.op_type]]
    rank = len(node.attributes.get("kernels", ())) or 2
    return (image if rank == 2 else (None,) * (rank + 2)) if node.op_type in _ON_IMAGES else None


def _from_weights(node: NetNode, shape: tuple[int, ...]) -> _Shape | None:
    last = node.attributes.get("order") == "NHWC"
    if node.op_type in ("FC", "FCTransposed") and node.attributes.get("axis", 1) == 1:
        return (None, shape[node.op_type == "FC"]) if len(shape) == 2 else None
    if len(shape) < 3 or node.op_type not in (*CONVOLUTIONS, "ConvTranspose"):
        return None
    groups = node.attributes.get("group", 1)
    channels = shape[-1 if last else 1] * groups if node.op_type in CONVOLUTIONS else shape[0]
    free = (None,) * (len(shape) - 2)
    return (None, *free, channels) if last else (None, channels, *free)
