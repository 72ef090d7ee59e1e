"""The ops whose lengths data decides, on seeded random inputs, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_runtime import assert_agree, one_node

CALLS = 60


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def agree(op, feeds, outputs=("y",), free=("x",), **attributes):
    inputs = {name: (x, [None] * x.ndim) if name in free else x for name, x in feeds[0].items()}
    assert_agree(one_node(op, inputs, outputs, **attributes), *feeds)


def few(rng, rank, dtype="f", shortest=0):
    """Small numbers with many ties and zeros, in a shape that is often 0 or 1 long."""
    return rng.integers(-2, 3, rng.integers(shortest, 5, rank)).astype(dtype)


@pytest.mark.parametrize(("rank", "dtype"), [(1, "?"), (2, "f"), (3, "q")])
def test_non_zero(rng, rank, dtype):
    feeds = [{"x": few(rng, rank, dtype)} for _ in range(CALLS)]
    if dtype == "f":
        feeds.append({"x": np.float32([[np.nan, -0.0, np.inf, 1e-45]])})
    agree("NonZero", feeds)


@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
def test_compress(rng, axis):
    feeds = [{"x": few(rng, 2), "mask": few(rng, 1) > 0} for _ in range(CALLS)]
    agree("Compress", feeds, free=("x", "mask"), **axis)


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
def test_unique(rng, axis, is_sorted):
    feeds = [{"x": abs(few(rng, 2, shortest=1))} for _ in range(CALLS)]
    agree("Unique", feeds, ("y", "first", "inverse", "counts"), sorted=is_sorted, **axis)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("has_floor", [False, True])
@pytest.mark.parametrize("odd", ["none", "boxes", "scores"])
def test_suppression_with_ties_and_flat_or_flipped_boxes(rng, centred, has_floor, odd):
    def feed():
        samples, classes, count = rng.integers([1, 1, 0], [3, 4, 12])
        arrays = {
            "boxes": rng.integers(-1, 5, (samples, count, 4)).astype("f"),
            "scores": rng.integers(-1, 5, (samples, classes, count)).astype("f") / 4,
            "most": rng.integers(0, 9, 1),
            "overlap": rng.choice(np.float32([0, 0.25, 0.5, 1]), 1),
        }
        if odd != "none":
            strange = [np.inf, -np.inf] + [np.nan] * (odd == "boxes" or has_floor)
            places = rng.random(arrays[odd].shape) < 0.1
            arrays[odd][places] = rng.choice(strange, places.sum())
        return arrays | ({"floor": rng.choice(np.float32([0, 0.5]), 1)} if has_floor else {})

    feeds = [feed() for _ in range(CALLS)]
    agree("NonMaxSuppression", feeds, free=("boxes", "scores"), center_point_box=centred)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_range(rng, dtype):
    scale = 0.1 if "float" in dtype else 1
    triples = (rng.integers(-9, 10, (CALLS, 3)) * scale).astype(dtype)
    agree("Range", [dict(zip("abc", map(np.array, abc), strict=True)) for abc in triples if abc[2]])


@pytest.mark.parametrize(("axis", "largest"), [(0, 1), (-1, 0)])
def test_top_k(rng, axis, largest):
    arrays = [few(rng, 2, shortest=1) for _ in range(CALLS)]
    feeds = [{"x": x, "k": rng.integers(x.shape[axis] + 1, size=1)} for x in arrays]
    agree("TopK", feeds, ("y", "at"), axis=axis, largest=largest)


def test_slice(rng):
    bounds = [*range(-6, 7), 2**63 - 2, -(2**63)]
    feeds = [
        {"x": few(rng, 2), "starts": rng.choice(bounds, 2), "ends": rng.choice(bounds, 2)}
        | {"steps": rng.choice([-3, -1, 1, 2], 2)}
        for _ in range(4 * CALLS)
    ]
    x, starts, ends, steps = feeds[0].values()
    inputs = {"x": (x, [None] * 2), "starts": starts, "ends": ends, "axes": np.array([-1, 0])}
    assert_agree(one_node("Slice", inputs | {"steps": steps}, stored=["axes"]), *feeds)


@pytest.mark.parametrize("allowzero", [0, 1])
def test_reshape(rng, allowzero):
    def feed():
        x = few(rng, 3, shortest=1 - allowzero)
        shape = rng.permutation(x.shape)
        if not allowzero:
            shape[(shape == x.shape) & (rng.random(3) < 0.5)] = 0
        if x.size and rng.random() < 0.5:
            shape[rng.integers(3)] = -1
        return {"x": x, "shape": shape}

    agree("Reshape", [feed() for _ in range(CALLS)], allowzero=allowzero)


def test_expand(rng):
    def feed():
        shape = rng.integers(0, 4, 3)
        x = rng.standard_normal((1, shape[2]), np.float32)
        return {"x": x, "shape": shape}

    feeds = [feed() for _ in range(CALLS)]
    assert_agree(one_node("Expand", feeds[0] | {"x": (feeds[0]["x"], [1, None])}), *feeds)


def parsed(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 20]>' + text)


def test_a_branch_in_a_loop_whose_carries_grow_in_turn(rng):
    model = parsed("""g (float[n] x, int64 trips, bool starts) => (a, b, sums)
        <float level = {0}, float most = {9}, float[1] seed = {1}> {
        a, b, sums = Loop (trips, starts, seed, seed) <body = b (int64 i, bool on, float[?] u,
                float[?] v) => (bool go, float[?] s, float[?] t, float sum) {
            sum = ReduceSum <keepdims = 0> (v)
            go = Less (sum, most)
            t = Identity (u)
            rises = Greater (sum, level)
            s = If (rises) <
                then_branch = p () => (float[?] longer) { longer = Concat <axis = 0> (u, x) },
                else_branch = q () => (float[?] kept) {
                    mask = Greater (u, level)  kept = Compress (u, mask) }>
        }>
    }""")
    feeds = [
        {"x": few(rng, 1), "trips": np.array(rng.integers(1, 7)), "starts": np.array(True)}
        for _ in range(CALLS)
    ]
    # The first call takes both branches, since each is compiled when it first runs.
    assert_agree(model, feeds[0] | {"x": np.float32([-2, -1]), "trips": np.array(4)}, *feeds)
