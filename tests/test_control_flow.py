"""scan, cond, while_loop and checkpoint against Python loops and unrolled graphs."""

from dataclasses import dataclass

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.op_graph.errors import CheckError
from ngraph_ir.testing import assert_allclose

F64 = np.float64


def axes(**lengths):
    return [ng.make_axis(length, name) for name, length in lengths.items()]


def random_values(ops, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, op.axes.lengths) for op in ops]


def total(x):
    return ng.sum(x, out_axes=())


def unrolled(step, init, xs, axis, reverse=False):
    """What scan means, for one op as xs and one as y."""
    carry, ys = init, [None] * axis.length
    for t in range(axis.length)[:: -1 if reverse else 1]:
        carry, ys[t] = step(carry, ng.slice_along_axis(xs, axis, t))
    return carry, ng.stack(ys, axis)


def assert_like_unrolled(transformer, build, inputs):
    """`build(scan)` gives a list of ops. The oracle runs on the reference transformer."""
    values = random_values(inputs)
    reference = ng.transformers.make_transformer_factory("numpy")()
    expected = reference.computation(build(unrolled), *inputs)(*values)
    computation = transformer.computation(build(ng.scan), *inputs)
    for got, wanted in zip(computation(*values), expected, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-11)
    return computation


@pytest.mark.parametrize("reverse", [False, True])
def test_gated_network_and_its_gradients(transformer, reverse):
    T, N, F, H, G, V = axes(T=5, N=3, F=2, H=4, G=4, V=2)
    shapes = [F, T, N], [H, N], [H, F], [H, G], [H, F], [H, G], [H], [V, H]
    inputs = x, h0, w, u, wg, ug, b, out = [ng.placeholder(shape, F64) for shape in shapes]

    def step(state, x):
        h, c = state
        old = ng.rename(h, {H: G})
        c = c * ng.sigmoid(ng.dot(wg, x) + ng.dot(ug, old)) + ng.dot(w, x) + ng.dot(u, old) + b
        return (ng.tanh(c), c), ng.log(ng.softmax(ng.dot(out, h), V))

    def build(scan):
        (h, c), ys = scan(step, (h0, h0 * 2), x, T, reverse=reverse)
        return [h, c, ys, *ng.deriv(total(ys * ys) + total(c), inputs)]

    assert_like_unrolled(transformer, build, inputs)


def test_third_derivative_and_jvp_of_nested_scans(transformer):
    T, S = axes(T=3, S=2)
    inputs = x, w = [ng.placeholder([S, T], F64), ng.placeholder((), F64)]

    def build(scan):
        def outer(h, row):
            last, ys = scan(lambda c, x: (ng.sin(c * w + x * h), c), h, row, S)
            return last, total(ys * ys)

        last, ys = scan(outer, w, x, T)
        results = [last + total(ys)]
        for _ in range(3):
            results.append(ng.deriv(results[-1], w))
        return [*results, ng.jvp(ys, x, x * x)]

    assert_like_unrolled(transformer, build, inputs)


def test_body_uses_the_scanned_axis_for_attention(transformer):
    T, H = axes(T=4, H=3)
    inputs = x, h0 = [ng.placeholder([T, H], F64), ng.placeholder([H], F64)]

    def build(scan):
        def step(h, item):
            h = ng.dot(ng.softmax(ng.dot(x, h + item), T), x)
            return h, h

        ys = scan(step, h0, x, T)[1]
        return [ys, *ng.deriv(total(ys * x), inputs)]

    assert_like_unrolled(transformer, build, inputs)


def test_carries_that_trade_places_or_stay(transformer):
    T, H = axes(T=5, H=3)
    inputs = x, a, b = [ng.placeholder(shape, F64) for shape in ([T, H], [H], [H])]

    def build(scan):
        def step(state, x):
            p, q, same, _, _ = state
            new = ng.flip(p, H) * x
            return (q, new, same, new, b), p

        finals, ys = scan(step, (a, b, a, a, a), x, T)
        return [*finals, ys, *ng.deriv(total(sum(finals) * ys), inputs)]

    assert_like_unrolled(transformer, build, inputs)


