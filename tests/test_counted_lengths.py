"""Lengths that the data decides, against NumPy."""

import contextlib
import copy
import gc
import pickle
import weakref
from unittest import mock

import numpy as np
import pytest
from op_table.records.counted import suppressed

import ngraph_ir as ng
from ngraph_ir.op_graph.axes import DerivedAxis
from ngraph_ir.op_graph.control import scan as scans
from ngraph_ir.op_graph.lengths import Remainder
from ngraph_ir.testing import check_derivative
from ngraph_ir.transformers import make_transformer

RNG = np.random.default_rng(0)
# Some, none and all of the elements are positive.
ROWS = [RNG.normal(size=9), -RNG.random(4), RNG.random(23), RNG.normal(size=1), np.zeros(0)]


def vector(dtype="float64", name="A"):
    return ng.placeholder({name: None}, dtype)


def total(x):
    return ng.sum(x, out_axes=())


def check(transformer, results, parameters, calls, expected):
    run = transformer.computation(results, *parameters)
    for call in calls:
        for got, want in zip(run(*call), expected(*call), strict=True):
            assert got.shape == np.shape(want)
            np.testing.assert_allclose(got, want, 1e-12, 1e-12)
    if transformer.transformer_name == "cpu":
        assert (run.stats.compiles, run.stats.recompiled_because) == (1, ())
    return run


def test_positions_and_elements_by_a_mask(transformer):
    x = vector()
    positions, count = ng.nonzero(x > 0, "A")
    kept = x[x > 0]
    results = [positions, count, kept, ng.take(x, "A", positions), ng.tensor_size(kept)]
    results += [ng.deriv(total(kept * kept), x), ng.jvp(kept, x, x)]

    def expected(v):
        at = np.flatnonzero(v > 0)
        return at, len(at), v[at], v[at], len(at), 2 * v * (v > 0), v[at]

    check(transformer, results, [x], zip(ROWS), expected)


def test_masks_of_some_and_of_all_axes(transformer):
    x = ng.placeholder({"A": None, "B": 3, "C": 2}, "float64")
    by_column, by_pair = ng.sum(x, ["A", "C"]) > 0, ng.sum(x, "C") > 0
    results = [ng.compress(x, by_column, "B"), x[ng.axes_with_order(by_pair, ["B", "A"])], x[x > 0]]
    assert [y.axes.names for y in results] == [("A", "B", "C"), ("A_B", "C"), ("A_B_C",)]
    calls = [[RNG.normal(size=(n, 3, 2))] for n in (4, 0, 1, 7)]
    check(
        transformer,
        results,
        [x],
        calls,
        lambda v: (v[:, v.sum((0, 2)) > 0], v[v.sum(2) > 0], v[v > 0]),
    )


def test_a_count_that_follows_from_a_count(transformer):
    x = vector()
    first = x[x > -0.5]
    second = first[first * ng.tensor_size(first) > total(first)]

    def expected(v):
        v = v[v > -0.5]
        return [np.concatenate([v, v[v * len(v) > v.sum()]])]

    check(transformer, [ng.concat_along_axis([first, second], "A")], [x], zip(ROWS), expected)


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("width", [None, 2])
def test_unique(transformer, width, is_sorted):
    x = ng.placeholder({"A": None, **({"B": width} if width else {})}, "float64")
    results = ng.unique(x, "A", True, True, True, sorted=is_sorted)
    run = transformer.computation([*results, ng.deriv(total(results[0]), x)], x)
    for n in (12, 1, 0, 40):
        v = RNG.integers(-1, 3, (n, width) if width else n).astype(float)
        values, first, inverse, counts = np.unique(v, True, True, True, axis=0)
        order = np.arange(len(first)) if is_sorted else np.argsort(first)
        slope = np.zeros_like(v)
        slope[first] = 1
        wanted = (
            values[order],
            first[order],
            np.argsort(order)[inverse.ravel()],
            counts[order],
            slope,
        )
        for got, want in zip(run(v), wanted, strict=True):
            np.testing.assert_array_equal(got, want)


