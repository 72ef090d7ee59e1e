"""Convolution and pooling layers against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import ngraph_ir as ng
from ngraph_ir import nn

from .support import draw


def correlate(x, w, pads, strides=(1, 1, 1), dilation=(1, 1, 1)):
    """Of x (C, D, H, W, N) and w (C, D, H, W, K)."""
    spans = [step * (size - 1) + 1 for size, step in zip(w.shape[1:4], dilation, strict=True)]
    windows = sliding_window_view(np.pad(x, [(0, 0), *pads, (0, 0)]), spans, (1, 2, 3))
    taken = windows[:, *(np.s_[::s] for s in strides), :, *(np.s_[::d] for d in dilation)]
    return np.einsum("cdhwntrs,ctrsk->kdhwn", taken, w)


def computed(transformer, layer, axes, value, **roles):
    x = ng.placeholder(dict(zip(axes, value.shape, strict=True)))
    y = layer(x, **roles)
    return y.axes.names, transformer.computation(y, x)(value)


@pytest.mark.parametrize(
    ("padding", "pads"),
    [
        (1, [(1, 1), (1, 1)]),
        ((0, 2), [(0, 2), (0, 2)]),
        ("same", [(0, 1), (1, 1)]),
        ({"H": "causal", "W": "full"}, [(2, 0), (2, 2)]),
        ({"H": "valid", "W": (1, 0)}, [(0, 0), (1, 0)]),
    ],
)
def test_images_are_convolved_biased_and_activated(transformer, padding, pads):
    x, w, b = draw(2, 1, 6, 5, 3), draw(2, 1, 3, 2, 4), draw(4)
    layer = nn.Convolution((3, 2, 4), w, {"H": 2}, padding, {"W": 2}, b, nn.Rectlin())
    names, y = computed(transformer, layer, "NWHC", x[:, 0].T)
    expected = correlate(x, w, [(0, 0), *pads], (1, 2, 1), (1, 1, 2))[:, 0].T
    assert names == tuple("NWHC") and layer.conv.W.axes.names == tuple("CDHWK")
    assert_allclose(y, np.maximum(expected + b, 0), atol=1e-5)


def test_volumes_are_convolved_and_normalised_by_channel_under_other_names(transformer):
    x, w = draw(2, 4, 3, 5, 3), draw(2, 2, 3, 2, 4)
    layer = nn.Convolution((2, 3, 2, 4), w, strides=2, batch_norm=True)
    axes = ["band", "z", "y", "x", "N"]
    with pytest.raises(ng.IncompatibleAxesError, match="has no role for"):
        computed(transformer, layer, axes, x)
    names, y = computed(transformer, layer, axes, x, channel_axes="band", spatial_axes=axes[1:4])
    z, over = correlate(x, w, [(0, 0)] * 3, (2, 2, 2)), (1, 2, 3, 4)
    expected = (z - z.mean(over, keepdims=True)) / np.sqrt(z.var(over, keepdims=True) + 1e-3)
    assert names == tuple(axes) and layer.bias is None
    assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 4), (1, 3, 4), (3, 1, 3, 4)])
def test_absent_axes_count_as_one_and_the_channel_is_appended(transformer, shape):
    x, w = draw(1, 1, 1, 6, 2), draw(1, *(1, 1, *shape)[-4:])
    layer = nn.Convolution(shape, w, padding="same")
    names, y = computed(transformer, layer, ["REC", "N"], x[0, 0, 0], spatial_axes={"W": "REC"})
    expected = correlate(x, w, [(size // 2,) * 2 for size in w.shape[1:4]])
    assert names == ("REC", "N", "C") and list(layer.variables) == ["conv/W"]
    assert_allclose(y, expected[:, 0, 0].transpose(1, 2, 0), atol=1e-5)


def test_groups_convolve_their_own_channels(transformer):
    x, w = draw(4, 1, 1, 5, 2), draw(2, 1, 1, 3, 6)
    _, y = computed(transformer, nn.Convolution((3, 6), w, groups=2), "CDHWN", x)
    halves = zip(np.split(x, 2), np.split(w, 2, -1), strict=True)
    assert_allclose(y, np.vstack([correlate(*half, [(0, 0)] * 3) for half in halves]), atol=1e-5)


def test_a_deconvolution_is_the_transpose_of_a_convolution(transformer):
    x, w, probe = draw(2, 1, 3, 4, 2), draw(3, 1, 3, 2, 2), draw(3, 1, 5, 6, 2)
    layer = nn.Deconvolution((3, 2, 3), w, strides=2, padding=1)
    names, y = computed(transformer, layer, "CHWN", x[:, 0])
    assert names == tuple("CHWN") and layer.conv.W.axes.names == tuple("KDHWC")
    back = correlate(probe, w, [(0, 0), (1, 1), (1, 1)], (1, 2, 2))
    assert_allclose((y * probe[:, 0]).sum((0, 1, 2)), (back * x).sum((0, 1, 2, 3)), rtol=1e-5)


@pytest.mark.parametrize("kind", [nn.Convolution, nn.Deconvolution])
def test_filters_are_scaled_by_their_inputs(kind):
    np.random.seed(0)
    layer = kind((5, 5, 40), nn.KaimingInit())
    layer(ng.placeholder({"C": 8, "H": None, "W": None, "N": None}))
    w = ng.transformers.make_transformer_factory("numpy")().get(layer.conv.W)
    assert_allclose(w.std(), (2 / 200) ** 0.5, rtol=0.03)


def test_pooling(transformer):
    x = draw(4, 5, 6, 2)
    names, y = computed(transformer, nn.Pooling((2, 3), {"W": 3}), "CHWN", x)
    assert names == tuple("CHWN")
    assert_allclose(y, sliding_window_view(x, (2, 3), (1, 2))[:, :, ::3].max((4, 5)), rtol=1e-6)
    _, y = computed(transformer, nn.Pooling((2, 1, 1, 1), 1, {"C": 1}, "avg"), "CHWN", x)
    assert_allclose(y, [x[0], *(x[1:] + x[:-1]) / 2, x[-1]], atol=1e-6)
    names, y = computed(transformer, nn.Pooling((2,), 2), "tN", x[0, 0], spatial_axes="t")
    assert names == ("t", "N")
    assert_allclose(y, x[0, 0].reshape(3, 2, 2).max(1), rtol=1e-6)


@pytest.mark.parametrize("layer", [nn.Convolution((1, 2), 0.0), nn.Pooling((1,))])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("CW", "(?s)needs the batch axis.*ng.rename"),
        ("CN", "needs a spatial axis"),
        ("CWNX", "(?s)no role for.*spatial_axes="),
    ],
)
def test_unusable_axes_are_refused(layer, names, message):
    with pytest.raises(ng.IncompatibleAxesError, match=message):
        layer(ng.placeholder(dict.fromkeys(names, 2)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: nn.Convolution((3,), 0.0), "filter_shape is"),
        (lambda x: nn.Convolution((3, 2), 0.0, strides={"w": 2}), "did you mean 'W'"),
        (lambda x: nn.Convolution((3, 2), 0.0, padding="sam")(x), "same"),
        (lambda x: nn.Convolution((3, 2), 0.0, bias_init=0.0, batch_norm=True), "both bias_init"),
        (lambda x: nn.Convolution((3, 2), 0.0, groups=2)(x), "cannot divide C=3"),
        (lambda x: nn.Convolution((3, 2), 0.0)(x, channel_axes="W"), "an axis of its own"),
        (lambda x: nn.Pooling((2,), pool_type="min"), "'max' or 'avg'"),
        (lambda x: nn.Pooling((1,) * 5), "the last 1 to 4"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build(ng.placeholder({"C": 3, "W": 5, "N": 2}))
