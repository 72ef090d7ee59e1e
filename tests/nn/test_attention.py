"""Attention against NumPy, and its cache against attention without one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ngraph_ir as ng
from ngraph_ir import nn

from .support import draw, log_softmax

X = draw(2, 5, 6)
REAL = np.array([[1, 1, 1, 0, 1], [0, 0, 1, 1, 1]])


def attention(**options):
    np.random.seed(0)
    return nn.MultiHeadAttention(2, bias_init=nn.GaussianInit(std=1), **options)


def attend(transformer, layer, x, memory, seen):
    """`seen` is (N, query, key)."""
    w = {path: transformer.get(variable) for path, variable in layer.variables.items()}
    q, k, v = (
        np.einsum("hsf,ntf->nths", w[f"{role}/linear/W"], source) + w[f"{role}/bias/W"]
        for role, source in [("query", x), ("key", memory), ("value", memory)]
    )
    scores = np.einsum("nqhs,nkhs->hnqk", q, k) / np.sqrt(q.shape[-1])
    weights = np.exp(log_softmax(np.where(seen, scores, -1e30), -1)) * seen
    mixed = np.einsum("hnqk,nkhs->nqhs", weights, v)
    return np.einsum("fhs,nqhs->nqf", w["output/linear/W"], mixed) + w["output/bias/W"]


@pytest.mark.parametrize("causal", [False, True])
def test_self_attention_with_and_without_padding(transformer, causal):
    x = ng.placeholder({"N": None, "REC": None, "F": 6})
    mask, layer = ng.placeholder(x.axes[:2], bool), attention(causal=causal)
    results = [layer(x), layer(x, mask=mask)]
    assert results[0].axes == x.axes
    results.append(ng.deriv(ng.sum(results[1], out_axes=()), x))
    plain, padded, gradient = transformer.computation(results, x, mask)(X, REAL)
    seen = np.tri(5) if causal else np.ones((5, 5))
    assert_allclose(plain, attend(transformer, layer, X, X, seen), atol=1e-5)
    assert_allclose(padded, attend(transformer, layer, X, X, seen * REAL[:, None]), atol=1e-5)
    assert np.isfinite(gradient).all()


def test_cross_attention_along_a_named_axis_with_other_lengths_and_features(transformer):
    x, memory = ng.placeholder({"N": 2, "T": 3, "F": 4}), ng.placeholder({"N": 2, "T": 5, "G": 6})
    layer = attention(head_size=7, axis="T")
    y = layer(x, memory, ng.constant(REAL, memory.axes[:2]))
    assert (y.axes, y.axes.lengths) == (x.axes, x.axes.lengths)
    computed = transformer.computation(y, x, memory)(draw(2, 3, 4), X)
    expected = attend(transformer, layer, draw(2, 3, 4), X, REAL[:, None])
    assert_allclose(computed, expected, atol=1e-5)


def test_a_cache_gives_the_uncached_results_for_a_padded_prompt_and_then_single_steps(transformer):
    layer, cache, position = attention(causal=True), nn.KeyValueCache(5), ng.placeholder((), int)
    chunk, one = (ng.placeholder({"N": None, **time, "F": 6}) for time in ({"REC": None}, {}))
    mask = ng.placeholder(chunk.axes[:2])
    many = layer(chunk, mask=mask, cache=cache, position=position)
    many = transformer.computation(many, chunk, mask, position)
    single = transformer.computation(layer(one, cache=cache, position=position), one, position)
    expected = attend(transformer, layer, X, X, np.tri(5) * REAL[:, None])
    # The second round must not see what the first left behind.
    for _ in range(2):
        parts = [many(X[:, at : at + 2], REAL[:, at : at + 2], at) for at in (0, 2)]
        parts.append(single(X[:, 4], 4)[:, None])
        assert_allclose(np.concatenate(parts, 1), expected, atol=1e-5)
    with pytest.raises(ng.OutOfRangeError, match="index 5 is out of range for axis key=5"):
        many(X[:, :2], REAL[:, :2], 4)
    with pytest.raises(ng.OutOfRangeError, match="index -1 is out of range"):
        single(X[:, 0], -1)


def test_each_sample_may_stand_at_its_own_position(transformer):
    layer, cache = attention(), nn.KeyValueCache(8)
    x, position = ng.placeholder({"N": 2, "REC": 2, "F": 6}), ng.placeholder({"N": 2}, int)
    run = transformer.computation(layer(x, cache=cache, position=position), x, position)
    run(X[:, :2], [0, 0])
    computed = run([X[0, 2:4], X[1, 1:3]], [2, 1])
    expected = attend(transformer, layer, X, X, np.arange(5) < np.array([4, 3])[:, None, None])
    assert_allclose(computed, [expected[0, 2:4], expected[1, 1:3]], atol=1e-5)


def test_weights_are_dropped_only_in_training(transformer):
    x, layer = ng.constant(X, {"N": 2, "REC": 5, "F": 6}), attention(keep=0.5)
    with nn.Layer.inference_mode_on():
        inferred = layer(x)
    trained, inferred = transformer.computation([layer(x), inferred])()
    assert_allclose(inferred, attend(transformer, layer, X, X, 1), atol=1e-5)
    assert not np.allclose(trained, inferred, atol=0.1)


def share_a_cache(x):
    cache = nn.KeyValueCache(5)
    return [attention()(x, cache=cache, position=0) for _ in range(2)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: nn.MultiHeadAttention(4)(x), r"cannot divide \[F=6\] among 4 heads"),
        (lambda x: attention(axis="T")(x), "needs an axis 'T'"),
        (lambda x: attention()(x, mask=x), "may only have the axes"),
        (lambda x: attention()(x, position=0), "a cache together with a position"),
        (lambda x: attention()(x, cache=nn.KeyValueCache(5), position=x), "a position is a scalar"),
        (share_a_cache, "one cache for each"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build(ng.placeholder({"N": 2, "REC": 5, "F": 6}))


def with_gradients(transformer, layer, y, counted, *inputs):
    """The results where `counted`, and the gradients of a loss on those."""
    y = ng.where(ng.constant(counted, y.axes[:2]), y, 0)
    cost = ng.sum(ng.square(ng.cast(y, "float32")), out_axes=())
    gradients = ng.deriv(cost, [*inputs, *layer.variables.values()])
    return transformer.computation([y, *gradients], *inputs)


def assert_unmoved(run, clean, hidden, junk=(np.nan, np.inf, -np.inf, 1e30, 3e38)):
    expected = run(clean)
    for value in junk:
        for got, wanted in zip(run(np.where(hidden, value, clean)), expected, strict=True):
            assert np.isfinite(got).all()
            assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("causal", [False, True])
def test_padding_reaches_no_result_and_no_gradient(transformer, causal):
    x, layer = ng.placeholder({"N": 2, "REC": 5, "F": 6}), attention(causal=causal)
    y = layer(x, mask=ng.constant(REAL, x.axes[:2]))
    assert_unmoved(with_gradients(transformer, layer, y, REAL, x), X, REAL[..., None] == 0)


def test_a_memory_that_is_all_padding_reaches_nothing(transformer):
    memory, layer = ng.placeholder({"N": 2, "REC": 5, "F": 6}), attention()
    real = REAL * [[1], [0]]
    y = layer(ng.constant(X, memory.axes), memory, ng.constant(real, memory.axes[:2]))
    run = with_gradients(transformer, layer, y, np.ones((2, 5)), memory)
    assert_unmoved(run, X, real[..., None] == 0)


@pytest.mark.parametrize(("dtype", "overflowing"), [("float32", []), ("float16", [65000])])
def test_the_future_reaches_nothing_but_a_seen_nan_shows(transformer, dtype, overflowing):
    x, layer = ng.placeholder({"N": 2, "REC": 5, "F": 6}, dtype), attention(causal=True, init=0.3)
    y, times = layer(x), np.tile(np.arange(5), (2, 1))
    run = with_gradients(transformer, layer, y, times < 3, x)
    assert_unmoved(run, X / 4, times[..., None] == 3, [np.nan, np.inf, *overflowing])
    spoilt = transformer.computation(y, x)(np.where(times[..., None] == 3, np.inf, X))
    assert (np.isnan(spoilt) == (times >= 3)[..., None]).all()


@pytest.mark.parametrize("steps", [{}, {"REC": 2}], ids=["one", "several"])
def test_stale_rows_of_a_cache_reach_nothing(transformer, steps):
    layer, cache = attention(causal=True), nn.KeyValueCache(6)
    x, position = ng.placeholder({**steps, "F": 6}), ng.placeholder((), int)
    y = layer(x, cache=cache, position=position)
    run = transformer.computation([y, ng.deriv(ng.sum(y, out_axes=()), x)], x, position)
    parts, stride = X[0, :4].reshape(-1, *x.axes.lengths), steps.get("REC", 1)

    def request():
        return [run(part, at * stride) for at, part in enumerate(parts)]

    expected = request()
    run(np.full(x.axes.lengths, np.inf), 2)
    assert np.isnan(run(parts[0], 4)[0]).all()
    assert_allclose(request(), expected, equal_nan=False)
    transformer.set(cache.keys, np.nan), transformer.set(cache.values, np.inf)
    assert_allclose(request(), expected, equal_nan=False)


@pytest.mark.parametrize("position", [-1, 4, 2**32, 0.5])
def test_a_python_position_outside_the_cache_is_refused(transformer, position):
    x = ng.constant(X, {"N": 2, "REC": 5, "F": 6})
    with pytest.raises(ng.OutOfRangeError):
        transformer.computation(attention()(x, cache=nn.KeyValueCache(8), position=position))()


@pytest.mark.parametrize("causal", [False, True])
def test_float16_scores_are_scaled_before_they_are_rounded(transformer, causal):
    eye, values = np.eye(64), (50 * draw(1, 4, 64)).astype(np.float16)
    init = {"query": eye[None], "key": eye[None], "value": eye[None], "output": eye[:, None]}
    x = ng.constant(values, {"N": 1, "REC": 4, "F": 64}, np.float16)
    y = transformer.computation(nn.MultiHeadAttention(1, init=init, causal=causal)(x))()
    assert y.dtype == np.float16
    np.testing.assert_array_equal(y, values)


def test_a_huge_later_value_reaches_no_earlier_gradient(transformer):
    x, values = ng.placeholder({"REC": 4, "F": 4}), np.random.default_rng(0).normal(size=(4, 4))
    y = nn.MultiHeadAttention(2, causal=True)(x)[:2]
    slope = transformer.computation(ng.deriv(ng.sum(y * y, out_axes=()), x), x)
    np.testing.assert_allclose(slope(values * [[1], [1], [1], [1e30]]), slope(values), atol=1e-6)