def test_all_nans_are_one_value_and_so_are_the_zeros():
    found = ng.unique(ng.tensor([np.nan, 0.0, 1, -0.0, np.nan], "A"), "A")
    np.testing.assert_array_equal(found.numpy(), [0, 1, np.nan])


def test_repeat(transformer):
    x = ng.placeholder({"A": None, "B": 2}, "float64")
    counts, times = ng.placeholder(x.axes[:1], "int32"), ng.placeholder((), "uint8")
    y = ng.repeat(x, counts, "A")
    results = [y, ng.repeat(x, times, "B"), ng.repeat(x, 2, "A"), ng.deriv(total(y), x)]
    calls = [
        (RNG.random((len(c), 2)), np.array(c, int), t)
        for c, t in [([2, 0, 0, 3, 0], 2), ([0], 0), ([], 1), ([1, 7], 3)]
    ]

    def expected(v, c, t):
        return v.repeat(c, 0), v.repeat(t, 1), v.repeat(2, 0), c[:, None] * np.ones_like(v)

    check(transformer, results, [x, counts, times], calls, expected)


def test_slices_and_ranges_with_computed_bounds(transformer):
    x = vector()
    a, b, c = (ng.placeholder((), "int64") for _ in range(3))
    results = [x[:a], x[a:], x[a:b], x[a:b:c], x[b::-2], x[::c], ng.arange(abs(c) % 7)]
    results.append(ng.deriv(total(x[a:b:c]), x))
    bounds = [-(2**63), -30, -3, 0, 2, 7, 2**63 - 1]
    steps = [1, -1, 2, -3, 2**63 - 1, -(2**63) + 1]
    calls = [
        (v, i, j, steps[(i + j + len(v)) % 6]) for v in ROWS[::2] for i in bounds for j in bounds
    ]

    def expected(v, i, j, k):
        slope = np.zeros_like(v)
        slope[i:j:k] = 1
        return v[:i], v[i:], v[i:j], v[i:j:k], v[j::-2], v[::k], np.arange(abs(k) % 7), slope

    check(
        transformer,
        results,
        [x, a, b, c],
        calls[:: 1 if transformer.transformer_name == "cpu" else 5],
        expected,
    )


def test_suppression(transformer):
    boxes, most = ng.placeholder({"A": None, "corner": 4}, "float64"), ng.placeholder((), "int32")
    scores = ng.placeholder([ng.make_axis(3, "class"), boxes.axes[0]], "float64")
    one = ng.non_max_suppression(boxes, scores[0], "A", 0.2, most, 0.3)
    each = ng.non_max_suppression(boxes, scores, "A", 0.2, most, 0.3, length=5)
    sizes = [(30, 100), (1, 1), (0, 5), (50, 3), (6, 0)]
    calls = [(RNG.random((n, 4)), RNG.random((3, n)).round(1), k) for n, k in sizes]

    def expected(b, s, k):
        rows = [suppressed(b, row, 0.2, k, 0.3) for row in s]
        return rows[0], len(rows[0]), [[*r, *[-1] * 5][:5] for r in rows], list(map(len, rows))

    check(transformer, [*one, *each], [boxes, scores, most], calls, expected)


def test_a_loop_along_a_counted_axis_is_compiled_whole(transformer):
    x = vector()
    last, sums = ng.scan(
        lambda s, v: (s * 0.5 + v, s), ng.constant(0, dtype="float64"), x[x > 0], "A"
    )

    def expected(v):
        s, seen = 0.0, []
        for each in v[v > 0]:
            s, seen = s * 0.5 + each, [*seen, s]
        slope = np.zeros_like(v)
        slope[v > 0] = 0.5 ** np.arange(len(seen))[::-1]
        return s, seen, slope

    run = check(transformer, [last, sums, ng.deriv(last, x)], [x], zip(ROWS[:3:2]), expected)
    assert "-- part 3" not in run.ir()


