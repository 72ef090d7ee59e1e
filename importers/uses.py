"""What a net does with each stored tensor, seen past the ops that only move or convert it."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Mapping

from ngraph_ir.importers.net import Net
from ngraph_ir.importers.nodes import NetNode, Weight, nested_nodes
from ngraph_ir.op_graph.walk import post_order


class Use(enum.Flag):
    # It decides the graph to build.
    SETTING = enum.auto()
    STATISTIC = enum.auto()
    # No gradient reaches it.
    FROZEN = enum.auto()
    EXPONENT = enum.auto()
    # What is put where other values are left out or cut off, or what a loop starts from.
    FILLER = enum.auto()
    # It is added just before a root, a logarithm or a division.
    EPSILON = enum.auto()
    TERM = enum.auto()
    FACTOR = enum.auto()
    # A factor just before or after a product of two computed tensors, as in attention.
    SCALE = enum.auto()
    # It is multiplied or divided by a stored number, and so passed on.
    SCALED = enum.auto()
    # An op takes it as its weights or its bias.
    LAYER = enum.auto()
    # A bias or a gain of TensorFlow's, which is trained even if it is one value throughout.
    BIAS = enum.auto()
    OTHER = enum.auto()
    # It is passed on, so the uses of the result are its own.
    PASSED = enum.auto()


NO_USE = Use(0)
_ALL = None
_PRODUCTS = """MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum Gemm
    com.microsoft.FusedMatMul com.microsoft.FusedGemm"""
# The ops of all formats, with the positions of the inputs that are used so.
_USES: list[tuple[Use, tuple[int, ...] | None, str]] = [
    (
        Use.PASSED,
        (0,),
        """Identity ReadVariableOp _Read _After Copy Alias Cast CastLike FloatToHalf HalfToFloat
        CheckNumerics CheckNumericsV2 _OwnGradient
        Reshape Flatten Squeeze Unsqueeze ExpandDims Transpose Slice StridedSlice Expand Tile
        BroadcastTo Gather GatherV2 ResourceGather Trilu Pad PadV2 Neg Negative
        Reciprocal""",
    ),
    (Use.PASSED, _ALL, "Split SplitV Unpack"),
    (
        Use.FROZEN,
        _ALL,
        """StopGradient Shape ShapeN Size Rank ZerosLike OnesLike Equal NotEqual Less LessEqual
        LessOrEqual Greater GreaterEqual GreaterOrEqual EQ NE LT LE GT GE Not And Or Xor
        LogicalNot LogicalAnd LogicalOr""",
    ),
    (Use.FROZEN, (0,), "Where Select SelectV2 Conditional"),
    (Use.FROZEN, (1,), "CastLike"),
    (Use.FROZEN, (1, 2), "RotaryEmbedding"),
    (Use.FROZEN, (2, 3), "com.microsoft.RotaryEmbedding"),
    (Use.FROZEN, (7, 8), "com.microsoft.GroupQueryAttention"),
    (Use.EXPONENT, (1,), "Pow"),
    (Use.FILLER, (1, 2), "Where Select SelectV2 Conditional ClipByValue Fill ConstantFill PadV2"),
    (Use.FILLER, (0, 2), "ScatterND ScatterElements Scatter TensorScatterUpdate"),
    (Use.FILLER, (5, 6), "RNN GRU LSTM"),
    (Use.FILLER, _ALL, "Max Min Maximum Minimum Loop Scan While"),
    (Use.TERM, _ALL, "Add AddV2 AddN Sub Sum"),
    (Use.TERM, (3,), "Attention"),
    (Use.TERM, (5,), "com.microsoft.Attention com.microsoft.MultiHeadAttention"),
    (Use.TERM, (10,), "com.microsoft.GroupQueryAttention"),
    (Use.FACTOR, _ALL, "Mul Div RealDiv"),
    # Adding a logarithm is multiplying, once a softmax has followed.
    (Use.FACTOR, (0,), "Log"),
    (Use.LAYER, (0, 1), _PRODUCTS),
    (
        Use.LAYER,
        (1, 2),
        """Conv Conv2D Conv3D DepthwiseConv2dNative ConvTranspose FC BiasAddV1 PRelu
        BatchNormalization SpatialBN LayerNormalization RNN GRU LSTM
        com.microsoft.FusedConv com.microsoft.Attention""",
    ),
    (Use.LAYER | Use.BIAS, (1, 2), "BiasAdd FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"),
]
_BY_INPUT = {
    (op_type, position): use
    for use, positions, op_types in _USES
    for op_type in op_types.split()
    for position in positions or [_ALL]
}
# The inputs that must be kept from zero.
_SINGULAR = {
    *((op_type, 0) for op_type in ("Sqrt", "Rsqrt", "Log", "Reciprocal")),
    *((op_type, 1) for op_type in ("Div", "RealDiv")),
}


class Uses:
    """`uses[name]` is the union of all that the net does with a tensor."""

    def __init__(self, net: Net, weights: Mapping[str, Weight]) -> None:
        self._operators = net.operators
        self._readers: defaultdict[str, list[tuple[NetNode, int]]] = defaultdict(list)
        self._results = set(net.outputs)
        self._numbers = {name for name, weight in weights.items() if weight.value.size == 1}
        self._ones = {name for name in self._numbers if weights[name].value.item() == 1}
        # The operands and results of products of which neither operand is stored.
        self._in_products: set[str] = set()
        for node in nested_nodes(net.nodes):
            for position, name in enumerate(node.inputs):
                self._readers[name].append((node, position))
            self._results.update(name for subnet in node.subnets for name in subnet.outputs)
            if node.op_type in _PRODUCTS.split() and weights.keys().isdisjoint(node.inputs):
                self._in_products.update(node.inputs, node.outputs)
            if node.op_type == "Constant":
                self._numbers.update(node.outputs)
        self._found: dict[str, Use] = {}

    def __getitem__(self, name: str) -> Use:
        for each in post_order([name], self._passed_to):
            if each not in self._found:
                uses = Use.OTHER if each in self._results else NO_USE
                for node, position in self._readers[each]:
                    uses |= self._use(node, position)
                for result in self._passed_to(each):
                    uses |= self._found.get(result, NO_USE)
                self._found[each] = uses & ~Use.PASSED
        return self._found[name]

    def _passed_to(self, name: str) -> list[str]:
        readers = () if name in self._found else self._readers[name]
        passing = (node for node, position in readers if Use.PASSED in self._use(node, position))
        return [result for node in passing for result in node.outputs if result]

    def _use(self, node: NetNode, position: int) -> Use:
        if entry := self._operators.find(node):
            if position in entry.statistics:
                return Use.STATISTIC
            if entry.reads_value(position):
                return Use.SETTING
            if position in entry.frozen(node):
                return Use.FROZEN
        kind = node.op_type
        use = _BY_INPUT.get((kind, position)) or _BY_INPUT.get((kind, _ALL), Use.OTHER)
        if use is Use.FACTOR and not self._in_products.isdisjoint([*node.inputs, *node.outputs]):
            return Use.FACTOR | Use.SCALE
        others = [name for at, name in enumerate(node.inputs) if at != position]
        is_with_numbers = bool(others) and self._numbers.issuperset(others)
        if use is Use.FACTOR and is_with_numbers:
            return Use.SCALED | Use.PASSED
        if use is not Use.TERM:
            return use
        if (kind, position) == ("Sub", 0) and node.inputs[0] in self._ones:
            return Use.FILLER
        readers = {(n.op_type, at) for result in node.outputs for n, at in self._readers[result]}
        if readers and readers <= _SINGULAR:
            return Use.EPSILON
        # As in `1 - mask`.
        return use | Use.PASSED if is_with_numbers else use
