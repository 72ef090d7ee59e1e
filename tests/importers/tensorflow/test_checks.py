"""Assertions run, and a derivative does not pass a gradient that the model has replaced."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import load_model

from .text import constant, graph, node, placeholder, tensor

INPUTS = placeholder("x", -1), constant("zero", 0), node("positive", "Greater", "x", "zero")
ASSERT = (
    tensor("text", [], 'string_val: "x must be positive"', "DT_STRING"),
    node("check", "Assert", "positive", "text", "x"),
)
FOLLOWERS = {
    "directly": [node("y", "Neg", "x", "^check")],
    "through a group": [node("group", "NoOp", "^check"), node("y", "Neg", "x", "^group")],
    "through a value": [node("a", "Abs", "x", "^check"), node("y", "Neg", "x", "^a")],
    "through a print": [
        node("a", "Abs", "x", "^check"),
        node("print", "PrintV2", "a"),
        node("y", "Neg", "x", "^print"),
    ],
    "through a constant": [
        node("c", "Const", "^check", value="tensor { dtype: DT_FLOAT float_val: -1 }"),
        node("y", "Mul", "x", "c"),
    ],
}


@pytest.mark.parametrize("how", FOLLOWERS)
def test_an_output_that_follows_an_assertion(how, transformer):
    text = graph(*INPUTS, *ASSERT, *FOLLOWERS[how])
    model = load_model(text, outputs=["y"], transformer=transformer)
    as_ops = transformer.computation(model.outputs["y"], model.inputs["x"])
    for run in as_ops, lambda x: model(x=x)["y"]:
        assert run([1, 2]).tolist() == [-1, -2]
        with pytest.raises(ng.CheckError, match="'check' failed: x must be positive"):
            run([1, -2])


def test_what_does_not_follow_it_or_is_fed_after_it_is_not_checked():
    later = node("a", "Neg", "x", "^check"), node("b", "Abs", "a"), node("y", "Neg", "a", "^b")
    text = graph(*INPUTS, *ASSERT, *later, node("other", "Abs", "x"))
    assert load_model(text, outputs=["other"])(x=[-1])["other"] == 1
    assert load_model(text, outputs=["y"])(a=np.float32([3]))["y"] == -3


@pytest.mark.parametrize("inputs", [["checked"], ["x", "^checked"]])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_check_numerics(inputs, bad, transformer):
    checked = node("checked", "CheckNumerics", "x", message='s: "the loss"')
    text = graph(placeholder("x", 2), checked, node("y", "Neg", *inputs))
    model = load_model(text, transformer=transformer)
    assert model(x=[1, 2])["y"].tolist() == [-1, -2]
    with pytest.raises(ng.CheckError, match="NaN or an infinity: the loss"):
        model(x=[1, bad])


@pytest.mark.parametrize(
    "through",
    [
        node("through", "IdentityN", "rounded", "w", _gradient_op_type='s: "CustomGradient-7"'),
        node("through", "Round", "w", _gradient_op_type='s: "Identity"'),
        node("through", "PreventGradient", "rounded"),
    ],
    ids=["custom_gradient", "gradient_override_map", "PreventGradient"],
)
def test_a_replaced_gradient_is_refused_and_the_others_are_not(through):
    weights = constant("w", [0.3, 1.7]), constant("v", [2, 3]), node("rounded", "Round", "w")
    model = load_model(graph(*weights, through, node("y", "Mul", "through", "v")), outputs=["y"])
    assert model()["y"].tolist() == [0, 6]
    cost = ng.sum(model.outputs["y"])
    assert ng.evaluate(ng.deriv(cost, model.variables["v"])).tolist() == [0, 2]
    with pytest.raises(ng.GraphError, match="through 'through'"):
        ng.deriv(cost, model.variables["w"])