def test_counts_within_a_scan_and_its_derivatives(transformer):
    x, w = ng.placeholder({"T": None, "A": 5}, "float64"), ng.placeholder({"A": 5}, "float64")

    def step(s, row):
        kept = (row * w)[row > s * 0.1]
        return s + total(kept * kept), ng.tensor_size(kept)

    last, sizes = ng.scan(step, ng.constant(0, dtype="float64"), x, "T")
    slope = ng.deriv(last, w)

    def expected(rows, u):
        s, counts, squares = 0.0, [], np.zeros(5)
        for row in rows:
            mask = row > s * 0.1
            s, squares = s + ((row * u)[mask] ** 2).sum(), squares + row**2 * mask
            counts.append(mask.sum())
        return s, counts, 2 * u * squares, 2 * squares

    calls = [(RNG.normal(size=(n, 5)), RNG.normal(size=5)) for n in (6, 1, 3)]
    check(transformer, [last, sizes, slope, ng.deriv(total(slope), w)], [x, w], calls, expected)


def test_a_carry_that_shrinks_and_one_that_grows(transformer):
    x = vector("int64")

    def sieve(carry):
        left, primes = carry
        return left[ng.not_equal(left % left[0], 0)], ng.concat_along_axis([primes, left[:1]], "A")

    _, primes = ng.while_loop(lambda c: ng.tensor_size(c[0]) > 0, sieve, (x[x > 1], x[x < 0]))

    def expected(v):
        return [[n for n in v if n > 1 and all(n % d for d in range(2, n))]]

    check(transformer, [primes], [x], [[np.arange(n)] for n in (30, 2, 100)], expected)


def test_branches_of_different_lengths(transformer):
    x, which = vector(), ng.placeholder((), "bool")
    y = ng.cond(which, lambda: x * 2, lambda: (x * x)[x > 0])

    def expected(v, w):
        return (2 * v, np.full_like(v, 2)) if w else (v[v > 0] ** 2, 2 * v * (v > 0))

    run = transformer.computation([y, ng.deriv(total(y), x)], x, which)
    for call in [(v, w) for v in ROWS for w in (False, True)]:
        for got, want in zip(run(*call), expected(*call), strict=True):
            np.testing.assert_allclose(got, want, strict=True)
    calls = [(v, w) for v in ROWS for w in (False, True)]
    check(transformer, [y], [x, which], calls, lambda v, w: expected(v, w)[:1])


def test_a_checkpoint_may_give_a_counted_value(transformer):
    x = vector()
    y = ng.checkpoint(lambda v: ng.exp(v[v > 0]), x)
    expected = lambda v: (np.exp(v[v > 0]), np.exp(v) * (v > 0))  # noqa: E731
    check(transformer, [y, ng.deriv(total(y), x)], [x], zip(ROWS), expected)


def test_a_count_reads_state_as_it_is_at_that_point(transformer):
    n = ng.persistent_tensor((), "int32", 2)
    before = ng.arange(n)
    after = ng.sequential([before, ng.assign(n, n + 1), ng.arange(n)])
    run = transformer.computation([before, after])
    assert [[len(each) for each in run()] for _ in range(2)] == [[2, 3], [3, 4]]


@pytest.mark.parametrize(
    ("count", "message"),
    [(-1, "-1 is negative"), (2**31, "past the limit of 2147483647"), (2**30, "64 GiB")],
)
def test_a_refused_count_allocates_and_changes_nothing(transformer, count, message):
    n, calls = ng.placeholder((), "int64"), ng.persistent_tensor((), "int32")
    y = ng.cumsum(ng.arange({"A": n}) + ng.arange({"B": 100}), "A")
    run = transformer.computation([y, ng.assign(calls, calls + 1)], n)
    assert run(3)[0].shape == (3, 100)
    with pytest.raises(ng.CheckError, match=message):
        run(count)
    assert transformer.get(calls) == 1


