"""Graphs written by hand: names, roles, ops from outside, and what is wrong with bad ones."""

import codecs
import re

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import ModelError, UnsupportedError, load_model
from ngraph_ir.importers.tensorflow import TFImporter, tf_op
from ngraph_ir.importers.tensorflow.schema import SCHEMA

from .test_cases import assert_matches, read_case
from .text import dims, node, tensor

X = np.float32([[1, -2], [3, 4]])


@pytest.fixture(autouse=True)
def reference_back_end():
    ng.transformers.set_transformer_factory(ng.transformers.make_transformer_factory("numpy"))
    yield
    ng.transformers.set_transformer_factory(None)


def function(name, result, *nodes):
    signature = (
        f'signature {{ name: "{name}" input_arg {{ name: "a" }} output_arg {{ name: "b" }} }}'
    )
    return f'function {{ {signature} {"".join(nodes)} ret {{ key: "b" value: "{result}" }} }}\n'


def calling(name, *functions):
    return node("y", name, "x") + f"library {{ {''.join(functions)} }}"


def loaded(text, **options):
    start = node("x", "Placeholder", dtype="type: DT_FLOAT", shape=f"shape {{ {dims(-1, 2)} }}")
    return load_model(SCHEMA.read("GraphDef", (start + text).encode()), **options)


@pytest.mark.parametrize(
    "name", ["shape_arithmetic", "tensordot_none_batch", "tf1_atrous_conv", "tf1_static_rnn"]
)
def test_unknown_lengths_stay_free(name):
    graph, settings, arrays = read_case(name)
    model = load_model(graph, outputs=arrays["out"])
    (x,) = model.inputs.values()
    assert (x.axes[0].name, x.axes[0].length) == ("N", None)
    values = model.transformer.computation(list(model.outputs.values()), x)(*arrays["in"].values())
    assert_matches(values, arrays["out"].values(), settings)


@pytest.mark.parametrize("name", ["function_reads_variable", "tf1_variable_from_variable"])
def test_load_model_runs_the_initializers(name):
    graph, settings, arrays = read_case(name)
    values = load_model(graph, outputs=arrays["out"])(arrays["in"])
    assert_matches(values.values(), arrays["out"].values(), settings)


def test_a_frozen_graph_trains_its_weights_and_not_its_statistics():
    graph, _, arrays = read_case("tf1_layers_frozen")
    model = load_model(graph, outputs=list(arrays["out"])[1:])
    kinds = sorted(name.rpartition("/")[2] for name in model.variables)
    assert kinds == ["beta", "bias", "bias", "gamma", "kernel", "kernel"]
    assert model.tensor("batch_normalization/moving_mean").is_persistent


def test_an_inner_tensor_is_fed_in_its_own_dtype():
    text = node("p", "Less", "x", "x", T="type: DT_FLOAT") + node("y", "Identity", "p")
    assert loaded(text, inputs={"p": ()}).inputs["p"].dtype == bool
    text = node("h", "Neg", "x", T="type: DT_FLOAT") + node("y", "RealDiv", "h", "h")
    assert loaded(text)(h=[3])["y"].dtype == np.float32


def test_text_from_windows_reads_like_clean_text(tmp_path):
    graph, settings, arrays = read_case("function_two_results")
    saved = tmp_path / "graph.txt"
    saved.write_bytes(codecs.BOM_UTF8 + graph.read_bytes().replace(b"\n", b"\r\n"))
    values = load_model(saved, outputs=arrays["out"])(arrays["in"])
    assert_matches(values.values(), arrays["out"].values(), settings)


def test_all_that_is_unsupported_is_reported_at_once_and_only_if_it_is_needed():
    text = node("a", "Cholesky", "x") + node("b", "Cholesky", "a") + node("y", "Neg", "x")
    text += node("c", "Relu", "b", leak="f: 0.5") + node("d", "Cast", "c", DstT="type: DT_STRING")
    with pytest.raises(UnsupportedError) as caught:
        loaded(text)
    assert caught.value.ops == {
        "Cholesky": ["a", "b"],
        "Relu with the attribute 'leak'": ["c"],
        "Cast of type string": ["d"],
    }
    np.testing.assert_array_equal(loaded(text, outputs=["y"])(x=X)["y"], -X)