def test_take_and_put_at_the_trip_number(transformer):
    T, H = axes(T=4, H=3)
    inputs = x, cache = [ng.placeholder([T, H], F64), ng.placeholder([T, H], F64)]

    def build(scan):
        def step(cache, t):
            before = ng.take(cache, T, t - 1)
            return ng.put(cache, T, t, before * ng.take(x, T, t) + x[0]), before

        last, ys = scan(step, cache, ng.arange(T), T)
        return [last, ys, cache + 0, *ng.deriv(total(last * ys), inputs)]

    assert_like_unrolled(transformer, build, inputs)


def test_shape_ops_and_convolutions_move_out_with_their_products(transformer):
    T, W, C = axes(T=3, W=6, C=2)
    shapes = [W, T, C], {"W": 3, "C": 2, "K": 2}, {"L": 14, "H": 2}, {"W": 6, "K": 2}
    inputs = x, filters, w, h0 = [ng.placeholder(shape, F64) for shape in shapes]

    def convolved(x):
        return ng.conv(x, filters, "W", "C", padding=1)

    def features(x):
        joined = ng.concat_along_axis([ng.pad(x, [(1, 0), 0])[::2], h0[:3]], "W")
        merged = ng.merge_axes(ng.softmax(joined, "K") * ng.argmax(joined, "K"), ["K", "W"], "L")
        return ng.split_axis(ng.dot(w, merged), "H", {"K": 2, "one": 1})[:, 0]

    def step(h, x):
        h = ng.tanh(convolved(x) + convolved(ng.rename(h, {"K": "C"})) + features(convolved(x)))
        return h, features(h)

    def build(scan):
        ys = scan(step, h0, x, T)[1]
        return [ys, *ng.deriv(total(ys * ys), inputs)]

    assert_like_unrolled(transformer, build, inputs)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16])
def test_values_of_any_dtype_pass_through(transformer, dtype):
    x = ng.placeholder({"T": 3, "A": 5}, dtype)

    def flipped(state):
        return ng.cond(state[1], lambda: ng.flip(state[0], "A"), lambda: state[0]), state[1] + 1

    def step(_, x):
        return ng.while_loop(lambda state: state[1] < 4, ng.checkpoint(flipped), (x, 0))[0], x

    last, ys = transformer.computation(ng.scan(step, x[0], x, "T"), x)(
        values := (np.arange(15).reshape(3, 5) % 4).astype(dtype)
    )
    np.testing.assert_array_equal(last, values[-1, ::-1], strict=True)
    np.testing.assert_array_equal(ys, values, strict=True)


def test_sixteen_bit_gradients_are_summed_in_float32(transformer):
    w = ng.placeholder((), np.float16)
    last, _ = ng.scan(lambda c, _: (c + w, None), w * 0, None, ng.make_axis(3000))
    assert transformer.computation(ng.deriv(last, w), w)(0) == 3000


def test_trees_and_numbers_as_carries(transformer):
    @dataclass
    class Running:
        count: object
        sums: dict

    T, H = axes(T=4, H=2)
    x, k = ng.placeholder([H, T], F64), ng.placeholder([T], np.int32)

    def step(state, item):
        sums = {"x": state.sums["x"] + item["x"], "k": state.sums["k"] + item["k"]}
        return Running(state.count + 1, sums), [None, (state.count, 7)]

    last, ys = ng.scan(step, Running(0, {"k": 0, "x": 0}), {"x": x, "k": k}, "T")
    assert ys[0] is None
    results = [last.count, last.sums["x"], last.sums["k"], *ys[1]]
    assert [op.dtype for op in results] == [np.int32, F64, np.int32, np.int32, np.int32]
    (values,) = random_values([x])
    got = transformer.computation(results, x, k)(values, [1, 2, 3, 4])
    for actual, expected in zip(got, [4, values.sum(1), 10, range(4), [7] * 4], strict=True):
        assert_allclose(actual, expected)


def test_unset_lengths_and_no_trips(transformer):
    T, N = axes(T=None, N=None)
    x = ng.placeholder([N, T], F64)
    last, ys = ng.scan(lambda c, x: (c * x, c), 1.0, x[:, 1:], "T")
    f = transformer.computation([last, ys, ng.deriv(total(last), x)], x)
    for shape in [(2, 4), (3, 1), (1, 2), (0, 3)]:
        values = np.random.default_rng(0).uniform(1, 2, shape)
        products = np.cumprod(np.c_[np.ones(len(values)), values[:, 1:]], 1)
        gradient = np.c_[np.zeros(len(values)), products[:, -1:] / values[:, 1:]]
        expected = products[:, -1], products[:, :-1].T, gradient
        for got, wanted in zip(f(values), expected, strict=True):
            assert got.shape == wanted.shape
            assert_allclose(got, wanted)


