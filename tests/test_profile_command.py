"""`ngraph-ir profile`."""

import json

import numpy as np
import onnx
import pytest

import ngraph_ir as ng
from ngraph_ir.cli import main

MODEL = """<ir_version: 8, opset_import: ["" : 17]>
    layer (float[N, 6] x, int64[2] shape, float[3, 5] w) => (float[M, 5] y) {
        rows = Reshape(x, shape)
        product = MatMul(rows, w)
        y = Tanh(product)
    }"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "layer.onnx")
    np.save("shape.npy", [-1, 3])
    return tmp_path


def test_an_imported_model_has_a_row_and_an_event_for_its_kernel(folder, capsys):
    options = ["--input", "shape=shape.npy", "--batch", "7", "--trace", "trace.json"]
    assert main(["profile", "layer.onnx", *options]) == 0
    printed = capsys.readouterr().out
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert events[-1]["name"] == "MatMul product"
    assert "14" in events[-1]["args"]["loops"] and "with Tanh y" in printed
    assert all(event["name"] in printed and event["dur"] > 0 for event in events)


@pytest.mark.slow
def test_a_saved_graph(folder, capsys):
    x = ng.placeholder({"N": None, "feature": 3}, name="x")
    ng.save("net.ng", ng.dot(x, ng.variable({"feature": 3, "unit": 5})))
    assert main(["profile", "net.ng", "--batch", "11", "--calls", "2"]) == 0
    assert "11" in capsys.readouterr().out.partition("of peak  kernel")[2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--trace", "layer.onnx"], "it is one of the command's inputs"),
        (["--transformer", "numpy"], "one cpu device can be profiled"),
    ],
)
def test_refusals(folder, capsys, options, cause):
    assert main(["profile", "layer.onnx", "--input", "shape=shape.npy", *options]) == 1
    assert cause in capsys.readouterr().err
    assert onnx.load("layer.onnx").graph.name == "layer"
