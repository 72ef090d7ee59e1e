"""Python loops over slices and look-ups cost what their steps cost, and no pass over the whole."""

import math

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.cpu import building

STEPS = 32


def recurrent(items):
    h = 0
    for item in items:
        h = ng.tanh(h + item)
    return ng.sum(h, out_axes=())


def peeled(x):
    for _ in range(STEPS):
        yield x[0]
        x = x[1:]


def reshaped(x, lengths):
    return ng.unflatten(ng.flatten(x), [ng.make_axis(length) for length in lengths])


def rows(t):
    return ng.constant((np.arange(1 + t % 3) * 7 + t) % STEPS, {"picks": 1 + t % 3}, "int32")


def written(x):
    """Each step reads the row before, and writes the next."""
    buffer = ng.temporary(x.axes, dtype=x.dtype)
    writes = [ng.assign(buffer, x)]
    writes += [ng.set_item(buffer, t, ng.tanh(buffer[t - 1]) * buffer[t]) for t in range(1, STEPS)]
    return ng.sequential([*writes, buffer])


def put(x):
    for t in range(1, STEPS):
        x = ng.put(x, "T", t, ng.sin(ng.take(x, "T", t - 1)) * x[t])
    return [x]


LOOPS = {
    "rows": lambda x: (x[t] for t in range(STEPS)),
    "backwards": lambda x: (x[-1 - t] for t in range(STEPS)),
    "twice": lambda x: (x[t // 2] * x[t] for t in range(STEPS)),
    "overlapping": lambda x: (x[t : t + 3] for t in range(STEPS - 2)),
    "strided": lambda x: (x[t :: STEPS // 2] for t in range(STEPS // 2)),
    "reversed": lambda x: (x[t + 2 : t : -1] for t in range(STEPS - 2)),
    "last axis": lambda x: (ng.axes_with_order(x, ["N", "F", "T"])[..., t] for t in range(STEPS)),
    "nested": lambda x: (x[:, 1:][t][0] for t in range(STEPS)),
    "peeled": peeled,
    "renamed": lambda x: (ng.rename(x, {"T": f"T{t}"})[t] for t in range(STEPS)),
    "flipped": lambda x: (ng.flip(x, "T")[t] for t in range(STEPS)),
    "reshaped": lambda x: (
        ng.cast_axes(reshaped(x, (2 * STEPS, 32))[t], {"F": 32}) for t in range(STEPS)
    ),
    "take": lambda x: (ng.take(x, "T", t) for t in range(STEPS)),
    "ragged": lambda x: (ng.sum(ng.take(x, "T", rows(t)), "picks") for t in range(STEPS)),
    "take of a slice": lambda x: (ng.take(x[:, 0], "T", t) for t in range(STEPS)),
    "both": lambda x: (ng.take(x, "T", t) * x[t] for t in range(STEPS)),
    "scaled": lambda x: ((0.5 * x / 3)[t] for t in range(STEPS)),
    "scaled take": lambda x: (ng.take(x * 0.5, "T", t) for t in range(STEPS)),
    "cast": lambda x: (ng.cast(x, "float64")[t] for t in range(STEPS)),
    "checkpoints": lambda x: (ng.checkpoint(lambda t: ng.sin(x[t]), t) for t in range(STEPS)),
    "takes in checkpoints": lambda x: (
        ng.checkpoint(lambda t: ng.sin(ng.take(x, "T", t)), t) for t in range(STEPS)
    ),
    "put": put,
}


@pytest.fixture
def points(monkeypatch):
    """For each graph that is compiled, how many points the loops of all its kernels have."""
    counts, make_plan = [], building.make_plan

    def counting(graph, machine):
        plan = make_plan(graph, machine)
        counts.append(sum(math.prod(launch.kernel.extents) for launch in plan.launches()))
        return plan

    monkeypatch.setattr(building, "make_plan", counting)
    return counts


def on_both(results, x, value):
    made = [ng.transformers.make_transformer_factory(name)() for name in ("cpu", "numpy")]
    runs = [transformer.computation(results, x) for transformer in made]
    return runs[0], *(run(value) for run in runs)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, "float32") for name in LOOPS), ("rows", "float16"), ("ragged", "bfloat16")],
)
def test_a_gradient_takes_a_few_passes_and_copies(name, dtype, points):
    x = ng.placeholder({"T": STEPS, "N": 4, "F": 16}, dtype)
    value = np.random.default_rng(0).normal(size=x.axes.lengths) / 8
    run, actual, expected = on_both(ng.deriv(recurrent(LOOPS[name](x)), x), x, value)
    error = 1e-5 if dtype == "float32" else 0.05
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), error, error)
    # A pass for each step would make these 32.
    assert points[0] <= 20 * x.axes.size
    assert run.stats.arena_bytes <= 10 * 4 * x.axes.size


def test_so_do_ordered_writes_of_slices(points):
    x = ng.placeholder({"T": STEPS, "F": 64})
    _, actual, expected = on_both(written(x), x, 0.9)
    np.testing.assert_allclose(actual, expected, 1e-5)
    assert points[0] <= 20 * x.axes.size


def test_so_does_a_gradient_inside_a_checkpoint(points):
    x = ng.placeholder({"T": STEPS, "F": 64})
    cost = ng.checkpoint(lambda x: recurrent(LOOPS["overlapping"](x)), x)
    _, actual, expected = on_both(ng.deriv(cost, x), x, 0.01)
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)
    assert points[0] <= 20 * x.axes.size


def random_view(rng, x):
    for _ in range(rng.integers(1, 4)):
        if not x.axes or not x.axes.size:
            break
        axis, kind = x.axes[rng.integers(len(x.axes))], rng.integers(7)
        ends = rng.integers(-axis.length, axis.length, 2).tolist()
        if kind == 0:
            x = ng.slice_along_axis(x, axis, ends[0])
        elif kind in (1, 2):
            span = slice(ends[0], ends[1] if kind == 1 else None, int(rng.choice([-2, -1, 1, 2])))
            x = ng.slice_along_axis(x, axis, span)
        elif kind == 3:
            x = ng.axes_with_order(x, [x.axes[at] for at in rng.permutation(len(x.axes))])
        elif kind == 4:
            x = reshaped(x, x.axes.lengths[::-1])
        else:
            new = [ng.make_axis(2) for _ in range(rng.integers(3))]
            axes = ng.make_axes([*(x.axes - axis)[: kind - 5], *new])
            indices = rng.integers(axis.length, size=axes.lengths)
            x = ng.take(x, axis, ng.constant(indices, axes, "int32"))
    return x


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_views_has_the_gradient_that_numpy_finds(seed):
    rng, x = np.random.default_rng(seed), ng.placeholder({"A": 6, "B": 4, "C": 5})
    views = [x]
    for _ in range(8):
        views.append(random_view(rng, views[rng.integers(len(views)) * rng.integers(2)]))
    cost = sum(ng.sum(n * view * view, out_axes=()) for n, view in enumerate(views[seed % 2 :]))
    value = rng.integers(-9, 9, x.axes.lengths)
    _, actual, expected = on_both(ng.deriv(cost, x), x, value)
    np.testing.assert_array_equal(actual, expected)
