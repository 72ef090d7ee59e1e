"""How many kernels and how much memory a graph takes. Each is also compared with `numpy`."""

import numpy as np
import pytest

import ngraph_ir as ng

N, F, G = ng.make_axis(32, "N"), ng.make_axis(128, "F"), ng.make_axis(128, "G")
NARROW = ng.make_axis(32, "narrow")


def stats_of(results, tolerance=1e-4):
    roots = ng.Op.ordered_ops(results)
    inputs = [op for op in roots if op.is_placeholder]
    rng = np.random.default_rng(0)
    # Eighths keep sums exact, so no relu changes sides through rounding.
    values = [rng.integers(1, 9, op.axes.lengths) / 8 for op in inputs]
    cpu, reference = (
        ng.transformers.make_transformer_factory(name)().computation(results, *inputs)
        for name in ("cpu", "numpy")
    )
    for actual, expected in zip(cpu(*values), reference(*values), strict=True):
        if expected is not None:
            np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())
    return cpu.stats


def rows(count, dtype):
    return [ng.placeholder([N, F], dtype) for _ in range(count)]


def times_square(x, dtype):
    return ng.rename(ng.dot(x, ng.placeholder([F, G], dtype)), {G: F})


def with_gradient(y, inner):
    return [y, ng.deriv(ng.mean(y, out_axes=()), inner)]


def chain_before_product(dtype):
    a, b, c = rows(3, dtype)
    return [ng.dot((a - b) * c, ng.placeholder([F, NARROW], dtype))]


def two_chains(dtype):
    a, b, c = rows(3, dtype)
    return ng.relu(c * (a + b)), ng.relu(ng.sigmoid(ng.placeholder([F, NARROW], dtype)))


def chains_into_product(dtype):
    return [ng.dot(*two_chains(dtype))]


def chains_into_product_backward(dtype):
    left, right = two_chains(dtype)
    return with_gradient(ng.dot(left, right), left)


def residual(dtype):
    x = ng.multiply(*rows(2, dtype))
    product = times_square(x, dtype)
    return with_gradient(ng.relu(x + product), product)


def root_beside_product(dtype):
    total = sum(rows(3, dtype))
    return with_gradient(ng.square(ng.sqrt(total) + times_square(total, dtype)), total)


def half_casts(dtype):
    x = ng.multiply(*rows(2, dtype))
    half = ng.cast(x, "f2")
    shifted = ng.cast(half + ng.constant(0, [F], "f2"), "f2")
    return with_gradient(ng.cast(ng.relu(half + shifted), dtype), x)


def half_softmax(dtype):
    x = ng.multiply(*rows(2, dtype))
    mixed = ng.softmax(ng.cast(x, "f2")) + ng.cast(times_square(x, dtype), "f2")
    return with_gradient(ng.cast(ng.relu(mixed), dtype), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("build", "kernels", "tolerance"),
    [
        (chain_before_product, 2, 1e-5),
        (chains_into_product, 3, 1e-5),
        (chains_into_product_backward, 4, 1e-5),
        (residual, 2, 1e-5),
        (root_beside_product, 4, 1e-5),
        (half_casts, 1, 2e-3),
        (half_softmax, 5, 2e-3),
    ],
)
def test_elementwise_work_joins_its_neighbours(build, kernels, tolerance, dtype):
    assert stats_of(build(dtype), tolerance).kernels <= kernels


def test_a_chain_and_its_gradient_are_one_pass():
    (x,) = rows(1, "f4")
    y = ng.log(1 + ng.exp(ng.tanh(x) * ng.sigmoid(x)))
    stats = stats_of([ng.sum(y, F), ng.deriv(ng.sum(y, out_axes=()), x)])
    assert (stats.kernels, stats.arena_bytes) == (1, 0)
    assert stats.ops_fused > 10


@pytest.mark.parametrize(
    "normalise", [ng.softmax, lambda x: (x - ng.mean(x)) * ng.rsqrt(ng.variance(x) + 1e-5)]
)
def test_a_normalisation_is_one_kernel(normalise):
    stats = stats_of([normalise(*rows(1, "f4"))])
    assert (stats.kernels, stats.arena_bytes) == (1, 0)


def test_bias_and_activation_are_a_products_epilogue():
    y = ng.gelu(ng.dot(*rows(1, "f4"), ng.placeholder([F, G])) + ng.placeholder([G]))
    stats = stats_of([y])
    assert (stats.kernels, stats.arena_bytes) == (1, 0)


def test_a_weight_gradient_goes_straight_into_the_update():
    w, velocity = ng.variable([F, G]), ng.persistent_tensor([F, G])
    faster = 0.9 * velocity + ng.dot(*rows(1, "f4"), ng.placeholder([N, G]))
    stats = stats_of([ng.assign(velocity, faster), ng.assign(w, w - 0.1 * faster)])
    assert (stats.kernels, stats.arena_bytes) == (1, 0)


def test_views_are_not_copied():
    (x,) = rows(1, "f4")
    heads = ng.split_axis(ng.flip(x[1::2], N), F, {"head": 4, "part": 32})
    stats = stats_of([ng.sum(ng.axes_with_order(heads, heads.axes[::-1]), "head")])
    assert (stats.kernels, stats.arena_bytes) == (1, 0)


def test_dead_values_give_up_their_memory_and_equal_kernels_compile_once():
    (h,), w = rows(1, "f4"), ng.placeholder([F, G])
    for _ in range(20):
        h = ng.rename(ng.tanh(ng.dot(h, w) * 0.01), {G: F})
    stats = stats_of([h])
    assert stats.kernels == 20
    assert stats.kernels_compiled <= 2
    assert stats.arena_bytes == 2 * h.axes.size * 4


@pytest.mark.parametrize(("also_wanted", "products"), [(False, 1), (True, 2)])
def test_products_that_are_only_added_up_become_one(also_wanted, products):
    terms = [ng.dot(x, ng.placeholder([N, G])) for x in rows(5, "f4")]
    extra = ng.placeholder([G])
    results = [sum(terms, extra) + extra, *terms[:also_wanted]]
    stats_of(results)
    f = ng.transformers.make_transformer().computation(results, "all")
    assert f.ir("loops").count("contract(") == products


def test_a_bias_before_a_split_into_heads_stays_in_the_epilogue():
    y = ng.dot(*rows(1, "f4"), ng.placeholder([F, G])) + ng.placeholder([G])
    heads = ng.split_axis(y, G, {"head": 4, "part": 32})
    assert stats_of([ng.dot(heads, ng.rename(heads, {N: "key"}), "part")]).kernels == 2
