"""The error bounds that docs/accuracy.md states for the transcendental functions."""

import math

import ml_dtypes
import mpmath
import numpy as np
import pytest
import scipy.special

import ngraph_ir as ng
from ngraph_ir.transformers.cpu.targets import usable_targets

# The function in float64, the function in any precision, and the bound in ULP.
FUNCTIONS = {
    "exp": (np.exp, mpmath.exp, 1.5),
    "expm1": (np.expm1, mpmath.expm1, 2.5),
    "log": (np.log, mpmath.log, 1.5),
    "log1p": (np.log1p, mpmath.log1p, 2),
    "tanh": (np.tanh, mpmath.tanh, 3),
    "sigmoid": (scipy.special.expit, lambda x: 1 / (1 + mpmath.exp(-x)), 3),
    "erf": (scipy.special.erf, mpmath.erf, 2),
    "sin": (np.sin, mpmath.sin, 2),
    "cos": (np.cos, mpmath.cos, 2),
}
SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, math.inf, -math.inf, math.nan, 1e-40, 1e30]


def compiled(function, dtype, length, instruction_set=None, arity=1):
    xs = [ng.placeholder({"i": length}, dtype) for _ in range(arity)]
    factory = ng.transformers.make_transformer_factory("cpu", instruction_set=instruction_set)
    return factory().computation(function(*xs), *xs)


def float32_error(name, f, x):
    """The largest error in ULP, or 0.5 if none is larger; infinite for a wrong kind or sign."""
    actual = f(x)
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name][0](x.astype(np.float64))
        nearest = exact.astype(np.float32)
        (off,) = np.nonzero((actual.view("i4") != nearest.view("i4")) & (nearest == nearest))
        errors = np.abs(actual[off] - exact[off]) / np.spacing(np.abs(nearest[off]))
    is_wrong = np.isnan(errors).any() or (np.isnan(actual) != np.isnan(nearest)).any()
    if is_wrong or (np.signbit(actual[off]) != np.signbit(nearest[off])).any():
        return np.inf
    return errors.max(initial=0.5)


@pytest.mark.parametrize("instruction_set", usable_targets())
@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_across_every_exponent(name, instruction_set):
    spread = np.arange(0, 2**32, 16381).astype(np.uint32).view(np.float32)
    x = np.concatenate([spread, np.array(SPECIAL, np.float32)])
    f = compiled(getattr(ng, name), np.float32, len(x), instruction_set)
    assert float32_error(name, f, x) <= FUNCTIONS[name][2]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_float32(name):
    block = np.arange(2**16, dtype=np.uint32)
    f = compiled(getattr(ng, name), np.float32, len(block))
    starts = range(0, 2**32, len(block))
    worst = max(float32_error(name, f, (block + start).view(np.float32)) for start in starts)
    print(f"{name}: {worst:.2f} ULP")
    assert worst <= FUNCTIONS[name][2]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64_against_exact_arithmetic(name):
    rng = np.random.default_rng(0)
    sizes = [
        rng.uniform(0, 7, 700),
        10 ** rng.uniform(-3, 3, 400),
        10 ** rng.uniform(-320, 308, 200),
    ]
    x = np.concatenate([*sizes, np.arange(1, 100) * 1e5 * np.pi / 2, rng.uniform(700, 750, 50)])
    x *= rng.choice([-1, 1], len(x))
    with np.errstate(all="ignore"):
        rough = FUNCTIONS[name][0](x)
    for instruction_set in usable_targets():
        actual = compiled(getattr(ng, name), np.float64, len(x), instruction_set)(x)
        is_plain = np.isfinite(rough) & ((np.abs(x) < 1e9) | (name in ("sin", "cos", "log")))
        np.testing.assert_allclose(actual[~is_plain], rough[~is_plain], 1e-15)
        with mpmath.workprec(120):
            pairs = zip(x[is_plain].tolist(), actual[is_plain].tolist(), strict=True)
            errors = [abs(FUNCTIONS[name][1](mpmath.mpf(a)) - y) / math.ulp(y) for a, y in pairs]
        assert max(errors) <= FUNCTIONS[name][2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["power", "mod", "floordivide", "maximum", "minimum"])
def test_binary_functions_of_special_values(name, dtype):
    x, y = (grid.ravel().astype(dtype) for grid in np.meshgrid(SPECIAL, SPECIAL))
    with np.errstate(all="ignore"):
        expected = getattr(np, name.replace("floor", "floor_"))(x, y)
    actual = compiled(getattr(ng, name), dtype, len(x), arity=2)(x, y)
    np.testing.assert_allclose(actual, expected, 2 * np.finfo(dtype).eps)
    if name not in ("maximum", "minimum"):
        is_number = ~np.isnan(expected)
        np.testing.assert_array_equal(
            np.signbit(actual[is_number]), np.signbit(expected[is_number])
        )


def rounded_to_odd(x):
    """A float32 that narrows as `x` should. Before 0.7, ml_dtypes rounds a float64 twice."""
    near = x.astype(np.float32)
    beyond = np.nextafter(near, np.where(x > near, np.inf, -np.inf).astype(np.float32))
    return np.where((near != x) & (near.view(np.uint32) % 2 == 0), beyond, near)


@pytest.mark.parametrize("instruction_set", usable_targets())
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_conversions_of_every_16_bit_float(half, instruction_set):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    wide = compiled(lambda x: ng.cast(x, np.float32), half, 2**16, instruction_set)(every)
    np.testing.assert_array_equal(wide, every.astype(np.float32))
    with np.errstate(all="ignore"):
        ties = (wide[:-1].astype(np.float64) + wide[1:]) / 2
        for source, nudge in [(np.float32, 2e-7), (np.float64, 1e-12)]:
            x = np.concatenate([ties, ties * (1 + nudge), ties * (1 - nudge), [65520]]).astype(
                source
            )
            narrow = compiled(lambda x: ng.cast(x, half), source, len(x), instruction_set)(x)
            expected = rounded_to_odd(x).astype(half)
            np.testing.assert_array_equal(narrow.astype("f4"), expected.astype("f4"))
