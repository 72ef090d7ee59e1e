"""The functions that are composed of simpler ones, against exact arithmetic."""

import math

import mpmath
import numpy as np
import pytest

import ngraph_ir as ng

RNG = np.random.default_rng(0)
SIGNS = RNG.choice([-1, 1], 600)
WIDE = SIGNS * np.concatenate([RNG.uniform(0, 4, 400), 10 ** RNG.uniform(-30, 1.9, 200)])
SINES = SIGNS * np.concatenate([RNG.uniform(0, 1, 400), 1 - 10 ** RNG.uniform(-7, 0, 200)])
NEAR_ROOTS = RNG.choice([1, 2], 600) + SIGNS * 10 ** RNG.uniform(-7, -1, 600)
# The exact function, where to try it, and the bound in ULP.
FUNCTIONS = {
    "tan": (mpmath.tan, WIDE, 4),
    "atan": (mpmath.atan, WIDE, 2.5),
    "asin": (mpmath.asin, SINES, 3.5),
    "acos": (mpmath.acos, SINES, 3.5),
    "sinh": (mpmath.sinh, [*WIDE, 89.3, 710.4], 4),
    "cosh": (mpmath.cosh, [*WIDE, 89.3, 710.4], 3),
    "erfc": (mpmath.erfc, [*WIDE, *RNG.uniform(4, 28, 300)], 4),
    "lgamma": (mpmath.loggamma, [*abs(WIDE), *NEAR_ROOTS, 1e-44, 1e20, 1e300], 6),
}


def run(transformer, function, *arrays):
    xs = [ng.placeholder({"i": len(array)}, array.dtype) for array in arrays]
    return transformer.computation(function(*xs), *xs)(*arrays)


def worst_ulp(exact, actual, *arrays):
    with mpmath.workprec(120), np.errstate(over="ignore"):
        wanted = [exact(*map(mpmath.mpf, map(float, xs))) for xs in zip(*arrays, strict=True)]
        nearest = np.array(wanted, float).astype(actual.dtype)
        is_finite = np.isfinite(nearest)
        np.testing.assert_array_equal(actual[~is_finite], nearest[~is_finite])
        errors = [float(abs(a - float(b))) for a, b in zip(wanted, actual, strict=True)]
    return (np.array(errors)[is_finite] / np.spacing(abs(nearest[is_finite]))).max()


def compiled_for(name):
    return ng.transformers.make_transformer_factory(name)()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_ulp(name, dtype):
    exact, points, bound = FUNCTIONS[name]
    x = np.array([x for x in points if abs(x) < float(np.finfo(dtype).max)], dtype)
    assert worst_ulp(exact, run(compiled_for("cpu"), getattr(ng, name), x), x) <= bound


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_atan2_in_every_quadrant(dtype):
    y, x = WIDE.astype(dtype), np.roll(WIDE, 77).astype(dtype)
    assert worst_ulp(mpmath.atan2, run(compiled_for("cpu"), ng.atan2, y, x), y, x) <= 2.5


def test_lgamma_of_negative_numbers(transformer):
    x = -np.concatenate([abs(WIDE), np.arange(1, 30) + 1e-9, [1e12 + 0.25]])
    expected = [float(mpmath.loggamma(each).real) for each in x]
    np.testing.assert_allclose(run(transformer, ng.lgamma, x), expected, 2e-15, 2e-15)
    poles = np.array([0.0, -0.0, -1, -7, -1e300, -np.inf, np.inf])
    assert (run(transformer, ng.lgamma, poles) == np.inf).all()


def derivatives(function, count):
    def found(x):
        ys = [function(x)]
        for _ in range(count):
            ys.append(ng.deriv(ng.sum(ys[-1], "i"), x))
        return ys[1:]

    return found


def test_six_derivatives_of_lgamma(transformer):
    x = np.array([1e-9, 0.3, 1, 1.4, 2.5, 9, 1e3, 1e12, -1e-5, -0.5, -0.9, -2.25, -7.5, -40.01])
    for order, actual in enumerate(run(transformer, derivatives(ng.lgamma, 6), x)):
        with mpmath.workprec(120):
            expected = [float(mpmath.polygamma(order, each)) for each in x]
        np.testing.assert_allclose(actual, expected, 2e-14)


def test_a_pole_that_is_not_chosen_spoils_no_derivative(transformer):
    masked = derivatives(lambda x: ng.where(x > 0, ng.lgamma(x), 0), 3)
    for actual in run(transformer, masked, np.array([0.0, -2.0])):
        np.testing.assert_array_equal(actual, 0)


def gradients(function):
    return lambda *xs: ng.deriv(ng.sum(function(*xs), "i"), xs)


def test_gradients_of_logaddexp_at_ties_and_infinities(transformer):
    x, y = np.array([[1, -np.inf, np.inf, -np.inf, np.inf], [1, -np.inf, np.inf, 0, 0]])
    by_x, by_y = run(transformer, gradients(ng.logaddexp), x, y)
    np.testing.assert_array_equal([by_x, 1 - by_y], [[0.5, 0.5, 0.5, 0, 1]] * 2)
    curvature = derivatives(lambda x: ng.logaddexp(x, 1), 2)
    assert run(transformer, curvature, np.ones(1))[1] == 0.25


def test_gradients_of_atan2_where_squares_overflow_or_vanish(transformer):
    sizes = np.array([1e-30, 1e30, 0, math.inf], np.float32)
    by_y, by_x = run(transformer, gradients(ng.atan2), sizes, sizes)
    np.testing.assert_allclose([by_y, -by_x], [[5e29, 5e-31, 0, 0]] * 2, 1e-6)
