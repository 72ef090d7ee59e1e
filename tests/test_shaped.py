"""`ngraph_ir.shaped` against NumPy."""

import numpy as np
import pytest
from scipy import special

import ngraph_ir as ng
from ngraph_ir import shaped as ns

pytestmark = pytest.mark.usefixtures("transformer_factory")


def values(*shape, low=-2.0):
    return np.random.default_rng(shape).uniform(low, 2, shape).astype(np.float32)


def check(function, reference, *arrays):
    inputs = [ns.placeholder(array.dtype, array.shape) for array in arrays]
    result = function(*inputs)
    actual, expected = (
        ng.evaluate(result, dict(zip(inputs, arrays, strict=True))),
        reference(*arrays),
    )
    assert actual.shape == np.shape(expected)
    assert result.axes.names == tuple(f"POS_{k}" for k in reversed(range(actual.ndim)))
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]


@pytest.mark.parametrize(
    "name",
    ["add", "subtract", "multiply", "divide", "pow", "mod", "maximum", "minimum", *COMPARISONS],
)
def test_binary_ops(name):
    x, y = np.ceil(values(2, 1, 5, low=0.1)), np.ceil(values(3, 1, low=0.1))
    check(getattr(ns, name), getattr(np, name), x, y)


@pytest.mark.parametrize(
    "shapes",
    [
        ((), (3,)),
        ((3,), (2, 3)),
        ((2, 1), (3,)),
        ((1, 3), (2, 1)),
        ((1, 1), (1,)),
        ((1, 2), (0, 1)),
    ],
)
def test_broadcasting(shapes):
    check(ns.subtract, np.subtract, *(values(*shape) for shape in shapes))


UNARY = {
    **{name: getattr(np, name) for name in ["abs", "negative", "sign", "square", "exp", "tanh"]},
    "log": np.log,
    "sigmoid": special.expit,
    "relu": lambda x: np.maximum(x, 0),
}


@pytest.mark.parametrize("name", UNARY)
def test_unary_ops(name):
    check(getattr(ns, name), UNARY[name], values(2, 3, low=0.1 if name == "log" else -2))


@pytest.mark.parametrize("kind", ["sum", "mean", "prod", "max", "min"])
def test_reductions(kind):
    ours, theirs = getattr(ns, f"reduce_{kind}"), getattr(np, kind)
    check(ours, theirs, values(2, 3, 4))
    check(lambda x: ours(x, 1), lambda x: theirs(x, 1), values(2, 3, 4))


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("axis", [None, -1, [2, 0], []])
def test_reduced_dimensions(axis, keep):
    listed = tuple(axis) if isinstance(axis, list) else axis
    check(
        lambda x: ns.reduce_sum(x, axis=axis, keep_dims=keep),
        lambda x: x.sum(listed, keepdims=keep),
        values(2, 3, 4),
    )


@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3), (3, 4)),
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((1, 1), (1, 3)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((4, 3), (1, 2, 3, 1)),
    ],
)
def test_matmul(shapes):
    check(ns.matmul, np.matmul, *(values(*shape) for shape in shapes))


@pytest.mark.parametrize("flags", [(True, False), (False, True), (True, True)])
def test_matmul_transposes_the_last_two_dimensions(flags):
    def reference(*arrays):
        return np.matmul(*(x.mT if flag else x for x, flag in zip(arrays, flags, strict=True)))

    check(lambda a, b: ns.matmul(a, b, *flags), reference, values(2, 3, 3), values(3, 3))


@pytest.mark.parametrize("dim", [-1, 0])
def test_softmax(dim):
    check(lambda x: ns.softmax(x, dim), lambda x: special.softmax(x, dim), 50 * values(3, 4))


def test_cross_entropy_on_class_numbers():
    def ours(logits, labels):
        return ns.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)

    def reference(logits, labels):
        return -np.take_along_axis(special.log_softmax(logits, -1), labels[..., None], -1)[..., 0]

    check(ours, reference, 100 * values(2, 2, 3), np.array([[0, 2], [1, 1]], np.int32))
    for label in (3, -1):
        with pytest.raises(IndexError, match=f"index {label} is out of range"):
            ours(ng.tensor(values(1, 3)), ng.tensor([label]))


def test_leaves():
    leaves = [
        ns.constant([[1, 2]]),
        ns.constant(7, np.int32, [2]),
        ns.constant([1, 2, 3, 4], shape=[2, 2]),
        ns.constant([1, 2], shape=[2, 2]),
        ns.ones([1, 2]),
        ns.zeros(3),
        ns.Variable(np.eye(2)),
        ns.Variable(ns.ones([2], np.float64)),
    ]
    assert [array.tolist() for array in ng.evaluate(leaves)] == [
        *([[1, 2]], [7, 7], [[1, 2], [3, 4]], [[1, 2], [1, 2]]),
        *([[1, 1]], [0, 0, 0], [[1, 0], [0, 1]], [1, 1]),
    ]
    assert [op.dtype.char for op in leaves] == list("fifffffd")
    assert [op.is_trainable for op in leaves] == [False] * 6 + [True] * 2
    assert not ns.placeholder().axes