def test_lengths_that_disagree_at_the_call_are_refused(transformer):
    x, y = (ng.placeholder({"T": None}) for _ in range(2))
    f = transformer.computation(
        ng.scan(lambda c, p: (c + p[0] * p[1], None), 0.0, (x, y), "T")[0], x, y
    )
    assert f([1, 2], [3, 4]) == 11
    with pytest.raises(ValueError, match=r"cannot scan: .* length 2 on one side and 3"):
        f([1, 2], [3, 4, 5])


def test_trip_count_that_nothing_decides_is_refused(transformer):
    last, _ = ng.scan(lambda c, _: (c + 1, None), 0, None, ng.make_axis(name="steps"))
    with pytest.raises(ValueError, match=r"length of axis .steps.* is not set"):
        transformer.computation(last)


def test_substitute_reaches_captured_ops_and_lengths(transformer):
    x, longer, w = (
        ng.placeholder({"T": 2, "N": 1}),
        ng.placeholder({"T": 3, "N": 2}),
        ng.variable(()),
    )
    last, _ = ng.scan(lambda c, x: (c * w + x, None), 0.0, x, "T")
    assert list(last.variables()) == [w]
    copies = ng.substitute([last, ng.deriv(total(last), w)], {x: longer, w: 10})
    value, slope = transformer.computation(copies, longer)([[1, 4], [2, 5], [3, 6]])
    assert (value.tolist(), slope) == ([123, 456], 22 + 85)


def test_a_carry_without_gradient_makes_no_nan(transformer):
    x = ng.placeholder({"T": 2})
    (_, wanted), _ = ng.scan(lambda c, x: ((c[0] + ng.sqrt(x), c[1] + x), None), (0, 0), x, "T")
    assert transformer.computation(ng.deriv(wanted, x), x)([0, 0]).tolist() == [1, 1]


def test_value_that_escapes_a_body_is_refused(transformer):
    leaked = []
    ng.scan(lambda c, x: (c, leaked.append(x * 2)), 0, ng.placeholder({"T": 2}), "T")
    with pytest.raises(ValueError, match="inside a loop's body is used outside it"):
        transformer.computation(leaked)


def test_derivative_by_an_op_inside_a_body_is_refused_and_not_zero():
    inner = []

    def square(x):
        inner.append(x * 2)
        return inner[0] * inner[0]

    with pytest.raises(ValueError, match="made inside a loop, a branch or a checkpoint"):
        ng.deriv(ng.checkpoint(square, ng.placeholder(())), inner[0])


def test_errors_in_a_body_blame_their_own_line():
    def step(c, x):
        return ng.sum(x, "missing"), None

    with pytest.raises(ValueError, match=r'ng.sum\(x, "missing"\)'):
        ng.scan(step, 0, ng.placeholder({"T": 2}), "T")


def test_cond_gives_trees_and_the_gradient_of_the_chosen_branch(transformer):
    x, y = ng.placeholder((), F64), ng.placeholder({"A": 2}, F64)
    out = ng.cond(x > 0, lambda z: {"a": ng.log(z) * y, "b": 1}, lambda z: {"b": z, "a": z * z}, x)
    f = transformer.computation([out["a"], out["b"], *ng.deriv(total(out["a"]), [x, y])], x, y)
    expected = {
        2: [np.log(2) * np.array([3, 4]), 1, 3.5, [np.log(2)] * 2],
        0: [[0, 0], 0, 0, [0, 0]],
        -3: [[9, 9], -3, -12, [0, 0]],
    }
    for value, results in expected.items():
        for got, wanted in zip(f(value, [3, 4]), results, strict=True):
            assert_allclose(got, wanted)


