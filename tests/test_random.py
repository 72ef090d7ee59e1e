"""Random draws: their distributions, and all that they depend on."""

import numpy as np
import pytest
from scipy import stats

import ngraph_ir as ng

MANY = ng.make_axes({"P": 100, "Q": 201})
FEW = ng.make_axes({"P": 3, "Q": 5})


@pytest.fixture
def seeded(transformer_factory):
    name = transformer_factory.name
    return lambda seed=0: ng.transformers.make_transformer_factory(name, seed=seed)()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_draws_follow_their_distributions(seeded, dtype):
    draws = [ng.uniform(MANY, -2, 6, dtype), ng.normal(MANY, 3, 0.5, dtype)]
    flat, bell = seeded().computation(draws)()
    assert (flat.shape, flat.dtype, bell.dtype) == ((100, 201), dtype, dtype)
    assert stats.kstest(flat.ravel(), stats.uniform(-2, 8).cdf).pvalue > 0.001
    assert stats.kstest(bell.ravel(), stats.norm(3, 0.5).cdf).pvalue > 0.001


def test_the_high_end_is_never_drawn_even_where_rounding_would_reach_it(seeded):
    draws = seeded().computation(ng.uniform(MANY, 100, 101, np.float16))()
    assert (draws.min(), draws.max()) == (100, 101 - 1 / 16)


def test_elements_ops_calls_and_seeds_are_uncorrelated(seeded):
    results = [ng.uniform(MANY), ng.uniform(MANY)]
    run = seeded().computation(results)
    first, twin = run()
    shifted = [np.roll(first, 1, axis) for axis in (0, 1)]
    samples = [first, twin, *run(), *seeded(1).computation(results)(), *shifted]
    correlations = np.corrcoef([sample.ravel() for sample in samples]) - np.eye(len(samples))
    assert np.abs(correlations).max() < 4 / np.sqrt(MANY.size)


def test_the_operand_supplies_only_axes(seeded):
    unfed = ng.placeholder(FEW, np.int32)
    np.testing.assert_array_equal(
        seeded().computation(ng.uniform(unfed))(),
        seeded().computation(ng.uniform(FEW))(),
        strict=True,
    )


def test_one_op_is_drawn_once_in_a_call_and_its_gradient_sees_that_draw(seeded):
    w, noise = ng.variable(FEW, initial_value=2), ng.normal(FEW)
    cost = ng.sum(w * noise)
    results = [noise, noise - noise, ng.deriv(cost, w), ng.axes_with_order(noise, ["Q", "P"])]
    drawn, difference, gradient, transposed = seeded().computation(results)()
    assert drawn.all()
    assert not difference.any()
    np.testing.assert_array_equal(gradient, drawn)
    np.testing.assert_array_equal(transposed, drawn.T)


def test_gradients_flow_to_the_parameters_of_a_draw_but_not_to_its_template(seeded):
    x, a, b = ng.variable(FEW), ng.variable(FEW, None, 2), ng.variable(FEW, None, 5)
    bell, flat, point = ng.normal(x, a, b), ng.uniform(x, a, b), ng.uniform(x, a, a + x)
    slopes = [ng.deriv(y, [x, a, b], 1.0) for y in (bell, flat)]
    run = seeded().computation([bell, flat, *slopes, ng.deriv(point, x, 1.0)])
    bell, flat, by_bell, by_flat, by_width = run()
    z, u = (bell - 2) / 5, (flat - 2) / 3
    np.testing.assert_allclose(by_bell, [0 * z, z**0, z], atol=1e-6)
    np.testing.assert_allclose(by_flat, [0 * u, 1 - u, u], atol=1e-6)
    assert 0 < by_width.min() < by_width.max() < 1


def test_a_seed_repeats_the_draws_of_a_graph_built_anew(seeded):
    def draws(seed):
        run = seeded(seed).computation(ng.uniform([ng.make_axis(3), ng.make_axis(5)]))
        return [run().tolist() for _ in range(3)]

    assert draws(7) == draws(7) != draws(8)


def test_two_computations_of_one_transformer_draw_afresh(seeded):
    transformer, noise = seeded(), ng.uniform(FEW)
    first, second = transformer.computation(noise), transformer.computation(noise)
    assert (first() != second()).all()


def test_the_default_seed_comes_from_numpy_when_first_needed(transformer_factory):
    def draw(seed):
        transformer = transformer_factory()
        np.random.seed(seed)
        return transformer.computation(ng.uniform(FEW))().tolist()

    assert draw(1) == draw(1) != draw(2)
    np.random.seed(1)
    transformer_factory().computation(ng.constant(1))()
    assert np.random.rand() == np.random.RandomState(1).rand()


def test_an_unset_length_draws_what_the_set_one_does(seeded):
    x = ng.placeholder({"P": None, "Q": 5})
    np.testing.assert_array_equal(
        seeded().computation(ng.uniform(x), x)(np.zeros((3, 5))),
        seeded().computation(ng.uniform(FEW))(),
    )


def test_cpu_draws_what_numpy_draws():
    results = [ng.uniform(MANY), ng.uniform(MANY, dtype=np.float64), ng.normal(MANY)]
    reference, native = (
        ng.transformers.make_transformer_factory(name, seed=3)().computation(results)
        for name in ("numpy", "cpu")
    )
    for _ in range(2):
        expected, actual = reference(), native()
        np.testing.assert_equal(actual[:2], expected[:2])
        # The same bits go in, but the logarithm and the cosine may round differently.
        np.testing.assert_allclose(actual[2], expected[2], atol=2e-6)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="random draws are floats"):
        ng.uniform(FEW, dtype=np.int32)
    with pytest.raises(ng.IncompatibleAxesError, match=r"\[R=2\] is not among"):
        ng.normal(FEW, loc=ng.constant(0, {"R": 2}))