def test_counts_that_must_agree_are_checked(transformer):
    x = vector()
    run = transformer.computation(x[x > 0] + x[x < 0], x)
    assert run([1, -2]).tolist() == [-1]
    with pytest.raises(ng.AxisError, match="length 2 on one side and 1 on the other"):
        run([1, 1, -2])


def test_a_scan_refuses_a_carry_that_has_changed_its_length(transformer):
    x = vector()
    last, _ = ng.scan(lambda v, _: ((v - 1)[v > 0], None), x, None, ng.make_axis(2, "T"))
    run = transformer.computation(last, x)
    assert run([5, 6]).tolist() == [3, 4]
    with pytest.raises(ng.AxisError, match="length 1"):
        run([5, 0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ng.variable(x[x > 0].axes), "the data decides a length"),
        (lambda x: ng.nonzero(x + ng.arange({"B": 2}), "A"), "pass length="),
        (lambda x: x[x > 0].axes.size, "ng.tensor_size gives it"),
        (lambda x: ng.assign(x[x > 0], 0), "assign to the whole"),
        (
            lambda x: ng.scan(lambda c, v: (total(ng.PrintOp(x[x > v])), None), 0, x, "A"),
            "cannot print",
        ),
        (lambda x: ng.scan(lambda c, _: (x[x > total(c)], None), 0, x, "A"), "begins as a number"),
        (lambda x: ng.jit(lambda v: v[v > 0].axes)(ng.tensor([1], "A")), "cannot return"),
        (lambda x: ng.arange(total(x)), "must be an integer"),
        (lambda x: ng.make_axis(ng.cast(x, "int32")), "must be a scalar"),
        (lambda x: ng.compress(x, total(x) > 0), "cannot select along"),
        (
            lambda x: ng.scan(lambda c, v: (c, x[x > v]), 0, ng.arange({"T": 2}), "T"),
            "another length",
        ),
        (
            lambda x: ng.deriv(
                total(ng.while_loop(lambda v: total(v) > 1, lambda v: v[1:], x[x > 0], 9)), x
            ),
            "changes its length",
        ),
    ],
)
def test_mistakes_are_refused_as_they_are_made(build, message):
    with pytest.raises(ng.GraphError, match=message):
        build(vector())


def mixed(x):
    kept = x[x > 0]
    inner = ng.scan(lambda s, v: (s + total(x[x > v]), None), 0.0, kept[:2], "A")[0]
    longer = ng.while_loop(
        lambda v: ng.tensor_size(v) < 3,
        lambda v: ng.pad(v, [(0, 3)])[: ng.tensor_size(v) + 1],
        kept,
    )
    return ng.cond(total(x) > 0, lambda: kept * inner, lambda: longer)


def mixed_in_numpy(v):
    kept = v[v > 0]
    inner = sum(v[v > each].sum() for each in kept[:2])
    return kept * inner if v.sum() > 0 else np.pad(kept, (0, max(3 - len(kept), 0)))


@pytest.mark.parametrize("way", ["saved", "pickled", "copied", "substituted", "jit"])
def test_every_front_end_has_them(way, tmp_path):
    x = vector()
    y = mixed(x)
    if way == "saved":
        ng.save(tmp_path / "graph", ng.computation(y, x))
        run = ng.load(tmp_path / "graph")
    elif way in ("pickled", "copied"):
        pair = pickle.loads(pickle.dumps((y, x))) if way == "pickled" else copy.deepcopy((y, x))
        run = make_transformer().computation(*pair)
    elif way == "substituted":
        both = make_transformer().computation([ng.substitute(y, {x: -x}), y], x)
        run = lambda v: both(-v)[0]  # noqa: E731
    else:
        function = ng.jit(mixed, free="A")
        run = lambda v: function(ng.tensor(v, "A", "float64")).numpy()  # noqa: E731
    for v in ROWS[:3]:
        np.testing.assert_allclose(run(v), mixed_in_numpy(v), strict=True)
    assert way != "jit" or function.stats.traces == 1


