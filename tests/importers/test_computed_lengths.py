"""ONNX models in which values decide lengths: right by NumPy, and compiled once."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import ModelError, load_model

from .onnx_models import normal, parse

INTS = {"zero": [0], "one": [1], "two": [2], "last": [-1], "nought": 0, "unit": 1}
VECTORS = [normal(9), -abs(normal(4)), abs(normal(23)), abs(normal(1))]


def model(text, **weights):
    used = {name: value for name, value in INTS.items() if name in text}
    return load_model(parse(text, **used, **weights))


def check(net, calls, expected, compiles=1):
    names = list(net.inputs)
    for call in calls:
        feed = dict(zip(names, call, strict=True))
        for got, want in zip(net(feed).values(), expected(*call), strict=True):
            assert got.shape == np.shape(want)
            np.testing.assert_allclose(got, want, 1e-5, 1e-6)
    stats = net.computation(feed).stats
    assert stats.compiles <= compiles, stats.recompiled_because
    as_ops = net.transformer.computation(list(net.outputs.values()), *net.inputs.values())
    for got, want in zip(as_ops(*calls[0]), expected(*calls[0]), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6)


def test_selecting_and_writing_back_by_a_mask():
    net = model("""g (float[n, m] x) => (at, kept, rows, back, most) <float level = {0}> {
        mask = Greater (x, level)
        at = NonZero (mask)
        places = Transpose (at)
        kept = GatherND (x, places)
        sums = ReduceSum <keepdims = 0> (x, one)
        good = Greater (sums, level)
        rows = Compress <axis = 0> (x, good)
        negated = Neg (kept)
        back = ScatterND (x, places, negated)
        most = ReduceMax <keepdims = 0> (kept)
    }""")

    def expected(x):
        return np.nonzero(x > 0), x[x > 0], x[x.sum(1) > 0], -abs(x), x[x > 0].max(initial=-np.inf)

    check(net, [[normal(4, 3)], [-abs(normal(2, 5))], [normal(7, 2)]], expected)


def test_unique_and_top_k():
    net = model("""g (int64[n] x, int64[1] k) => (y, first, inverse, counts, top, at) {
        y, first, inverse, counts = Unique (x)
        top, at = TopK (y, k)
    }""")

    def expected(x, k):
        y, *others = np.unique(x, True, True, True)
        return y, *others, y[::-1][: k[0]], np.arange(len(y))[::-1][: k[0]]

    check(net, [([3, 1, 3, 2], [2]), ([5], [0]), ([9, 9, 1, 4, 4, 7], [4])], expected)
    with pytest.raises(ng.AxisError, match="cannot take 2 positions"):
        net(x=[5, 5], k=[2])


@pytest.mark.parametrize("dtype", ["int64", "float"])
def test_a_range_of_inputs(dtype):
    net = model(f"g ({dtype} a, {dtype} b, {dtype} c) => (y) {{ y = Range (a, b, c) }}")
    check(net, [(1, 10, 3), (5, -4, -2), (3, 3, 1), (9, 0, 4)], lambda *abc: [np.arange(*abc)])
    with pytest.raises(ng.CheckError, match="step of a range"):
        net(a=1, b=2, c=0)
    with pytest.raises(ng.CheckError, match="past the limit"):
        net(a=0, b=2**40, c=1)


def test_a_slice_by_inputs():
    net = model("""g (float[n, 2] x, int64[1] a, int64[1] b, int64[1] c) => (y) {
        y = Slice (x, a, b, zero, c)
    }""")
    bounds = [
        (1, 4, 1),
        (-2, 2**63 - 1, 1),
        (-1, -(2**63), -1),
        (4, 1, 2),
        (-99, -99, -1),
        (99, 0, -3),
    ]
    calls = [(normal(n, 2), [a], [b], [c]) for n in (6, 3) for a, b, c in bounds]
    check(net, calls, lambda x, a, b, c: [x[max(a[0], -len(x)) : b[0] : c[0]]])


def test_shapes_that_are_inputs():
    net = model("""g (float[n, 6] x, int64[3] shape, int64[4] pads) => (y, padded) {
        y = Reshape (x, shape)
        padded = Pad (x, pads)
    }""")

    def expected(x, shape, pads):
        wide = np.pad(x, 9)[9 - pads[0] : len(x) + 9 + pads[2], 9 - pads[1] : 15 + pads[3]]
        return x.reshape([n or x.shape[at] for at, n in enumerate(shape)]), wide

    calls = [(normal(4, 6), [2, -1, 3], [1, 0, 2, -1]), (normal(2, 6), [0, 3, 2], [-1, 2, 0, 0])]
    check(net, [*calls, (normal(5, 6), [-1, 0, 1], [0, -2, 1, 3])], expected)
    with pytest.raises(ng.AxisError, match="span 30 positions"):
        net(x=normal(4, 6), shape=[2, 5, 3], pads=[0] * 4)


def test_a_computed_length_of_one_stretches():
    net = model("""g (float[n, 3] x, int64[3] shape, int64[1] count) => (y, z) {
        y = Expand (x, shape)
        ones = ConstantOfShape <value = float[1] {1}> (count)
        z = Add (x, ones)
    }""")
    calls = [
        (normal(1, 3), [2, 4, 1], [3]),
        (normal(4, 3), [1, 1, 3], [1]),
        (normal(2, 3), [0, 2, 3], [3]),
    ]
    check(net, calls, lambda x, shape, _: (x * np.ones(shape), x + 1), compiles=3)
    for shape, count in ([1, 2, 2], [3]), ([1, 3, 3], [3]), ([1, 2, 3], [2]):
        with pytest.raises(ng.AxisError, match="cannot broadcast"):
            net(x=normal(2, 3), shape=shape, count=count)
    slope = ng.deriv(ng.sum(net.outputs["y"], out_axes=()), net.inputs["x"])
    run = net.transformer.computation(slope, *net.inputs.values())
    assert run(*calls[0]).tolist() == [[8] * 3]


def test_durations_decide_the_length_of_what_follows():
    net = model(
        """g (float[1, 2, n] x, int64[n] durations) => (y) {
            ends = CumSum (durations, nought)
            total = ReduceSum <keepdims = 0> (durations)
            frames = Range (nought, total, unit)
            column = Unsqueeze (frames, one)
            passed = GreaterOrEqual (column, ends)
            counted = Cast <to = 7> (passed)
            sources = ReduceSum <keepdims = 0> (counted, one)
            spread = Gather <axis = 2> (x, sources)
            length = Unsqueeze (total, zero)
            shape = Concat <axis = 0> (one, two, length)
            ones = ConstantOfShape <value = float[1] {1}> (shape)
            raised = Add (spread, ones)
            y = Conv <pads = [1, 1]> (raised, filters)
        }""",
        filters=np.ones((1, 2, 3), "f"),
    )

    def expected(x, durations):
        return [[[np.convolve((x[0] + 1).repeat(durations, 1).sum(0), [1, 1, 1], "same")]]]

    check(net, [(normal(1, 2, 3), [2, 0, 4]), (normal(1, 2, 5), [1, 9, 3, 3, 1])], expected)


def test_shape_arithmetic_that_no_formula_gives():
    net = model("""g (float[n] x) => (y) {
        shape = Shape (x)
        wide = Cast <to = 1> (shape)
        root = Sqrt (wide)
        count = Cast <to = 7> (root)
        y = Tile (x, count)
    }""")
    check(net, [[x] for x in VECTORS], lambda x: [np.tile(x, int(len(x) ** 0.5))])


def test_branches_of_different_shapes():
    net = model("""g (float[n] x) => (y, z) <float level = {0}> {
        mask = Greater (x, level)
        kept = Compress (x, mask)
        count = Size (kept)
        some = Greater (count, nought)
        y, z = If (some) <
            then_branch = a () => (p, q) {
                p = Gather (kept, nought)  q = Concat <axis = 0> (x, kept) },
            else_branch = b () => (r, s) {
                r = Identity (level)  s = Constant <value = float[2] {1, 2}> () }>
    }""")

    def expected(x):
        return (x[x > 0][0], [*x, *x[x > 0]]) if (x > 0).any() else (0, [1, 2])

    check(net, [[x] for x in VECTORS], expected)


HALVING = """g (float[n] x, {}) => (end, seen) <float half = {{0.5}}, float small = {{1}}{}> {{
    end, seen = Loop ({}, starts, x) <body = b (int64 i, bool on, float[n] v) => (again, w, row) {{
        w = Mul (v, half)
        row = Identity (v)
        most = ReduceMax <keepdims = 0> (w)
        again = Greater (most, small)
    }}>
}}"""


@pytest.mark.parametrize("bound", ["fed", "fixed", "none"])
def test_a_loop_that_stops_early_and_stacks(bound):
    fixed = ", int64 trips = {90}" if bound == "fixed" else ""
    inputs = "bool starts" + ", int64 trips" * (bound == "fed")
    net = model(HALVING.format(inputs, fixed, '""' if bound == "none" else "trips"))

    def expected(x, goes_on, trips=90 if fixed else np.inf):
        seen = []
        while goes_on and len(seen) < trips:
            seen, x = [*seen, x], x / 2
            goes_on = x.max() > 1
        return x, np.reshape(seen, (-1, len(x)))

    calls = [
        (np.float32([9, 1]), True, 5),
        (np.float32([1e37, 2, 3]), True, 70),
        (normal(2), False, 1),
    ]
    check(net, [call[: 2 + (bound == "fed")] for call in calls], expected)
    if fixed:
        slope = ng.deriv(ng.sum(net.outputs["seen"], out_axes=()), net.inputs["x"])
        run = net.transformer.computation(slope, *net.inputs.values())
        assert run([9, 1], True).tolist() == [1.875] * 2


def test_a_carry_that_grows_for_as_many_trips_as_an_input_says():
    net = model("""g (int64[n] x, int64 trips) => (grown, sums) {
        grown, sums = Loop (trips, "", x) <body = b (int64 i, bool on, v) => (again, w, total) {
            again = Identity (on)
            total = ReduceSum (v)
            w = Concat <axis = 0> (v, total)
        }>
    }""")

    def expected(x, trips):
        for _ in range(trips):
            x = [*x, sum(x)]
        return x, np.reshape(x[len(x) - trips :], (-1, 1))

    check(net, [([1, 2], 3), ([4], 6), ([1, 1, 1], 0)], expected)


def test_a_setting_that_no_count_can_stand_for_is_still_read():
    net = model("""g (float[n, 6] x, int64[2] shape) => (y) {
        table = Reshape (x, shape)
        pieces = SplitToSequence <keepdims = 0> (table)
        y = SequenceAt (pieces, unit)
    }""")
    for shape in [2, 6], [4, 3]:
        np.testing.assert_array_equal(
            net(x=normal(2, 6), shape=shape)["y"], normal(2, 6).reshape(shape)[1]
        )


def test_suppression_of_several_samples_and_classes():
    net = model("""g (float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most) => (kept)
        <float[1] overlap = {0.5}, float[1] least = {0.2}> {
        kept = NonMaxSuppression (boxes, scores, most, overlap, least)
    }""")
    boxes = np.float32([[0, 0, 10, 10], [11, 11, 1, 1], [20, 20, 30, 30]])
    scores = np.float32([[[0.8, 0.9, 0.3], [0.1, 0.1, 0.1]], [[0.5, 0.5, 0.1], [0.3, 0.4, 0.6]]])
    wanted = {
        5: [[0, 0, 1], [0, 0, 2], [1, 0, 0], [1, 1, 2], [1, 1, 1]],
        1: [[0, 0, 1], [1, 0, 0], [1, 1, 2]],
        0: np.zeros((0, 3)),
    }
    check(
        net,
        [([boxes] * 2, scores, [most]) for most in wanted],
        lambda b, s, most: [wanted[most[0]]],
    )


def test_the_first_row_of_a_free_length_stretches_to_any_count():
    net = model("""g (float[n] x) => (y) <float level = {0}> {
        mask = Greater (x, level)
        kept = Compress (x, mask)
        first = Slice (x, zero, one)
        shape = Shape (first)
        wide = Expand (kept, shape)
        y = Add (wide, first)
    }""")
    check(net, [[x] for x in VECTORS], lambda x: [x[x > 0] + x[0]])


SELECTING = """g (float[n] x) => (y) <float level = {{0}}> {{
    mask = Greater (x, level)
    kept = Compress (x, mask)
    {}
}}"""
# As PyTorch writes `squeeze(0)`.
SQUEEZING_IF = """count = Size (kept)
    single = Equal (count, unit)
    few = If (single) <then_branch = a () => (p) { p = Squeeze (kept, zero) },
                       else_branch = b () => (q) { q = Identity (kept) }>"""


@pytest.mark.parametrize("squeezing", ["few = Squeeze (kept)", SQUEEZING_IF], ids=["all", "if"])
@pytest.mark.parametrize(
    ("use", "expected"),
    [("y = Neg (few)", np.negative), ("shape = Shape (few)  y = Size (shape)", np.ndim)],
)
def test_a_count_of_one_changes_a_rank(squeezing, use, expected):
    net = model(SELECTING.format(f"{squeezing}  {use}"))
    for x in [*VECTORS, np.float32([-1, 3, -2]), normal(2000)]:
        np.testing.assert_array_equal(net(x=x)["y"], expected(x[x > 0].squeeze()), strict=True)
    assert net.computation(x=x).stats.compiles <= 3


def test_a_rank_that_only_one_answer_fits():
    use = "  row = Unsqueeze (few, zero)  y = Concat <axis = 0> (row, x)"
    net = model(SELECTING.format(SQUEEZING_IF + use))
    assert net(x=[-1, 3])["y"].tolist() == [3, -1, 3]
    with pytest.raises(ModelError, match="cannot join"):
        net(x=np.ones(2000))


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("y = LogSoftmax (kept)", lambda x: x - np.logaddexp.reduce(x)),
        ("y = Hardmax (kept)", lambda x: x == x.max(initial=0)),
    ],
)
def test_normalising_a_count_of_zero(use, expected):
    check(model(SELECTING.format(use)), [[x] for x in VECTORS], lambda x: [expected(x[x > 0])])


def test_a_count_of_one_stretches_in_einsum():
    net = model(SELECTING.format('y = Einsum <equation = "i,i"> (kept, x)'))
    assert [net(x=x)["y"] for x in ([1, 2], [-1, 3, -4])] == [5, -6]


@pytest.mark.parametrize("width", ["m", "m + 1"])
def test_a_reshape_keeps_a_free_length_beside_a_count_of_zero(width):
    widening = "Identity (x)" if width == "m" else "Pad (x, pads)"
    net = model(f"""g (float[n, m] x, bool[n] mask, int64[1] count) => (shape, kept)
        <int64[4] pads = {{0, 0, 0, 1}}, float level = {{0}}> {{
        wide = {widening}
        rows = Compress <axis = 0> (wide, mask)
        columns = Shape <start = 1> (wide)
        asked = Concat <axis = 0> (count, columns)
        table = Reshape <allowzero = 1> (rows, asked)
        shape = Shape (table)
        sums = ReduceSum <keepdims = 0> (table, zero)
        is_kept = GreaterOrEqual (sums, level)
        kept = Compress <axis = 0> (sums, is_kept)
    }}""")

    def expected(x, mask, count):
        table = np.pad(x, [(0, 0), (0, int(width != "m"))]).take(np.flatnonzero(mask), 0)
        return table.shape, table.sum(0)[table.sum(0) >= 0]

    calls = [(normal(2, 3), [False, False], [0]), (normal(3, 2), [True, False, True], [2])]
    check(net, calls, expected)
