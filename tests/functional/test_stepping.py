"""Layers that are called on tensors, and functions under `disable_jit`, against `jit`."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .support import array, assert_close, random, total

pytestmark = pytest.mark.usefixtures("on_numpy")
INIT = nn.GlorotInit()


def tokens():
    return ng.tensor([[1, 4], [0, 2], [3, 3]], ["REC", "N"])


def assert_same_state(found, expected):
    assert found.keys() == expected.keys()
    for key, value in found.items():
        assert_close(value, expected[key].numpy())


class Block(nn.Layer):
    def __init__(self):
        self.first = nn.Affine(INIT, axes={"F": 3}, batch_norm=True)
        self.seen = []

    def __call__(self, x):
        y = self.first(x)
        gated = ng.sigmoid(self.variable("gate", x.axes.feature_axes(), nn.GaussianInit())) * y
        self.seen += [y, gated]
        return gated + x


class Unrolled(nn.Layer):
    def __init__(self):
        self.cell = nn.RNNCell(3, INIT, activation=ng.tanh, reset_cells=False)

    def __call__(self, x):
        return nn.unroll(self.cell, None, x)


@pytest.mark.parametrize(
    ("make", "x"),
    [
        (Block, lambda: random(F=3, N=4)),
        (lambda: nn.Convolution((2, 2, 3), INIT, batch_norm=True), lambda: random(N=2, H=3, W=3)),
        (lambda: nn.Sequential([nn.Embedding(5, 4), nn.LayerNorm(), nn.RMSNorm()]), tokens),
        (lambda: nn.LSTM(3, INIT, reset_cells=False), lambda: random(REC=3, N=2, F=2)),
        (lambda: nn.BiRNN(3, INIT, concat_out=True), lambda: random(REC=3, N=2, F=2)),
        (Unrolled, lambda: random(REC=3, N=2, F=2)),
        (lambda: nn.MultiHeadAttention(2, causal=True, rotary=True), lambda: random(REC=3, F=4)),
    ],
    ids=["own", "conv", "embedding", "lstm", "birnn", "unroll", "attention"],
)
@pytest.mark.parametrize("is_disabled", [False, True])
def test_a_layer_on_tensors_does_what_it_does_under_jit(make, x, is_disabled):
    def results(run):
        np.random.seed(0)
        layer = make()
        function = run(layer)
        found = [function(x()) for _ in range(2)]
        return layer.state_dict(), found

    compiled, expected = results(ng.jit)
    with ng.disable_jit(is_disabled):
        stepped, found = results(lambda layer: layer)
    for own, theirs in zip(found, expected, strict=True):
        assert_close(own, theirs.numpy())
    assert_same_state(stepped, compiled)


def test_inner_values_show_and_are_those_of_the_weights_that_jit_trains(compiles):
    layer, sgd, x = (
        nn.Linear(array(2, 3), axes={"Y": 2}),
        nn.GradientDescentMomentum(1),
        random(F=3),
    )
    assert_close(layer(x), array(2, 3) @ array(3))
    ng.jit(lambda x: sgd(total(layer(x))))(x)
    assert_close(layer(x), (array(2, 3) - array(3)) @ array(3))
    block = Block()
    block(random(F=3, N=4))
    before = len(compiles)
    block(random(1, F=3, N=4))
    assert len(compiles) == before
    assert [type(each) for each in block.seen] == [ng.Tensor] * 4


def test_dropout_draws_in_each_call_and_follows_the_seed():
    layer, x = nn.Dropout(), ng.tensor(1.0, {"F": 64})
    np.random.seed(0)
    first, second = layer(x), layer(x)
    assert_close(layer.mask, second.numpy())
    assert first.numpy().tolist() != second.numpy().tolist()
    np.random.seed(0)
    assert_close(layer(x), first.numpy())
    attention, x, found = nn.MultiHeadAttention(1, keep=0.5), random(REC=4, F=2), []
    for seed in 1, 0, 2, 0:
        np.random.seed(seed)
        found.append(attention(x).numpy().tolist())
    assert found[1] == found[3] != found[2]


def test_decoding_on_tensors_fills_the_cache():
    attention, cache = nn.MultiHeadAttention(2, causal=True), nn.KeyValueCache(4)
    x = random(REC=3, F=4)
    steps = [attention(x[at], cache=cache, position=at).numpy() for at in range(3)]
    assert_close(attention(x), np.array(steps))


def test_a_part_of_a_graph_stays_a_graph_though_it_is_given_a_tensor():
    class Positions(nn.Layer):
        table = nn.Embedding(5, 2)

        def __call__(self, x):
            return x + self.table(tokens())

    assert len(Positions()(ng.placeholder({"F": 2})).variables()) == 1


def test_a_failed_call_leaves_no_variables_in_what_was_compiled():
    model = nn.Sequential([nn.Linear(1.0, 2), nn.Linear(np.zeros((9, 9)), 2)])
    with pytest.raises(ValueError, match="initial value"):
        model(random(F=3))
    model.layers[1].init = 1.0
    model(random(F=3))
    assert list(model.variables) == ["layers/0/W", "layers/1/W"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_called_layer_has_its_own_state(clone):
    norm, x = nn.BatchNorm(rho=0.5), ng.tensor([1.0, 3.0], ["N"])
    norm(x)
    other = clone(norm)
    other(x)
    assert [each.state_dict()["gmean"].item() for each in (norm, other)] == [1, 1.5]


def test_what_cannot_be_computed_at_once_says_so():
    x = random(F=3)
    with pytest.raises(ValueError, match="placeholder has no value"):
        nn.Preprocess(lambda x: x + ng.placeholder(()))(x)
    with pytest.raises(ValueError, match=r"cannot train on a tensor(.|\n)*ng\.jit"):
        nn.Adam()(total(nn.Linear(1.0, 2)(x)))
    with ng.disable_jit(), pytest.raises(ValueError, match=r"optimiser\.update"):
        ng.jit(lambda w: (nn.Adam()(total(w * w), [w]), w))(x)


@pytest.mark.parametrize("own_transformer", [False, True])
def test_training_gives_the_same_without_jit(own_transformer, compiles):
    def train(is_disabled):
        np.random.seed(0)
        model = nn.Sequential([Block(), ng.tanh, nn.Affine(INIT, axes={"Y": 2})])
        rate = {"name": "exp", "base_lr": 0.1, "gamma": 0.5}
        optimiser, seen = nn.GradientDescentMomentum(rate, 0.9, gradient_clip_norm=1), []

        @ng.jit(transformer=ng.transformers.make_transformer() if own_transformer else None)
        def step(x, labels):
            loss = nn.cross_entropy(model(x), labels, reduction="mean")
            seen.append(loss := loss + 0.1 * total(model.layers[2].linear.W ** 2))
            optimiser(loss)
            return loss, model.layers[2].bias.W

        with ng.disable_jit(is_disabled):
            labels, results = ng.tensor([0, 1, 1, 0], ["N"]), []
            for seed in range(3):
                before = len(compiles)
                results += step(random(seed, F=3, N=4), labels)
        assert len(compiles) == before
        return model.state_dict(), results, seen

    (compiled, expected, _), (stepped, found, seen) = train(False), train(True)
    for own, theirs in zip(found, expected, strict=True):
        assert_close(own, theirs.numpy())
    assert [float(loss) for loss in seen] == [float(loss) for loss in found[::2]]
    assert_same_state(stepped, compiled)


def test_a_gradient_uses_the_draw_that_was_shown():
    w, sgd = ng.variable({"F": 32}, initial_value=1), nn.GradientDescentMomentum(1.0)

    @ng.jit
    def step():
        dropped = ng.dropout(w) * ng.uniform(w.axes)
        sgd(total(dropped))
        return dropped.numpy(), w

    with ng.disable_jit():
        shown, after = step()
    assert_close(after, 1 - shown.numpy())


def test_derivatives_of_any_order_by_inner_values():
    @ng.jit
    def function(x):
        inner = 2 * x
        y, _ = ng.scan(lambda y, _: (y * inner, None), inner, None, ng.make_axis(2))
        first = ng.deriv(y, inner)
        return first, ng.deriv(first, x), ng.grad(lambda z: z * y)(x), 1 if x > 0 else 0

    with ng.disable_jit():
        assert [float(each) for each in function(ng.tensor(1.5))] == [27, 36, 27, 1]


def swap(u, v):
    ng.doall([ng.assign(u, v + 0), ng.assign(v, u * 10)])


def in_turn(u, v):
    before = u + 0
    return before, ng.sequential([ng.assign(u, v), ng.assign(v, u + 1), u * v])


def parts(u, v):
    before = u[0]
    ng.doall([ng.assign(u[0], u[1]), ng.assign(u[1:][0], u[0])])
    return before, ng.fill(v[1:], 7)


def in_bodies(u, v):
    ng.cond(total(u) > 0, lambda: ng.assign(u, u + 1), lambda: None)
    scratch = ng.temporary(u.axes)
    ng.assign(scratch, scratch + u)
    return ng.scan(lambda c, x: (c + x, ng.assign(v, v * 2)), 0.0, scratch, "F")[0]


@pytest.mark.parametrize("body", [swap, in_turn, parts, in_bodies])
def test_writes_keep_the_order_that_jit_gives_them(body):
    def run(wrap, is_disabled=False):
        u, v = (ng.variable({"F": 2}, initial_value=x) for x in ([1, 2], [3, 4]))
        with ng.disable_jit(is_disabled):
            found = wrap(lambda _: (body(u, v), u, v))(ng.tensor(0))
        return ng.tree_map(lambda x: x.numpy().tolist(), found)

    assert run(ng.jit) == run(ng.jit, is_disabled=True) == run(nn.Preprocess)


def test_a_write_that_has_happened_cannot_be_moved():
    v = ng.variable(())

    def reordered():
        read = v + 1
        return ng.sequential([ng.assign(v, 5), read])

    def enclosed():
        write = ng.assign(v, 5)
        ng.cond(v > 9, lambda: write, lambda: None)

    for function in reordered, enclosed:
        with ng.disable_jit(), pytest.raises(ValueError, match="has happened where Python made"):
            ng.jit(function)()


def test_a_print_happens_once(capsys):
    w, sgd = ng.variable((), initial_value=3), nn.GradientDescentMomentum(0.25)
    with ng.disable_jit():
        ng.jit(lambda: sgd(ng.PrintOp(w, "w") ** 2))()
    assert capsys.readouterr().out == "w 3.0\n"


def test_a_tensor_of_an_op_made_from_axes():
    noise = ng.uniform({"A": 2, "B": 30})
    drawn = ng.tensor(noise)
    assert 0.3 < drawn.numpy().mean() < 0.7
    assert_close(ng.tensor(noise, ["B", "A"], np.float64), drawn.numpy().T)
    assert ng.tensor(2 * ng.arange(ng.make_axis(3)), ["X"]).numpy().tolist() == [0, 2, 4]
    fresh = ng.jit(lambda: ng.tensor(ng.uniform(())))
    assert fresh().item() != fresh().item()
    with pytest.raises(TypeError, match="placeholder or on state"):
        ng.tensor(ng.variable(()) + 1)


@dataclasses.dataclass
class Norm:
    gain: ng.Tensor
    eps: float = ng.setting(0.5)


def test_a_field_that_is_a_setting_is_no_data():
    model = Norm(ng.tensor(2.0))
    gradient = ng.grad(lambda m: m.gain * m.eps)(model)
    assert (gradient.gain.item(), gradient.eps) == (0.5, 0.5)
    assert ng.tree_map(lambda w, g: w - g, model, gradient).eps == 0.5
    function = ng.jit(lambda m: m.gain * (m.eps if isinstance(m.eps, float) else 0))
    assert [function(Norm(model.gain, eps)).item() for eps in (0.5, 3.0, 0.5)] == [1, 6, 1]
    assert function.stats.traces == 2
    with pytest.raises(ng.TreeError, match=r"setting others\[0\].eps is 3.0, but tree has 0.5"):
        ng.tree_map(ng.add, model, Norm(model.gain, 3.0))


def test_values_show_inside_grad_and_a_custom_rule_holds_without_jit():
    doubled, seen = ng.custom_vjp(lambda x: x, lambda error, y, x: 2 * error), []

    def cost(x):
        seen.append(x.numpy().tolist())
        return total(doubled(x) ** 3)

    x = ng.tensor([1.0, 2.0], "F")
    with ng.disable_jit():
        assert_close(ng.grad(cost)(x), [6, 24])
        assert_close(ng.hessian(lambda x: total(x**3))(x), [[6, 0], [0, 12]])
        assert_close(ng.vmap(ng.grad(lambda x: x * x), "F")(x), [2, 4])
    assert seen == [[1, 2]]
