"""Writes, draws, prints and index checks inside the bodies of loops and branches."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.testing import assert_allclose


def total(x):
    return ng.sum(x, out_axes=())


def seeded(name):
    return ng.transformers.make_transformer_factory(name, seed=1)()


def test_each_trip_sees_the_writes_of_the_trip_before(transformer):
    x, s = ng.placeholder({"T": 3}), ng.persistent_tensor((), initial_value=1)

    def step(_, x):
        return None, (s + 0, ng.sequential([ng.assign(s, s * x), s + 0]))

    _, (before, after) = ng.scan(step, None, x, "T")
    f = transformer.computation([before, after, s + 0, ng.sequential([after, s + 0]), s], x)
    assert [r.tolist() for r in f([2, 3, 4])] == [[1, 2, 6], [2, 6, 24], 1, 24, 24]
    assert f([1, 1, 2])[-1] == 48


def test_a_loop_sees_only_writes_that_are_ordered_before_it(transformer):
    x, s = ng.placeholder({"T": 2}), ng.persistent_tensor((), initial_value=1)
    early, late = (ng.scan(lambda c, x: (c + s * x, None), 0.0, x, "T")[0] for _ in range(2))
    f = transformer.computation([early, ng.sequential([ng.assign(s, 10), late])], x)
    assert f([1, 2]) == (3, 30)


def test_training_inside_a_loop(transformer):
    x, w = ng.placeholder({"T": 3}), ng.variable((), initial_value=0)

    def step(_, target):
        cost = (w - target) ** 2
        return None, ng.sequential([ng.assign(w, w - ng.deriv(cost, w) / 4), cost])

    costs, final = transformer.computation([ng.scan(step, None, x, "T")[1], w], x)([4, 4, 7])
    assert (costs.tolist(), final) == ([16, 4, 16], 5)


def test_gradient_uses_the_values_that_each_trip_saw(transformer):
    x, w = ng.placeholder({"T": 3}), ng.variable((), initial_value=1)

    def step(c, x):
        return ng.sequential([ng.assign(w, w + 1), c + w * w * x]), None

    cost, _ = ng.scan(step, 0.0, x, "T")
    _, by_x, by_w, final = transformer.computation([cost, *ng.deriv(cost, [x, w]), w], x)(
        [1, 10, 100]
    )
    assert (by_x.tolist(), by_w, final) == ([4, 9, 16], 4 + 60 + 800, 4)


def test_untaken_branch_writes_nothing(transformer):
    p, q = ng.placeholder(()), ng.placeholder(())
    s = ng.persistent_tensor({"A": 3})
    made_outside = ng.fill(s[1:], 1)
    writes = [
        ng.fill(s, 9),
        ng.cond(p, lambda: made_outside, lambda: None),
        ng.cond(q, lambda: ng.cond(q, lambda: ng.fill(s[2], 2), lambda: None), lambda: None),
    ]
    f = transformer.computation([ng.doall(writes), s], p, q)
    cases = {(0, 0): [9, 9, 9], (1, 0): [9, 1, 1], (0, 1): [9, 9, 2], (1, 1): [9, 1, 2]}
    assert {case: f(*case)[1].tolist() for case in cases} == cases


def test_condition_of_a_while_loop_sees_the_writes_of_its_body(transformer):
    s = ng.persistent_tensor((), np.int32)
    trips = ng.while_loop(lambda _: s < 5, lambda n: ng.sequential([ng.assign(s, s + 2), n + 1]), 0)
    f = transformer.computation([trips, s])
    assert [f(), f()] == [(3, 6), (0, 6)]


def test_checkpoint_writes_once(transformer):
    x, calls = ng.placeholder(()), ng.persistent_tensor(())
    y = ng.checkpoint(lambda x: ng.sequential([ng.assign(calls, calls + 1), x * x * calls]), x)
    f = transformer.computation([y, ng.deriv(y, x), calls], x)
    assert [f(3), f(3)] == [(9, 6, 1), (18, 12, 2)]


def test_draws_are_fresh_on_each_trip_and_equal_on_every_transformer(transformer_factory):
    T, S, A = (ng.make_axis(3, name) for name in "TSA")
    once = ng.uniform(A, dtype=np.float64)

    def draw():
        return ng.uniform(A, dtype=np.float64)

    def step(_, x):
        return None, (once, draw(), draw(), ng.scan(lambda c, x: (c, draw()), None, None, S)[1])

    def fill_row(state):
        return state[0] + 1, ng.put(state[1], T, state[0], draw())

    _, rows = ng.while_loop(lambda s: s[0] < 3, fill_row, (0, ng.constant(0, [T, A], np.float64)))
    results = [*ng.scan(step, None, None, T)[1], rows]
    f = seeded(transformer_factory.name).computation(results)
    reference = seeded("numpy").computation(results)
    fresh = []
    for _ in range(2):
        shared, *others = got = f()
        assert (shared == shared[0]).all()
        fresh += [value for draws in others for value in draws.ravel()]
        for actual, expected in zip(got, reference(), strict=True):
            np.testing.assert_array_equal(actual, expected)
    assert len(set(fresh)) == len(fresh) == 108


@pytest.mark.parametrize("kind", ["scan", "cond", "while_loop", "checkpoint"])
def test_derivatives_repeat_the_draws(transformer, kind):
    x = ng.placeholder({"A": 4})

    def noisy(y):
        return y * ng.uniform(y, 1, 2)

    y = {
        "scan": lambda: ng.scan(lambda c, _: (noisy(c), None), x, None, ng.make_axis(3))[0],
        "cond": lambda: ng.cond(x[0], noisy, abs, x),
        "while_loop": lambda: ng.while_loop(
            lambda s: s[1] < 3, lambda s: (noisy(s[0]), s[1] + 1), (x, 0), max_trips=3
        )[0],
        "checkpoint": lambda: ng.checkpoint(noisy)(x),
    }[kind]()
    value, gradient = transformer.computation([y, ng.deriv(total(y), x)], x)(1)
    assert len(set(value)) == 4
    assert_allclose(gradient, value)


def test_checkpoint_draws_what_the_plain_function_does(transformer_factory):
    x = ng.placeholder({"A": 4})

    def noisy(y):
        return ng.normal(y) * y

    plain, recomputed = (
        seeded(transformer_factory.name).computation(f(f(x)), x)(1)
        for f in (noisy, ng.checkpoint(noisy))
    )
    np.testing.assert_array_equal(plain, recomputed)


def test_prints_happen_per_trip_and_in_the_chosen_branch(transformer, capsys):
    x = ng.placeholder({"T": 3}, np.int32)

    def step(c, x):
        return ng.cond(x > 0, lambda: c + ng.PrintOp(x, "up"), lambda: ng.PrintOp(c, "kept")), None

    counted = ng.while_loop(lambda n: n < 2, lambda n: ng.PrintOp(n) + 1, 0, max_trips=9)
    assert transformer.computation([ng.scan(step, 0, x, "T")[0], counted], x)([4, 5, -1]) == (9, 2)
    assert capsys.readouterr().out.splitlines() == ["up 4", "up 5", "kept 9", "0", "1"]
    with pytest.raises(ValueError, match="cannot print inside a while_loop without a bound"):
        ng.while_loop(lambda n: n < 2, lambda n: ng.PrintOp(n) + 1, 0)


def test_indices_are_checked_only_where_a_body_runs(transformer):
    table, i, p = ng.constant([5, 6], {"A": 2}), ng.placeholder((), np.int32), ng.placeholder(())
    chosen = ng.cond(p, lambda: ng.take(table, "A", i), lambda: 0)
    repeated = ng.while_loop(lambda y: y < p, lambda y: y + ng.take(table, "A", i), 0.0)
    for result in (chosen, repeated):
        f = transformer.computation(result, p, i)
        assert (f(0, 7), f(1, 1)) == (0, 6)
        with pytest.raises(IndexError, match="index 7 is out of range for axis A=2"):
            f(1, 7)


def test_bad_index_on_a_late_trip_leaves_state_as_it_was(transformer):
    steps, log = ng.placeholder({"T": 3}, np.int32), ng.persistent_tensor({"A": 4})
    calls = ng.persistent_tensor(())

    def step(at, by):
        return at + by, ng.assign(log, ng.put(log, "A", at + by, 1))

    _, writes = ng.scan(step, 0, steps, "T")
    f = transformer.computation([ng.assign(calls, calls + 1), writes], steps)
    with pytest.raises(IndexError, match=r"index 5 is out of range(.|\n)*ng.put\(log"):
        f([1, 1, 3])
    assert (transformer.get(log).tolist(), transformer.get(calls)) == ([0] * 4, 0)
    f([1, 0, 2])
    assert (transformer.get(log).tolist(), transformer.get(calls)) == ([0, 1, 0, 1], 1)