def test_jit_with_state_gradients_and_flattened_results():
    seen = ng.variable((), "float32")

    @ng.jit
    def step(x):
        ng.assign(seen, seen + 1)
        kept = x[ng.sum(x, "F") > seen]
        return ng.flatten(kept), ng.grad(lambda v: total(v[v > seen] ** 2))(x)

    for call in (1, 2, 3):
        v = RNG.random((call + 4, 3)).astype("float32") * 3
        flat, slope = step(ng.tensor(v, ["N", "F"]))
        np.testing.assert_array_equal(ng.unflatten(flat).numpy(), v[v.sum(1) > call])
        np.testing.assert_allclose(slope.numpy(), 2 * v * (v > call))
    assert (step.stats.traces, step.stats.compiles) == (1, 1)


def test_tensors_as_bounds_and_counts():
    x = ng.tensor(np.arange(6.0), "A")
    for n in (2, 5, 0):
        bound = ng.tensor(n, ())
        assert x[:bound].numpy().tolist() == ng.arange(bound).numpy().tolist() == list(range(n))
        assert ng.repeat(x, bound, "A").axes.lengths == (6 * n,)
        either = ng.cond(bound, lambda b: x[x < b], lambda b: x, bound)
        assert either.numpy().tolist() == list(range(n or 6))
    assert ng.grad(lambda v: total(v[v > 3]))(x).numpy().tolist() == [0, 0, 0, 0, 1, 1]


def test_on_two_devices():
    batch = ng.make_axis(None, "N")
    with ng.metadata(device_id=("0", "1"), parallel=batch):
        x = ng.placeholder([batch], "float64")
        y = ng.exp(x)
    with ng.metadata(device_id="1"):
        kept = y[y > 1]
    run = make_transformer().computation(kept + 1, x)
    for v in ROWS[:3]:
        np.testing.assert_allclose(run(v), np.exp(v[v > 0]) + 1)


def test_a_profile_has_a_part_whose_length_differs_in_every_call():
    draws = ng.uniform({"A": 100_000})
    kept = draws[draws > 0.5]
    profile = make_transformer().computation(sine := ng.sin(kept)).profile(calls=3)
    (kernel,) = [each for each in profile.kernels if str(sine._line) in each.lines]
    assert kernel.launches == 1 and 45_000 < kernel.float_operations < 55_000


def test_the_tools_see_every_part(tmp_path):
    x = vector()
    run = make_transformer().computation(ng.log(x[x > 0] - 1), x)
    profile = run.profile([2.0, -1, 3], calls=2)
    assert len(profile.kernels) == run.stats.kernels > 1
    assert "-- part 2 --" in run.ir("loops")
    ng.visualize(run, tmp_path / "page.html", profile=profile)
    with ng.debug_nans(), pytest.raises(FloatingPointError, match="log"):
        run([0.5, -1])


@pytest.mark.parametrize(
    "guarded",
    [
        lambda k, n: ng.cond(n > 0, lambda: ng.max(k, "A") + k[0], lambda: 0.0),
        lambda k, n: ng.while_loop(lambda s: s < n, lambda s: s + ng.max(k, "A") + k[0], 0.0, 1),
        lambda k, n: ng.scan(lambda s, _: (ng.max(k, "A") + k[0], None), 0.0, k, "A")[0],
        lambda k, n: ng.scan(
            lambda s, _: (ng.cond(n > 0, lambda: ng.max(k, "A") + k[0], lambda: s), None),
            0.0,
            None,
            ng.make_axis(2, "T"),
        )[0],
    ],
    ids=["cond", "while", "scan", "nested"],
)
def test_a_body_that_does_not_run_need_not_suit_a_count(transformer, guarded):
    x, calls = vector(), ng.persistent_tensor((), "int32")
    y = guarded(x[x > 0], ng.tensor_size(x[x > 0]))
    run = transformer.computation([y, ng.deriv(y, x), ng.assign(calls, calls + 1)], x)
    for _ in range(2):
        compiles = run.stats.compiles if transformer.get(calls) else None
        assert [each.tolist() for each in run([-1, 2, 3])[:2]] == [5, [0, 1, 1]]
        assert [each.tolist() for each in run([-1, -2, -3])[:2]] == [0, [0, 0, 0]]
    assert (transformer.get(calls), run.stats.compiles) == (4, compiles)


