"""A model's values by path, out and in."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .support import draw
from .test_settings import on_numpy  # noqa: F401

KEYS = [
    "layers/0/linear/W",
    *(f"layers/0/batch_norm/{name}" for name in ("gamma", "beta", "gmean", "gvar")),
    "layers/1/linear/W",
    "layers/1/bias/W",
]


def model():
    init = nn.GlorotInit()
    return nn.Sequential([nn.Affine(init, 3, batch_norm=True), nn.Affine(init, 3)])


def batch(*names):
    x = ng.tensor(draw(2, 2, 5), ["H", "W", "N"])
    return ng.axes_with_order(x, names) if names else x


def trained():
    source, sgd = model(), nn.GradientDescentMomentum(0.1)
    ng.jit(lambda x: sgd(ng.sum(source(x) ** 2, out_axes=())))(batch())
    return source.eval()


def assert_same(a, b):
    np.testing.assert_allclose(a(batch()), b(batch()), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("is_called", [False, True])
def test_values_go_by_name_through_a_file(is_called, tmp_path):
    source, target = trained(), model().eval()
    assert list(source.state_dict()) == KEYS
    ng.save(tmp_path / "weights", source.state_dict())
    if is_called:
        target(batch("N", "W", "H"))
    report = target.load_state_dict(ng.load(tmp_path / "weights").results)
    assert report == ([], [], [] if is_called else KEYS)
    assert list(target.state_dict()) == KEYS
    target(batch("N", "W", "H"))
    assert_same(source, target)


def test_a_failing_load_changes_nothing():
    source, target = trained().state_dict(), trained()
    before = {key: x.numpy().tolist() for key, x in target.state_dict().items()}
    other = {key.replace("1/bias", "1/bais"): x for key, x in source.items()}
    for given, message in [
        (other, "missing: 'layers/1/bias/W'\n  surplus: 'layers/1/bais/W'"),
        (source | {KEYS[-1]: np.zeros(4)}, r"'layers/1/bias/W': it has the shape \(4,\)"),
        (source | {KEYS[-1]: 0.0}, r"it has the shape \(\)"),
        (source | {KEYS[-1]: "text"}, "real numbers"),
        (source | {KEYS[0]: ng.rename(source[KEYS[0]], {"H": "D"})}, "it has the axes"),
    ]:
        with pytest.raises(ValueError, match=message):
            target.load_state_dict(given)
        assert {key: x.numpy().tolist() for key, x in target.state_dict().items()} == before
    assert target.load_state_dict(other, strict=False) == ([KEYS[-1]], ["layers/1/bais/W"], [])
    assert target.state_dict()[KEYS[-1]].numpy().tolist() == before[KEYS[-1]]
    np.testing.assert_array_equal(target.state_dict()[KEYS[0]], source[KEYS[0]])


def test_the_first_call_checks_what_was_loaded_before_it():
    source, target = trained(), model().eval()
    values = {key: x.numpy() for key, x in source.state_dict().items()}
    with pytest.raises(ValueError, match="no state yet"):
        target.state_dict()
    for given, message in [
        (values | {"layers/1/extra": 1.0}, "surplus: 'layers/1/extra'"),
        ({key: values[key] for key in KEYS[:-1]}, "missing: 'layers/1/bias/W'"),
    ]:
        target.load_state_dict(given)
        for _ in range(2):
            with pytest.raises(ValueError, match=message):
                target(batch())
    target.load_state_dict(values)
    values[KEYS[0]][...] = 0
    assert_same(source, target)


def test_layers_that_are_made_in_the_first_call_take_their_values():
    source, target = (nn.MultiHeadAttention(2, bias_init=nn.GaussianInit(std=1)) for _ in range(2))
    x = ng.tensor(draw(3, 4), ["REC", "F"])
    expected = source(x)
    target.load_state_dict(source.state_dict())
    np.testing.assert_allclose(ng.jit(target)(x), expected, rtol=1e-5)


def test_whichever_transformer_has_the_values(transformer_factory):
    layer, x = nn.Linear(1.0, axes={"Y": 1}), ng.placeholder({"F": 1})
    first, second = transformer_factory(), transformer_factory()
    step = first.computation(nn.GradientDescentMomentum(0.25)(ng.sum(layer(x))), x)
    step([1])
    assert layer.state_dict()["W"].item() == 0.75
    layer.load_state_dict({"W": [[5]]})
    assert layer(ng.tensor([1.0], ["F"])).item() == second.get(layer.W) == step([1]) == 5
    layer.load_state_dict({"W": [[7]]}, transformer=second)
    assert [layer.state_dict(each)["W"].item() for each in (first, second)] == [4.75, 7]
    with pytest.raises(ValueError, match="different values"):
        layer.state_dict()


def test_plain_variables_count_and_carried_state_does_not():
    class Tied(nn.Layer):
        def __init__(self):
            self.gain = ng.variable((), initial_value=2)
            self.rnn = nn.Recurrent(2, 0.5, reset_cells=False)
            self.rnn.parent = self

        def __call__(self, x):
            return self.gain * self.rnn(x)

    layer = Tied()
    layer(ng.tensor(draw(3, 2, 2), ["REC", "N", "F"]))
    assert list(layer.state_dict()) == ["gain", "rnn/W_input", "rnn/b", "rnn/W_recur"]
    assert list(layer.rnn.state_dict()) == ["W_input", "b", "W_recur"]
    with pytest.raises(ValueError, match="while the function is traced"):
        ng.jit(layer.state_dict)()


def test_a_head_that_is_replaced_leaves_the_state():
    tuned, fresh = trained(), model().eval()
    tuned.layers[1] = nn.Affine(nn.GlorotInit(), 3)
    tuned(batch())
    assert list(tuned.state_dict()) == KEYS
    fresh.load_state_dict(tuned.state_dict())
    assert_same(tuned, fresh)
