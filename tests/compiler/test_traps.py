"""Mistakes that tensor compilers are known for. The expected values are NumPy's, or written out."""

import numpy as np
import pytest

import ngraph_ir as ng

NAN, INF = np.nan, np.inf
SPECIAL = [0.0, -0.0, 1.5, -3, INF, -INF, NAN, 3e38, 1e-45]


def run(transformer, function, *arrays):
    inputs = [ng.placeholder(dict(zip("AB", x.shape, strict=False)), x.dtype) for x in arrays]
    return transformer.computation(function(*inputs), *inputs)(*arrays)


def assert_same_bits(actual, expected):
    """Any NaN is as good as another."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(*(np.signbit(x[x == x]) for x in (actual, expected)))


def test_identities_that_are_false_for_floats(transformer):
    def tempting(x, lib=ng):
        one_sided = [x * 0, x + 0, 0 - x, 0 / x, x * 4 / 4, x / 4 * 4, (x + 1) - 1, 1 / (1 / x)]
        return [*one_sided, x - x, x / x, x + -x, lib.sqrt(x * x), lib.square(lib.sqrt(x))]

    x = np.float32(SPECIAL)
    with np.errstate(all="ignore"):
        for pair in zip(run(transformer, tempting, x), tempting(x, np), strict=True):
            assert_same_bits(*pair)
    same, not_less = run(transformer, lambda x: [ng.equal(x, x), ng.logical_not(x < x)], x)
    assert (same.tolist(), not_less.all()) == ((x == x).tolist(), True)


@pytest.mark.parametrize("dtype", ["i1", "i4", "u8"])
def test_identities_that_are_false_when_integers_overflow(transformer, dtype):
    def tempting(x):
        return [x * 2 // 2, x + 1 > x, abs(x) >= 0, x * x >= 0, x * 3 % 3, x - 1 < x]

    x = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 7], dtype)
    np.testing.assert_equal(list(run(transformer, tempting, x)), tempting(x))


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8"])
def test_integer_division_raises_no_signal(transformer, dtype):
    def divisions(x, y):
        return [x // y, x % y, x // 0, x % 0, x // -1, x % -1]

    lowest = np.iinfo(dtype).min
    x, y = np.array([[lowest, lowest, 7, -7, 0], [-1, 0, 0, 2, 0]], dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_equal(list(run(transformer, divisions, x, y)), divisions(x, y))


def test_nan_survives_comparisons_in_every_position(transformer):
    def selections(x):
        reduced = [ng.max(x, "B"), ng.min(x, "A"), ng.sort(x, "B")[:, -1], ng.top_k(x, "B", 1)[0]]
        mapped = [ng.relu(x), ng.maximum(x, 0), ng.minimum(0, x), ng.clip(x, -1, 1)]
        return reduced, mapped, ng.argmin(x, "B"), ng.pool(x, {"B": 5})

    is_nan = np.eye(35, dtype=bool)
    x = np.where(is_nan, NAN, np.random.default_rng(0).normal(size=(35, 35))).astype("f4")
    reduced, mapped, position, pooled = run(transformer, selections, x)
    assert all(np.isnan(each).all() for each in reduced)
    assert all((np.isnan(each) == is_nan).all() for each in mapped)
    assert position.tolist() == list(range(35))
    assert (np.isnan(pooled) == is_nan.reshape(35, 7, 5).any(2)).all()


def test_softmax_of_a_fully_masked_row(transformer):
    """With -inf it is NaN, as 0 / 0 is, and with a finite mask uniform. No other row suffers."""
    x = np.float32([[-INF, -INF], [0, -INF], [-3e38, -3e38]])
    weights, total = run(transformer, lambda x: [ng.softmax(x, "B"), ng.logsumexp(x, "B")], x)
    np.testing.assert_array_equal(weights, [[NAN, NAN], [1, 0], [0.5, 0.5]])
    np.testing.assert_array_equal(total, np.float32([-INF, 0, -3e38]))


def test_the_untaken_side_of_where(transformer):
    """Its value and its error stay out; only an infinite slope before it makes 0 * inf."""

    def gradients(x, y):
        return [
            ng.where(x > 0, x, y),
            ng.deriv(ng.sum(ng.where(x > 0, x * x, y)), x),
            ng.deriv(ng.where(x > 0, x, 0), x, y),
            ng.deriv(ng.sum(ng.where(x > 0, ng.log(ng.where(x > 0, x, 1)), 0)), x),
            ng.deriv(ng.sum(ng.where(x > 0, ng.log(x), 0)), x),
        ]

    actual = run(transformer, gradients, np.float32([2, 0]), np.float32([NAN, INF]))
    np.testing.assert_array_equal(actual, [[2, INF], [4, 0], [NAN, 0], [0.5, 0], [0.5, 0]])


def test_variance_around_a_large_mean(transformer):
    x = (np.random.default_rng(0).normal(size=(3000, 3)) + 1e4).astype("f4")
    actual = run(transformer, lambda x: [ng.variance(x, "A"), ng.variance(x, ["A", "B"])], x)
    for value, axis in zip(actual, (0, None), strict=True):
        np.testing.assert_allclose(value, x.astype("f8").var(axis), rtol=2e-5)


def test_an_input_that_is_also_an_output_or_is_fed_twice(transformer):
    x, y = (ng.placeholder({"A": 40}) for _ in range(2))
    overwritten = ng.sequential([ng.assign(y, ng.flip(x, "A")), y - x])
    values = np.arange(40, dtype="f4")
    first, second, difference = transformer.computation([x, x, overwritten], x, y)(values, values)
    assert not (np.shares_memory(first, values) or np.shares_memory(first, second))
    np.testing.assert_array_equal([values, first, second], [np.arange(40)] * 3)
    np.testing.assert_array_equal(difference, values[::-1] - values)


@pytest.mark.parametrize("length", [3, 130])
def test_an_update_that_reads_its_own_transpose(transformer, length):
    start = np.random.default_rng(0).integers(-3, 4, (length, length)).astype("f4")
    w, v = (ng.variable({"A": length, "B": length}, initial_value=start) for _ in range(2))
    square = ng.dot(ng.rename(v, {"B": "K"}), ng.rename(v, {"B": "K", "A": "B"}))
    updates = [ng.assign(w, w - 2 * ng.rename(w, {"A": "B", "B": "A"})), ng.assign(v, v + square)]
    transformer.computation(updates)()
    np.testing.assert_array_equal(transformer.get(w), start - 2 * start.T)
    np.testing.assert_array_equal(transformer.get(v), start + start @ start.T)


@pytest.mark.slow
def test_a_sum_of_a_hundred_million_float32_values():
    x = np.full(10**8, 0.1, "f4")
    transformer = ng.transformers.make_transformer_factory("cpu")()
    totals = run(transformer, lambda x: [ng.sum(x), ng.mean(x), ng.dot(x, x)], x)
    np.testing.assert_allclose(totals, [1e7, 0.1, 1e6], rtol=2e-6)


@pytest.mark.slow
def test_a_tensor_of_more_than_two_billion_elements():
    """Its zero pages are only read, so they take no memory."""
    x = np.zeros((2**16 + 1, 2**15), "i1")
    x[0, 0], x[-1, 5], x[-1, -1] = 1, 2, 4

    def readers(x):
        flat = ng.merge_axes(x, ["A", "B"], "all")
        far = ng.constant([x.axes.size - 1, 2**31 + 5], {"I": 2}, "i8")
        rows = ng.take(x, "A", ng.constant([2**16], {"I": 1}, "i4"))
        return [ng.sum(flat), ng.max(x, "B"), x[:, 5], rows, ng.take(flat, "all", far)]

    transformer = ng.transformers.make_transformer_factory("cpu")()
    total, largest, column, rows, far = run(transformer, readers, x)
    assert (total, largest[0], largest[-1], largest.sum(), far.tolist()) == (7, 1, 4, 5, [4, 2])
    np.testing.assert_equal([column, rows], [x[:, 5], x[-1:]])