def test_a_body_that_runs_must_suit_its_counts(transformer):
    x = vector()
    kept = x[x > 0]
    run = transformer.computation(ng.cond(x[0] < 5, lambda: ng.max(kept, "A"), lambda: 0.0), x)
    for _ in range(2):
        with pytest.raises(ng.AxisError, match="it is empty"):
            run([-1])


def test_second_derivatives_through_no_repeats(transformer):
    x, times = vector(), ng.placeholder((), "int32")
    slope = ng.deriv(total(ng.repeat(x, times, "A") ** 2), x)
    calls = [(ROWS[0], n) for n in (2, 0)]
    results = [ng.deriv(total(slope), x)]
    check(transformer, results, [x, times], calls, lambda v, n: [np.full_like(v, 2 * n)])


def test_top_k_of_a_computed_k(transformer):
    x, k = ng.placeholder({"A": None, "B": 2}, "float64"), ng.placeholder((), "int32")
    calls = [(RNG.random((n, 2)), k) for n, k in [(9, 3), (4, 0), (5, 5), (1, 1)]]
    run = check(
        transformer,
        ng.top_k(x, "A", k),
        [x, k],
        calls,
        lambda v, k: (-np.sort(-v, 0)[:k], np.argsort(-v, 0)[:k]),
    )
    with pytest.raises(ng.CheckError, match="k exceeds the length"):
        run(np.ones((2, 2)), 3)


def test_a_branch_that_cannot_be_compiled_ahead_does_not_stop_the_call(transformer):
    x, calls = vector(), ng.persistent_tensor((), "int32")
    y = ng.cond(ng.tensor_size(x) > 2, lambda: x[x > x[2]], lambda: x)
    transformer.computation([y, ng.assign(calls, calls + 1)], x)([1])
    assert transformer.get(calls) == 1


def test_a_carry_whose_length_mentions_a_count_but_does_not_change(transformer):
    def advance(v):
        return ng.concat_along_axis([v * 2, v[v > 0][:0]], "A")

    x = vector()
    y = ng.while_loop(lambda v: total(v) < 9, advance, x, max_trips=5)
    run = transformer.computation([y, ng.deriv(total(y), x)], x)
    assert [each.tolist() for each in run([4, -1])] == [[16, -4], [4, 4]]


def test_a_refused_call_keeps_none_of_its_arrays(transformer):
    x, value = vector(), -np.ones(3)
    run, held = transformer.computation(ng.max(x[x > 0], "A"), x), weakref.ref(value)
    gc.disable()
    try:
        with contextlib.suppress(ng.AxisError):
            pytest.fail(f"the maximum of nothing is {run(value)}")
        del value
        assert held() is None
    finally:
        gc.enable()


def test_check_derivative_takes_counted_results():
    x = ng.placeholder({"A": 3, "B": 2}, "float64")
    kept = x[ng.sum(x, "B") > 0] ** 2
    for y in kept, ng.flatten(kept):
        check_derivative(y, x, 1e-6, [[1, 2], [-3, 1], [2, 2]], atol=1e-6)


