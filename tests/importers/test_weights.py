"""Which stored tensors are trained."""

from pathlib import Path

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import ModelError, load_model

from .caffe2.support import given, net, op
from .onnx_models import normal, parse
from .tensorflow.text import constant, graph, node, placeholder, tensor

LOWER, X = np.tril(np.ones((3, 3), np.float32)), normal(3, 3)
LARGE_UPPER = np.triu(np.ones((300, 300), np.float32), 1)
ONE = "one = Constant <value = float {1}> ()"


def load(source, **options):
    numpy = ng.transformers.make_transformer_factory("numpy")()
    return load_model(source, transformer=numpy, **options)


def in_onnx(body, **weights):
    return parse(f"g (float[3, 3] x) => (float[3, 3] y) {{ {body} }}", **weights)


def of_two_operands(kind, value):
    """`y = kind(x, t)` in each format."""
    stored = np.float32(value)
    yield in_onnx(f"y = {kind} (x, t)", t=stored)
    yield graph(placeholder("x", 3, 3), constant("t", stored), node("y", kind, "x", "t"))
    yield net(given("t", stored), op(kind, "x t", "y"), inputs="x")


@pytest.mark.parametrize(
    ("kind", "value", "reason"),
    [
        *(("Add", np.where(LOWER, 0, low), "mask") for low in (-np.inf, -3e38, -1e9, -1e4, -100)),
        ("Add", np.where(LOWER, X, -1e4), "mask"),
        ("Sub", 1e4 * (1 - LOWER), "mask"),
        ("Mul", LOWER, "mask"),
        ("Mul", [-1e4], "filler"),
        ("Pow", [2], "exponent"),
        ("Pow", [1, 2, 3], "exponent"),
        ("Add", [0, 0, 0], None),
        ("Add", [0, 1, 0], None),
        ("Add", [0.1], None),
        ("Add", [-2e5, 3e5, 1], None),
        ("Mul", [1, 1, 1], None),
        ("Mul", [0, 0, 0], None),
        ("MatMul", np.eye(3), None),
        ("MatMul", LOWER, "mask"),
        ("MatMul", LOWER * X, None),
        ("Mul", 2 * LOWER, "mask"),
        ("Add", -100 * (1 - LOWER + np.eye(3, k=2)), "mask"),
        ("Add", [0, 0, 25], None),
    ],
)
def test_all_formats_decide_by_use_and_values(kind, value, reason):
    for source in of_two_operands(kind, value):
        model = load(source)
        assert (list(model.variables), model.untrained) == (
            ([], {"t": reason}) if reason else (["t"], {})
        )


@pytest.mark.parametrize(
    ("body", "value", "reason"),
    [
        ("c = Less (x, x) y = Where (c, t, x)", [0], "filler"),
        ("c = Less (x, x) y = Where (c, t, x)", [0.3, -1, 2], None),
        ("c = Cast <to = 9> (t) y = Where (c, x, x)", LOWER, "gets no gradient"),
        ("y = Max (x, t)", [0], "filler"),
        ("a = Add (x, t) y = Sqrt (a)", [1e-5], "filler"),
        ("a = Mul (x, t) y = MatMul (a, a)", [48**-0.25], "scale of attention"),
        ("a = MatMul (x, x) y = Div (a, t)", [8], "scale of attention"),
        ("a = MatMul (x, x) y = Mul (a, t)", [0.37], None),
        ("y = Mul (x, t)", [0.5], None),
        ("a = Identity (t) b = Transpose (a) y = Mul (x, b)", LOWER, "mask"),
        (f"{ONE} a = Sub (one, t) y = Mul (x, a)", LOWER, "mask"),
        (f"{ONE} a = Add (one, t) y = Mul (x, a)", [0, 0, 0], None),
        ("a = Cast <to = 1> (t) y = Pow (x, a)", [2], "exponent"),
        (f"{ONE} a = Reciprocal (t) b = Mul (a, one) y = Pow (x, b)", [3], "exponent"),
        (f"{ONE} a = Mul (t, one) y = Add (x, a)", [0.3, -1, 2], None),
        ("a = Log (t) y = Add (x, a)", LOWER, "mask"),
        ("a = Log (t) y = Add (x, a)", [1, 2, 3], None),
        ("y = Sub (t, x)", [1], "filler"),
        ("y = Sub (t, x)", [0.4], None),
        ("a = Pow (x, t) y = Add (a, t)", [2], None),
        ("y = Add (x, t)", -1e9 * LARGE_UPPER, "mask"),
        ("y = Mul (x, t)", LARGE_UPPER, "mask"),
        ("y = Add (x, t)", normal(300, 300), None),
    ],
)
def test_a_use_is_followed_through_views_and_casts(body, value, reason):
    model = load(in_onnx(body, t=np.float32(value)))
    assert (model.untrained.get("t"), "t" in model.variables) == (reason, reason is None)


