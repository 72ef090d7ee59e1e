"""ONNX sequences whose lengths and positions a run decides: right by NumPy, and compiled once."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import ModelError

from .onnx_models import normal
from .test_computed_lengths import check, model

MATRICES = [[normal(5, 3)], [normal(1, 3)], [-abs(normal(8, 3))]]


def test_a_loop_over_rows_that_appends_is_a_scan():
    net = model("""g (float[n, 3] x) => (y, flat) {
        rows = SplitToSequence <keepdims = 0> (x, unit)
        count = SequenceLength (rows)
        first = SequenceAt (rows, last)
        start = SequenceConstruct (first)
        list, end = Loop (count, "", start, first) <body = b (i, on, s, h) => (go, t, k) {
            go = Identity (on)
            row = SequenceAt (rows, i)
            k = Add (h, row)
            t = SequenceInsert (s, k)
        }>
        y = ConcatFromSequence <axis = -1, new_axis = 1> (list)
        flat = ConcatFromSequence <axis = 0> (list)
    }""")

    def expected(x):
        sums = np.cumsum([x[-1], *x], 0)
        return sums.T, sums.ravel()

    check(net, MATRICES, expected)
    slope = ng.deriv(ng.sum(net.outputs["y"], out_axes=()), net.inputs["x"])
    run = net.transformer.computation(slope, net.inputs["x"])
    assert run(normal(3, 3))[:, 0].tolist() == [3, 2, 1 + 4]


def test_pieces_of_different_lengths_as_repeat_interleave_makes_them():
    net = model("""g (float[n, 3] x, int64[n] counts) => (y) {
        shape = Shape (counts)
        ones = ConstantOfShape <value = int64[1] {1}> (shape)
        rows = SplitToSequence (x, ones)
        repeats = SplitToSequence (counts, ones)
        start = SequenceEmpty ()
        list = Loop (shape, "", start) <body = b (int64 i, bool on, s) => (go, t) {
            go = Identity (on)
            row = SequenceAt (rows, i)
            count = SequenceAt (repeats, i)
            tiles = Concat <axis = 0> (count, one)
            piece = Tile (row, tiles)
            t = SequenceInsert (s, piece)
        }>
        y = ConcatFromSequence <axis = 0> (list)
    }""")
    calls = [(normal(len(counts), 3), counts) for counts in ([2, 0, 3], [1], [0, 0], [1, 4, 1, 2])]
    check(net, calls, lambda x, counts: [x.repeat(counts, 0)])


def test_a_branch_appends_to_a_list_that_the_loop_reads():
    net = model("""g (int64[n] x) => (y, count) {
        start = SequenceConstruct (nought)
        trips = Size (x)
        list = Loop (trips, "", start) <body = b (int64 i, bool on, s) => (go, t) {
            go = Identity (on)
            new = Gather (x, i)
            old = SequenceAt (s, last)
            rises = Greater (new, old)
            t = If (rises) <then_branch = p () => (u) { u = SequenceInsert (s, new) },
                            else_branch = q () => (v) { v = Identity (s) }>
        }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (list)
        count = SequenceLength (list)
    }""")

    def expected(x):
        records = np.unique(np.maximum.accumulate([0, *x]))
        return records, len(records)

    check(net, [[[1, 3, 2, 7]], [[-1]], [[5, 5, 6, 0, 9, 11]]], expected)


@pytest.mark.parametrize("fed", ["int64[m] sizes", "int64 sizes"])
def test_positions_and_sizes_that_are_inputs(fed):
    net = model(f"""g (float[2, n] x, {fed}, int64 at) => (item, moved) {{
        list = SplitToSequence <axis = 1> (x, sizes)
        item = SequenceAt (list, at)
        rest = SequenceErase (list, at)
        moved = SequenceInsert (rest, item, nought)
    }}""")
    calls = [(5, [2, 0, 3], -1), (4, [4], 0), (9, [1, 2, 3, 3], 1)]
    for length, sizes, at in calls if "[m]" in fed else [(5, 2, -1), (4, 4, 0), (9, 3, 1)]:
        feed = {"x": normal(2, length), "sizes": sizes, "at": at}
        cuts = np.cumsum(sizes)[:-1] if "[m]" in fed else range(sizes, length, sizes)
        pieces = np.split(feed["x"], cuts, 1)
        item, (found, moved) = pieces.pop(at), net(feed).values()
        for got, want in zip([found, *moved], [item, item, *pieces], strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    assert net.computation(feed).stats.compiles == 1
    with pytest.raises((ng.CheckError, IndexError), match="out of"):
        net(feed | {"at": 4})
    with pytest.raises(ng.CheckError, match="pieces of a split"):
        net(feed | {"sizes": [5, 5] if "[m]" in fed else 0, "at": 0})


def test_pieces_are_stacked_only_if_they_are_alike():
    net = model("""g (float[n] x, int64[m] sizes) => (y) {
        list = SplitToSequence (x, sizes)
        y = ConcatFromSequence <axis = 1, new_axis = 1> (list)
    }""")
    calls = [(normal(6), [3, 3]), (normal(4), [1] * 4)]
    check(net, calls, lambda x, sizes: [x.reshape(len(sizes), -1).T])
    with pytest.raises(ng.CheckError, match="differ in shape"):
        net(x=normal(6), sizes=[4, 2])


def test_tensors_that_differ_in_two_lengths_stay_a_list():
    net = model("""g (float[2, 3] a, float[4, 5] b, int64 at) => (y) {
        list = SequenceConstruct (a, b)
        y = SequenceAt (list, at)
    }""")
    feed = {"a": normal(2, 3), "b": normal(4, 5)}
    for at, name in enumerate(feed):
        np.testing.assert_array_equal(net(feed, at=at)["y"], feed[name])
    with pytest.raises(ModelError, match="no position 2"):
        net(feed, at=2)


def test_a_loop_stacks_windows_that_its_trip_cuts():
    net = model("""g (float[n, 3] x, int64 trips) => (y) {
        y = Loop (trips, "") <body = b (int64 i, bool on) => (go, window) {
            go = Identity (on)
            start = Unsqueeze (i, zero)
            end = Add (start, two)
            window = Slice (x, start, end)
        }>
    }""")
    calls = [(normal(5, 3), 4), (normal(9, 3), 1), (normal(9, 3), 6)]
    check(net, calls, lambda x, trips: [[x[i : i + 2] for i in range(trips)]])
    with pytest.raises(ng.CheckError, match="differ in shape"):
        net(x=normal(5, 3), trips=5)
