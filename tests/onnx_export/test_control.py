"""Loops, branches, counted lengths, checks and draws."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.op_graph.ops.checks import assertion

from .support import assert_agrees, exported, normal


def test_a_loop_within_a_loop_and_its_gradient(tmp_path):
    x, w = ng.placeholder({"T": None, "S": None, "F": 3}), ng.variable({"F": 3})

    def outer(h, row):
        h, ys = ng.scan(lambda h, x: (ng.tanh(h * w + x), h), h, row, "S", reverse=True)
        return h, ng.sum(ys, "S")

    last, ys = ng.scan(outer, ng.constant(1, w.axes), x, "T")
    results = [last, ys, *ng.deriv(ng.sum(ys * last, out_axes=()), [x, w])]
    calls = [[normal(t, s, 3)] for t, s in [(3, 4), (0, 2), (2, 0)]]
    assert assert_agrees(tmp_path, results, [x], *calls).ops["Loop"] >= 2


def test_only_a_counted_carry_may_grow(tmp_path):
    x = ng.placeholder({"F": None})

    def grow(x):
        return ng.concat_along_axis([x, x[:1] + 1], "F")

    def grown(start):
        return ng.while_loop(lambda x: ng.tensor_size(x) < 6, grow, start)

    y = grown(x[x > -9])
    assert_agrees(tmp_path, [y, ng.sum(y)], [x], [normal(2)], [normal(9)])
    with pytest.raises(Exception, match="cannot be reshaped"):
        exported(tmp_path, grown(x))(normal(2))


def test_only_the_branch_that_is_taken_checks_its_indices(tmp_path):
    x, at = ng.placeholder({"F": None}), ng.placeholder((), np.int32)
    y = ng.cond(at < ng.tensor_size(x), lambda: ng.take(x, "F", at), lambda: ng.sum(x[x > 0]))
    calls = [[normal(n), np.int32(k)] for n, k in [(5, 2), (5, 7), (0, 0)]]
    assert assert_agrees(tmp_path, y, [x, at], *calls).ops["If"] == 1


@pytest.mark.parametrize("bad", [4, -5, 1.5, np.nan])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, at: ng.take(x, "F", at),
        lambda x, at: ng.put(x, "F", at, 0),
        lambda x, at: ng.one_hot(at, x.axes),
    ],
)
def test_a_bad_index_fails_the_run(use, bad, tmp_path):
    x, at = ng.placeholder({"F": 4}), ng.placeholder(())
    model = assert_agrees(tmp_path, use(x, at), [x, at], [normal(4), np.float32(3)])
    with pytest.raises(Exception, match="out of data bounds"):
        model(normal(4), np.float32(bad))


def test_checks_fail_the_run_with_their_own_words(tmp_path):
    x = ng.placeholder(())
    halved = ng.while_loop(lambda x: x > 1, lambda x: x / 2, x, max_trips=3)
    model = exported(tmp_path, ng.sequential([assertion(x > 0, "x must be positive"), halved]))
    assert model(np.float32(6)) == [0.75]
    with pytest.raises(Exception, match="x must be positive"):
        model(np.float32(-1))
    with pytest.raises(Exception, match="still holds after max_trips=3"):
        model(np.float32(100))


def test_each_run_draws_anew(tmp_path):
    x = ng.placeholder({"N": None})
    model = exported(tmp_path, [ng.dropout(x, 0.25), ng.normal(x), ng.normal(x)])
    (kept, first, second), again = (model(np.ones(20_000, np.float32)) for _ in range(2))
    assert abs((kept == 0).mean() - 0.25) < 0.02
    assert abs(first.mean()) < 0.05 and abs(first.std() - 1) < 0.05
    assert all(abs(np.corrcoef(first, other)[0, 1]) < 0.05 for other in (second, again[1]))


@pytest.mark.slow
def test_a_deep_graph_needs_no_deep_stack(tmp_path):
    y = ng.placeholder({"N": None})
    for _ in range(1500):
        y = y + 1
    assert exported(tmp_path, y)(np.zeros(1, np.float32))[0] == 1500


def test_a_stack_of_no_trips_has_its_other_lengths(tmp_path):
    x = ng.placeholder({"T": None, "A": None, "B": 3})
    _, ys = ng.scan(lambda _, x: (None, ng.sum(x, "B")), None, x, "T")
    assert_agrees(tmp_path, ys, [x], [normal(2, 4, 3)], [normal(0, 4, 3)])
