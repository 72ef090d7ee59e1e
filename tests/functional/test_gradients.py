"""`grad` and `value_and_grad`, at once and under `jit`."""

import dataclasses

import numpy as np
import pytest
from scipy.special import expit

import ngraph_ir as ng

from .support import array, assert_close, random, slopes, total

pytestmark = pytest.mark.usefixtures("transformer_factory")


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return ng.jit if request.param == "jit" else lambda function: function


def test_gradients_of_a_list_of_tensors(run):
    xs = [random(seed, A=3) for seed in range(3)]
    gradients = run(ng.grad(lambda xs: total(ng.sin(xs[0]) * xs[1])))(xs)
    a, b = xs[0].numpy(), xs[1].numpy()
    assert type(gradients) is list
    for actual, expected in zip(gradients, [np.cos(a) * b, np.sin(a), np.zeros(3)], strict=True):
        assert_close(actual, expected)


def test_arguments_are_chosen_by_position_or_name(run):
    def cost(x, y=3.0, *, z):
        return x * x * y * z

    for wrt, expected in [(0, 60), ("x", 60), (-1, 20), ("y", 20), ("z", 12)]:
        assert_close(run(ng.grad(cost, wrt))(x=2.0, z=ng.tensor(5.0)), expected)
    value, (dz, dx) = run(ng.value_and_grad(cost, ["z", 0]))(2.0, 1.0, z=np.array(5.0))
    assert [each.item() for each in (value, dz, dx)] == [20, 4, 20]


def test_other_uses_of_the_same_tensor_do_not_count(run):
    assert_close(run(lambda x: ng.grad(lambda a, b: a * b * x)(x, x))(ng.tensor(3.0)), 9)


def test_aux(run):
    def cost(x):
        return x * x, {"twice": 2 * x}

    gradient, aux = run(ng.grad(cost, has_aux=True))(4.0)
    (value, _), again = run(ng.value_and_grad(cost, has_aux=True))(4.0)
    assert [each.item() for each in (gradient, aux["twice"], value, again)] == [8, 8, 16, 8]


def test_double_gradients_of_a_product(run):
    x, y = random(A=2, B=3), random(B=3, C=2)
    inner = ng.grad(lambda x, y: total(ng.dot(x, y) ** 2))
    dx, dy = run(ng.grad(lambda x, y: total(ng.sin(inner(x, y))), (0, 1)))(x, y)

    def reference(x, y):
        return np.sin(2 * x @ y @ y.T).sum()

    assert_close(dx, slopes(lambda a: reference(a, y.numpy()), x))
    assert_close(dy, slopes(lambda b: reference(x.numpy(), b), y))


def test_a_gradient_by_an_inner_op_and_by_an_input():
    @ng.jit
    def both(x, y):
        product = ng.dot(x, y)
        return ng.deriv(ng.mean(product, out_axes=()), [product, x])

    by_product, by_x = both(random(A=2, B=3), random(B=3, C=4))
    assert_close(by_product, np.full((2, 4), 1 / 8))
    assert_close(by_x, np.full((2, 4), 1 / 8) @ array(3, 4).T)


def test_a_gradient_by_a_softmax_is_not_taken_by_its_logits():
    function = ng.jit(lambda x: ng.grad(lambda p: total(ng.log(p)))(ng.softmax(x)))
    assert_close(function(random(A=3)), np.exp(array(3)).sum() / np.exp(array(3)))


def test_at_once_it_sees_changed_closures_and_compiles_once(compiles):
    for scale in (0.3, 0.7):
        x, y = random(int(10 * scale), A=2), random(A=2)
        gradient = ng.grad(lambda x: total(x * x * y) * scale)(x)  # noqa: B023
        assert_close(gradient, 2 * x.numpy() * y.numpy() * scale)
    assert len(compiles) == 1