def test_numbers_and_arrays_take_the_type_of_the_op_beside_them():
    check(lambda x: ns.subtract(1, ns.add(x, [[1], [2]])), lambda x: -x - [[0], [1]], values(3))
    small = ns.placeholder(np.int8, [2])
    operands = [3, [1, 2], [1, 300], [0.5, 1]]
    assert [ns.add(small, y).dtype for y in operands] == [np.int8, np.int8, np.int64, np.float32]


def test_operands_go_by_position_whatever_their_axes_are_called():
    check(lambda x, y: ns.add(x[:, 0], y), lambda x, y: x[:, 0] + y, values(3, 2), values(3))
    named = ng.constant(values(2, 3), {"N": 2, "F": 3})
    np.testing.assert_allclose(ng.evaluate(ns.reduce_sum(named, 0)), values(2, 3).sum(0), 1e-6)


def test_each_call_decides_a_length_of_none(transformer):
    x, scale = ns.placeholder(shape=[None, 3]), ns.placeholder(shape=[None, 1])
    y = ns.multiply(ns.add(ns.matmul(x, values(3, 2)), ns.ones([1, 2])), scale)
    function = transformer.computation(ns.reduce_mean(y, 0, keep_dims=True), x, scale)
    for n in (1, 4):
        expected = ((values(n, 3) @ values(3, 2) + 1) * values(n, 1)).mean(0, keepdims=True)
        np.testing.assert_allclose(function(values(n, 3), values(n, 1)), expected, 1e-5, 1e-6)


def test_the_gradient_of_a_stretched_operand_is_summed():
    x, y = ns.Variable(values(2, 1)), ns.constant(values(2, 3))
    gradient = ng.evaluate(ng.deriv(ns.reduce_sum(ns.multiply(x, y)), x))
    np.testing.assert_allclose(gradient, values(2, 3).sum(1, keepdims=True), 1e-6)


def test_softmax_regression_follows_numpy(transformer):
    inputs, targets = values(6, 4), np.eye(3, dtype=np.float32)[[0, 1, 2, 2, 1, 0]]
    x, t = ns.placeholder(shape=[6, 4]), ns.placeholder(shape=[6, 3])
    logits = ns.add(ns.matmul(x, ns.Variable(np.zeros((4, 3)))), ns.Variable(np.zeros(3)))
    cost = ns.reduce_mean(ns.negative(ns.reduce_sum(t * ns.log(ns.softmax(logits)), 1)))
    update = ng.nn.CommonSGDOptimizer(0.5).minimize(cost, cost.variables())
    step = transformer.computation(ng.sequential([update, cost]), x, t)
    w, b = np.zeros((4, 3)), np.zeros(3)
    for _ in range(4):
        p = special.softmax(inputs @ w + b, 1)
        assert step(inputs, targets) == pytest.approx(-(targets * np.log(p)).sum() / 6, 1e-5)
        w, b = w - inputs.T @ (p - targets) / 12, b - (p - targets).sum(0) / 12


def test_every_function_takes_a_name():
    x = ns.placeholder(shape=[2, 2], name="shaped_x")
    named = [
        ns.Variable([1], name="shaped_0"),
        ns.zeros([1], name="shaped_1"),
        ns.relu(x, name="shaped_2"),
        ns.add(x, 1, name="shaped_3"),
        ns.reduce_max(x, [], name="shaped_4"),
        ns.matmul(x, x, name="shaped_5"),
    ]
    assert all(op.name.startswith(f"shaped_{n}") for n, op in enumerate(named))
    assert x.name.startswith("shaped_x")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: ns.add(x, ns.ones([2])), r"cannot broadcast the shapes \(2, 3\) and \(2,\)"),
        (lambda x: ns.matmul(x, x), "the inner lengths are 3 and 2"),
        (lambda x: ns.matmul(x, ns.ones([1, 2])), "the inner lengths are 3 and 1"),
        (lambda x: ns.matmul(x, 2), "of a scalar"),
        (lambda x: ns.reduce_sum(x, 2), "no dimension 2 in a rank of 2"),
        (lambda x: ns.reduce_sum(x, [1, -1]), "repeated"),
        (lambda x: ns.softmax(x, -3), "no dimension -3"),
        (lambda x: ns.constant([1, 2], shape=[3]), "neither reshaped nor broadcast"),
        (lambda x: ns.Variable(x), "must be a constant"),
        (
            lambda x: ns.sparse_softmax_cross_entropy_with_logits(labels=x, logits=x),
            r"need labels of shape \(2,\), not \(2, 3\)",
        ),
    ],
)
def test_mistakes_are_reported_at_their_line(mistake, message):
    with pytest.raises(ValueError, match=message) as caught:
        mistake(ns.placeholder(shape=[2, 3]))
    assert "test_shaped.py" in str(caught.value)
