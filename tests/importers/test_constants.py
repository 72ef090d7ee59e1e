"""`constants=`, which pins an input."""

import copy

import numpy as np
import pytest

from ngraph_ir.importers import ModelError

from .caffe2.support import given, net, op
from .onnx_models import by_rate, parse
from .tensorflow.text import constant, graph, node, placeholder
from .test_inner_weights import X, load, slopes, tensorflow_branches

FOUR = [[1, 2, 3, 4]]


def test_a_pinned_setting_leaves_one_branch_to_train():
    model = load(by_rate(), constants={"rate": 16000})
    assert list(model.inputs) == ["x"]
    assert slopes(model, FOUR) == {"fast": [[1], [2], [3], [4]]}
    for each in model, copy.deepcopy(model):
        assert each(x=FOUR)["y"].tolist() == each(x=FOUR, rate=16000.0)["y"].tolist() == [[30]]
    assert load(by_rate(), constants={"rate": 8000})(x=X)["y"].tolist() == [[17]]


def test_what_only_the_other_branch_needs_does_no_harm():
    model = parse("""g (float[n, 2] x, float[2] other, bool plain) => (float[n, 2] y) {
        y = If (plain) <then_branch = a () => (float[n, 2] p) {
                no = Not (plain)
                p = If (no) <then_branch = c () => (float[n, 2] r) { r = local.Odd (x) },
                             else_branch = d () => (float[n, 2] s) { s = Neg (x) }> },
            else_branch = b () => (float[n, 2] q) { q = local.Odd (x, other) }>
    }""")
    assert load(model, constants={"plain": True})(x=X)["y"].tolist() == (-X).tolist()


def test_a_branch_of_tensorflow():
    model = load(tensorflow_branches(), constants={"wide:0": False})
    assert slopes(model, X) == {"y/else/w": [[1, 1], [2, 2]]}


SCALED = {
    "onnx": parse("g (float[n, 2] x, float[2] s) => (float[n, 2] y) { y = Mul (x, s) }"),
    "onnx, stored": parse("g (float[n, 2] x) => (float y) { y = Mul (x, s) }", s=X[0]),
    "tensorflow": graph(placeholder("x", -1, 2), placeholder("s", 2), node("y", "Mul", "x", "s")),
    "tensorflow, with a default": graph(
        placeholder("x", -1, 2),
        constant("usual", [8, 9]),
        node("s", "PlaceholderWithDefault", "usual", dtype="type: DT_FLOAT"),
        node("y", "Mul", "x", "s"),
    ),
    "caffe2": net(op("Mul", "x s", "y"), inputs="x s"),
    "caffe2, not listed": net(op("Mul", "x s", "y"), inputs="x"),
    "caffe2, filled": net(given("s", [8, 9]), op("Mul", "x s", "y"), inputs="x"),
}


@pytest.mark.parametrize("kind", SCALED)
def test_every_format(kind):
    value = np.float32([3, 5])
    model = load(SCALED[kind], inputs={"x": (None, 2)}, constants={"s": value})
    value[:] = 0
    assert list(model.inputs) == ["x"] and not model.state
    assert model(x=X)["y"].tolist() == model(x=X, s=[3, 5])["y"].tolist() == [[3, 10]]
    run = model.transformer.computation(model.outputs["y"], model.inputs["x"])
    assert run(X).tolist() == [[3, 10]]
    with pytest.raises(ModelError, match=r"'s' is pinned to \[3. 5.\], and cannot be fed \[3. 6"):
        model(x=X, s=[3, 6])


def test_a_number_serves_for_one_element_and_may_decide_a_shape():
    model = parse("g (float[n] x, int64[1] k) => (float[m] y) { y, at = TopK (x, k) }")
    pinned = load(model, constants={"k": 2})
    run = pinned.transformer.computation(pinned.outputs["y"], pinned.inputs["x"])
    assert run([1, 5, 3]).tolist() == [5, 3]
    assert pinned(x=[1, 5, 3], k=2)["y"].tolist() == [5, 3]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"constants": {"rates": 1}}, "did you mean 'rate'"),
        ({"constants": {"rate": 0.5}}, "cannot pin 'rate'.*int64"),
        ({"constants": {"rate": "fast"}}, "cannot pin 'rate'"),
        ({"constants": {"rate": None}}, "cannot pin 'rate'"),
        ({"constants": {"rate": [1, 2]}}, r"'rate' has the shape \(\), not \(2,\)"),
        ({"constants": {"slow": [1, 2]}}, r"'slow' has the shape \(2, 1\)"),
        ({"constants": {"x": FOUR}, "inputs": {"x": (1, 2)}}, r"'x' has the shape \(1, 2\)"),
        ({"constants": {"x": FOUR}, "trainable": ["x"]}, "both pinned and trained"),
    ],
)
def test_a_bad_constant_is_refused_by_cause(options, cause):
    with pytest.raises(ModelError, match=cause):
        load(by_rate(), **options)


def test_a_feed_cannot_undo_the_choice_of_a_branch():
    with pytest.raises(ModelError, match="chose a branch"):
        load(by_rate(), constants={"rate": 16000})(x=X, is_high=False)
    model = load(by_rate(), constants={"rate": 16000}, inputs={"is_high": np.array(True)})
    assert model(x=X, is_high=False)["y"].tolist() == [[17]]
