"""Lengths that are left unset, and that each call decides."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.versions import MAX_PROGRAMS


def rows(length):
    return np.sin(np.arange(length * 3.0)).reshape(length, 3)


def sequence(length=None):
    return ng.placeholder({"T": length, "F": 3}, np.float64, name="x")


def padded(mode):
    return (
        lambda x: ng.pad(x, [(1, 3), 0], mode=mode),
        lambda a: np.pad(a, [(1, 3), (0, 0)], mode=mode),
    )


def positions(x):
    return ng.arange(x.axes["T"])


CASES = {
    "mean": (lambda x: ng.mean(x, "T"), lambda a: a.mean(0)),
    "size": (lambda x: x[1:] / ng.tensor_size(x[1:]), lambda a: a[1:] / a[1:].size),
    "differences": (lambda x: x[1:] - x[:-1], lambda a: np.diff(a, axis=0)),
    "steps": (lambda x: x[::-2][:2], lambda a: a[::-2][:2]),
    "last": (lambda x: x[-1], lambda a: a[-1]),
    "flip": (lambda x: ng.flip(x, "T") * x, lambda a: a[::-1] * a),
    **{f"pad {mode}": padded(mode) for mode in ("constant", "reflect", "symmetric", "edge")},
    "shift": (
        lambda x: ng.pad(x, [(1, 0), 0])[:-1] * x,
        lambda a: np.pad(a, [(1, 0), (0, 0)])[:-1] * a,
    ),
    "join": (
        lambda x: ng.concat_along_axis([x[1:], ng.constant(7, {"T": 1, "F": 3}), x], "T"),
        lambda a: np.concatenate([a[1:], np.full((1, 3), 7), a]),
    ),
    "stack": (lambda x: ng.stack([x, -x], "S", 1), lambda a: np.stack([a, -a], 1)),
    "flatten": (lambda x: ng.flatten(x[1:])[2:], lambda a: a[1:].ravel()[2:]),
    "unflatten": (lambda x: ng.unflatten(ng.flatten(x) * 2) + x, lambda a: 3 * a),
    "merge and split": (
        lambda x: ng.split_axis(ng.merge_axes(x, ["F", "T"], "M"), "M", {"P": None, "Q": 3}),
        lambda a: a.T.reshape(-1, 3),
    ),
    "arange": (
        lambda x: positions(x[1:]) * x[1:],
        lambda a: np.arange(len(a) - 1)[:, None] * a[1:],
    ),
    "take": (lambda x: ng.take(x, "T", positions(x) // 2), lambda a: a[np.arange(len(a)) // 2]),
    "one_hot": (lambda x: ng.one_hot(1, x.axes["T"]) * x, lambda a: np.eye(len(a))[:, 1:2] * a),
    "rename": (lambda x: ng.dot(x, ng.rename(x, {"T": "U"})), lambda a: a @ a.T),
}


@pytest.mark.parametrize("case", CASES)
def test_one_computation_serves_every_length(transformer, case):
    build, reference = CASES[case]
    x = sequence()
    y = build(x)
    run = transformer.computation([y, ng.deriv(ng.sum(y * y, out_axes=()), x)], x)
    for length in (5, 2, 5):
        value, gradient = run(rows(length))
        np.testing.assert_allclose(value, reference(rows(length)), atol=1e-12, strict=True)
        expected = ng.testing.numeric_derivative(
            lambda a: np.sum(reference(a) ** 2), rows(length), 1e-5
        )
        np.testing.assert_allclose(gradient, expected, atol=1e-6, strict=True)


def test_a_derived_axis_keeps_the_name_and_follows_a_length_set_later():
    x = sequence()
    derived = x[1::2], ng.pad(x, [2, 0]), ng.concat_along_axis([x, x[:1]], "T")
    assert [(y.axes.names[0], y.axes.lengths[0]) for y in derived] == [("T", None)] * 3
    x.axes["T"].length = 7
    assert [y.axes.lengths[0] for y in derived] == [3, 11, 8]


def test_a_length_may_be_zero(transformer):
    x = sequence()
    results = [x[1:], ng.pad(x, [1, 0]), positions(x), ng.flatten(x), ng.sum(x, "T")]
    values = transformer.computation(results, x)(rows(0))
    assert [value.shape for value in values] == [(0, 3), (2, 3), (0,), (0,), (3,)]
    assert not any(value.any() for value in values)


def test_a_call_leaves_the_axis_unset_and_setting_it_later_leaves_the_computation_open(transformer):
    x = sequence()
    size = transformer.computation(ng.tensor_size(x), x)
    assert size(rows(2)) == 6
    assert x.axes["T"].length is None
    x.axes["T"].length = 2
    assert size(rows(4)) == 12


def test_one_axis_has_one_length_in_a_call(transformer):
    x = sequence()
    y = ng.placeholder([x.axes["T"]], name="y")
    run = transformer.computation([x, y], x, y)
    with pytest.raises(ng.IncompatibleAxesError, match=r"length 3 .*'y'.* length 2.*'x'"):
        run(rows(2), np.ones(3))
    assert run(rows(2), 4)[1].tolist() == [4, 4]


def test_axes_that_share_only_a_name_have_their_own_lengths_until_they_meet(transformer):
    x, y = sequence(), sequence()
    joined = transformer.computation(ng.concat_along_axis([x, y], "T"), x, y)
    np.testing.assert_array_equal(joined(rows(1), rows(3)), np.vstack([rows(1), rows(3)]))
    added = transformer.computation(x + y, x, y)
    with pytest.raises(ng.IncompatibleAxesError, match="length 1 on one side and 3"):
        added(rows(1), rows(3))
    np.testing.assert_array_equal(added(rows(3), rows(3)), 2 * rows(3))


def test_lengths_that_meet_are_checked_at_the_call_and_blame_the_line_of_the_op(transformer):
    x = sequence()
    run = transformer.computation(x[1:] - x, x)
    with pytest.raises(ng.IncompatibleAxesError, match=r"test_unset_lengths.py:\d+ .*x\[1:\] - x"):
        run(rows(3))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x + ng.constant(rows(4), {"T": 4, "F": 3}), "3 on one side and 4"),
        (lambda x: ng.cast_axes(x, {"U": 4, "G": 3}), "differ in length"),
        (lambda x: ng.split_axis(x, "T", {"P": None, "Q": 2}), "span 2 positions"),
        (lambda x: ng.assign(ng.variable({"T": 4, "F": 3}), x), "axis 'T' has length"),
        (lambda x: x[3], "index 3 is out of range"),
    ],
)
def test_what_could_not_be_checked_before_is_checked_at_the_call(transformer, build, message):
    x = sequence()
    run = transformer.computation(build(x), x)
    with pytest.raises(ValueError, match=message):
        run(rows(3))
    run(rows(4))


def test_a_parameter_may_have_a_derived_length(transformer):
    x = sequence()
    target = ng.placeholder(x[1:].axes, np.float64, name="target")
    run = transformer.computation(x[1:] - target, target, x)
    np.testing.assert_array_equal(run(rows(2), rows(3)), rows(3)[1:] - rows(2))
    with pytest.raises(ng.IncompatibleAxesError, match="must have length 2"):
        run(rows(3), rows(3))


def test_a_flattened_parameter_decides_its_unset_part(transformer):
    flat = ng.placeholder(sequence().axes.flatten(), np.float64)
    run = transformer.computation(ng.unflatten(flat), flat)
    np.testing.assert_array_equal(run(rows(2).ravel()), rows(2))


def test_a_length_that_no_argument_decides_is_an_error(transformer):
    x, other = sequence(), ng.make_axis(name="K")
    for parameters in [(), (x,)]:
        with pytest.raises(ng.AxisError, match="'K' is not set, and no argument decides it"):
            transformer.computation(ng.variable([other]), *parameters)
    with pytest.raises(ng.AxisError, match="'T' is not set"):
        transformer.computation(x, x)(1.0)


def test_state_takes_its_lengths_from_the_first_call_and_keeps_them(transformer):
    x = sequence()
    total = ng.persistent_tensor(x.axes, np.float64, lambda axes: np.ones(axes.lengths))
    add = transformer.computation(ng.assign(total, total + x), x)
    add(rows(2))
    with pytest.raises(ng.IncompatibleAxesError, match="state keeps its shape"):
        add(rows(3))
    np.testing.assert_array_equal(transformer.get(total), 1 + rows(2))


def test_set_decides_the_lengths_of_state(transformer):
    w = ng.variable({"T": None, "F": 3}, np.float64)
    with pytest.raises(ng.AxisError, match="'T' is not set"):
        transformer.set(w, 1)
    transformer.set(w, rows(2))
    with pytest.raises(ValueError, match="axis 'T' has length 2"):
        transformer.set(w, rows(3))
    np.testing.assert_array_equal(transformer.get(w), rows(2))


def test_programs_are_kept_in_a_bounded_cache():
    x = sequence()
    run = ng.transformers.make_transformer_factory("numpy")().computation(-x, x)

    def stats_for(length):
        run(rows(length))
        return run.stats

    with pytest.raises(ValueError, match="nothing is compiled yet"):
        _ = run.stats
    first, second = stats_for(0), stats_for(1)
    assert stats_for(0) is first
    for length in range(2, MAX_PROGRAMS + 1):
        stats_for(length)
    assert stats_for(0) is first
    assert stats_for(1) is not second


def test_a_new_length_compiles_nothing_on_the_cpu():
    x, w = sequence(), ng.variable({"K": 41})
    transformer = ng.transformers.make_transformer_factory("cpu")()
    run = transformer.computation([ng.sin(x) * 0.12345, ng.cos(w) * 0.54321], x)
    run(rows(11))
    compiled = run.stats.kernels_compiled
    for length in (13, 0, 1, 1000):
        np.testing.assert_allclose(run(rows(length))[0], np.sin(rows(length)) * 0.12345, atol=1e-7)
    assert (run.stats.compiles, run.stats.kernels, run.stats.kernels_compiled) == (1, 2, compiled)


def test_state_with_an_unset_batch_serves_graphs_that_have_their_own_batch_axis(transformer):
    total = ng.persistent_tensor({"N": None})
    runs = []
    for length in None, None, 2:
        x = ng.placeholder({"N": length})
        runs.append(transformer.computation([ng.assign(total, total + x), total], x))
    assert [run([1, 2])[1].tolist() for run in runs] == [[1, 2], [2, 4], [3, 6]]
    with pytest.raises(ng.IncompatibleAxesError, match="state keeps its shape"):
        runs[0]([1, 2, 3])


# Each takes it for granted that T is not 0, but only once the graph is being simplified.
LATE_GUARDS = {
    "scan": lambda x: ng.scan(lambda h, row: (h / 2 + row, None), ng.sum(x, "T"), x, "T")[0],
    "pool": lambda x: ng.sum(ng.pool(x, {"T": 2}, "sum", padding="same"), "T"),
}
SLICED = {
    "read": lambda x: ng.sin(x[1:]),
    "gradient": lambda x: ng.deriv(ng.sum(ng.sin(x[1:]), out_axes=()), x),
    "in a branch": lambda x: (
        ng.sin(x[1:]) * ng.cond(ng.sum(x, out_axes=()) > 9, lambda: x[:-1], lambda: x[1:] * x[:-1])
    ),
    "in a checkpoint": lambda x: ng.cos(y := x[1:]) * ng.checkpoint(lambda z: z[:-1] * y, x),
}


@pytest.mark.parametrize("sliced", SLICED)
@pytest.mark.parametrize("guarded", LATE_GUARDS)
@pytest.mark.parametrize("order", [1, -1])
def test_a_slice_keeps_its_loop_when_a_later_guard_simplifies_its_length(guarded, sliced, order):
    x = sequence()
    results = [SLICED[sliced](x), LATE_GUARDS[guarded](x)][::order]
    run, reference = (
        ng.transformers.make_transformer_factory(name)().computation(results, x)
        for name in ("cpu", "numpy")
    )
    for length in (5, 1, 0):
        for actual, expected in zip(run(rows(length)), reference(rows(length)), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-12, strict=True)
