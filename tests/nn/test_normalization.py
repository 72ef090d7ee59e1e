"""The normalising layers against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ngraph_ir as ng
from ngraph_ir import nn

VALUE = np.random.default_rng(0).normal(3, 2, (2, 6, 3, 4))


def standardised(x, over, eps):
    return (x - x.mean(over, keepdims=True)) / np.sqrt(x.var(over, keepdims=True) + eps)


@pytest.mark.parametrize(
    ("names", "over"), [(["N", "C", "H", "W"], (0, 2, 3)), (["N", "F", "REC", "G"], (0, 2))]
)
def test_batch_norm_tracks_statistics_in_training_and_uses_them_in_inference(
    transformer, names, over
):
    x = ng.placeholder(dict(zip(names, VALUE.shape, strict=True)))
    layer = nn.BatchNorm(rho=0.75, eps=0.1, init_gamma=2.0, init_beta=-1.0)
    train = transformer.computation(layer(x), x)
    with nn.Layer.inference_mode_on():
        infer = transformer.computation(layer(x), x)
    mean, variance = 0, 1
    for value in VALUE, VALUE**2 / 4:
        assert_allclose(train(value), 2 * standardised(value, over, 0.1) - 1, atol=1e-5)
        mean = 0.75 * mean + 0.25 * value.mean(over, keepdims=True)
        variance = 0.75 * variance + 0.25 * value.var(over, keepdims=True)
    assert_allclose(infer(VALUE), 2 * (VALUE - mean) / np.sqrt(variance + 0.1) - 1, atol=1e-5)
    assert_allclose(transformer.get(layer.gmean), mean.squeeze(), rtol=1e-5)
    assert_allclose(transformer.get(layer.gvar), variance.squeeze(), rtol=1e-5)
    assert layer.variables == {"gamma": layer.gamma, "beta": layer.beta}


def test_batch_norm_differentiates_through_its_statistics(transformer_factory):
    x = ng.placeholder({"F": 2, "N": 3}, np.float64)
    y = nn.BatchNorm(init_gamma=[2.0, -1.0])(x)
    ng.testing.check_derivative(y, x, 1e-5, VALUE[:, 0, :, 0], atol=1e-7)


def test_layer_rms_and_group_norm(transformer):
    x = ng.placeholder({"N": 2, "C": 6, "REC": 3, "W": 4})
    gamma, beta = np.arange(1.0, 7.0), np.arange(6.0) / 2
    layers = [
        nn.LayerNorm(),
        nn.LayerNorm("C", 0.5, gamma, beta),
        nn.RMSNorm("C", 0.5, gamma),
        nn.GroupNorm(2, 0.5, gamma, beta),
    ]
    gamma, beta = gamma[:, None, None], beta[:, None, None]
    grouped = standardised(VALUE.reshape(2, 2, -1), 2, 0.5).reshape(VALUE.shape)
    expected = [
        standardised(VALUE, (1, 3), 1e-5),
        gamma * standardised(VALUE, 1, 0.5) + beta,
        gamma * VALUE / np.sqrt((VALUE**2).mean(1, keepdims=True) + 0.5),
        gamma * grouped + beta,
    ]
    computed = transformer.computation([layer(x) for layer in layers], x)(VALUE)
    assert_allclose(computed, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "axes", "message"),
    [
        (nn.BatchNorm(), {"batch": 4, "F": 2}, "name the batch axis 'N'"),
        (nn.LayerNorm(), {"N": 4}, "no axis to normalise over"),
        (nn.RMSNorm("G"), {"F": 4}, "needs an axis 'G'"),
        (nn.GroupNorm(4), {"C": 6, "N": 2}, "cannot divide C=6 into 4 equal groups"),
    ],
)
def test_unusable_axes_are_refused(layer, axes, message):
    with pytest.raises(ng.IncompatibleAxesError, match=message):
        layer(ng.placeholder(axes))


def test_batch_norm_keeps_the_statistics_that_a_batch_cannot_tell(transformer):
    x, norm = ng.placeholder({"N": None, "F": 1}), nn.BatchNorm(rho=0.5)
    y = norm(x)
    run = transformer.computation(ng.deriv(ng.sum(y * y, out_axes=()), norm.gamma), x)
    for batch, expected in [([], [0, 1]), ([4], [2, 1]), ([1, 7], [3, 5])]:
        assert np.isfinite(run(np.reshape(batch, (-1, 1)))).all()
        assert [transformer.get(each).item() for each in (norm.gmean, norm.gvar)] == expected


def test_a_count_of_features_is_no_rho():
    with pytest.raises(ValueError, match="rho is a fraction"):
        nn.BatchNorm(64)


@pytest.mark.parametrize("kind", [nn.Dropout, nn.ElementDropout])
def test_dropout_layers_take_keep_only_by_name(kind):
    with pytest.raises(TypeError, match=r"keep=0\.9"):
        kind(0.1)
