"""A file may give one name to dimensions that are not equally long."""

import copy

import numpy as np
import onnx
import pytest

import ngraph_ir as ng
from ngraph_ir.cli import main
from ngraph_ir.importers import load_model

from .onnx_models import normal, parse

W = normal(2, 2)


def crossed(a, b):
    return parse(
        f"""g (float[{a}, 2] a, float[{b}, 2] b) => (float[{a}, {b}] y) {{
            h = MatMul (a, w)
            y = Einsum <equation = "...ik,...jk->...ij"> (h, b)
        }}""",
        w=W,
    )


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [("n", (3,), (5,)), ("n, t", (2, 3), (2, 5)), ("n, n", (2, 3), (2, 5))],
)
def test_calls_ops_training_and_converting(names, first, second, tmp_path):
    a, b = normal(*first, 2), normal(*second, 2)
    expected = a @ W @ b.swapaxes(-1, -2)
    onnx.save(crossed(names, names), tmp_path / "m.onnx")
    net = load_model(tmp_path / "m.onnx")
    assert main(["convert", str(tmp_path / "m.onnx"), str(tmp_path / "out")]) == 0
    for call in net, ng.load(tmp_path / "out"):
        np.testing.assert_allclose(call(a=a, b=b)["y"], expected, atol=1e-5)
    inputs, y = net.inputs.values(), net.outputs["y"]
    step = ng.nn.GradientDescentMomentum(1.0)(ng.sum(y, out_axes=()))
    net.transformer.computation(step, *inputs)(a, b)
    slope = a.sum(-2).reshape(-1, 2).T @ b.sum(-2).reshape(-1, 2)
    np.testing.assert_allclose(net.transformer.get(net.variables["w"]), W - slope, atol=1e-5)


def test_lengths_that_meet_must_still_be_equal():
    net = load_model(parse("g (float[n] a, float[n] b) => (float[n] y) { y = Add (a, b) }"))
    run = net.transformer.computation(net.outputs["y"], *net.inputs.values())
    assert [run([1] * n, [2] * n).tolist() for n in (2, 3)] == [[3] * 2, [3] * 3]
    assert run.stats.compiles == 1
    with pytest.raises(ng.AxisError):
        run([1, 2], [1, 2, 3])


def test_a_name_counts_where_the_graph_cannot_be_built_without_it():
    model = parse("""g (float[n] a, float[n] b, float[m, m] c) => (float y, float z) {
        size = Size (a)
        other = Size (b)
        same = Equal (size, other)
        y = If (same) <then_branch = t () => (float[n] p) { p = Add (a, b) },
                       else_branch = e () => (float q) { q = SequenceConstruct (a) }>
        z = Neg (c)
    }""")
    for net in load_model(model), copy.deepcopy(load_model(model)):
        run = net.transformer.computation(net.outputs, *net.inputs.values())
        found = run([1, 2], [3, 4], [[1, 2]])
        assert (found["y"].tolist(), found["z"].tolist()) == ([4, 6], [[-1, -2]])


def test_a_name_that_the_user_gives_counts():
    net = load_model(crossed("n", "m"), inputs={"a": ("k", 2), "b": ("k", 2)})
    run = net.transformer.computation(net.outputs["y"], *net.inputs.values())
    with pytest.raises(ng.AxisError):
        run(normal(3, 2), normal(5, 2))