def test_on_graph_ops_it_builds_a_graph():
    p = ng.placeholder(())
    assert ng.evaluate(ng.grad(ng.square)(p), {p: 3}) == 6
    assert ng.evaluate(ng.grad(lambda x: x * p)(2.0), {p: 3}) == 3


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: ng.grad(ng.exp)(x), r"scalar cost, but this one has the axes \[A=2\]"),
        (lambda x: ng.grad(lambda x: (total(x), x))(x), "has_aux=True"),
        (lambda x: ng.grad(total, has_aux=True)(x), r"must give \(cost, aux\)"),
        (lambda x: ng.grad(lambda model: 0, "modle"), "did you mean 'model'"),
        (lambda x: ng.grad(total, 1)(x), r"argument 1: the call's arguments are \['x'\]"),
        (lambda x: ng.grad(lambda m: 0)({"w": [x, ng.tensor(1)]}), r"m\['w'\]\[1\]: .* is int64"),
        (lambda x: ng.grad(ng.square)(3), "by x: its type is int"),
    ],
)
def test_refusals(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(random(A=2))


@dataclasses.dataclass(frozen=True)
class Dense:
    w: ng.Tensor
    b: ng.Tensor
    activation: object = ng.tanh
    repeats: int = 1

    def __call__(self, x):
        x = ng.dot(x, self.w) + self.b
        for _ in range(self.repeats):
            x = self.activation(x)
        return x


def assert_trains_like(reference, model, weights, cost, *data):
    """Three steps of descent, beside the same on finite differences of `reference`."""
    traces = []

    @ng.jit
    def step(model, rate, *data):
        traces.append(None)
        value, gradient = ng.value_and_grad(cost, "model")(model, *data)
        return value, ng.tree_map(lambda w, g: w - rate * g, model, gradient)

    ws = [w.numpy().astype(np.float64) for w in weights(model)]
    for rate in (0.3, 0.2, 0.1):
        value, model = step(model, rate, *data)
        assert_close(value, reference(*ws))
        ws = [
            w - rate * slopes(lambda v: reference(*ws[:i], v, *ws[i + 1 :]), w)  # noqa: B023
            for i, w in enumerate(ws)
        ]
    for actual, expected in zip(weights(model), ws, strict=True):
        assert_close(actual, expected)
    assert len(traces) == 1


def test_training_an_mlp():
    x, t = random(N=4, F=3), random(N=4, Y=2)
    model = Dense(random(F=3, H=5), random(H=5)), Dense(random(H=5, Y=2), random(Y=2), repeats=2)

    def reference(w1, b1, w2, b2):
        y = np.tanh(np.tanh(np.tanh(x.numpy() @ w1 + b1) @ w2 + b2))
        return ((y - t.numpy()) ** 2).mean()

    def cost(model, x, t):
        return ng.mean((model[1](model[0](x)) - t) ** 2, out_axes=())

    assert_trains_like(
        reference, model, lambda m: [w for layer in m for w in (layer.w, layer.b)], cost, x, t
    )


@pytest.mark.parametrize("looping", ["python", "scan"])
def test_training_an_lstm(looping):
    xs, t = [random(seed, N=2, F=3) for seed in range(3)], random(N=2, H=2)
    model = {"w": random(gate=4, F=3, H=2), "u": random(gate=4, old=2, H=2)}

    def reference(w, u):
        h = c = np.zeros((2, 2))
        for x in xs:
            i, f, o, g = x.numpy() @ w + h @ u
            c = expit(f) * c + expit(i) * np.tanh(g)
            h = expit(o) * np.tanh(c)
        return ((h - t.numpy()) ** 2).sum()

    def cost(model, xs, t):
        def cell(state, x):
            h, c = state
            z = ng.dot(model["w"], x) + ng.dot(model["u"], ng.rename(h, {"H": "old"}))
            i, f, o, g = (ng.slice_along_axis(z, "gate", k) for k in range(4))
            c = ng.sigmoid(f) * c + ng.sigmoid(i) * ng.tanh(g)
            return (ng.sigmoid(o) * ng.tanh(c), c), None

        state = 0 * t, 0 * t
        if looping == "scan":
            state, _ = ng.scan(cell, state, ng.stack(xs, {"T": len(xs)}), "T")
        else:
            for x in xs:
                state, _ = cell(state, x)
        return total((state[0] - t) ** 2)

    assert_trains_like(reference, model, lambda m: list(m.values()), cost, xs, t)