def test_a_mask_of_float16_is_known_by_its_lowest_value():
    mask = np.where(LOWER, 0, np.finfo(np.float16).min).astype(np.float16)
    assert load(in_onnx("a = Cast <to = 1> (t) y = Add (x, a)", t=mask)).untrained == {"t": "mask"}


def test_a_frozen_graph_trains_one_repeated_value_only_as_a_bias():
    zeros = placeholder("x", 3, 3), tensor("t", [3], "float_val: 0")
    assert list(load(graph(*zeros, node("y", "BiasAdd", "x", "t"))).variables) == ["t"]
    for kind in "Add", "MatMul":
        assert load(graph(*zeros, node("y", kind, "x", "t"))).untrained == {"t": "filler"}


def test_a_file_of_format_1_in_which_a_mask_was_trained():
    model = load(in_onnx("a = Mul (m, x) y = MatMul (a, w)", m=LOWER, w=X))
    step, saver = ng.nn.Adam()(ng.sum(model.outputs["y"], out_axes=())), ng.nn.Saver()
    path = Path(__file__).parents[1] / "fixtures/saved/trained-mask-1.npz"
    saver.setup_restore(model.transformer, step, path)
    saver.restore()
    with np.load(path) as stored:
        for name in "mw":
            np.testing.assert_array_equal(model.transformer.get(model.state[name]), stored[name])


def attention(**options):
    body = "a = MatMul (x, w) b = Mul (a, scale) c = Add (b, mask) d = Softmax (c) y = Pow (d, p)"
    weights = {"w": X, "scale": 0.5, "mask": np.where(LOWER, 0, -np.inf), "p": [2], "ids": [1]}
    arrays = {name: np.asarray(v, int if name == "ids" else "f") for name, v in weights.items()}
    return load(in_onnx(body, **arrays), **options)


def test_weight_decay_leaves_masks_and_exponents_as_they_are():
    model = attention()
    cost = ng.sum(model.outputs["y"], out_axes=())
    step = ng.nn.GradientDescentMomentum(0.1, wdecay=0.1)(cost)
    model.transformer.computation(step, model.inputs["x"])(X)
    assert model(x=X)["y"][0].tolist() == [1, 0, 0]
    assert model.transformer.get(model.state["p"]).tolist() == [2]
    assert (model.transformer.get(model.variables["w"]) != X).all()


@pytest.mark.parametrize(
    ("trainable", "expected"),
    [
        (None, ["w"]),
        (["p", "scale"], ["scale", "p"]),
        ("p", ["p"]),
        ([], []),
        ({"p": True}, ["w", "p"]),
        ({"w": False, "mask": False}, []),
    ],
)
def test_trainable_overrides(trainable, expected):
    model = attention(trainable=trainable)
    assert list(model.variables) == expected
    assert set(model.outputs["y"].variables()) == set(model.variables.values())
    np.testing.assert_array_equal(model(x=X)["y"], attention()(x=X)["y"])


def test_trainable_refuses_what_cannot_be_trained():
    with pytest.raises(ModelError, match=r"'msk', which is no stored tensor.*\n.*'mask'"):
        attention(trainable=["msk"])
    with pytest.raises(ModelError, match="holds int64"):
        attention(trainable=["ids"])
    with pytest.raises(ModelError, match="setting"):
        load(in_onnx("y = Resize (x, , t)", t=np.float32([1, 1])), trainable=["t"])
    with pytest.raises(TypeError, match="takes names"):
        attention(trainable=True)


@pytest.mark.parametrize(
    ("kind", "inputs", "flag", "stored", "slope"),
    [
        ("AffineChannel", "x t b", "is_learnable", [2, 3, 4], X.sum(0)),
        ("WeightedSum", "x t", "grad_on_w", [2], [X.sum()]),
        ("LengthsWeightedSum", "x t n", "grad_on_weights", [2, 3, 4], X.sum(1)),
        ("SparseLengthsWeightedSum", "x t i n", "grad_on_weights", [2, 3, 4], X.sum(1)),
    ],
)
def test_caffe2_learns_some_inputs_only_if_asked(kind, inputs, flag, stored, slope):
    fills = [
        *(given("t", stored), given("b", [1, 1, 1])),
        op("GivenTensorIntFill", "", "n", shape=[1], values=[3]),
        op("GivenTensorIntFill", "", "i", shape=[3], values=[0, 1, 2]),
    ]
    for arguments, trainable in ({}, None), ({flag: 0}, None), ({flag: 1}, None), ({}, ["t"]):
        source = net(*fills, op(kind, inputs, "y", **arguments), inputs="x", outputs="y")
        model = load(source, inputs={"x": X}, trainable=trainable)
        is_learned = bool(arguments.get(flag) or trainable)
        assert ("t" in model.variables) == is_learned
        gradient = ng.deriv(ng.sum(model.outputs["y"], out_axes=()), model.tensor("t"))
        actual = model.transformer.computation(gradient, model.inputs["x"])(X)
        np.testing.assert_allclose(actual, np.multiply(slope, is_learned), rtol=1e-5)
