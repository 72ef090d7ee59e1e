"""A saved `jit` function that takes Python numbers gives what the function gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ngraph_ir as ng

X = np.float32([1, 2, 3])


def saved(function, tmp_path, x, *numbers):
    ng.save(tmp_path / "f.safetensors", ng.jit(function).compile(ng.tensor(x, "F"), *numbers))
    return ng.load(tmp_path / "f.safetensors")


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("kind", [int, float])
def test_numbers_that_are_only_operands_stay_parameters_in_their_order(dtype, kind, tmp_path):
    x = X.astype(dtype)
    loaded = saved(lambda x, a, b: x * b + a, tmp_path, x, kind(1), kind(2))
    assert_allclose(loaded(x, kind(5), kind(7))[0], x * 7 + 5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: x * (1 / a) + b,
        lambda x, a, b: x * a + (a - b),
        lambda x, a, b: x * a + b if a > 1 else x,
        lambda x, a, b: x * b,
    ],
)
def test_numbers_that_python_computes_with_become_constants(function, tmp_path):
    loaded = saved(function, tmp_path, X, 4.0, 3.0)
    assert_allclose(loaded(X)[0], function(X, 4.0, 3.0))
    with pytest.raises((TypeError, ng.GraphError), match="3"):
        loaded(X, 4.0, 3.0)


def test_a_setting_that_has_varied_is_saved_with_its_latest_value(tmp_path):
    w, optimiser = ng.variable({"F": 3}), ng.nn.GradientDescentMomentum(0.5)
    step, x = ng.jit(lambda x: optimiser(ng.sum(x * w))), ng.tensor(X, "F")
    for rate in 0.25, 0.125, 2.0:
        optimiser.learning_rate = rate
        step(x)
    ng.save(tmp_path / "f.safetensors", step.compile(x))
    loaded = ng.load(tmp_path / "f.safetensors")
    loaded(X)
    (weight,) = loaded.variables.values()
    assert_allclose(loaded.transformer.get(weight), -4.375 * X)


def test_the_constants_are_those_of_this_compile_and_not_of_an_earlier_one(tmp_path):
    function, x = ng.jit(lambda x, k: x * (1 / k)), ng.tensor(X, "F")
    function(x, 2.0)
    compiled = {k: function.compile(x, k) for k in (4.0, 8.0)}
    for k, each in compiled.items():
        ng.save(tmp_path / "f.safetensors", each)
        assert_allclose(ng.load(tmp_path / "f.safetensors")(X)[0], X / k)
