"""A float32 sum keeps its accuracy however long it is, and whichever op makes it."""

import numpy as np
import pytest
import scipy.sparse
from fuzz.guards import Guards

import ngraph_ir as ng

# Added one after another in float32, so many tenths are 1e-4 too large.
TERMS, TENTH = 20_000, float(np.float32(0.1))


def assert_accurate(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-6)


@pytest.mark.parametrize("features", [1, 3, 37])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_sparse_products(transformer, is_transposed, features):
    shares = np.tile([1, 0.001, 0.5, 0], 5)
    is_stored = np.random.default_rng(0).random((20, TERMS)) < shares[:, None]
    matrix = scipy.sparse.csr_array(np.float32(is_stored.T if is_transposed else is_stored))
    axes = ng.make_axes({"kept": 20, "summed": TERMS})
    s = ng.sparse_placeholder(axes[::-1] if is_transposed else axes)
    x, row = ng.placeholder({"summed": TERMS, "F": features}), TENTH * 2.0 ** np.arange(features)
    result = transformer.computation(ng.dot(s, x), s, x)(matrix, np.tile(row, (TERMS, 1)))
    assert_accurate(result, np.outer(is_stored.sum(1), row))


@pytest.mark.parametrize("rows", [3, 100_000])
def test_scattered_sums_and_the_gradients_of_look_ups(transformer, rows):
    at, table = ng.placeholder({"N": TERMS}, np.int32), ng.placeholder({"V": rows, "F": 2})
    added = ng.scatter_add(ng.constant(TENTH, at.axes), table.axes[0], at)
    slope = ng.deriv(ng.sum(TENTH * ng.take(table, "V", at), out_axes=()), table)
    indices = np.where(np.arange(TERMS) % 100, 1, np.arange(TERMS) % rows)
    expected = TENTH * np.bincount(indices, minlength=rows)
    added, slope = transformer.computation([added, slope], at, table)(indices, 0)
    assert_accurate(added, expected)
    assert_accurate(slope[:, 1], expected)


def test_a_product_of_constants(transformer):
    tenths, ones = (
        ng.constant(TENTH, {"K": 50 * TERMS}),
        ng.constant(np.ones(50 * TERMS), {"K": 50 * TERMS}),
    )
    assert_accurate(transformer.computation(ng.dot(tenths, ones))(), 50 * TERMS * TENTH)


STEPS = {
    "of a weight": lambda w: lambda h, x: (h + w * x, None),
    "of a weight in a branch": lambda w: (
        lambda h, x: (ng.cond(x > 0, lambda: h + w * x, lambda: h), None)
    ),
}


@pytest.mark.parametrize("kind", STEPS)
def test_the_gradients_of_a_scan(transformer, kind):
    w, x = ng.placeholder(()), ng.placeholder({"T": TERMS // 10})
    last, _ = ng.scan(STEPS[kind](w), 0.0, x, "T")
    assert_accurate(transformer.computation(ng.deriv(last, w), w, x)(1, TENTH), TENTH * x.axes.size)


@pytest.mark.parametrize("length", [TERMS // 10, None])
def test_the_gradient_of_the_start_of_a_running_total(transformer, length):
    w, x = ng.placeholder(()), ng.placeholder({"T": length})
    _, ys = ng.scan(lambda total, x: (total + x, total * TENTH), w, x, "T")
    slope = transformer.computation(ng.deriv(ng.sum(ys), w), w, x)(1, np.zeros(TERMS // 10))
    assert_accurate(slope, TENTH * TERMS / 10)


def test_the_gradient_of_a_weight_that_nested_scans_carry(transformer):
    w, x = ng.placeholder(()), ng.placeholder({"A": TERMS // 10, "T": 1})
    _, ys = ng.scan(lambda w, row: ng.scan(lambda w, x: (w, w * x), w, row, "T"), w, x, "A")
    slope = transformer.computation(ng.deriv(ng.sum(ys), w), w, x)(1, TENTH)
    assert_accurate(slope, TENTH * x.axes.size)


def test_the_gradient_of_a_carry_that_never_changes(transformer):
    w, x = ng.placeholder(()), ng.placeholder({"T": TERMS // 10})
    (last, _), _ = ng.scan(lambda c, x: ((c[0] + c[1] * x, c[1]), None), (0.0, w), x, "T")
    assert_accurate(transformer.computation(ng.deriv(last, w), w, x)(1, TENTH), TENTH * x.axes.size)


@pytest.mark.parametrize("finish", [ng.negative, ng.tanh])
@pytest.mark.parametrize("columns", [257, None])
def test_a_long_float16_product_is_rounded_from_its_float64_total(columns, finish):
    x = ng.placeholder({"b": 8, "c": columns}, "float16")
    weights = ng.constant(np.full((257, 8), 2**-11), {"c": 257, "b": 8}, "float16")
    run = ng.transformers.make_transformer().computation(finish(ng.dot(x, weights)), x)
    expected = getattr(np, finish.__name__)(257 / 512)
    assert run(np.full((8, 257), 0.5, np.float16)) == np.float16(expected)


STATISTICS = {
    "mean": (ng.mean, np.mean, 1e38),
    "variance": (ng.variance, np.var, 1e19),
    "norm": (lambda x, over: ng.L2_norm(x, over, eps=0), np.linalg.norm, 1e35),
}


@pytest.mark.parametrize("over", ["A", "B"])
@pytest.mark.parametrize("kind", STATISTICS)
def test_a_statistic_that_fits_is_right_though_its_sum_does_not(transformer, kind, over):
    statistic, oracle, large = STATISTICS[kind]
    x = ng.placeholder({"A": 70, "B": 300})
    run = transformer.computation(statistic(x, over), x)
    unit = np.random.default_rng(0).uniform(0.1, 3, x.axes.lengths)
    for scale in large, 1, 1 / large if kind == "norm" else 20 / large:
        values = np.float32(unit * scale)
        assert_accurate(run(values), oracle(np.float64(values), axis="AB".index(over)))


def test_a_variance_that_fits_is_right_though_one_square_does_not(transformer):
    x, values = ng.placeholder({"F": 1000}), np.float32([1e20] + [0] * 999)
    assert_accurate(transformer.computation(ng.variance(x), x)(values), np.var(np.float64(values)))


def test_the_gradient_of_a_large_norm(transformer):
    x = ng.placeholder({"F": 2})
    assert_accurate(
        transformer.computation(ng.deriv(ng.L2_norm(x), x), x)([3e30, 4e30]), [0.6, 0.8]
    )


def test_no_terms_leave_a_table_without_rows_alone():
    table, at = ng.placeholder({"V": None, "F": None}), ng.placeholder({"N": None}, "int32")
    rows = ng.take(table, "V", at)
    with Guards(at_end=True).installed():
        cpu = ng.transformers.make_transformer_factory("cpu")()
        run = cpu.computation(ng.deriv(rows, table, rows), table, at)
        assert run(np.ones((0, 3)), []).shape == (0, 3)
