"""Split axes whose lengths each call decides. One compile serves them all."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from op_table.harness import SHORT, Case
from op_table.records import RECORDS

import ngraph_ir as ng

from .models import RAGGED_SHAPES, ragged_lstm, ragged_mlp
from .support import assert_same, group, make
from .test_every_op import axes_of

# On three devices, there are shards of 0, of 1, and of more than a vector.
COUNTS = [7, 2, 1, 3, 0, 4, 100, 5]


def follow(results, parameters, calls, **options):
    """Compares each call with `numpy`. Gives the computation."""
    f, oracle = (
        each.computation(results, *parameters) for each in (make(**options), make("numpy"))
    )
    for values in calls:
        assert_same(f(*values), oracle(*values))
    return f


def rows(counts=COUNTS, *others):
    rng = np.random.default_rng(0)
    return [[rng.normal(size=(count, *others))] for count in counts]


@pytest.mark.parametrize(
    ("model", "devices"), [(ragged_mlp, 3), pytest.param(ragged_lstm, 2, marks=pytest.mark.slow)]
)
def test_ragged_batches_train_with_one_compile(model, devices):
    steps = range(len(RAGGED_SHAPES))
    losses, f = model(devices).losses(make(), steps)
    for name in "numpy", "cpu":
        np.testing.assert_allclose(losses, model(0).losses(make(name), steps)[0], rtol=1e-4)
    assert (f.stats.compiles, f.stats.recompiled_because) == (1, ())


@pytest.mark.parametrize("first", [0, 1, 7])
def test_sums_and_gathers_serve_shards_of_any_length_whichever_came_first(first):
    with group(3, "N"):
        x = ng.placeholder({"N": None, "F": 2})
        results = [x * ng.sum(x, "N"), ng.cumsum(x, "N"), ng.prod(x, "N"), ng.uniform(x)]
    assert follow(results, [x], rows([first, *COUNTS], 2)).stats.compiles == 1


def test_statistics_leave_out_the_empty_shards():
    with group(3, "N"):
        x = ng.placeholder({"N": None, "F": 2})
        below = -x * x - 1
        results = [ng.max(below, "N"), ng.min(-below, "N"), ng.argmax(below, "N")]
        results += [ng.mean(x, "N"), ng.variance(x, "N"), ng.softmax(x, "N")]
    f = follow(results, [x], rows(filter(None, COUNTS), 2))
    assert f.stats.compiles == 1
    with pytest.raises(ng.GraphError, match="N=0"):
        f(np.ones((0, 2)))


def test_reduce_func_counts_the_share_of_each_call():
    with group(2, "N"):
        x = ng.placeholder({"N": None})
        f = make().computation(ng.mean(x, "N", metadata={"reduce_func": "sum"}), x)
    assert [f(np.full(count, 3)) for count in (4, 7, 1)] == pytest.approx([6, 6, 6])
    assert f.stats.compiles == 1


def test_a_value_is_cut_again_for_another_group_and_another_axis():
    with group(2, "N"):
        x = ng.placeholder({"N": None, "T": None})
        y = ng.sin(x)
    with group(3, "N"):
        z = ng.cos(y)
    with group(2, "T"):
        w = ng.exp(z)
    calls = [rows([count], steps)[0] for count in COUNTS for steps in (3, 1, 0, 10)]
    assert follow([w, z], [x], calls).stats.compiles == 1


def test_a_cut_follows_its_axis_into_a_merged_one():
    with group(3, "N"):
        x = ng.placeholder({"N": None, "T": None})
        y = ng.unflatten(ng.sin(ng.flatten(x))) * x
    f = follow([y], [x], [rows([count], steps)[0] for count in COUNTS for steps in (3, 1)])
    assert f.stats.compiles == 1


def test_the_rows_of_a_sparse_matrix_are_split():
    matrix = ng.sparse_placeholder({"N": None, "F": 4})
    with group(3, "N"):
        w = ng.variable({"F": 4}, initial_value=np.arange(4))
        y = ng.dot(matrix, w)
        results = [y, ng.deriv(ng.sum(y * y, "N"), w)]
    calls = [[scipy.sparse.csr_array(np.round(dense))] for (dense,) in rows(COUNTS, 4)]
    assert follow(results, [matrix], calls).stats.compiles == 1


def test_the_figures_are_those_of_the_latest_call():
    def stats(length, *counts):
        with group(2, "N"):
            x = ng.placeholder({"N": length, "F": 16})
            y = ng.sin(x)
        return follow([y], [x], rows(counts, 16)).stats

    for count in 9, 2:
        assert stats(None, 50, count).bytes_moved == stats(count).bytes_moved == count // 2 * 64


def test_memory_is_bounded_by_the_largest_shape():
    with group(2, "N"):
        x = ng.placeholder({"N": None, "F": 256})
        f = make().computation(ng.sum(ng.cumsum(ng.sin(x), "N")), x)
    values = np.ones((1000, 256), np.float32)
    for count in 1, 10, 100:
        f(values[:count])
    tracemalloc.start()
    try:
        for count in range(900, 1001):
            f(values[:count])
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert values.nbytes < held < 1.3 * f.stats.arena_bytes + values.nbytes / 4
    assert f.stats.compiles == 1


def test_a_back_end_of_exact_lengths_makes_them_exact_for_all():
    with group(2, "N"):
        x = ng.placeholder({"N": None})
        y = ng.sin(x)
        z = ng.cos(y, metadata={"device": "numpy"})
    stats = follow([z], [x], rows([5, 2, 5])).stats
    assert stats.compiles == 2 and "exact lengths" in stats.recompiled_because[0]


@pytest.mark.parametrize(("kind", "compiles"), [("cpu", 1), ("numpy", 3)])
def test_state_that_is_spread_serves_a_graph_without_tags(kind, compiles):
    with group(2, "F", device=kind):
        w = ng.variable({"F": 3}, initial_value=np.arange(3))
    transformer = make()
    transformer.get(w)
    w.metadata.clear()
    x = ng.placeholder({"N": None, "F": 3})
    f = transformer.computation([ng.flatten(x * w), ng.assign(w, w + ng.sum(x, "N"))], x)
    expected = np.arange(3.0)
    for (values,) in rows([4, 1, 6], 3):
        np.testing.assert_allclose(f(values)[0], (values * expected).ravel(), 1e-5)
        expected += values.sum(0)
    np.testing.assert_allclose(transformer.get(w), expected, 1e-5)
    assert f.stats.compiles == compiles


def test_a_jitted_function_is_compiled_once_for_a_split_batch():
    def centred(x):
        with group(2, "N"):
            return x - ng.mean(x, "N")

    compiled = ng.jit(centred, transformer=make())
    for (values,) in rows([5, 1, 8], 2):
        result = compiled(ng.tensor(values, {"N": len(values), "F": 2}))
        np.testing.assert_allclose(result.numpy(), values - values.mean(0), atol=1e-6)
    assert compiled.stats.compiles == 1


@pytest.mark.slow
@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_a_split_op_is_compiled_no_more_often_than_on_one_device(record):
    dtype = np.float64 if np.float64 in record.dtypes else record.dtypes[0]
    sample, rng = record.samples[0], np.random.default_rng(0)
    for axis in axes_of(sample):
        with group(3, axis):
            case = Case(record, sample, dtype, SHORT, unset=True)
            results = [case.result]
            if case.result.dtype.kind == "f":
                free = [x for x, t in zip(case.inputs, sample.tensors, strict=True) if not t.dtype]
                results += ng.deriv(case.result, free, ng.cos(case.result))
        split, whole = (make(name).computation(results, *case.inputs) for name in ("hetr", "cpu"))
        for length in 5, 2, 1, 9, 0:
            fed = case.fed(case.values(rng, {**SHORT, axis: length}))
            assert_same(split(*fed), whole(*fed), 1e-6)
        assert split.stats.compiles <= whole.stats.compiles, split.stats.recompiled_because
