"""Whole ONNX graphs, against the `onnx` package's reference evaluator."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import ngraph_ir as ng
from ngraph_ir.importers import UnsupportedError, load_model
from ngraph_ir.importers.onnx import onnx_op
from ngraph_ir.transformers import make_transformer_factory

from .onnx_models import attention, normal, parse, resnet


def reference(model, **arrays):
    return ReferenceEvaluator(model).run(None, arrays)


def interpreted(model, **options):
    return load_model(model, transformer=make_transformer_factory("numpy")(), **options)


def check(net, model, arrays, expected=None):
    """Both ways: by a plain call, and by the ops, whose lengths are free."""
    expected = expected or reference(model, **arrays)
    by_ops = net.transformer.computation(list(net.outputs.values()), *map(net.inputs.get, arrays))
    for actual in (net(**arrays).values(), by_ops(*arrays.values())):
        for got, wanted in zip(actual, expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)


def test_batch_and_sequence_stay_free_and_named_through_shape_arithmetic(transformer):
    net = load_model(attention(), transformer=transformer)
    assert net.outputs["y"].axes.names == ("N", "sequence", "POS_0")
    assert list(net.variables) == ["table", "positions", "out"]
    for shape in (1, 1), (3, 7):
        check(net, attention(), {"ids": np.random.default_rng(0).integers(11, size=shape)})


def test_gradients_with_free_lengths_agree_with_finite_differences():
    ids, net = np.array([[1, 2, 1], [4, 0, 3]]), interpreted(attention())
    cost = ng.sum(ng.sin(net.outputs["y"]), out_axes=())
    table = net.variables["positions"]
    gradient = ng.evaluate(ng.deriv(cost, table), {net.inputs["ids"]: ids}, net.transformer)
    start, direction, costs = net.transformer.get(table), normal(9, 8, seed=5), []
    for step in (1e-3, -1e-3):
        net.transformer.set(table, start + step * direction)
        costs.append(np.sin(net(ids=ids)["y"]).sum(dtype=float))
    assert np.vdot(gradient, direction) == pytest.approx((costs[0] - costs[1]) / 2e-3, rel=1e-2)


def test_a_graph_with_free_lengths_is_saved_and_loaded(tmp_path):
    net, ids = interpreted(attention()), np.array([[1, 2, 1]])
    ng.save(tmp_path / "saved", net.outputs, net.transformer)
    loaded = ng.load(tmp_path / "saved", net.transformer)
    np.testing.assert_allclose(loaded(ids=ids)["y"], net(ids=ids)["y"], atol=1e-5)


def test_names_carry_through_and_running_statistics_are_not_trained():
    net = interpreted(resnet(), axes={"image": ["N", "C", "H", "W"]})
    assert net.tensor("f").axes.names == ("N", "C", "H", "W")
    assert net.tensor("pooled").axes.names == ("N", "C")
    assert list(net.variables) == ["stem", "scale", "bias", "block", "classes"]
    assert list(net.outputs["logits"].variables()) == list(net.variables.values())
    assert net.tensor("mean").is_persistent and not net.tensor("mean").is_constant
    check(net, resnet(), {"image": normal(2, 3, 32, 32)})


LOOP = """loop (float[n, 3] x, float limit) => (%s) {
    going = Constant <value = bool {1}> ()
    %s = Loop <body = body (int64 i, bool c, float[n, 3] h) => (%s) {
        product = MatMul (h, w)
        next = %s
        total = ReduceSumSquare <keepdims = 0> (next)
        below = Less (total, limit)
    }> (trips, going, x)
}"""
W, X = normal(3, 3), normal(2, 3)
POWERS = [X @ np.linalg.matrix_power(W, k) for k in range(5)]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (
            ("float y, float all", "y, all", "bool c, float next, float h", "Identity (product)"),
            [POWERS[4], np.stack(POWERS[:4])],
        ),
        (("float y", "y", "bool below, float next", "Identity (product)"), [POWERS[1]]),
        (
            ("float y", "y", "bool c, float next", "Concat <axis = 0> (x, product)"),
            [np.concatenate(POWERS)],
        ),
    ],
    ids=["scan", "while", "growing"],
)
def test_loops(transformer, parts, expected):
    model = parse(LOOP % parts, w=W, trips=4)
    check(
        load_model(model, transformer=transformer),
        model,
        {"x": X, "limit": np.float32(0)},
        expected,
    )


def test_a_branch_is_chosen_by_each_call(transformer):
    model = parse(
        """branch (float[n, 3] x, bool flag) => (float[n, 3] y) {
            y = If <then_branch = a () => (float p) { p = MatMul (x, w) },
                    else_branch = b () => (float q) { q = Neg (x) }> (flag)
        }""",
        w=W,
    )
    net = load_model(model, transformer=transformer)
    for flag in (True, False):
        check(net, model, {"x": X, "flag": np.array(flag)})


@pytest.mark.skipif(onnx.__version__ < "1.24", reason="an older reference may lack two directions")
def test_a_recurrent_op_stops_at_each_sequence_length(transformer):
    weights = {"w": normal(2, 16, 3), "r": normal(2, 16, 4), "b": normal(2, 32)}
    text = """lstm (float[t, n, 3] x, int32[n] lengths) => (float y, float h) {
        y, h = LSTM <direction = "bidirectional", hidden_size = 4> (x, w, r, b, lengths)
    }"""
    x, lengths = normal(5, 2, 3), np.array([5, 2], np.int32)
    y, h = np.zeros((5, 2, 2, 4), np.float32), np.zeros((2, 2, 4), np.float32)
    for row, length in enumerate(lengths):
        alone = parse(text.replace(", lengths)", ")"), **weights)
        y[:length, :, row : row + 1], h[:, row : row + 1] = reference(
            alone, x=x[:length, row : row + 1]
        )
    model = parse(text, **weights)
    net = load_model(model, transformer=transformer, axes={"x": ["REC", "N", None]})
    assert net.outputs["y"].axes.names == ("REC", "POS_2", "N", "POS_0")
    check(net, model, {"x": x, "lengths": lengths}, [y, h])


@pytest.mark.parametrize(
    "node",
    [
        'Resize <mode = "linear"> (x, , scales)',
        'Resize <mode = "cubic", coordinate_transformation_mode = "asymmetric"> (x, , scales)',
        "ConvTranspose <strides = [2, 3], pads = [1, 0, 0, 1]> (x, w)",
        "MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)",
        "DepthToSpace <blocksize = 2> (x)",
        "Flatten <axis = 3> (x)",
        "Mish (x)",
        "MeanVarianceNormalization (x)",
    ],
)
def test_image_sizes_may_be_free(node):
    text = f"g (float[n, 4, h, w] x) => (float y) {{ y = {node} }}"
    model = parse(text, scales=np.float32([1, 1, 2, 1.5]), w=normal(4, 2, 3, 3))
    net = interpreted(model)
    assert "scales" not in net.variables
    check(net, model, {"x": normal(2, 4, 5, 6)})


def test_the_functions_of_a_model_get_their_attributes():
    model = parse(
        """g (float[n, 3] x) => (float y) { a = local.Leak <slope = 0.5> (x)  y = local.Leak (a) }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }"""
    )
    check(interpreted(model), model, {"x": X}, [np.where(X < 0, X / 8, X)])


def test_a_user_registers_an_op_and_its_attributes(monkeypatch):
    model = parse("g (float[n, 3] x) => (float y) { y = local.Times <factor = 3.0> (x) }")
    with pytest.raises(UnsupportedError, match=r"local.Times \(1 node\): 'y'"):
        load_model(model)
    monkeypatch.setattr(onnx_op, "entries", dict(onnx_op.entries))
    onnx_op("local.Times")(lambda x, *, factor: x * factor)
    check(interpreted(model), model, {"x": X}, [3 * X])


@pytest.mark.parametrize(
    "name", ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
)
def test_composed_functions_over_their_whole_range(name):
    sizes = np.concatenate([[0, 1, np.inf], np.geomspace(1e-30, 1e30, 500), np.linspace(0, 2, 99)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    net = interpreted(parse(f"g (float[n] x) => (float y) {{ y = {name} (x) }}"))
    with np.errstate(all="ignore"):
        expected = getattr(np, name.lower())(x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(net(x=x)["y"], expected, rtol=2e-6)


def test_a_large_weight_that_is_also_used_transposed(transformer):
    table, ids = normal(1031, 300) / 17, np.array([[5, 1030, 0]] * 3)
    text = """tied (int64[n, t] ids) => (float y) {
        x = Gather (table, ids)  turned = Transpose (table)  y = MatMul (x, turned)
    }"""
    model = parse(text, table=table)
    check(load_model(model, transformer=transformer), model, {"ids": ids})


@pytest.mark.slow
def test_the_example_fine_tunes_a_resnet_and_reloads_it(tmp_path):
    (tmp_path / "resnet.onnx").write_bytes(resnet().SerializeToString())
    example = Path(__file__).parents[2] / "examples" / "finetune_resnet.py"
    command = [sys.executable, example, "resnet.onnx", "--zoom=2", "--steps=600"]
    head, whole, reloaded = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert min(float(head.split()[-1]), float(whole.split()[-1])) > 0.5
    assert reloaded.endswith("differ by 0")


def test_a_trip_count_may_be_an_input():
    text = LOOP % ("float y", "y", "bool c, float next", "Identity (product)")
    model = parse(text.replace("float limit", "float limit, int64 trips"), w=W)
    arrays = {"x": X, "limit": np.float32(0), "trips": np.int64(3)}
    check(interpreted(model), model, arrays, [POWERS[3]])


def test_weights_in_constant_nodes_are_variables_if_there_are_no_others():
    text = """g (float[n, 2] x) => (float y) {
        w = Constant <value = float[2] {1, 2}> ()  y = Mul (x, w)
    }"""
    assert list(interpreted(parse(text)).variables) == ["w"]
    assert not interpreted(parse(text, other=W)).variables
