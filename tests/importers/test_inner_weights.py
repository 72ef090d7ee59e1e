"""Weights that lie in branches, loops and functions."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import load_model

from .onnx_models import parse
from .tensorflow.text import constant, graph, node, placeholder

X = np.float32([[1, 2]])
IDLE = "<float[2] idle = {5, 7}>"


def load(source, **options):
    numpy = ng.transformers.make_transformer_factory("numpy")()
    return load_model(source, transformer=numpy, **options)


def product(form, values, result):
    """The initializers and the nodes of a graph that multiplies `x` by a matrix `w`."""
    tensor, last = f"{{{values}}}", f"{result} = MatMul (x, w)"
    if form == "initializer":
        return f"<float[2, 2] w = {tensor}> {{ {last} }}"
    return f"{{ w = Constant <value = float[2, 2] {tensor}> () {last} }}"


def either(form, stored=""):
    return parse(f"""g (float[n, 2] x, bool wide) => (float[n, 2] y) {stored} {{
        y = If (wide) <then_branch = a () => (float[n, 2] p) {product(form, "1, 2, 3, 4", "p")},
                       else_branch = b () => (float[n, 2] p) {product(form, "5, 6, 7, 9", "p")}>
    }}""")


def slopes(net, *values):
    found = ng.deriv(ng.sum(net.outputs["y"], out_axes=()), list(net.variables.values()))
    arrays = net.transformer.computation(found, *net.inputs.values())(*values)
    return {name: each.tolist() for name, each in zip(net.variables, arrays, strict=True)}


@pytest.mark.parametrize("stored", ["", IDLE])
@pytest.mark.parametrize("form", ["initializer", "constant"])
def test_branches_that_use_one_name_are_trained_apart(form, stored):
    net = load(either(form, stored))
    taken, zeros = [[1, 1], [2, 2]], [[0, 0], [0, 0]]
    assert slopes(net, X, True) == {"y/then_branch/w": taken, "y/else_branch/w": zeros}
    step = ng.nn.GradientDescentMomentum(1.0)(ng.sum(net.outputs["y"]))
    net.transformer.computation(step, *net.inputs.values())(X, False)
    assert net(x=X, wide=True)["y"].tolist() == [[7, 10]]
    assert net(x=X, wide=False)["y"].tolist() == [[14, 19]]
    chosen = load(either(form, stored), trainable=["y/else_branch/w"])
    assert list(chosen.variables) == ["y/else_branch/w"]


def test_a_new_name_takes_no_old_one_and_an_inner_name_hides_an_outer_one():
    model = parse(f"""g (float[n, 2] x, bool wide) => (float[n, 2] y)
        <float[2, 2] w = {{0, 1, 2, 0}}, float[2] bias = {{3, 4}}> {{
        z = If (wide) <
            then_branch = a () => (float[n, 2] p) {product("initializer", "1, 2, 3, 4", "p")},
            else_branch = b () => (float[n, 2] q) {{ q = MatMul (x, w) }}>
        y = Add (z, bias)
    }}""")
    model.graph.initializer[1].name = model.graph.node[1].input[1] = "z/then_branch/w"
    net = load(model)
    assert set(net.variables) == {"w", "z/then_branch/w", "z/then_branch/w_1"}
    assert [net(x=X, wide=each)["y"].tolist() for each in (True, False)] == [[[10, 14]], [[7, 5]]]


W = "w = Constant <value = float[2, 2] {1, 2, 3, 4}> ()"
BODIES = {
    "Loop": f"""{{ two = Constant <value_int = 2> ()
        y = Loop (two, , x) <body = b (int64 i, bool go, float[n, 2] h) => (bool on, float[n, 2] k)
            {{ {W} on = Identity (go) k = MatMul (h, w) }}> }}""",
    "Scan": f"""{{ two = Constant <value_ints = [0, 0]> ()
        y = Scan (x, two) <num_scan_inputs = 1, body = b (float[n, 2] h, int64 i) => (float[n, 2] k)
            {{ {W} k = MatMul (h, w) }}> }}""",
    "function": f"""{{ y = local.twice (x) }}
        <domain: "local", opset_import: ["": 18]>
        twice (h) => (k) {{ {W} m = MatMul (h, w) k = MatMul (m, w) }}""",
}


@pytest.mark.parametrize("stored", ["", IDLE])
@pytest.mark.parametrize("kind", BODIES)
def test_a_constant_in_a_body_is_one_weight(kind, stored):
    net = load(parse(f"g (float[n, 2] x) => (float[n, 2] y) {stored} {BODIES[kind]}"))
    w, ones = np.float32([[1, 2], [3, 4]]), np.ones((1, 2))
    assert list(slopes(net, X).values()) == [(X.T @ ones @ w.T + (X @ w).T @ ones).tolist()]


def test_beside_initializers_an_inner_table_stays_constant():
    side = "() => (float[n, 2] p) { t = Constant <value_floats = [2.0, 3.5]> () p = Mul (x, t) }"
    text = f"""g (float[n, 2] x, bool wide) => (float[n, 2] y) STORED {{
        y = If (wide) <then_branch = a {side}, else_branch = b {side}> }}"""
    assert not load(parse(text.replace("STORED", IDLE))).variables
    assert len(load(parse(text.replace("STORED", ""))).variables) == 2


def test_a_bias_of_one_element_is_a_weight_but_a_number_is_not():
    net = load(
        parse("""g (float[n, 2] x) => (float[n, 1] y) {
            w = Constant <value = float[2, 1] {1, 2}> ()
            b = Constant <value = float[1] {3}> ()
            number = Constant <value = float[1] {0.3}> ()
            h = Gemm (x, w, b)
            y = Mul (h, number)
        }""")
    )
    assert list(net.variables) == ["w", "b"]


def tensorflow_branches():
    def function(name, values):
        return f"""function {{
            signature {{ name: "{name}" input_arg {{ name: "a" type: DT_FLOAT }}
                         output_arg {{ name: "r" type: DT_FLOAT }} }}
            {constant("w", values).replace("node", "node_def", 1)}
            {node("p", "MatMul", "a", "w:output:0", within="node_def")}
            ret {{ key: "r" value: "p:product:0" }} }}"""

    sides = {"then_branch": 'func { name: "f" }', "else_branch": 'func { name: "g" }'}
    return graph(
        placeholder("x", -1, 2),
        placeholder("wide", kind="DT_BOOL"),
        node("y", "StatelessIf", "wide", "x", **sides),
        f"library {{ {function('f', [[1, 2], [3, 4]])} {function('g', [[5, 6], [7, 9]])} }}",
    )


def test_the_functions_of_tensorflow():
    found = slopes(load(tensorflow_branches()), X, True)
    assert found == {"y/then/w": [[1, 1], [2, 2]], "y/else/w": [[0, 0], [0, 0]]}
