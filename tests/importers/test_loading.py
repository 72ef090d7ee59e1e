"""`load_model`, whatever the format."""

from pathlib import Path

import numpy as np
import pytest

from ngraph_ir.importers import ModelError, load_model
from ngraph_ir.transformers import make_transformer_factory

from .caffe2.support import net, op
from .onnx_models import parse


@pytest.mark.parametrize("case", ["tile", "shape_flatten"])
def test_tensorflow_graphs_are_recognised_as_binary_and_as_text(case):
    (graph,) = (Path(__file__).parent / "tensorflow" / "cases" / case).glob("graph.*")
    assert load_model(graph).format.lower() == "tensorflow"


@pytest.mark.parametrize("format", ["caffe2", "onnx"])
def test_names_that_are_not_utf8_are_escaped(format):
    if format == "onnx":
        model = parse("cafQ (float[2] x) => (float[2] cafQ) { cafQ = Relu(x) }")
    else:
        model = net(op("Relu", "x", "cafQ"), inputs="x", outputs="cafQ")
        model.name = "cafQ"
    data = model.SerializeToString().replace(b"cafQ", "café".encode("latin-1"))
    loaded = load_model(data, transformer=make_transformer_factory("numpy")())
    assert loaded(x=np.float32([-1, 2]))["caf\\xe9"].tolist() == [0, 2]


def test_a_list_for_a_number_in_an_op_that_the_standard_defines_by_others():
    text = "g (float[2, 3] x) => (float[2, 3] y) { y = Bernoulli<dtype = [1, 2]>(x) }"
    with pytest.raises(ModelError, match="'dtype' must have the type INT"):
        load_model(parse(text))(x=np.zeros((2, 3), np.float32))
