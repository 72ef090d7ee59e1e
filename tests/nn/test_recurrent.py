"""Recurrent layers against loops in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ngraph_ir as ng
from ngraph_ir import nn

from .support import draw, sigmoid

X, W, U, H = draw(3, 5, 2), draw(4, 3), draw(4, 4) / 2, draw(4, 2)


def sequence(steps=5, size=2):
    return ng.placeholder({"F": 3, "REC": steps, "N": size})


def recur(x, h=0 * H, backward=False, project=lambda x: np.einsum("hf,ftn->htn", W, x)):
    """Every hidden state, in the input's order of time."""
    states = project(x)
    for t in range(x.shape[1])[:: -1 if backward else 1]:
        h = states[:, t] = np.tanh(states[:, t] + U @ h)
    return states


def by_layer(x, state=None, backward=False, **options):
    return nn.Recurrent(4, W, U, nn.Tanh(), backward=backward, **options)(x, state)


def by_cell(x, state=None, backward=False, **options):
    states = None if state is None else {"h": state}
    cell = nn.RNNCell(4, W, U, activation=nn.Tanh())
    return nn.unroll(cell, x.axes[1].length, x, states, reverse_mode=backward, **options)


both_ways = pytest.mark.parametrize("build", [by_layer, by_cell])


@both_ways
@pytest.mark.parametrize("backward", [False, True])
def test_sequences_and_final_steps(transformer, build, backward):
    x, state = sequence(), ng.constant(H.T, {"N": 2, "S": 4})
    results = [build(x, None, backward), build(x, state, backward, return_sequence=False)]
    assert [y.axes.names for y in results] == [("F", "REC", "N"), ("S", "N")]
    whole, final = transformer.computation(results, x)(X)
    assert_allclose(whole, recur(X, backward=backward), atol=1e-5)
    assert_allclose(final, recur(X, H, backward)[:, 0 if backward else -1], atol=1e-5)


@both_ways
def test_without_reset_a_call_goes_on_from_the_last(transformer, build):
    x = sequence(steps=None)
    run = transformer.computation(build(x, reset_cells=False), x)
    assert_allclose(np.hstack([run(X[:, :2]), run(X[:, 2:])]), recur(X), atol=1e-5)


def test_kept_state_is_not_trained_and_inference_on_another_batch_size_has_its_own(transformer):
    layer, x, single = nn.Recurrent(4, W, U, ng.tanh, reset_cells=False), sequence(), sequence(5, 1)
    y, state = layer(x), layer.h_init
    assert list(layer.variables) == ["W_input", "b", "W_recur"]
    transformer.computation(nn.Adam()(ng.sum(y)), x)(X)
    with nn.Layer.inference_mode_on():
        transformer.computation(layer(single), single)(X[..., :1])
    assert_allclose(transformer.get(state), recur(X)[:, -1], atol=1e-5)
    assert layer.h_init.axes.lengths == (4, 1)


def test_gradients_reach_the_weights_and_the_first_state(transformer_factory):
    x = ng.constant(X[:, :3], {"F": 3, "REC": 3, "N": 2}, float)
    state, layer = ng.placeholder({"S": 4, "N": 2}, float), nn.LSTM(4, W, U, ng.tanh, ng.sigmoid)
    y = ng.sum(layer(x, (state, state)), ["REC", "N"])
    ng.testing.check_derivative(y, state, 1e-5, H, atol=1e-7)
    ng.testing.check_derivative(y, layer.W_recur["f"], 1e-5, U, [state], [H], atol=1e-7)


def test_batch_norm_normalises_the_product_with_the_input(transformer):
    def project(x):
        z = np.einsum("hf,ftn->htn", W, x)
        return (z - z.mean((1, 2), keepdims=True)) / np.sqrt(z.var((1, 2), keepdims=True) + 0.5)

    x, layer = sequence(), nn.Recurrent(4, W, U, ng.tanh, batch_norm=True)
    layer.batch_norm.eps = 0.5
    assert_allclose(transformer.computation(layer(x), x)(X), recur(X, project=project), atol=1e-5)
    lstm = nn.LSTM(4, W, U, batch_norm=nn.BatchNorm(eps=0.5))
    lstm(x)
    assert {gate: norm.eps for gate, norm in lstm.batch_norm.items()} == dict.fromkeys("ifog", 0.5)
    assert len({norm.gamma for norm in lstm.batch_norm.values()}) == 4


def test_axes_of_the_weights_and_of_the_hidden_state():
    layer = nn.Recurrent(4, nn.GlorotInit())
    first = layer(ng.placeholder({"N": 2, "A": 3, "REC": 5, "B": 6}))
    second = layer(ng.placeholder({"A": 3, "B": 6, "REC": 1}), ng.placeholder({"S": 4}))
    assert first.axes.lengths == (4, 5, 2) and first.axes[0].name not in "AB"
    assert second.axes.names == ("S", "REC") and set(first.variables()) == set(second.variables())
    assert (layer.W_input.axes.lengths, layer.W_recur.axes.lengths) == ((4, 3, 6), (4, 4))
    assert layer.h_init.is_constant


def gate_weights(gates):
    inputs, inner = draw(len(gates), 4, 3), draw(len(gates), 4, 4) / 2
    return dict(zip(gates, inputs, strict=True)), dict(zip(gates, inner, strict=True))


