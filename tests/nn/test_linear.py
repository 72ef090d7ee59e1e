"""Linear, Bias and Affine, with the initializers and activations that they take."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ngraph_ir as ng
from ngraph_ir import nn

from .support import draw, sigmoid


def test_linear_contracts_the_features_and_puts_its_outputs_first(transformer):
    x = ng.placeholder({"N": 2, "H": 3, "REC": 4, "W": 5})
    w, value = draw(6, 3, 5), draw(2, 3, 4, 5)
    layer = nn.Linear(w, 6)
    y = layer(x)
    assert y.axes.names[1:] == ("N", "REC") and layer.W.axes == [y.axes[0], *x.axes[1::2]]
    expected = np.einsum("ohw,nhtw->ont", w, value)
    assert_allclose(transformer.computation(y, x)(value), expected, atol=1e-5)


def test_outputs_may_reuse_the_names_of_inputs(transformer):
    x = ng.placeholder({"F": 3, "out": 2, "N": 4})
    w, value = draw(5, 2, 3, 2), draw(3, 2, 4)
    y = nn.Linear(w, axes={"F": 5, "out": 2})(x)
    assert (y.axes.names, y.axes.lengths) == (("F", "out", "N"), (5, 2, 4))
    expected = np.einsum("abfo,fon->abn", w, value)
    assert_allclose(transformer.computation(y, x)(value), expected, atol=1e-5)


def test_keep_axes_decides_what_is_contracted():
    x = ng.placeholder({"F": 3, "G": 2, "N": 4})
    assert nn.Linear(0.0, axes={"O": 5}, keep_axes=["N", "F"])(x).axes.names == ("O", "F", "N")
    layer = nn.Linear(0.0, axes={"N": 7}, keep_axes=[])
    assert layer(x).axes.lengths == (7,) and layer.W.axes.lengths == (7, 3, 2, 4)


def test_an_output_length_may_be_set_after_the_call(transformer):
    classes = ng.make_axis(name="Y")
    y = nn.Affine(nn.GlorotInit(), axes=classes)(ng.constant(1, {"F": 3, "N": 2}))
    classes.length = 4
    assert transformer.computation(y)().shape == (4, 2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: nn.Linear(0.0), "exactly one of nout and axes"),
        (lambda x: nn.Linear(0.0, 2, axes={"O": 2}), "exactly one of nout and axes"),
        (lambda x: nn.Linear(0.0, axes={"N": 2}), "cannot be among its outputs"),
        (lambda x: nn.Linear(0.0, axes={"REC": 2}), "cannot be among its outputs"),
        (lambda x: nn.Linear(0.0, 2, keep_axes="G")(x), "needs an axis 'G'"),
        (lambda x: nn.Linear(0.0, axes={"F": 3}, keep_axes="F")(x), "both keep"),
        (lambda x: nn.Affine(0.0, 2, bias_init=0.0, batch_norm=True), "both bias_init and"),
        (lambda x: nn.Dropout(keep=1.5), "between 0 and 1"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build(ng.placeholder({"F": 3, "N": 2}))


@pytest.mark.parametrize(
    ("names", "shared", "spanned"), [("NHC", True, "C"), ("NHC", False, "HC"), ("HNW", True, "HW")]
)
def test_the_axes_of_a_bias(names, shared, spanned):
    layer, x = nn.Bias(0.0, shared), ng.placeholder(dict.fromkeys(names, 2))
    assert layer(x).axes == x.axes and layer.W.axes.names == tuple(spanned)


def test_affine_is_linear_then_bias_or_batch_norm_then_activation(transformer):
    x, w, b, value = ng.placeholder({"F": 3, "N": 5}), draw(2, 3), draw(2), draw(3, 5)
    normed = nn.Affine(w, 2, activation=ng.tanh, batch_norm=True)
    results = [nn.Affine(w, 2)(x), nn.Affine(w, 2, b, nn.Tanh())(x), normed(x)]
    plain, biased, normalised = transformer.computation(results, x)(value)
    z = w @ value
    assert_allclose(plain, z, atol=1e-5)
    assert_allclose(biased, np.tanh(z + b[:, None]), atol=1e-5)
    standard = (z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1e-3)
    assert_allclose(normalised, np.tanh(standard), atol=1e-5)
    assert normed.bias is None and isinstance(normed.batch_norm, nn.BatchNorm)


@pytest.mark.parametrize(
    ("init", "mean", "deviation", "bound"),
    [
        (nn.ConstantInit(), 0, 0, 0),
        (nn.UniformInit(), 0, 0.01 / 3**0.5, 0.01),
        (nn.GaussianInit(2, 3), 2, 3, np.inf),
        (nn.GlorotInit(), 0, (2 / 300) ** 0.5, (6 / 300) ** 0.5),
        (nn.XavierInit(), 0, (1 / 100) ** 0.5, (3 / 100) ** 0.5),
        (nn.KaimingInit(), 0, (2 / 100) ** 0.5, np.inf),
    ],
)
def test_initializers_scale_by_input_and_output_sizes(init, mean, deviation, bound):
    layer = nn.Linear(init, axes={"A": 10, "B": 20})
    np.random.seed(0)
    layer(ng.placeholder({"F": 4, "G": 25, "N": 2}))
    np.random.seed(0)
    outside = ng.variable({"A": 200, "F": 4, "G": 25}, initial_value=init)
    transformer = ng.transformers.make_transformer_factory("numpy")()
    w = transformer.get(layer.W).ravel()
    assert np.array_equal(w, transformer.get(outside).ravel())
    assert_allclose([w.mean(), w.std()], [mean, deviation], atol=0.03 * deviation)
    assert np.abs(w).max() <= bound


X = np.array([-2.0, 0.0, 0.5, 3.0, 200.0])
SIGMOID = sigmoid(X)
ACTIVATIONS = [
    (nn.Identity(), X, [1] * 5),
    (None, X, [1] * 5),
    (nn.Tanh(), np.tanh(X), 1 - np.tanh(X) ** 2),
    (nn.Logistic(), SIGMOID, SIGMOID * (1 - SIGMOID)),
    (nn.Softmax(), [0, 0, 0, 0, 1], [0] * 5),
    (nn.Rectlin(), [0, 0, 0.5, 3, 200], [0, 0, 1, 1, 1]),
    (nn.Rectlin(0.25), [-0.5, 0, 0.5, 3, 200], [0.25, 0, 1, 1, 1]),
    (nn.Rectlinclip(), [0, 0, 0.5, 3, 20], [0, 0, 1, 1, 0]),
    (nn.Rectlinclip(0.5, 2), [-1, 0, 0.5, 2, 2], [0.5, 0, 1, 0, 0]),
    (nn.Explin(2), [2 * np.expm1(-2), 0, 0.5, 3, 200], [2 * np.exp(-2), 2, 1, 1, 1]),
    (nn.Normalizer(), X / 128, [1 / 128] * 5),
]


def test_activations_and_their_derivatives(transformer):
    x = ng.placeholder({"F": 5})
    ys = [nn.Activation(transform)(x) for transform, *_ in ACTIVATIONS]
    results = [(y, ng.deriv(ng.sum(y), x)) for y in ys]
    computed = transformer.computation(results, x)(X)
    assert_allclose(computed, [expected for _, *expected in ACTIVATIONS], atol=1e-6)


def test_an_activation_class_is_not_taken_for_an_instance():
    with pytest.raises(TypeError, match=r"write Rectlin\(\)"):
        nn.Affine(0.0, 2, activation=nn.Rectlin)(ng.placeholder({"F": 3}))


def test_dropout_shares_one_fresh_mask_over_the_batch_and_scales_in_inference(transformer):
    x, value = ng.placeholder({"N": 3, "F": 4000}), draw(3, 4000)
    model = nn.Sequential([nn.Preprocess(lambda x: 2 * x), nn.Dropout(keep=0.8)])
    trained = model(x)
    with nn.Layer.inference_mode_on():
        inferred = model(x)
    np.random.seed(0)
    run = transformer.computation([trained, model.layers[1].mask, inferred], x)
    dropped, mask, scaled = run(value)
    assert set(mask) == {0, 1} and abs(mask.mean() - 0.8) < 0.03
    assert_allclose(dropped, 2 * value * mask, rtol=1e-6)
    assert_allclose(scaled, 1.6 * value, rtol=1e-6)
    assert (run(value)[1] != mask).any()


def test_element_dropout_draws_for_each_element_and_keeps_the_mean(transformer):
    x, layer = ng.placeholder({"N": 2, "F": 4000}), nn.ElementDropout(keep=0.8)
    np.random.seed(0)
    dropped = transformer.computation(layer(x), x)(1)
    assert set(dropped.ravel()) == {0, 1.25} and abs(dropped.mean() - 1) < 0.03
    assert (dropped[0] != dropped[1]).any()
    with nn.Layer.inference_mode_on():
        assert layer(x) is x
