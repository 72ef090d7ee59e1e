"""Writing and reading several rows at once, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ngraph_ir as ng


def test_a_run_is_written_into_state_for_each_sample(transformer):
    cache = ng.persistent_tensor({"N": 2, "T": 6, "F": 3})
    new, start = ng.placeholder({"T": None, "N": 2, "F": 3}), ng.placeholder({"N": 2}, int)
    write = transformer.computation(ng.assign(cache, ng.put(cache, "T", start, new)), new, start)
    expected, rng = np.zeros((2, 6, 3), np.float32), np.random.default_rng(0)
    for steps, starts in (2, [0, 4]), (3, [-3, 1]), (0, [6, 6]), (1, [2, -6]):
        values = rng.normal(size=(steps, 2, 3))
        write(values, starts)
        for sample, at in enumerate(starts):
            expected[sample, at:][:steps] = values[:, sample]
        assert_array_equal(transformer.get(cache), expected)
    for bad, shown in (5, 6), (-1, 6), (-7, -7):
        with pytest.raises(ng.OutOfRangeError, match=f"index {shown} is out of range"):
            write(np.ones((2, 2, 3)), [0, bad])
        assert_array_equal(transformer.get(cache), expected)


def test_a_run_needs_no_copy_of_the_state():
    cache = ng.persistent_tensor({"T": 4096, "F": 64})
    new, start = ng.placeholder({"T": None, "F": 64}), ng.placeholder((), int)
    transformer = ng.transformers.make_transformer_factory("cpu")()
    write = transformer.computation(ng.assign(cache, ng.put(cache, "T", start, new)), new, start)
    write(np.ones((3, 64)), 9)
    assert write.stats.arena_bytes < 4096
    assert np.flatnonzero(transformer.get(cache)[:, 0]).tolist() == [9, 10, 11]


@pytest.mark.parametrize("threads", [1, 3])
def test_of_many_equal_positions_the_last_counts_and_gets_the_gradient(threads):
    rng = np.random.default_rng(0)
    at, values = rng.integers(5, size=(300, 200)), rng.normal(size=(200, 300))
    index, new = ng.placeholder({"A": 300, "B": 200}, int), ng.placeholder({"B": 200, "A": 300})
    y = ng.put(ng.constant(0, {"T": 5}), "T", index, new)
    transformer = ng.transformers.make_transformer_factory("cpu", threads=threads)()
    written, slope = transformer.computation([y, ng.deriv(y, new, 1.0)], index, new)(at, values)
    last = [np.flatnonzero(at == row)[-1] for row in range(5)]
    assert_array_equal(written, values.T.flat[last].astype(np.float32))
    assert np.flatnonzero(slope.T).tolist() == sorted(last)


def test_the_first_rows_are_read_in_place_and_too_many_are_refused():
    table, x = ng.persistent_tensor({"T": 900, "F": 64}, None, 1), ng.placeholder({"K": None})
    first = ng.take(table, "T", ng.arange(x.axes, np.int64))
    run = ng.transformers.make_transformer_factory("cpu")().computation(ng.dot(x, first), x)
    for rows in 3, 900, 0:
        assert_array_equal(run(np.ones(rows)), np.full(64, rows))
    assert run.stats.compiles == 1 and "check" not in run.ir("loops")
    with pytest.raises(ng.OutOfRangeError, match="index 900 is out of range"):
        run(np.ones(901))
