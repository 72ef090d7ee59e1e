"""Which stored tensors of a net are weights in the form of codes, and which are their scales."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ngraph_ir.importers.nodes import NetNode, Weight, nested_nodes
from ngraph_ir.op_graph.dtypes import Array, DType, is_float
from ngraph_ir.op_graph.walk import post_order

# The inputs that take codes, as opposed to scales and zero points.
_CODES_AT = {
    "Dequantize": (0,),
    "DequantizeLinear": (0,),
    "DequantizePacked": (0,),
    "ConvInteger": (0, 1),
    "MatMulInteger": (0, 1),
    "MatMulIntegerToFloat": (0, 1),
    "DynamicQuantizeMatMul": (1,),
    "DynamicQuantizeLSTM": (1, 2),
    "QAttention": (1,),
    "QEmbedLayerNormalization": (2, 3, 4, 5, 6),
    "QGemm": (0, 3, 6),
    "QLinearAdd": (0, 3),
    "QLinearConcat": range(2, 2**31, 3),
    "QLinearConv": (3, 8),
    "QLinearMatMul": (0, 3),
    "QLinearMul": (0, 3),
    "MatMulNBits": (1,),
    "MatMulBnb4": (1,),
    "GatherBlockQuantized": (0,),
}
_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
# The result is made of the elements of the first input.
_MOVING = [
    "Identity",
    "Copy",
    "Alias",
    "ReadVariableOp",
    "_Read",
    "_After",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "ExpandDims",
    "Transpose",
    "Slice",
    "Split",
    "Expand",
    "Gather",
    "GatherV2",
    "ResourceGather",
]
_WIDENING = (*_MOVING, "Cast", "CastLike", "Sub")
# Plain ops unpack four bits as `Concat(BitwiseAnd(x), BitShift(x))`.
_UNPACKING = (*_WIDENING, "Concat", "BitwiseAnd")
_PRODUCTS = ("MatMul", "Gemm", "Conv")
_SCALING = ("Mul", "Div", "RealDiv")


class Codes(NamedTuple):
    """A stored tensor that holds `values` numbers, which is more than its size if it is packed."""

    dtype: str
    shape: tuple[int, ...]
    values: int


class Quantization:
    """`codes` and `scales` go by the names of stored tensors."""

    def __init__(
        self, nodes: Sequence[NetNode], weights: Mapping[str, Weight], narrow: Mapping[str, DType]
    ) -> None:
        nodes = list(nested_nodes(nodes))
        self._made_by = {name: node for node in nodes for name in node.outputs if name}
        self._stored = {name: each.value for name, each in weights.items()} | {
            name: value
            for name, node in self._made_by.items()
            if node.op_type == "Constant"
            if isinstance(value := node.attributes.get("value"), np.ndarray)
        }
        self._narrow = narrow
        self.codes: dict[str, Codes] = {}
        self.scales: set[str] = set()
        for node in nodes:
            for place, name in enumerate(node.inputs):
                if place in _CODES_AT.get(_kind(node), ()):
                    self._note(self._source(name, _MOVING), node)
                elif node.op_type == "Cast" and name in narrow:
                    self._note(name, node)
                elif node.op_type in _PRODUCTS:
                    self._note(self._source(name, _WIDENING), node)
            if node.op_type in _SCALING and len(node.inputs) == 2:
                self._note_scaling(node, *node.inputs)
                self._note_scaling(node, *reversed(node.inputs))

    def _note(self, name: str, reader: NetNode) -> None:
        array = self._stored.get(name)
        if array is not None and array.ndim and (name in self._narrow or not is_float(array.dtype)):
            dtype = self._narrow.get(name, array.dtype)
            self.codes[name] = Codes(dtype.name, array.shape, _count(array, reader))

    def _note_scaling(self, node: NetNode, codes: str, scale: str) -> None:
        """Codes may be widened and scaled by ordinary ops, and integer products always are."""
        source = self._source(codes, _UNPACKING)
        array, maker = self._stored.get(source), self._made_by.get(source)
        if array is not None and source not in self.codes and _may_be_codes(array):
            per_byte = 1 if source == self._source(codes, (*_WIDENING, "Concat")) else 2
            self.codes[source] = Codes(array.dtype.name, array.shape, array.size * per_byte)
        if source in self.codes or (maker and self._is_integer_product(maker)):
            self.scales.update(self._factors(scale))

    def _is_integer_product(self, node: NetNode) -> bool:
        operands = (self._source(name, _WIDENING) for name in node.inputs)
        return node.op_type in _INTEGER_PRODUCTS or (
            node.op_type in _PRODUCTS and any(name in self.codes for name in operands)
        )

    def _source(self, name: str, through: Sequence[str]) -> str:
        while (node := self._made_by.get(name)) and node.op_type in through and node.inputs:
            name = node.inputs[0]
        return name

    def _factors(self, name: str) -> Iterator[str]:
        def operands(name: str) -> list[str]:
            node = self._made_by.get(name)
            is_product = node is not None and node.op_type in _SCALING
            return [self._source(x, _WIDENING) for x in node.inputs] if node and is_product else []

        found = post_order([self._source(name, _WIDENING)], operands)
        return (each for each in found if each in self._stored)


def _kind(node: NetNode) -> str:
    return node.op_type.removeprefix("com.microsoft.")


def _may_be_codes(array: Array) -> bool:
    """A mask has only zeros and ones."""
    is_narrow = array.dtype.kind in "iu" and array.dtype.itemsize <= 2
    return is_narrow and array.size > 1 and bool(array.min() < 0 or array.max() > 1)


def _count(array: Array, reader: NetNode) -> int:
    kind, given = _kind(reader), reader.attributes
    if kind == "GatherBlockQuantized" and not given.get("is_narrow"):
        bits = given.get("bits", 4)
        return array.size * 8 // bits if bits in (2, 4) else array.size
    stated: Any = {
        "MatMulNBits": [given.get("K"), given.get("N")],
        "MatMulBnb4": [given.get("K"), given.get("N")],
        "DequantizePacked": given.get("shape"),
    }.get(kind)
    is_stated = isinstance(stated, list) and all(isinstance(n, int) for n in stated)
    return math.prod(stated) if is_stated else array.size
