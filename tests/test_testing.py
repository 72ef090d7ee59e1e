"""`ng.testing`: executors, Jacobians, comparisons and random arrays."""

import ml_dtypes
import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import testing

A, B = ng.make_axis(2, "A"), ng.make_axis(3, "B")
GRID = np.arange(1.0, 7.0).reshape(2, 3)


def test_an_executor_factory_owns_a_transformer_and_closes_it(transformer_factory, monkeypatch):
    closed, x = [], ng.placeholder(())
    with pytest.raises(KeyError), testing.ExecutorFactory() as ex:
        monkeypatch.setattr(ex.transformer, "close", lambda: closed.append(True))
        assert ex.transformer.transformer_name == transformer_factory.name
        assert (ex.executor(x + 1, x)(1), closed) == (2, [])
        raise KeyError
    assert closed == [True]


def test_executor_is_a_computation(transformer_factory):
    x = ng.placeholder(())
    with testing.executor([x + 1], x) as run:
        assert run(1) == (2,)


@pytest.mark.parametrize("axes", [[A, B], {"A": None, "B": 3}])
def test_both_jacobians_have_the_result_axes_and_then_the_inputs(transformer_factory, axes):
    x, scale = ng.placeholder(axes), ng.placeholder(())
    f = ng.sum(x * x, "B") * scale
    expected = 10 * np.eye(2)[:, :, None] * GRID
    with testing.ExecutorFactory() as ex:
        true = ex.derivative(f, x, scale)(GRID, 5)
        numeric = ex.numeric_derivative(f, x, 2**-4, scale)(GRID, 5)
    np.testing.assert_array_equal(true, expected.astype(np.float32), strict=True)
    np.testing.assert_array_equal(numeric, expected, strict=True)


def test_jacobians_leave_no_trace_in_the_point_or_in_state(transformer_factory):
    w, calls = ng.variable([B], initial_value=9), ng.persistent_tensor(())
    f = ng.sequential([ng.assign(calls, calls + 1), w * calls])
    point = np.ones(3, np.float32)
    with testing.ExecutorFactory() as ex:
        for jacobian in (ex.derivative(f, w), ex.numeric_derivative(f, w, 0.5)):
            np.testing.assert_array_equal(jacobian(point), np.eye(3))
        assert (ex.transformer.get(w).tolist(), ex.transformer.get(calls)) == ([9, 9, 9], 0)
    assert point.tolist() == [1, 1, 1]
    assert ng.evaluate(w).tolist() == [9, 9, 9]


def test_check_derivative_passes_right_gradients_and_fails_wrong_ones(transformer_factory):
    x, y = ng.placeholder([B], np.float64), ng.placeholder((), np.float64)
    arguments = x, 1e-5, GRID[0], [y], [2]
    testing.check_derivative(ng.sin(x * y) * ng.uniform(x), *arguments)
    wrong = x * y + 0.01 * ng.stop_gradient(x)
    with pytest.raises(AssertionError):
        testing.check_derivative(wrong, *arguments)
    testing.check_derivative(wrong, *arguments, atol=0.02)


def test_numeric_derivative_of_a_numpy_function():
    point = np.array([1, 2, 3])
    jacobian = testing.numeric_derivative(lambda a: a[:2] ** 2, point, 0.25)
    np.testing.assert_array_equal(jacobian, np.array([[2.0, 0, 0], [0, 4, 0]]), strict=True)
    assert testing.numeric_derivative(np.square, 3.0, 0.5) == 6
    with pytest.raises(ValueError, match="too small"):
        testing.numeric_derivative(np.square, np.float32(1), 1e-9)


@pytest.mark.parametrize(
    ("actual", "desired", "options", "is_close"),
    [
        (1 + 9e-6, 1, {}, True),
        (1 + 2e-5, 1, {}, False),
        (1 + 9e-6, 1, {"rtol": 0}, True),
        (1 + 9e-6, 1, {"transformer_overwrite": False}, False),
        (1.05, 1, {"rtol": 0.1}, True),
        (9e-9, 0, {}, True),
        (9e-8, 0, {}, False),
        (9e-8, 0, {"atol_multiplier": 10}, True),
        (9e-9, 0, {"atol_multiplier": 10, "transformer_overwrite": False}, False),
        (np.nan, np.nan, {}, False),
        (np.nan, np.nan, {"equal_nan": True}, True),
        ([1, 1], [1, 1, 1], {}, False),
        (ml_dtypes.bfloat16(1.5), 1.5, {}, True),
    ],
)
def test_tolerances(actual, desired, options, is_close):
    assert testing.allclose(actual, desired, **options) is is_close


def test_assert_allclose_shows_its_message():
    with pytest.raises(AssertionError, match="second layer"):
        testing.assert_allclose(1, 2, err_msg="second layer")


def test_the_generator_follows_random_state_and_can_be_reset():
    rng, oracle = testing.RandomTensorGenerator(5), np.random.RandomState(5)
    first = rng.uniform(-1, 1, [A, B])
    np.testing.assert_array_equal(first, oracle.uniform(-1, 1, (2, 3)).astype("f4"), strict=True)
    np.testing.assert_array_equal(rng.normal(1, 2, B, np.float64), oracle.normal(1, 2, 3))
    rng.reset()
    np.testing.assert_array_equal(rng.uniform(-1, 1, [A, B]), first)
    rng.reset(6)
    assert rng.uniform(0, 1, (), np.float64) == np.random.RandomState(6).uniform()


def test_the_ranges_of_the_generator_include_both_ends():
    rng, many = testing.RandomTensorGenerator(dtype=np.float64), {"K": 1000}
    integers = rng.random_integers(-1, 2, many)
    assert (integers.dtype, set(integers)) == (np.int8, {-1, 0, 1, 2})
    assert set(rng.discrete_uniform(0, 0.3, 0.1, many).round(9)) == {0, 0.1, 0.2, 0.3}
    clipped, unlimited = rng.randn_abs_clip(many, 0.5, 1), rng.randn_abs_clip(many)
    assert (clipped.min(), clipped.max(), clipped.dtype) == (0.5, 1, np.float64)
    assert 0 < unlimited.min() < 2 < unlimited.max()


def test_no_transformer_is_fixed_point(transformer_factory):
    assert testing.is_flex_factory(transformer_factory) is False
    assert testing.flex_gpu_transformer_name == "flexgpu"
