"""Grouped heads, rotary positions and windows, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ngraph_ir as ng
from ngraph_ir import nn

from .support import draw, log_softmax
from .test_attention import assert_unmoved, with_gradients

X = draw(2, 7, 6)
REAL = np.array([[1, 1, 1, 0, 1, 1, 1], [0, 0, 1, 1, 1, 1, 0]])
ALL = {"kv_heads": 2, "rotary": True, "window": 3, "causal": True}


def attention(**options):
    np.random.seed(0)
    return nn.MultiHeadAttention(6, 4, bias_init=nn.GaussianInit(std=1), **options)


def rotated(x, at, base=10000, interleaved=False, size=None):
    """Each pair as a complex number. `at` broadcasts against all but the last dimension."""
    size, y = size or x.shape[-1], x.copy()
    half = size // 2
    a, b = (np.s_[0:size:2], np.s_[1:size:2]) if interleaved else (np.s_[:half], np.s_[half:size])
    turns = np.exp(1j * at[..., None] * float(base) ** (-2 * np.arange(half) / size))
    turned = (x[..., a] + 1j * x[..., b]) * turns
    y[..., a], y[..., b] = turned.real, turned.imag
    return y


def attend(transformer, layer, x, memory=None, real=None):
    memory = x if memory is None else memory
    w = {path: transformer.get(variable) for path, variable in layer.variables.items()}
    q, k, v = (
        np.einsum("hsf,ntf->nhts", w[f"{role}/linear/W"], source) + w[f"{role}/bias/W"][:, None]
        for role, source in [("query", x), ("key", memory), ("value", memory)]
    )
    k, v = (each.repeat(q.shape[1] // each.shape[1], 1) for each in (k, v))
    if layer.rotary:
        q, k = (rotated(each, np.arange(each.shape[2])) for each in (q, k))
    distance = np.subtract.outer(np.arange(x.shape[1]), np.arange(memory.shape[1]))
    seen = (abs(distance) < (layer.window or np.inf)) & ((distance >= 0) | (not layer.causal))
    seen = seen if real is None else seen * real[:, None, None]
    weights = np.exp(log_softmax(np.where(seen, q @ k.mT / 2, -1e30), -1)) * seen
    return np.einsum("fhs,nhqs->nqf", w["output/linear/W"], weights @ v) + w["output/bias/W"]


@pytest.mark.parametrize(
    "options", [{"kv_heads": 1, "rotary": True}, {"kv_heads": 6, "window": 2}, ALL], ids=str
)
def test_values_and_slopes_at_free_lengths(transformer, options):
    x, layer = ng.placeholder({"N": None, "REC": None, "F": 6}), attention(**options)
    y = layer(x)
    assert y.axes == x.axes
    run = transformer.computation([y, ng.deriv(ng.sum(y * y, out_axes=()), x)], x)
    for values in X, draw(3, 4, 6):
        computed, slope = run(values)
        assert_allclose(computed, attend(transformer, layer, values), atol=1e-5)
        step = 1e-6 * np.cos(values)
        up, down = ((attend(transformer, layer, values + s) ** 2).sum() for s in (step, -step))
        assert_allclose((slope * step).sum(), (up - down) / 2, 1e-3)


def test_a_padded_memory_of_another_length(transformer):
    x, memory = ng.placeholder({"N": 2, "T": 5, "F": 3}), ng.placeholder({"N": 2, "T": 7, "G": 6})
    layer = attention(kv_heads=ng.make_axis(3, "shared"), rotary=True, window=2, axis="T")
    run = transformer.computation(layer(x, memory, ng.constant(REAL, memory.axes[:2])), x, memory)
    expected = attend(transformer, layer, draw(2, 5, 3), X, REAL)
    assert_allclose(run(draw(2, 5, 3), X), expected, atol=1e-5)


def test_a_cache_holds_only_the_shared_heads(transformer):
    layer, cache, at = attention(**ALL), nn.KeyValueCache(70), ng.placeholder({"N": 2}, int)
    chunk, one = (ng.placeholder({"N": 2, **time, "F": 6}) for time in ({"REC": None}, {}))
    mask = ng.placeholder(chunk.axes[:2])
    many = transformer.computation(layer(chunk, None, mask, cache, at), chunk, mask, at)
    single = transformer.computation(layer(one, cache=cache, position=at), one, at)
    assert cache.keys.axes.lengths == cache.values.axes.lengths == (2, 70, 2, 4)
    expected = attend(transformer, layer, X, real=REAL)
    assert_allclose(many(X[:, :5], REAL[:, :5], [0, 0]), expected[:, :5], atol=1e-5)
    for steps in [5, 3], [6, 4]:
        assert_allclose(single(X[[0, 1], steps], steps), expected[[0, 1], steps], atol=1e-5)


def test_what_has_left_the_window_reaches_nothing(transformer):
    x, layer = ng.placeholder({"N": 2, "REC": 7, "F": 6}), attention(**ALL)
    times = np.tile(np.arange(7), (2, 1))
    run = with_gradients(transformer, layer, layer(x), times >= 4, x)
    assert_unmoved(run, X / 4, times[..., None] == 1)


@pytest.mark.parametrize("options", [{"base": 50}, {"interleaved": True, "size": 4}], ids=str)
def test_rotary_is_exact_at_far_positions(transformer, options):
    x, at = ng.constant(X, {"N": 2, "REC": 7, "F": 6}), REAL * 3_000_001 + np.arange(7)
    y = nn.Rotary(**options)(x, "F", ng.constant(at, x.axes[:2], int))
    assert y.axes == x.axes
    assert_allclose(transformer.computation(y)(), rotated(X, at, **options), atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: attention(kv_heads=4)(x), "cannot divide 6 heads among 4 kv_heads"),
        (lambda x: attention(kv_heads=0)(x), "among 0 kv_heads"),
        (lambda x: attention(window=0), "at least 1 position"),
        (lambda x: attention(rotary=1e5), r"a bool or an nn.Rotary\(base\)"),
        (lambda x: nn.MultiHeadAttention(2, rotary=True)(x), "cannot make pairs of 3"),
        (lambda x: nn.Rotary(size=8)(x, "F"), "cannot make pairs of 8"),
        (lambda x: nn.Rotary()(x, "F", x), "may only have the axes"),
        (lambda x: nn.Rotary(0), "must be positive"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build(ng.placeholder({"N": 2, "REC": 5, "F": 6}))
