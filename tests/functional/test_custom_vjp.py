"""Derivatives that the user writes."""

import pickle

import numpy as np
import pytest

import ngraph_ir as ng

from .support import assert_close, random, total

# Wrong on purpose, so that it shows which rule was used.
doubled = ng.custom_vjp(lambda x: x * x, lambda error, result, x: error * 20 * x)


def scanned(f):
    return lambda x: ng.scan(lambda _, x: (None, f(x)), None, x, "N")[1]


WAYS = {
    "alone": lambda f: f,
    "jit": ng.jit,
    "vmap": lambda f: ng.vmap(f, "N"),
    "scan": scanned,
    "checkpoint": ng.checkpoint,
    "cond": lambda f: ng.vmap(lambda x: ng.cond(x[0] > 0, f, f, x), "N"),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_rule_holds_in_both_modes_and_is_differentiated(way):
    x, f = random(N=3, F=2), way(doubled)
    assert_close(f(x), x.numpy() ** 2)
    slope = ng.grad(lambda x: total(f(x)))
    assert_close(slope(x), 20 * x.numpy())
    assert_close(ng.grad(lambda x: total(slope(x)))(x), np.full((3, 2), 20))
    assert_close(ng.jit(lambda x: ng.jvp(f(x), x, x))(x), 20 * x.numpy() ** 2)


def test_a_rule_that_is_not_linear_clips_each_example_and_each_row():
    clipped = ng.custom_vjp(lambda x: x, lambda error, *_: ng.clip(error, -1, 1))
    x = ng.tensor([0.25, 5, -3], "N")
    assert_close(ng.vmap(ng.grad(lambda w, x: clipped(w) * x), "N")(1.0, x), [0.25, 1, -1])
    assert_close(ng.jacobian(lambda w: clipped(w) * x)(1.0), [0.25, 1, -1])


def test_the_result_has_the_users_derivative_to_any_order():
    exp = ng.custom_vjp(lambda x: ng.stop_gradient(ng.exp(2 * x)), lambda dy, y, x: 2 * dy * y)
    for order in range(1, 6):
        exp = ng.grad(exp)
        assert_close(exp(0.0), 2**order)


def root(a):
    return ng.while_loop(lambda r: abs(r * r - a) > 1e-5, lambda r: (r + a / r) / 2, a)


def test_a_solver_without_a_bound_inside_a_loop():
    def cost(a, tolerance):
        def solve(a):
            return ng.while_loop(lambda r: abs(r * r - a) > tolerance, lambda r: (r + a / r) / 2, a)

        return total(scanned(ng.custom_vjp(solve, lambda dy, r, a: dy / (2 * r)))(a))

    assert_close(ng.jit(ng.grad(cost))(ng.tensor([4.0, 9], "N"), 1e-5), [1 / 4, 1 / 6])


@pytest.mark.parametrize("depth", [2, 4])
def test_a_rule_that_calls_its_own_function(depth):
    sqrt = ng.custom_vjp(root, lambda dy, _, a: dy / (2 * sqrt(a)), depth)
    f = sqrt
    for wanted in [1 / 4, -1 / 32, 3 / 256, -15 / 2048][:depth]:
        f = ng.grad(f)
        assert_close(f(4.0), wanted)
    with pytest.raises(ng.CheckError, match=f"more than {depth} times; raise its depth"):
        ng.grad(f)(4.0)


@pytest.mark.parametrize("modes", ["rrr", "fff", "rfr", "rrrr"])
def test_every_order_beyond_the_depth_is_an_error_and_not_zero(modes):
    exp = ng.custom_vjp(ng.exp, lambda dy, _, a: dy * exp(a), depth=1)
    x = ng.placeholder(())
    y = exp(x)
    for mode in modes:
        y = ng.deriv(y, x) if mode == "r" else ng.jvp(y, x, 1.0)
    with pytest.raises(ng.CheckError, match="raise its depth"):
        ng.evaluate(y, {x: 0})


def test_trees_settings_and_results_that_are_not_floats():
    def forward(pair, index, mode="max", *, scale):
        return {"sum": (pair[0] + pair[1]) * scale, "at": index + 1, "unused": pair[0]}

    def backward(error, result, pair, index, mode, *, scale):
        assert (error["at"], mode) == (None, "min")
        return (error["sum"] * result["at"] + error["unused"], None), None

    f = ng.custom_vjp(forward, backward)

    def cost(a, b):
        return total(f((a, b), ng.tensor(2), mode="min", scale=2)["sum"])

    da, db = ng.grad(cost, [0, 1])(ng.tensor(1.0), random(F=4))
    assert_close(da, 12)
    assert_close(db, np.zeros(4))


def test_one_value_for_two_arguments_and_one_argument_that_is_a_pair():
    both = ng.custom_vjp(ng.add, lambda dy, *_: (dy, 10 * dy))
    pair = ng.custom_vjp(lambda p: p[0] + p[1], lambda dy, *_: (dy, 10 * dy))
    assert_close(ng.grad(lambda x: both(x, x) + pair((x, x)))(1.0), 22)


def test_the_backward_may_read_values_around_it():
    def cost(x, scale):
        return total(ng.vmap(ng.custom_vjp(ng.sin, lambda dy, *_: dy * scale), "N")(x))

    slope = ng.grad(lambda x, scale: total(ng.grad(cost)(x, scale) ** 2), 1)
    assert_close(slope(random(N=3), 2.0), 12)


def test_a_gradient_that_the_rule_cannot_give_is_an_error_and_not_zero():
    def cost(x, w):
        return ng.custom_vjp(lambda x: x * w, lambda dy, *_: dy * w)(x)

    assert_close(ng.grad(cost)(1.0, ng.tensor(3.0)), 3)
    for derivative in ng.grad(cost, 1), ng.jit(lambda x, w: ng.jvp(cost(x, w), w, 1.0)):
        with pytest.raises(ng.CheckError, match="reads from outside"):
            derivative(ng.tensor(1.0), ng.tensor(3.0))


@pytest.mark.parametrize("way", ["alone", "scan", "checkpoint"])
def test_derivatives_of_a_gradient_that_the_rule_cannot_give_are_errors_too(way):
    def cost(x, w):
        f = ng.custom_vjp(lambda x: x * x * w * w, lambda dy, _, x: dy * 2 * x * w * w)
        return total(WAYS[way](f)(x))

    def slope(by):
        return lambda x, w: total(ng.grad(cost, by)(x, w))

    x, w = ng.tensor([1.0, 2], "N"), ng.tensor(3.0)
    assert_close(ng.grad(slope("x"), "x")(x, w), [18, 18])
    assert_close(ng.grad(slope("x"), "w")(x, w), 36)
    for by in "xw":
        with pytest.raises(ng.CheckError, match="reads from outside"):
            ng.grad(slope("w"), by)(x, w)


def test_equal_graphs_with_different_rules_share_no_program():
    for factor in (2, 3):
        f = ng.custom_vjp(ng.sin, lambda dy, *_, factor=factor: dy * factor)
        assert_close(ng.grad(f)(1.0), factor)


def test_the_rule_is_saved_and_pickled_with_the_graph(tmp_path, transformer):
    x = ng.placeholder({"N": None})
    y = total(doubled(x))
    ng.save(tmp_path / "graph", transformer.computation(y, x))
    loaded = ng.load(tmp_path / "graph", transformer)
    for cost, given in (loaded.results, *loaded.parameters), pickle.loads(pickle.dumps((y, x))):
        assert transformer.computation(ng.deriv(cost, given), given)([1, 2]).tolist() == [20, 40]


def test_the_rule_costs_a_compiled_program_nothing(transformer):
    x = ng.placeholder({"N": 3})
    plain, custom = (transformer.computation(y, x).ir("graph") for y in (x * x, doubled(x)))
    assert len(plain.splitlines()) == len(custom.splitlines())
