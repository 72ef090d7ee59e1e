"""A gradient that a choice cuts off is exactly zero, and norms and logsumexp stay finite."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import shaped as ns

POINTS = [0, -1, np.nan, 0.5, 3]


def shared(p):
    log = ng.log(p)
    return ng.where(p > 1, log, 0) + ng.where((p > 0) & (p <= 1), log * log, 0)


def renamed(p):
    return ng.rename(
        ng.where(ng.rename(p > 0, {"K": "J"}), ng.rename(p**0.5, {"K": "J"}), 0), {"J": "K"}
    )


def positional(p):
    column = ng.expand_dims(ng.log(p), ng.make_axis(1, "one"), 1)
    grid = ng.broadcast(p, p.axes + ng.make_axis(2, "two"))
    product = ns.multiply(column, grid)
    return ng.cast_axes(ns.reduce_sum(ng.where(ns.greater(grid, 0), product, 0), 1), p.axes)


# Each has its first and second derivative where p > 0, and is constant elsewhere.
FORMULAS = {
    "entropy": (
        lambda p: ng.where(p > 0, p * ng.log(p), 0),
        lambda p: (np.log(p) + 1, 1 / p),
    ),
    "other side": (lambda p: ng.where(~(p > 0), 7, 1 / p), lambda p: (-(p**-2), 2 * p**-3)),
    "nested": (
        lambda p: ng.where(p > 0, ng.where(p < 1, ng.sqrt(p), ng.log(p)) * p, 0),
        lambda p: np.where(p < 1, [1.5 * p**0.5, 0.75 * p**-0.5], [np.log(p) + 1, 1 / p]),
    ),
    "shared": (
        shared,
        lambda p: np.where(
            p > 1, [1 / p, -(p**-2)], [2 * np.log(p) / p, (2 - 2 * np.log(p)) / p**2]
        ),
    ),
    "renamed": (renamed, lambda p: (0.5 * p**-0.5, -0.25 * p**-1.5)),
    "cast and named": (
        lambda p: ng.where(p > 0, ng.value_of(ng.cast(ng.log(p), "float64")), 0),
        lambda p: (1 / p, -(p**-2)),
    ),
    "broadcast": (
        lambda p: ng.sum(ng.where(ng.constant([1, 2, 0], {"M": 3}) * p > 0, ng.log(p), 0), "M"),
        lambda p: (2 / p, -2 * p**-2),
    ),
    "summed": (
        lambda p: ng.where(p > 0, ng.sum(ng.log(p * ng.constant([1, 2], {"M": 2})), "M"), 0),
        lambda p: (2 / p, -2 * p**-2),
    ),
    "positional": (positional, lambda p: (2 * np.log(p) + 2, 2 / p)),
    "clipped": (lambda p: ng.clip(ng.log(p), -9, 9), lambda p: (1 / p, -(p**-2))),
}


@pytest.mark.parametrize(("formula", "slopes"), FORMULAS.values(), ids=FORMULAS)
def test_the_untaken_side_adds_nothing_to_any_derivative(transformer, formula, slopes):
    p = ng.placeholder({"K": len(POINTS)})
    y = formula(p)
    first = ng.deriv(ng.sum(y), p)
    results = [first, ng.deriv(ng.sum(first), p), ng.jvp(y, p, 1)]
    actual = np.array(transformer.computation(results, p)(POINTS))
    assert not actual[:, :3].any()
    np.testing.assert_allclose(
        actual[:, 3:], np.array(slopes(np.array(POINTS[3:])))[[0, 1, 0]], 1e-5
    )


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_missing_targets_do_not_reach_a_weight(transformer, dtype):
    w, t = ng.variable((), dtype, 2), ng.placeholder({"N": 3}, dtype)
    cost = ng.sum(ng.where(ng.isnan(t), 0, (w * t - t) ** 2), "N")
    assert transformer.computation(ng.deriv(cost, w), t)([1, np.nan, 2]) == 10


def test_the_untaken_side_in_a_loop(transformer):
    p = ng.placeholder({"K": 3})
    y, _ = ng.scan(lambda c, v: (c + ng.where(v > 0, v * ng.log(v), 0), None), 0, p, "K")
    assert transformer.computation(ng.deriv(y, p), p)([0, np.nan, 1]).tolist() == [0, 0, 1]


def test_the_taken_side_keeps_its_infinite_slope(transformer):
    p = ng.placeholder(())
    assert transformer.computation(ng.deriv(ng.where(p >= 0, ng.sqrt(p), 0), p), p)(0) == np.inf


NORMS = {
    "L2_norm": lambda x: ng.L2_norm(x),
    "without eps": lambda x: ng.L2_norm(x, eps=0),
    "squares": lambda x: ng.sqrt(ng.sum(ng.square(x))),
    "product": lambda x: ng.sqrt(ng.sum(x * x)),
    "powers": lambda x: ng.sum(x**2) ** 0.5,
    "dot": lambda x: ng.sqrt(ng.dot(x, x, "F")),
    "parts": lambda x: ng.sqrt(x[:, 0] ** 2 + x[:, 1] ** 2),
    "mean": lambda x: ng.sqrt(ng.mean(x**2)) * 2**0.5,
    "variance": lambda x: ng.sqrt(ng.variance(ng.concat_along_axis([x, -x], "F"))) * 2**0.5,
}


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_a_norm_has_the_slope_zero_at_zero(transformer, norm):
    x = ng.placeholder({"N": 2, "F": 2})
    slope = transformer.computation(ng.deriv(ng.sum(norm(x), "N"), x), x)([[3, 4], [0, 0]])
    np.testing.assert_allclose(slope, [[0.6, 0.8], [0, 0]], 1e-6)


def test_an_impossible_state_adds_nothing_to_the_derivatives_of_logsumexp(transformer):
    score = ng.placeholder({"before": 2})
    moves = ng.constant([[0, -np.inf], [0, -np.inf]], {"before": 2, "after": 2})
    total = ng.logsumexp(ng.logsumexp(score + moves, "before"), "after")
    first = ng.deriv(total, score)
    run = transformer.computation([first, ng.deriv(first[0], score)], score)
    np.testing.assert_allclose(run(np.log([1, 3])), [[0.25, 0.75], [3 / 16, -3 / 16]], 1e-5)
    assert not np.any(run([-np.inf, -np.inf]))


def test_a_gradient_that_a_temporary_would_drop_is_refused():
    def through_scratch(x, pass_on=lambda x: x):
        scratch = ng.temporary(x.axes)
        return ng.sum(x * ng.sequential([ng.set_item(scratch, 0, pass_on(x[1])), scratch]))

    def in_python_s_order(x):
        scratch = ng.temporary(x.axes)
        ng.assign(scratch, 2 * x)
        return ng.sum(scratch)

    x, value = ng.placeholder({"F": 2}), ng.tensor([3.0, 5.0], "F")
    for differentiate in (
        lambda: ng.deriv(through_scratch(x), x),
        lambda: ng.grad(in_python_s_order)(value),
        lambda: ng.jit(lambda x: ng.deriv(in_python_s_order(x), x))(value),
    ):
        with pytest.raises(ng.GraphError, match="through a write to a temporary"):
            differentiate()
    slope = ng.deriv(through_scratch(x, ng.stop_gradient), x)
    assert ng.evaluate(slope, {x: [3, 5]}).tolist() == [5, 0]


@pytest.mark.parametrize(
    "distance",
    [
        lambda a, b: ng.sqrt(ng.sum((a - b) * (a - b))),
        lambda a, b: ng.sqrt(ng.dot(a - b, a - b)),
        lambda a, b: ng.sqrt(0.5 * ng.sum((a - b) ** 2)),
        lambda a, b: ng.sqrt(ng.sum(b * (a - b) * (a - b))),
        lambda a, b: ng.sum(abs(a - b) ** 3) ** (1 / 3),
    ],
)
def test_so_has_a_distance_however_it_is_spelt(distance):
    a, b = ng.placeholder({"F": 2}, np.float64), ng.constant([1, 2], {"F": 2}, np.float64)
    assert ng.evaluate(ng.deriv(distance(a, b), a), {a: [1, 2]}).tolist() == [0, 0]
    ng.testing.check_derivative(distance(a, b), a, 1e-5, [3, 2.5], rtol=1e-6)


def test_another_root_at_zero_is_steep():
    a = ng.placeholder({"F": 2})
    assert ng.evaluate(ng.deriv(ng.sqrt(2 * ng.sum(a)), a), {a: 0}).tolist() == [np.inf] * 2