def test_while_loop_around_cond_counts_collatz_steps(transformer):
    n = ng.placeholder((), np.int64)

    def advance(state):
        n, count = state
        return ng.cond(n % 2, lambda: 3 * n + 1, lambda: n // 2), count + 1

    bounded = ng.while_loop(lambda state: state[0] > 1, advance, (n, 0), max_trips=111)
    free = ng.while_loop(lambda state: state[0] > 1, advance, (n, 0))
    f = transformer.computation([free[1], bounded[1]], n)
    assert [f(start) for start in (27, 6, 1)] == [(111, 111), (8, 8), (0, 0)]


def test_while_loop_needs_a_bound_to_differentiate(transformer):
    x, w = ng.placeholder((), F64), ng.placeholder((), F64)

    def power(**bound):
        return ng.while_loop(lambda y: y < 100, lambda y: y * x, x, **bound)

    with pytest.raises(ValueError, match=r"without a bound on its trips(.|\n)*max_trips="):
        ng.deriv(power(), x)
    slope = ng.deriv(power(max_trips=20), x)
    results = [slope, ng.deriv(slope, x), ng.deriv(power() * w, w)]
    f = transformer.computation(results, x, w)
    assert f(3, 1) == (5 * 3**4, 20 * 3**3, 3**5)
    assert f(200, 1) == (1, 0, 200)


@pytest.mark.parametrize("bound", [0, 1, 3])
@pytest.mark.parametrize("wanted", ["value", "gradient", "jvp", "write", "printed"])
def test_a_while_loop_that_is_cut_off_raises_and_writes_nothing(transformer, bound, wanted):
    x, trips = ng.placeholder(()), ng.persistent_tensor(())

    def halve(y):
        y = ng.PrintOp(y) if wanted == "printed" else y
        return ng.sequential([ng.assign(trips, trips + 1), y / 2])

    y = ng.while_loop(lambda y: y > 1, halve, x, max_trips=bound)
    ops = {"gradient": ng.deriv(y, x), "jvp": ng.jvp(y, x, 1.0), "write": ng.doall([y])}
    run = transformer.computation(ops.get(wanted, y), x)
    with pytest.raises(CheckError, match=f"still holds after max_trips={bound} trips"):
        run(2**bound + 1)
    assert transformer.get(trips) == 0
    expected = {"gradient": 2.0**-bound, "jvp": 2.0**-bound, "write": None}
    assert run(2**bound) == expected.get(wanted, 1)


def test_a_while_loop_in_an_untaken_branch_does_not_raise(transformer):
    x = ng.placeholder(())
    endless = ng.cond(x > 0, lambda: ng.while_loop(lambda y: y > 0, abs, 1.0, 2), lambda: x)
    assert transformer.computation(endless, x)(-1) == -1


def test_checkpoint_changes_no_value_and_no_gradient(transformer):
    T, H, G = axes(T=4, H=3, G=3)
    inputs = x, w = [ng.placeholder([T, H], F64), ng.placeholder([H, G], F64)]

    def step(h, x):
        h = ng.tanh(ng.dot(w, ng.rename(h + x, {H: G})))
        return h, h * h

    def build(scan):
        wrap = ng.checkpoint if scan is ng.scan else lambda function: function
        ys = wrap(lambda: scan(wrap(step), x[0], x, T)[1])()
        gradients = ng.deriv(total(ys), inputs)
        return [ys, *gradients, ng.deriv(total(gradients[1] ** 2), x)]

    assert_like_unrolled(transformer, build, inputs)


def test_ir_shows_bodies_and_only_what_is_used():
    x = ng.placeholder({"T": 3})
    last, _ = ng.scan(lambda c, x: (c + x, ng.sin(x)), 0.0, x, "T")
    f = ng.transformers.make_transformer_factory("numpy")().computation(last, x)
    lines = [line.split("  #")[0] for line in f.ir("graph").splitlines()]
    assert lines[3:] == [
        "%3 = scan(%1, %2, axis=T'=3, carries=1, sequences=1)",
        "  body:",
        "    %4: f32[] = parameter()",
        "    %5: f32[] = parameter()",
        "    %6: f32[] = add(%4, %5)",
        "    yield %6",
        "%7: f32[] = output(%3, position=0)",
        "return %7",
    ]


def test_a_body_differentiates_a_loop_from_outside(transformer):
    x = ng.placeholder(())
    cube, _ = ng.scan(lambda power, _: (power * x, None), 1.0, None, ng.make_axis(3))
    slope = ng.cond(x > 0, lambda: ng.deriv(cube, x), lambda: x)
    assert transformer.computation(slope, x)(2) == 12
