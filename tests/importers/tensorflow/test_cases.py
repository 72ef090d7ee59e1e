"""Graphs with the values and gradients that TensorFlow 1.15 (`tf1_*`) and 2.22 computed for them.

A case has `graph.pb` or `graph.pbtxt`, `io.npz` with arrays `in:NAME`, `out:NAME` and `grad:NAME`
(of the sum of the first output), and `case.json` with tolerances and perhaps an op to run first.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers.tensorflow import TFImporter

CASES = Path(__file__).with_name("cases")
NAMES = sorted(folder.name for folder in CASES.iterdir())
COMPILED_QUICKLY = ["function_cond", "shape_flatten", "tf1_assign", "tf1_mnist_softmax"]


def read_case(name):
    """The graph's file, the settings, and the arrays by kind and name."""
    arrays = {"in": {}, "out": {}, "grad": {}}
    with np.load(CASES / name / "io.npz") as file:
        for key in file.files:
            kind, _, tensor = key.partition(":")
            arrays[kind][tensor] = file[key]
    (graph,) = (CASES / name).glob("graph.*")
    return graph, json.loads((CASES / name / "case.json").read_text()), arrays


def assert_matches(values, expected, settings):
    for got, want in zip(values, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, settings["rtol"], settings["atol"])
        else:
            np.testing.assert_array_equal(got, want)


def runs():
    for name in NAMES:
        yield pytest.param(name, "numpy", marks=[pytest.mark.slow] * name.startswith("net_"))
        yield pytest.param(name, "cpu", marks=[pytest.mark.slow] * (name not in COMPILED_QUICKLY))


@pytest.mark.parametrize(("name", "back_end"), list(runs()))
def test_values_and_gradients(name, back_end):
    graph, settings, arrays = read_case(name)
    importer = TFImporter()
    importer.import_graph_def(graph, inputs={n: np.ones_like(v) for n, v in arrays["in"].items()})
    inputs, outputs, wrt = (importer.get_op_handle(list(group)) for group in arrays.values())
    gradients = [ng.deriv(ng.sum(outputs[0], out_axes=()), each) for each in wrt]
    with ng.transformers.make_transformer_factory(back_end)() as transformer:
        if "init" in settings:
            transformer.computation(importer.get_op_handle(settings["init"]))()
        values = transformer.computation(outputs + gradients, *inputs)(*arrays["in"].values())
    assert_matches(values, [*arrays["out"].values(), *arrays["grad"].values()], settings)
