"""An ensemble against its members, each as a model of its own."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .support import draw
from .test_settings import on_numpy  # noqa: F401

INIT = nn.GlorotInit()


class Tied(nn.Layer):
    def __init__(self):
        self.encode = nn.Linear(INIT, axes={"code": 2})
        self.decode = None

    def __call__(self, x):
        code = ng.tanh(self.encode(x))
        self.decode = self.decode or nn.Linear(self.encode.W, axes=x.axes.feature_axes())
        return self.decode(code) * self.variable("gain", (), nn.GaussianInit(1, 1))


def network():
    return nn.Sequential([nn.Affine(INIT, 3, batch_norm=True), ng.tanh, nn.Affine(INIT, 2)])


@pytest.mark.parametrize(
    ("make", "axes"),
    [
        (network, {"N": 4, "F": 3}),
        (Tied, {"N": 2, "F": 3}),
        (lambda: nn.Convolution((2, 2, 2), INIT, bias_init=1), {"N": 2, "C": 2, "H": 3, "W": 3}),
        (lambda: nn.GRU(2, INIT, reset_cells=False), {"REC": 3, "N": 2, "F": 2}),
        (lambda: nn.MultiHeadAttention(2, causal=True), {"REC": 3, "F": 4}),
    ],
    ids=["batch_norm", "tied", "conv", "gru", "attention"],
)
@pytest.mark.parametrize("is_shared", [True, False], ids=["shared", "own"])
def test_members_train_as_they_would_alone(make, axes, is_shared):
    def train(model, x):
        sgd = nn.GradientDescentMomentum(0.05)
        step = ng.jit(lambda x: sgd(ng.sum(model(x) ** 2, out_axes=())))
        step(x), step(x)
        return model(x).numpy()

    axes = axes if is_shared else {"M": 2, **axes}
    x, ensemble = ng.tensor(draw(*axes.values()), axes), nn.Ensemble(make(), {"M": 2})
    ensemble(ng.placeholder(axes))
    first = ensemble.layer.state_dict()
    assert {value.axes.names[0] for value in first.values()} == {"M"}
    results = train(ensemble, x)
    for at in range(2):
        alone = make()
        alone.load_state_dict({key: value[at] for key, value in first.items()})
        np.testing.assert_allclose(results[at], train(alone, x if is_shared else x[at]), 1e-4, 1e-5)
        for key, value in alone.state_dict().items():
            np.testing.assert_allclose(ensemble.layer.state_dict()[key][at], value, 1e-4, 1e-5)


def test_each_member_is_drawn_with_its_own_fan_in_and_drops_its_own_elements():
    np.random.seed(0)
    linear = nn.Linear(nn.KaimingInit(), axes={"Y": 40})
    nested = nn.Ensemble(nn.Ensemble(nn.Sequential([linear, ng.dropout]), {"B": 3}), {"A": 2})
    y = nested(ng.tensor(1.0, {"F": 50}))
    assert y.axes.names == ("A", "B", "Y")
    assert len({tuple(row) for row in (y.numpy() == 0).reshape(6, 40)}) == 6
    weights = linear.state_dict()["W"].numpy().reshape(6, -1)
    np.testing.assert_allclose(weights.std(1), 0.2, rtol=0.06)
    assert abs(np.corrcoef(weights) - np.eye(6)).max() < 0.1


def test_members_that_would_silently_share_a_weight_are_refused():
    class Plain(nn.Layer):
        def __init__(self):
            self.w = ng.variable(())

        def __call__(self, x):
            return self.w * x

    x, called = ng.placeholder({"F": 2}), nn.Linear(INIT, 2)
    called(x)
    with pytest.raises(ValueError, match="outside the ensemble"):
        nn.Ensemble(called, {"M": 2})(x)
    with pytest.raises(ValueError, match="cannot give each member its own w"):
        nn.Ensemble(Plain(), {"M": 2})(x)
    assert list(nn.Ensemble(nn.Linear(called.W, 2), {"M": 2})(x).variables()) == [called.W]
