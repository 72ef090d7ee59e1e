"""The ordinary ops, with NumPy's rules for shapes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, Unpack

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.errors import IncompatibleAxesError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops import activations, arithmetic, logic, reductions, transcendental
from ngraph_ir.op_graph.ops import softmax as normalisations
from ngraph_ir.op_graph.ops.indexing import Gather, checked_indices
from ngraph_ir.op_graph.ops.operands import common_dtype, valued
from ngraph_ir.op_graph.ops.views import with_names
from ngraph_ir.shaped import positional
from ngraph_ir.shaped.leaves import constant
from ngraph_ir.shaped.positional import Dimensions


class Unary(Protocol):
    def __call__(self, x: Any, **tags: Unpack[Tags]) -> Op: ...


class Binary(Protocol):
    def __call__(self, x: Any, y: Any, **tags: Unpack[Tags]) -> Op: ...


class Reduction(Protocol):
    def __call__(
        self, x: Any, axis: Dimensions = None, keep_dims: bool = False, **tags: Unpack[Tags]
    ) -> Op: ...


def _operands(*given: Any) -> list[Any]:
    """Arrays and lists as constants. Like numbers, they take the type of the ops beside them."""
    beside = common_dtype([valued(x) for x in given if isinstance(x, Op)])

    def operand(x: Any) -> Any:
        if isinstance(x, Op) or (array := dtypes.as_array(x)).ndim == 0:
            return x
        if dtypes.is_float(array.dtype):
            return constant(array, dtypes.as_float(beside))
        dtype = dtypes.as_number(beside)
        is_held = dtypes.is_float(dtype) or (dtypes.convert(array, dtype) == array).all()
        return constant(array, dtype if is_held else array.dtype)

    return [operand(x) for x in given]


def _op(x: Any) -> Op:
    return positional.by_position(valued(*_operands(x)))


def _published(build: Callable[..., Op], name: str, doc: str) -> Callable[..., Op]:
    build.__name__ = build.__qualname__ = name
    build.__doc__ = doc
    return constructor(build)


def _unary(name: str, function: Callable[..., Op]) -> Unary:
    def build(x: Any, **_: Unpack[Tags]) -> Op:
        return function(_op(x))

    return _published(build, name, f"`ng.{function.__name__}` on positional axes.")


def _binary(name: str, function: Callable[..., Op]) -> Binary:
    def build(x: Any, y: Any, **_: Unpack[Tags]) -> Op:
        return positional.elementwise(function, *_operands(x, y))

    return _published(build, name, f"`ng.{function.__name__}` with NumPy's broadcasting.")


def _reduction(function: Callable[..., Op]) -> Reduction:
    def build(x: Any, axis: Dimensions = None, keep_dims: bool = False, **_: Unpack[Tags]) -> Op:
        return positional.reduction(function, _op(x), axis, keep_dims)

    doc = f"`ng.{function.__name__}` over one dimension or a list of them; by default over all."
    return _published(build, f"reduce_{function.__name__}", doc)


add = _binary("add", arithmetic.add)
subtract = _binary("subtract", arithmetic.subtract)
multiply = _binary("multiply", arithmetic.multiply)
divide = _binary("divide", arithmetic.divide)
pow = _binary("pow", transcendental.power)
mod = _binary("mod", arithmetic.mod)
maximum = _binary("maximum", arithmetic.maximum)
minimum = _binary("minimum", arithmetic.minimum)
equal = _binary("equal", logic.equal)
not_equal = _binary("not_equal", logic.not_equal)
less = _binary("less", logic.less)
less_equal = _binary("less_equal", logic.less_equal)
greater = _binary("greater", logic.greater)
greater_equal = _binary("greater_equal", logic.greater_equal)

abs = _unary("abs", arithmetic.absolute)
negative = _unary("negative", arithmetic.negative)
sign = _unary("sign", arithmetic.sign)
square = _unary("square", arithmetic.square)
exp = _unary("exp", transcendental.exp)
log = _unary("log", transcendental.log)
tanh = _unary("tanh", transcendental.tanh)
sigmoid = _unary("sigmoid", activations.sigmoid)
relu = _unary("relu", activations.relu)

reduce_sum = _reduction(reductions.sum)
reduce_mean = _reduction(reductions.mean)
reduce_prod = _reduction(reductions.prod)
reduce_max = _reduction(reductions.max)
reduce_min = _reduction(reductions.min)


@constructor
def matmul(
    a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, **_: Unpack[Tags]
) -> Op:
    """The matrix product, as in NumPy. A transpose swaps an operand's last two dimensions."""
    left, right = map(valued, _operands(a, b))
    return positional.matrix_product(left, right, transpose_a, transpose_b)


@constructor
def softmax(logits: Any, dim: int = -1, **_: Unpack[Tags]) -> Op:
    """`exp(logits)`, scaled to sum to 1 along `dim`."""
    x = _op(logits)
    return normalisations.softmax(x, positional.axis_at(x, dim))


@constructor
def sparse_softmax_cross_entropy_with_logits(*, labels: Any, logits: Any, **_: Unpack[Tags]) -> Op:
    """`-log(softmax(logits))` at each label. The classes are the last dimension of `logits`."""
    x, indices = _op(logits), _op(labels)
    classes, samples = positional.axis_at(x, -1), x.axes[:-1]
    pairs = zip(indices.axes, samples, strict=True)
    if len(indices.axes) != len(samples) or any(a._differs(b) for a, b in pairs):
        raise IncompatibleAxesError.at_source(
            f"logits of shape {x.axes.lengths} need labels of shape {samples.lengths}, "
            f"not {indices.axes.lengths}",
            [x, indices],
            "give one class number for each row of logits, not a one-hot row",
        )
    chosen = checked_indices(with_names(indices, samples.names), classes, wraps=False)
    scores = normalisations.log_softmax(x, classes)
    return positional.by_position(-Op(Gather(classes), scores, chosen))