def test_an_op_from_outside_names_its_outputs_for_functions(monkeypatch):
    monkeypatch.setattr(tf_op, "entries", dict(tf_op.entries))
    monkeypatch.setattr(tf_op, "output_names", dict(tf_op.output_names))

    def shifted(x, *, by=1.0):
        return x - by, x + by

    inner = node("n", "Shifted", "a", within="node_def", by="f: 3", T="type: DT_FLOAT")
    text = calling("f", function("f", "n:up:0", inner))
    tf_op("Shifted")(shifted)
    with pytest.raises(ModelError, match="names none in outputs="):
        loaded(text)(x=X)
    tf_op("Shifted", outputs=["down", "up"])(shifted)
    np.testing.assert_array_equal(loaded(text)(x=X)["y"], X + 3)


def doubling(level):
    calls = [node(n, f"f{level + 1}", "a", within="node_def") for n in ("p", "q")]
    return function(f"f{level}", "p:b:0", *calls)


BAD_GRAPHS = {
    "a cycle: a <- b <- a": node("a", "Neg", "b") + node("b", "Neg", "a"),
    "the tensor 'lost' is missing": node("y", "Add", "x", "lost"),
    "two nodes named 'x'": node("x", "Neg", "x"),
    "3 bytes, does not fit float32[2]": tensor("y", [2], 'tensor_content: "abc"'),
    "3 values, does not fit float32[2]": tensor("y", [2], "float_val: [1, 2, 3]"),
    "negative length": tensor("y", [-2], "float_val: 1"),
    "the limit is 2147483648": tensor("y", [2**20, 2**20], "float_val: [1, 2]"),
    "function 'g' is missing": node("y", "PartitionedCall", "x", f='func { name: "g" }'),
    "nested more than 32": calling(
        "f", function("f", "n:b:0", node("n", "f", "a", within="node_def"))
    ),
    "more than 1000000 nodes": calling("f0", *map(doubling, range(28))),
    "node 'y' (Conv2D)": node("y", "Conv2D", "x"),
    "Merge (1 node): 'y'": node("y", "Merge", "x", "x"),
    "more than 1000000 outputs": node("y", "Unpack", "x", num="i: 4000000000"),
    "does not fit its op": node("y", "Case", "x", branches="i: 2"),
    "no checkpoint holds it": node("y", "VariableV2", dtype="type: DT_FLOAT", shape="shape {}"),
    'no field named "imput"': node("y", "Neg", "x").replace("input", "imput"),
}


@pytest.mark.parametrize("cause", BAD_GRAPHS)
def test_a_bad_graph_is_refused_by_cause(cause):
    outputs = None if "cycle" in cause else ["y"]
    with pytest.raises(ModelError, match=re.escape(cause)):
        loaded(BAD_GRAPHS[cause], outputs=outputs)(x=X)


def test_a_damaged_constant_that_is_not_needed_does_no_harm():
    text = tensor("c", [2**40], "float_val: [1, 2]") + node("y", "Neg", "x")
    np.testing.assert_array_equal(loaded(text)(x=X)["y"], -X)


def test_a_graph_may_be_deeper_than_python_s_stack():
    text = "".join(node(f"n{k}", "Identity", f"n{k - 1}" if k else "x") for k in range(1500))
    np.testing.assert_array_equal(loaded(text)(x=X)["n1499"], X)


def test_a_handle_needs_a_graph_and_a_name_in_it():
    importer = TFImporter()
    with pytest.raises(ModelError, match="import_graph_def first"):
        importer.get_op_handle("x0")
    importer.import_graph_def(read_case("matmul")[0], axes={"x0": ["rows", "F"]})
    assert importer.get_op_handle("probed").axes.names[0] == "rows"
    with pytest.raises(ModelError, match=r"no tensor 'prbed'\n.*'probed'"):
        importer.get_op_handle("prbed")


def test_random_ops_have_their_distributions():
    shape = node("s", "Shape", "x")
    text = shape + "".join(
        node(op, op, "s", dtype="type: DT_FLOAT") for op in ("RandomUniform", "TruncatedNormal")
    )
    uniform, truncated = loaded(text)(x=np.zeros((4000, 2))).values()
    assert 0 <= uniform.min() < 0.01 < 0.99 < uniform.max() < 1
    assert 1.9 < np.abs(truncated).max() <= 2
    np.testing.assert_allclose([uniform.mean(), truncated.std()], [0.5, 0.8796], atol=0.04)
