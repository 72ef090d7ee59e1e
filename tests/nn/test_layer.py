"""What every layer does: variables made once, paths, sharing and the inference mode."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn


def batch(features=3, size=4, name="F"):
    return ng.placeholder({name: features, "N": size})


def asked_names(op):
    return [variable._asked_name for variable in op.variables()]


def test_variables_are_made_once_and_serve_other_batch_and_time_lengths():
    layer = nn.Affine(nn.GaussianInit(), 5)
    assert layer.variables == {} and layer.linear.W is None
    first = layer(batch())
    second = layer(ng.placeholder({"REC": 7, "N": None, "F": 3}))
    assert layer.variables == {"linear/W": layer.linear.W, "bias/W": layer.bias.W}
    assert set(first.variables()) == set(second.variables()) == set(layer.variables.values())
    assert first.axes[0] == second.axes[0]


@pytest.mark.parametrize("other", [{"features": 4}, {"name": "G"}])
def test_other_feature_axes_are_refused(other):
    layer = nn.Linear(0.0, 2, name="head")
    layer(batch())
    with pytest.raises(ng.IncompatibleAxesError, match=r"head has a W with the axes .*F=3"):
        layer(batch(**other))


def test_a_failed_call_leaves_no_variables():
    model = nn.Sequential([nn.Affine(0.0, 2), nn.Affine(np.zeros((9, 9)), 2)])
    with pytest.raises(ValueError, match="initial value"):
        model(batch())
    assert model.variables == {} and model.layers[0].linear.W is None
    model.layers[1].weight_init = 1.0
    model(batch(features=6))
    assert len(model.variables) == 4


def test_arguments_are_read_from_attributes_at_the_first_call():
    layer = nn.Affine(0.0, 2)
    layer.weight_init, layer.nout, layer.bias_init, layer.activation = 1.0, 3, -5.0, nn.Rectlin()
    x = ng.constant([[1, 4], [2, 5]], {"F": 2, "N": 2})
    with ng.transformers.make_transformer_factory("numpy")() as transformer:
        assert ng.evaluate(layer(x), transformer=transformer).tolist() == [[0, 4]] * 3


class Block(nn.Layer):
    def __init__(self):
        self.branches = {"left": nn.Linear(0.0, axes={"F": 3})}
        self.norm = nn.BatchNorm(name="whiten")

    def __call__(self, x):
        gain = self.variable("gain", x.axes.feature_axes(), 1.0)
        for _ in range(2):
            x = nn.Bias(0.0)(x)
        return self.norm(gain * self.branches["left"](x))


def test_variables_are_named_by_path_however_many_models_came_before():
    def build():
        model = nn.Sequential([nn.Affine(0.0, axes={"F": 3}), ng.tanh, Block()])
        return model, model(batch())

    (model, first), (_, second) = build(), build()
    assert asked_names(first) == asked_names(second)
    assert sorted(model.variables) == [
        "layers/0/bias/W",
        "layers/0/linear/W",
        "layers/2/Bias/W",
        "layers/2/Bias_1/W",
        "layers/2/branches/left/W",
        "layers/2/gain",
        "layers/2/whiten/beta",
        "layers/2/whiten/gamma",
    ]
    assert sorted(asked_names(first)) == [f"Sequential/{path}" for path in sorted(model.variables)]


def test_a_variable_given_as_init_is_shared_and_gets_both_gradients(transformer):
    w = np.arange(9.0).reshape(3, 3) / 9
    x = np.array([[1.0], [2.0], [-1.0]])
    encoder = nn.Linear(w, 3)
    code = encoder(ng.constant(x, {"F": 3, "N": 1}))
    decoder = nn.Linear(encoder.W, 3)
    y = decoder(code)
    assert list(y.variables()) == [encoder.W] == [decoder.W]
    gradient = ng.deriv(ng.sum(y, out_axes=()), encoder.W)
    value, gradient = transformer.computation([y, gradient])()
    ones = np.ones((3, 1))
    np.testing.assert_allclose(value, w.T @ w @ x, rtol=1e-5)
    np.testing.assert_allclose(gradient, w @ x @ ones.T + w @ ones @ x.T, rtol=1e-5, atol=1e-6)


def test_a_shared_variable_of_other_lengths_is_refused():
    with pytest.raises(ng.IncompatibleAxesError, match="this call needs"):
        nn.Linear(ng.variable({"out": 2, "F": 4}), 2)(batch())


def test_assigning_a_layers_variable_points_to_sharing():
    with pytest.raises(AttributeError, match="pass it as the init"):
        nn.Linear(0.0, 2).W = ng.variable(())


def test_inference_mode_nests_and_ends_after_an_error():
    with pytest.raises(KeyError), nn.Layer.inference_mode_on():
        with nn.Layer.inference_mode_on():
            pass
        assert nn.Layer.inference_mode is nn.Dropout().inference_mode is True
        raise KeyError
    assert nn.Layer.inference_mode is False


def test_an_error_inside_a_layer_shows_the_users_line():
    with pytest.raises(ValueError, match=r"test_layer.py:\d+ +nn.Linear\(np.zeros"):
        nn.Linear(np.zeros((5, 5)), 2)(batch())


def test_the_shared_axes_have_roles_and_no_lengths():
    assert nn.ax.N.is_batch and nn.ax.REC.is_recurrent and nn.ax.Y.name == "Y"
    assert nn.ax.N.length is nn.ax.REC.length is nn.ax.Y.length is None


@pytest.mark.parametrize(
    ("given", "result", "stored"),
    [("float16",) * 2 + ("float32",), ("float64",) * 3, ("uint8", "float32", "float32")],
)
def test_results_have_the_inputs_float_type(given, result, stored):
    layers = [nn.Affine(0.0, 2), nn.BatchNorm(), nn.LayerNorm(), nn.RMSNorm(), nn.GroupNorm(2)]
    for layer in [*layers, nn.Dropout()]:
        y = layer(ng.placeholder({"C": 4, "N": 2}, given))
        assert y.dtype == result
        assert all(variable.dtype == stored for variable in y.variables())
