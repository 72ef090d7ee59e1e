"""The ops of `ai.onnx.ml` on cases that can be worked out by hand."""

import numpy as np
import onnx
import pytest

import ngraph_ir as ng
from ngraph_ir.cli import main
from ngraph_ir.importers import ModelError, UnsupportedError, load_model

# x[1] <= 0.5 leads to the leaf 1, and the rest to the leaf 2.
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [1, 0, 0],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "nodes_missing_value_tracks_true": [1, 0, 0],
    "class_treeids": [0, 0],
    "class_nodeids": [1, 2],
    "class_ids": [0, 0],
    "class_weights": [0.25, 1.0],
}
ROWS = np.float32([[9, 0.5], [9, 0.75], [9, np.nan]])


def node(op, inputs, outputs, domain="ai.onnx.ml", **attributes):
    return onnx.helper.make_node(op, inputs.split(), outputs.split(), domain=domain, **attributes)


def model(nodes, outputs, **stored):
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", "f"])
    results = [onnx.ValueInfoProto(name=name) for name in outputs.split()]
    weights = [onnx.numpy_helper.from_array(value, name) for name, value in stored.items()]
    opsets = [onnx.helper.make_opsetid("", 18), onnx.helper.make_opsetid("ai.onnx.ml", 3)]
    graph = onnx.helper.make_graph(nodes, "g", [x], results, weights)
    return onnx.helper.make_model(graph, opset_imports=opsets)


def classifier(**changes):
    names = {"classlabels_strings": ["no", "yes"]}
    trees = node("TreeEnsembleClassifier", "x", "label p", **STUMP | names | changes)
    return model([trees, node("ZipMap", "p", "chances", **names)], "label chances")


def on_numpy(source):
    return load_model(source, transformer=ng.transformers.make_transformer_factory("numpy")())


def test_a_call_gives_strings_and_dicts_and_the_ops_give_numbers():
    net = load_model(classifier())
    assert net(x=ROWS[:0])["chances"] == []
    results = net(x=ROWS)
    assert results["label"].tolist() == ["no", "yes", "no"]
    assert results["chances"][:2] == [{"no": 0.75, "yes": 0.25}, {"no": 0, "yes": 1}]
    assert net.computation(x=ROWS).stats.compiles == 1
    numpy = ng.transformers.make_transformer_factory("numpy")()
    positions, chances = numpy.computation(list(net.outputs.values()), net.inputs["x"])(ROWS)
    assert (positions.tolist(), chances[:, 1].tolist()) == ([0, 1, 0], [0.25, 1, 0.25])


def test_the_command_line_writes_maps_as_a_matrix(tmp_path):
    source, rows, out = (str(tmp_path / name) for name in ("m.onnx", "x.npy", "y.npz"))
    onnx.save(classifier(), source)
    np.save(rows, ROWS)
    main(["run", source, "--input", f"x={rows}", "--output", out])
    with np.load(out) as results:
        assert results["label"].tolist() == ["no", "yes", "no"]
        assert results["chances"][:, 1].tolist() == [0.25, 1, 0.25]


def test_stored_strings_can_be_picked_but_not_computed_with():
    names = np.array(["a", "b"], object)
    picking = [
        node("ArgMax", "x", "at", "", axis=1),
        node("ArrayFeatureExtractor", "names at", "y"),
    ]
    assert on_numpy(model(picking, "y", names=names))(x=[[1, 2], [2, 1]])["y"].tolist() == [
        ["b", "a"]
    ]
    with pytest.raises(UnsupportedError, match=r"(?s)computes with strings.*outputs="):
        on_numpy(model([*picking, node("Equal", "y y", "z", "")], "z", names=names))(x=[[1, 2]])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [3, 0, 0]}, "node that does not exist"),
        ({"nodes_nodeids": [0, 1, 1]}, "same tree and id"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature that does not exist"),
        ({"class_ids": [0, 2]}, "target that does not exist"),
        ({"nodes_modes": ["BRANCH_NEAR", "LEAF", "LEAF"]}, "BRANCH_NEAR"),
        ({"post_transform": "SOFTMAX"}, "ambiguous"),
        ({"base_values": [1.0, 2.0]}, "ambiguous"),
    ],
)
def test_trees_that_make_no_sense_are_refused(changes, cause):
    with pytest.raises(ModelError, match=cause):
        on_numpy(classifier(**changes))(x=ROWS)


def test_rows_with_too_few_features_are_refused():
    with pytest.raises(ng.CheckError, match="read 2 features"):
        on_numpy(classifier())(x=ROWS[:, :1])


def test_a_pipeline_has_a_gradient():
    scaling = node("Scaler", "x", "z", offset=[1.0, 2.0], scale=[2.0, 3.0])
    net = on_numpy(
        model([scaling, node("LinearRegressor", "z", "y", coefficients=[5.0, 7.0])], "y")
    )
    x, y = net.inputs["x"], net.outputs["y"]
    run = net.transformer.computation([y, ng.deriv(ng.sum(y, out_axes=()), x)], x)
    assert [each.tolist() for each in run([[2, 4]])] == [[[52]], [[10, 21]]]
