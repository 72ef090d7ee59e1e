"""Graphs in which values decide lengths: right by NumPy, and compiled once."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import load_model

from .text import constant, graph, integers, node, placeholder

RANDOM = np.random.default_rng(0)


def fed_integers(name, *lengths):
    return placeholder(name, *lengths, kind="DT_INT32")


def check(nodes, outputs, calls, expected):
    model = load_model(graph(*nodes), outputs=outputs)
    for call in calls:
        for got, want in zip(model(call).values(), expected(**call), strict=True):
            assert got.shape == np.shape(want)
            np.testing.assert_allclose(got, want, 1e-5)
    assert model.computation(call).stats.compiles == 1
    return model


def test_a_computed_size_may_be_minus_one_or_zero():
    nodes = [
        *[placeholder("x", -1, 4), fed_integers("sizes", 2), integers("starts", [1, 1])],
        node("part", "Slice", "x", "starts", "sizes"),
        node("reshaped", "Reshape", "part", "sizes"),
    ]

    def expected(x, sizes):
        part = x[1:, 1:][tuple(slice(None if n == -1 else n) for n in sizes)]
        return part, part

    sizes = [(5, [2, -1]), (3, [-1, 1]), (4, [0, -1]), (2, [1, 3])]
    calls = [{"x": RANDOM.normal(size=(rows, 4)), "sizes": asked} for rows, asked in sizes]
    model = check(nodes, ["part", "reshaped"], calls, expected)
    with pytest.raises(ng.CheckError, match="negative"):
        model(x=np.ones((3, 4)), sizes=[-2, 1])


def test_a_length_that_follows_from_a_count_cannot_be_negative():
    nodes = [
        *[placeholder("x", -1), node("at", "Where", "x"), node("shape", "Shape", "at")],
        *[integers("less", [1, 0]), node("smaller", "Sub", "shape", "less")],
        *[constant("one", 1), node("y", "Fill", "smaller", "one")],
    ]
    calls = [{"x": [0, 2, 3, 4]}, {"x": [1, 0]}]
    model = check(nodes, ["y"], calls, lambda x: [np.ones((np.count_nonzero(x) - 1, 1))])
    with pytest.raises(ng.AxisError):
        model(x=[0, 0, 0])


def test_soft_suppression():
    settings = [constant("overlap", 0.5), constant("floor", 0.3), constant("sigma", 0.25)]
    inputs = "boxes", "scores", "most", "overlap", "floor", "sigma"
    nodes = [
        *[placeholder("boxes", -1, 4), placeholder("scores", -1), fed_integers("most"), *settings],
        node("kept", "NonMaxSuppressionV5", *inputs),
    ]

    def expected(boxes, scores, most):
        left, kept, finals = scores.copy(), [], []
        while len(kept) < most and left.max() > 0.3:
            kept.append(best := left.argmax())
            finals.append(left[best])
            common = np.maximum(1 - abs(boxes[:, :2] - boxes[best, :2]), 0).prod(1)
            left *= np.exp(-2 * (common / (2 - common)) ** 2)
            left[best] = 0
        return kept, finals

    def call(count, scale, most):
        corners = RANDOM.random((count, 2))
        boxes = np.concatenate([corners, corners + 1], 1)
        return {"boxes": boxes, "scores": scale * RANDOM.random(count), "most": most}

    check(nodes, ["kept", "kept:1"], [call(20, 1, 3), call(5, 0.1, 3), call(9, 1, 9)], expected)


def test_a_loop_that_stops_early_lists_its_values():
    def carried(name, first, following):
        return [
            node(f"{name}/enter", "Enter", first, frame_name='s: "loop"'),
            node(name, "Merge", f"{name}/enter", f"{name}/next"),
            node(f"{name}/switch", "Switch", name, "goes_on"),
            node(f"{name}/next", "NextIteration", following),
            node(f"{name}/exit", "Exit", f"{name}/switch"),
        ]

    nodes = [
        *[placeholder("x"), constant("one", 1), integers("any", -1), integers("scalar", [])],
        node("none", "EmptyTensorList", "scalar", "any", element_dtype="type: DT_FLOAT"),
        *[*carried("left", "x", "less"), *carried("items", "none", "more")],
        *[node("is_large", "Greater", "left", "one"), node("goes_on", "LoopCond", "is_large")],
        node("less", "Sub", "left/switch:1", "one"),
        node("more", "TensorListPushBack", "items/switch:1", "left/switch:1"),
        node("y", "TensorListStack", "items/exit", "scalar"),
    ]
    check(nodes, ["y"], [{"x": 4}, {"x": 0}, {"x": 150}], lambda x: [np.arange(x, 1, -1)])
