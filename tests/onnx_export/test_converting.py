"""`ngraph-ir convert MODEL OUT.onnx`."""

import numpy as np
import onnx
import pytest
from importers.test_converting import RUNNABLE

import ngraph_ir as ng
from importers import onnx_models
from ngraph_ir.cli import main

from .support import Exported, normal


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def converted(model, shapes):
    """The new file, once it gives what the old one does."""
    model.ir_version = 10
    onnx.save(model, "in.onnx")
    assert main(["convert", "in.onnx", "out.ONNX"]) == 0
    old, new, arrays = Exported("in.onnx"), Exported("out.ONNX"), [normal(*each) for each in shapes]
    assert (new.inputs, new.outputs) == (old.inputs, old.outputs)
    for actual, expected in zip(new(*arrays), old(*arrays), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    return new


@pytest.mark.parametrize("kind", [kind for kind in RUNNABLE if "type" not in kind])
def test_the_file_takes_what_the_model_takes(kind):
    model, shapes = RUNNABLE[kind]
    converted(model, shapes.values())


def test_a_norm_that_is_spelt_out_becomes_one_op():
    text = """g (float[n, t, 4] x) => (float[n, t, 4] y) {
        mean = ReduceMean <axes = [-1]> (x)
        centred = Sub (x, mean)
        squares = Pow (centred, two)
        variance = ReduceMean <axes = [-1]> (squares)
        total = Add (variance, epsilon)
        root = Sqrt (total)
        standard = Div (centred, root)
        scaled = Mul (standard, gain)
        y = Add (scaled, shift) }"""
    numbers = {"two": np.float32(2), "epsilon": np.float32(1e-3)}
    model = onnx_models.parse(text, 13, gain=normal(4), shift=normal(4) + 1, **numbers)
    assert converted(model, [(2, 3, 4)]).ops == {"LayerNormalization": 1}


@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [("LSTM", 4, ""), ("GRU", 3, ", linear_before_reset = 1"), ("RNN", 1, "")],
)
def test_a_recurrent_op_stays_one(op, gates, options):
    text = f"""g (float[t, n, 3] x) => (float[t, 2, n, 5] y) {{
        y = {op} <hidden_size = 5, direction = "bidirectional"{options}> (x, w, r, b) }}"""
    weights = {
        "w": normal(2, gates * 5, 3),
        "r": normal(2, gates * 5, 5),
        "b": normal(2, gates * 10),
    }
    ops = converted(onnx_models.parse(text, **weights), [(4, 2, 3)]).ops
    assert (ops[op], ops["Loop"]) == (2, 0)


def test_a_saved_graph():
    x = ng.placeholder({"N": None}, name="x")
    ng.save("saved.safetensors", {"y": x * ng.variable((), initial_value=3)})
    assert main(["convert", "saved.safetensors", "out.onnx"]) == 0
    model = Exported("out.onnx")
    assert (model.outputs, model(np.float32([2]))) == (["y"], [6])


@pytest.mark.parametrize("name", ["out.bin", "out.ort", "out.pt", "out.onnx.gz"])
def test_another_suffix_is_refused(name, tmp_path, capsys):
    ng.save("saved", ng.placeholder(()))
    assert main(["convert", "saved", name]) == 1
    assert "its suffix is none of .onnx, .safetensors" in capsys.readouterr().err
    assert not (tmp_path / name).exists()


def test_only_a_file_of_an_earlier_export_is_replaced(capsys):
    for op in ("Relu", "Abs"):
        converted(onnx_models.parse(f"g (float[n] x) => (float[n] y) {{ y = {op} (x) }}"), [(9,)])
    with open("in.onnx", "rb") as file:
        assert main(["convert", "out.ONNX", "in.onnx"]) == 1
        assert "it is a model's file" in capsys.readouterr().err
        assert file.read() == onnx.load("in.onnx").SerializeToString()