def test_a_drawing_links_a_count_to_what_it_sizes(tmp_path):
    ng.visualize(ng.arange(ng.placeholder((), "int64")), tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text().count("->") == 2


def test_an_error_of_length_one_does_not_stretch_to_a_count(transformer):
    x, error = vector(), vector()
    run = transformer.computation(ng.deriv(x[x > 0], x, error), x, error)
    assert run([1, -1, 1], [2, 3]).tolist() == [2, 0, 3]
    with pytest.raises(ng.AxisError, match="length 1"):
        run([1, -1, 1], [2])


def test_a_length_that_follows_from_a_count_cannot_be_negative(transformer):
    n = ng.placeholder((), "int32")
    rest = DerivedAxis(ng.make_axis(name="A"), Remainder(), [ng.make_axis(2), ng.make_axis(n)])
    joined = ng.concat_along_axis([ng.arange({"A": 3}), ng.arange(rest)], "A")
    run = transformer.computation(joined, n)
    assert run(1).tolist() == [0, 1, 2, 0]
    with pytest.raises(ng.CheckError, match="-1 is negative"):
        run(3)


def test_building_a_scan_does_not_walk_the_graph_behind_an_outer_count():
    x = vector()
    kept = x[x > 0]
    with mock.patch.object(scans, "_unused_axis", wraps=scans._unused_axis) as naming:
        ng.scan(lambda s, _: (s + total(ng.arange(kept.axes)), None), 0, None, ng.make_axis(2, "T"))
    assert x not in naming.call_args.args[1]


@pytest.mark.parametrize("depth", [1, 2])
def test_the_derivative_of_a_loop_with_counts_that_is_taken_in_a_branch(depth, transformer):
    """Both loops read one view of the rows, which each has computed for itself."""

    def slope(depth):
        if not depth:
            return ng.deriv(squares, x)
        return ng.cond(total(x) > 0, lambda: slope(depth - 1), lambda: x)

    x, zero = ng.placeholder({"T": None, "A": None}, "float64"), ng.constant(0, (), "float64")
    squares, _ = ng.scan(lambda s, row: (s + total((row * row)[row > 0]), None), zero, x, "T")

    def expected(v):
        return 2 * v * (v > 0) if v.sum() > 0 else v, (v[v > 0] ** 2).sum()

    calls = [np.array([[3.0, -1], [2, 4]]), np.array([[-3.0, 0.5, 0.25]])]
    check(transformer, [slope(depth), squares], [x], zip(calls), expected)


@pytest.mark.parametrize("picks", [False, True])
def test_forward_mode_through_a_checkpoint_that_indexes_its_own_count(picks, transformer):
    """Only the changed part of such a gradient leaves a checkpoint, but its axis cannot."""

    def change(v, w):
        kept = ng.put(ng.stop_gradient(v)[v > 0], "A", 0, w * w)
        return ng.take(kept, "A", 0) if picks else kept

    def expected(v, w):
        return [2 * w if picks else 2 * w * (np.arange((v > 0).sum()) == 0)]

    x, w = vector(), ng.placeholder((), "float64")
    moved = ng.jvp(ng.checkpoint(change, x, w), w, 1)
    check(transformer, [moved], [x, w], [(ROWS[0], 3.0), (ROWS[2], -1.5)], expected)


def test_a_count_that_leaves_a_region_but_follows_from_none_of_its_arguments(transformer):
    def body(v):
        filled = ng.sequential([ng.doall([ng.assign(w, v), ng.fill(w, 1)]), w])
        return filled * ng.arange({"B": total(ng.cast(filled > 0, "int32"))})

    x, w = ng.placeholder({"A": 2}), ng.variable({"A": 2})
    results = [ng.checkpoint(body, x)]
    check(transformer, results, [x], [([-1, 2],), ([0, 0],)], lambda v: [[[0, 1], [0, 1]]])


def test_a_split_keeps_a_free_length_beside_a_count_of_zero():
    x = ng.placeholder({"A": None, "B": None})
    mask = ng.sum(x, "B") > 0
    rows = ng.make_axis(ng.sum(ng.cast(mask, np.int32)), "K")
    flat = ng.merge_axes(x[mask], ["A", "B"], "all")
    sums = ng.sum(ng.split_axis(flat, "all", [rows, x.axes["B"]]), "K")
    run = make_transformer().computation(sums[sums >= 0], x)
    assert run(-np.ones((2, 3))).tolist() == [0, 0, 0]
    assert run([[1, 2], [-1, -1], [3, -2.5]]).tolist() == [4]