@pytest.mark.parametrize(("gate_activation", "gating"), [(None, sigmoid), (ng.tanh, np.tanh)])
def test_lstm(transformer, gate_activation, gating):
    (w, u), x, axes = gate_weights("ifog"), sequence(), {"S": 4, "N": 2}
    layer = nn.LSTM(4, w, u, gate_activation=gate_activation, reset_cells=False)
    results = layer(x, (ng.constant(H, axes), ng.constant(-H, axes)), return_cell_state=True)
    transformer.set(layer.b["f"], 1)
    h, c, expected = H, -H, []
    for step in X.transpose(1, 0, 2):
        i, f, o, g = (w[gate] @ step + u[gate] @ h for gate in "ifog")
        c = gating(f + 1) * c + gating(i) * np.tanh(g)
        h = gating(o) * np.tanh(c)
        expected.append((h, c))
    assert_allclose(transformer.computation(results, x)(X), np.stack(expected, 2), atol=1e-5)
    assert_allclose(transformer.get(layer.c_init), c, atol=1e-5)


def test_gru(transformer):
    (w, u), x = gate_weights("rzn"), sequence()
    layer = nn.GRU(4, w, u, return_sequence=False)
    run = transformer.computation(layer(x), x)
    transformer.set(layer.b_recur, 0.5)
    transformer.set(layer.b["n"], -1)
    h = 0 * H
    for step in X.transpose(1, 0, 2):
        r, z = (sigmoid(w[gate] @ step + u[gate] @ h) for gate in "rz")
        h = (1 - z) * np.tanh(w["n"] @ step - 1 + r * (u["n"] @ h + 0.5)) + z * h
    assert_allclose(run(X), h, atol=1e-5)


def test_birnn_gives_a_pair_a_sum_or_a_join(transformer):
    x, states = sequence(), (ng.constant(H, {"S": 4, "N": 2}), ng.constant(-H, {"T": 4, "N": 2}))
    pair = nn.BiRNN(4, W, U, ng.tanh)((x, -x), states)
    summed = nn.BiRNN(4, W, U, ng.tanh, sum_out=True)(x)
    layer = nn.BiRNN(4, W, U, ng.tanh, return_sequence=False, concat_out=True)
    joined = layer(x)
    assert pair[0].axes == pair[1].axes and layer.fwd_rnn.W_input is not layer.bwd_rnn.W_input
    pair, summed, joined = transformer.computation([pair, summed, joined], x)(X)
    forward, backward = recur(X), recur(X, backward=True)
    assert_allclose(pair, [recur(X, H), recur(-X, -H, True)], atol=1e-5)
    assert_allclose(summed, forward + backward, atol=1e-5)
    assert_allclose(joined, np.vstack([forward[:, -1], backward[:, 0]]), atol=1e-5)


def test_a_cell_takes_single_steps_and_is_unrolled_over_the_first_few(transformer):
    cell = nn.RNNCell(4, W, U, 0.0, ng.tanh, reset_cells=False)
    x, whole = ng.placeholder({"F": 3, "N": 2}), sequence()
    h, states = cell(x)
    assert states == {"h": h} and cell.h2h.W.axes.lengths == (4, 4)
    step = transformer.computation(h, x)
    assert_allclose([step(X[:, t]) for t in (0, 1)][1], recur(X)[:, 1], atol=1e-5)
    unrolled = nn.unroll(cell, 3, whole, [ng.constant(H, {"S": 4, "batch": 2})])
    assert unrolled.axes.names == ("S", "REC", "N")
    assert_allclose(transformer.computation(unrolled, whole)(X), recur(X[:, :3], H), atol=1e-5)
    assert_allclose(step(X[:, 3]), recur(X, H)[:, 3], atol=1e-5)


def test_the_graph_does_not_grow_with_the_steps():
    sizes = {len(ng.Op.ordered_ops(nn.LSTM(4, 0.0)(sequence(steps)))) for steps in (10, 1000)}
    assert len(sizes) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: nn.Recurrent(4, 0.0)(x[:, 0]), "needs an axis 'REC'"),
        (lambda x: nn.Recurrent(4, 0.0)(x, x[:, 0]), "one hidden axis of length 4"),
        (lambda x: nn.LSTM(3, 0.0)(x, x[:, 0]), r"a pair \(h, c\)"),
        (lambda x: nn.GRU(4, {"r": 0.0})(x), "not its gates"),
        (lambda x: nn.BiRNN(4, 0.0, sum_out=True, concat_out=True), "not both"),
        (lambda x: nn.BiRNN(4, 0.0)([x] * 3), "one op or a pair"),
        (lambda x: nn.unroll(nn.RNNCell(4, 0.0), 6, x), "cannot unroll 6 steps of REC=5"),
        (lambda x: nn.unroll(nn.RNNCell(4, 0.0), 5, x, x[:, 0]), "the lengths of the cell's"),
        (lambda x: nn.unroll(nn.RNNCell(3, 0.0), 5, x, {"c": x[:, 0]}), "must hold the cell's"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build(sequence())


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: nn.LSTM(4, 3.0)(x),
        lambda x: nn.GRU(4, 3.0)(x),
        lambda x: nn.Recurrent(4, 3.0, activation=ng.tanh)(x),
        lambda x: nn.BiRNN(4, 0.5, activation=ng.tanh, concat_out=True)(x),
        lambda x: nn.unroll(nn.RNNCell(4, 3.0, activation=ng.tanh), None, x),
    ],
)
def test_by_default_results_are_bounded_and_do_not_depend_on_the_last_call(layer):
    x = sequence()
    run = ng.transformers.make_transformer_factory("numpy")().computation(layer(x), x)
    first = run(X)
    assert 0.5 < np.abs(first).max() <= 1
    np.testing.assert_array_equal(run(X), first)
