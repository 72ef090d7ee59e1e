"""Replaces runs of nodes by ONNX's own ops for them, which runtimes have fast kernels for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from ngraph_ir.onnx_export.nodes import Tensor, needed_nodes
from ngraph_ir.onnx_export.shaping import Shaper
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT64
from ngraph_ir.op_graph.symbolic import is_at_most, product

# Runtimes add float32 in float32. A sum that may have more terms is made in float64.
_MOST_TERMS = 4096
# Some runtimes refuse a batch norm without one. With a variance of 1 less this, it cancels exactly.
_EPSILON = 2.0**-16

# From a tensor to another with the same value, or to None.
_Rule = Callable[["_Fuser", Tensor], Tensor | None]


def fuse(b: Shaper) -> None:
    norms = _norm, _gelu, _clip, _average_pool
    for rules in (norms, (_norm_gain, _bias), (_batch_norm,), (_long_sum,)):
        _Fuser(b).apply(rules)


class _Fuser:
    def __init__(self, b: Shaper) -> None:
        self.b, self._nodes = b, needed_nodes(b.root.outputs)
        self._uses = Counter([*b.root.outputs, *(x for node in self._nodes for x in node.needs)])
        b.forget_nodes()

    def apply(self, rules: tuple[_Rule, ...]) -> None:
        for node in self._nodes:
            if node.outputs[0].dtype != FLOAT32 and node.op_type != "ReduceMean":
                continue
            with self.b.within(node.scope):
                made = next(filter(None, (rule(self, node.outputs[0]) for rule in rules)), None)
            if made is not None:
                node.op_type, node.inputs, node.attributes = (
                    made.op_type,
                    made.inputs,
                    made.attributes,
                )

    def is_private(self, x: Tensor, op_type: str) -> bool:
        """Whether such an op makes it for one reader alone, so that they can become one node."""
        return x.op_type == op_type and self._uses[x] <= 1 and x.scope is self.b.scope


def _either_way(x: Tensor, op_type: str) -> Iterator[tuple[Tensor, Tensor]]:
    if x.op_type == op_type:
        yield x.inputs
        yield x.inputs[::-1]


def _with_number(x: Tensor | None, op_type: str, number: float) -> Tensor | None:
    """The other operand of such an op with about this number. A product may be a quotient."""
    if x is None:
        return None
    options = [(*pair, number) for pair in _either_way(x, op_type)]
    if op_type == "Mul" and x.op_type == "Div":
        options.append((x.inputs[0], x.inputs[1], 1 / number))
    for other, known, wanted in options:
        if known.number is not None and math.isclose(known.number, wanted, rel_tol=3e-7):
            return other if other.shape == x.shape else None
    return None


def _averaged(x: Tensor) -> tuple[Tensor, list[int]] | None:
    """What `x` is the mean of, and over which dimensions."""
    for each in (x, *x.inputs[:2] * (x.op_type in ("Mul", "Div"))):
        if each.op_type == ("ReduceMean" if each is x else "ReduceSum"):
            source, over = each.inputs[0], each.inputs[1].value.tolist()
            count = product(source.shape[at] for at in over)
            if each is x or (
                isinstance(count, int) and count and _with_number(x, "Mul", 1 / count)
            ):
                return source, over
    return None


def _norm(fuser: _Fuser, y: Tensor) -> Tensor | None:
    """x / sqrt(mean(x * x) + epsilon), where x may be centred."""
    quotients = [y.inputs] if y.op_type == "Div" else []
    for x, factor in _either_way(y, "Mul"):
        if factor.op_type == "Div" and factor.inputs[0].number == 1:
            quotients.append((x, factor.inputs[1]))
    for x, root in quotients:
        for power, epsilon in _either_way(root.inputs[0], "Add") if root.op_type == "Sqrt" else ():
            if epsilon.number is None or not (mean := _averaged(power)) or x.shape != y.shape:
                continue
            squares, over = mean
            if squares.op_type == "Mul" and squares.inputs == (x, x):
                return _normalised(fuser.b, x, over, epsilon.number)
    return None


def _normalised(b: Shaper, x: Tensor, over: list[int], epsilon: float) -> Tensor | None:
    op_type, kept = "RMSNormalization", [at for at in range(len(x.shape)) if at not in over]
    if x.op_type == "Sub" and _averaged(x.inputs[1]) == (x.inputs[0], over):
        op_type, x = "LayerNormalization", x.inputs[0]
    # Where the dimensions are already last but for lengths of 1, nothing need move.
    is_last = all(x.shape[at] == 1 for at in kept if at > over[0])
    order = list(range(len(x.shape))) if is_last else kept + over
    first, shape = order.index(over[0]), [x.shape[at] for at in order]
    if not all(isinstance(n, int) and n for n in shape[first:]):
        is_by_channel = kept == [0, 1] and isinstance(x.shape[1], int) and x.shape[1] > 0
        if op_type != "LayerNormalization" or not is_by_channel:
            return None
        gain, shift = (b.constant(np.full(int(x.shape[1]), n, FLOAT32)) for n in (1, 0))
        return b.node("InstanceNormalization", [x, gain, shift], x.shape, epsilon=epsilon)
    moved = x if is_last else b.node("Transpose", [x], shape, perm=order)
    ones = b.constant(np.ones([int(n) for n in shape[first:]], FLOAT32))
    y = b.node(op_type, [moved, ones], shape, axis=first - len(shape), epsilon=epsilon)
    return y if is_last else b.node("Transpose", [y], x.shape, perm=np.argsort(order).tolist())


def _norm_gain(fuser: _Fuser, y: Tensor) -> Tensor | None:
    """A norm takes in the constants that scale and shift its result."""
    for op_type in ("Mul", "Add"):
        for norm, weight in _either_way(y, op_type):
            is_layer_norm = fuser.is_private(norm, "LayerNormalization")
            if not (is_layer_norm or fuser.is_private(norm, "RMSNormalization")):
                continue
            x, gain, *shift = norm.inputs
            if shift or not weight.is_weight or weight.shape != gain.shape:
                continue
            if op_type == "Add" and is_layer_norm:
                return fuser.b.node(norm.op_type, [x, gain, weight], y.shape, **norm.attributes)
            if op_type == "Mul" and gain.value is not None and (gain.value == 1).all():
                return fuser.b.node(norm.op_type, [x, weight], y.shape, **norm.attributes)
    return None


def _per_channel(b: Shaper, weight: Tensor, x: Tensor) -> Tensor | None:
    """A constant as a vector, if it varies along no dimension of `x` but the second."""
    if weight.value is None or len(x.shape) < max(2, len(weight.shape)):
        return None
    shape, channels = (1,) * (len(x.shape) - len(weight.shape)) + weight.shape, x.shape[1]
    if (
        not isinstance(channels, int)
        or shape[1] not in (1, channels)
        or shape[1] != weight.value.size
    ):
        return None
    return b.constant(np.resize(weight.value, channels), name=weight.name)


def _bias(fuser: _Fuser, y: Tensor) -> Tensor | None:
    """A convolution, or a product of matrices, takes in the constant that is added to it."""
    for x, weight in _either_way(y, "Add"):
        is_matrix = (
            x.op_type == "MatMul" and len(x.shape) == 2 and is_at_most(1, x.inputs[1].shape[0])
        )
        takes_bias = len(x.inputs) == 2 and (is_matrix or x.op_type in ("Conv", "ConvTranspose"))
        if (
            takes_bias
            and fuser.is_private(x, x.op_type)
            and (bias := _per_channel(fuser.b, weight, x))
        ):
            op_type = "Gemm" if is_matrix else x.op_type
            return fuser.b.node(op_type, [*x.inputs, bias], y.shape, **x.attributes)
    return None


def _batch_norm(fuser: _Fuser, y: Tensor) -> Tensor | None:
    """(x - mean) * scale + shift, with a scale for each channel. After a convolution the mean may
    be part of the shift."""
    b = fuser.b
    for scaled, shift in _either_way(y, "Add"):
        for x, scale in _either_way(scaled, "Mul") if fuser.is_private(scaled, "Mul") else ():
            if fuser.is_private(x, "Sub") and x.inputs[1].value is not None:
                x, mean = x.inputs
            elif x.op_type in ("Conv", "ConvTranspose"):
                mean = b.constant(0, FLOAT32)
            else:
                continue
            vectors = [_per_channel(b, each, x) for each in (scale, shift, mean)]
            if (
                all(vectors)
                and x.shape == y.shape
                and (scale.number is None or x.op_type == "Conv")
            ):
                variance = b.constant(np.full(int(x.shape[1]), 1 - _EPSILON, FLOAT32))
                return b.node(
                    "BatchNormalization", [x, *vectors, variance], y.shape, epsilon=_EPSILON
                )
    return None


def _gelu(fuser: _Fuser, y: Tensor) -> Tensor | None:
    """0.5 * x * (1 + erf(x / sqrt(2))) in any order, or its approximation with tanh."""
    for pair, third in _either_way(y, "Mul"):
        factors = [*pair.inputs, third] if pair.op_type == "Mul" else []
        others = [each for each in factors if each.number != 0.5]
        for x, gate in (others, others[::-1]) if len(others) == 2 else ():
            if x.shape != y.shape or not (odd := _with_number(gate, "Add", 1)):
                continue
            inner = _with_number(odd.inputs[0], "Mul", 0.5**0.5) if odd.op_type == "Erf" else None
            if inner is not None and inner is x:
                return fuser.b.map("Gelu", x)
            if odd.op_type == "Tanh" and _is_cubic(odd.inputs[0], x):
                return fuser.b.map("Gelu", x, approximate="tanh")
    return None


def _is_cubic(y: Tensor, x: Tensor) -> bool:
    inner = _with_number(y, "Mul", math.sqrt(2 / math.pi))
    for linear, term in _either_way(inner, "Add") if inner else ():
        if linear is x and (cube := _with_number(term, "Mul", 0.044715)):
            return any(
                a is x and b.op_type == "Mul" and b.inputs == (x, x)
                for a, b in _either_way(cube, "Mul")
            )
    return False


def _clip(fuser: _Fuser, y: Tensor) -> Tensor | None:
    for floored, high in _either_way(y, "Min"):
        for x, low in _either_way(floored, "Max"):
            bounds = low.number, high.number
            if (
                None not in bounds
                and -math.inf < bounds[0] <= bounds[1] < math.inf
                and x.shape == y.shape
            ):
                return fuser.b.map("Clip", x, *bounds)
    return None


def _average_pool(fuser: _Fuser, y: Tensor) -> Tensor | None:
    """Window sums are written as multiples of means, and an average divides them again."""
    if y.op_type == "Div" and y.inputs[1].number:
        means = _with_number(y.inputs[0], "Mul", y.inputs[1].number)
        if means and means.op_type == "AveragePool":
            return means
    return None


def _long_sum(fuser: _Fuser, y: Tensor) -> Tensor | None:
    """Long sums add in float64, as they do here. So do means, but for the pooling of an image.

    This also gives the mean of nothing as NaN, which ONNX leaves open.
    """
    if y.op_type not in ("ReduceSum", "ReduceMean"):
        return None
    b, (x, axes) = fuser.b, y.inputs
    count = product(x.shape[at] for at in axes.value)
    is_pool = len(x.shape) >= 4 and axes.value.tolist() == list(range(2, len(x.shape)))
    stays = y.op_type == "ReduceSum" or (is_pool and is_at_most(1, count))
    if stays and is_at_most(count, _MOST_TERMS):
        return None
    total = b.reduce("ReduceSum", b.cast(x, FLOAT64), axes.value.tolist())
    if y.op_type == "ReduceMean":
        lengths = b.gather(b.node("Shape", [x], [len(x.shape)], INT64), 0, axes)
        total = b.map("Div", total, b.reduce("ReduceProd", b.cast(lengths, FLOAT64), [0]))
    return b.cast(total, y.dtype)
