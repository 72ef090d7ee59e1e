"""What variables hold once a model has loaded."""

import shutil

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import ModelError, load_model
from ngraph_ir.importers.tensorflow import TFImporter
from ngraph_ir.importers.tensorflow.checkpoint import Checkpoint

from .test_files import FILES
from .text import constant, dims, graph, node, placeholder, tensor

PREFIX = FILES / "checkpoint/model-3"
# Two tensors of one shape in that checkpoint.
OWN, OTHER = "dense/bias", "dense/bias/Adam"


def variable(name, first):
    shape = f"shape {{ {dims(*np.shape(first))} }}"
    return (
        node(name, "VariableV2", dtype="type: DT_FLOAT", shape=shape)
        + constant(f"{name}/first", first)
        + node(f"{name}/Assign", "Assign", name, f"{name}/first")
    )


def restoring(scope, key):
    texts = {"file": "model", "keys": key, "parts": ""}
    return (
        "".join(
            tensor(f"{scope}/{n}", [1], f'string_val: "{s}"', "DT_STRING") for n, s in texts.items()
        )
        + node(f"{scope}/read", "RestoreV2", *(f"{scope}/{n}" for n in texts))
        + node(f"{scope}/write", "Assign", "w", f"{scope}/read")
        + node(scope, "NoOp", f"^{scope}/write")
    )


def meta_graph(nodes, more):
    return b"graph_def { " + graph(*nodes) + b" } " + more.encode()


def weights(*savers):
    return (
        variable("w", np.zeros_like(Checkpoint(PREFIX).read(OWN))),
        node("y", "Neg", "w"),
        *savers,
    )


def value_of_w(source):
    return -load_model(source, checkpoint=PREFIX, outputs=["y"])()["y"]


@pytest.mark.parametrize(("saver", "key"), [("first", OTHER), ("second", OWN)])
def test_the_file_s_own_saver_restores(saver, key):
    nodes = weights(restoring("first", OTHER), restoring("second", OWN))
    source = meta_graph(nodes, f'saver_def {{ restore_op_name: "{saver}" }}')
    np.testing.assert_array_equal(value_of_w(source), Checkpoint(PREFIX).read(key))


def test_a_bare_graph_s_savers_must_agree():
    for other in restoring("first", "absent"), restoring("checkpoint_initializer", OTHER):
        source = graph(*weights(other, restoring("second", OWN)))
        np.testing.assert_array_equal(value_of_w(source), Checkpoint(PREFIX).read(OWN))
    with pytest.raises(ModelError, match=r"restore it from any of .*\n.*\.meta"):
        value_of_w(graph(*weights(restoring("first", OTHER), restoring("second", OWN))))


def test_a_weight_that_is_not_restored_does_not_fall_back_to_its_initializer():
    with pytest.raises(ModelError, match=r"'w'.*not restored from the checkpoint"):
        value_of_w(graph(*weights()))
    with pytest.raises(ModelError, match="another model's checkpoint"):
        load_model(graph(*weights(restoring("checkpoint_initializer", OWN))), outputs=["y"])()


def saved_model(folder, nodes, main):
    shutil.copytree(FILES / "module/variables", folder / "variables")
    body = meta_graph(nodes, main + ' meta_info_def { tags: "serve" }')
    (folder / "saved_model.pbtxt").write_bytes(b"meta_graphs { " + body + b" }")
    return folder


def collection(key):
    return f'collection_def {{ key: "{key}" value {{ node_list {{ value: "main" }} }} }}'


KEY = "__saved_model_init_op"
OUTPUT = f'outputs {{ key: "{KEY}" value {{ name: "main" }} }}'
SIGNATURE = f'signature_def {{ key: "{KEY}" value {{ {OUTPUT} }} }}'


@pytest.mark.parametrize(
    "main", [SIGNATURE, collection("saved_model_main_op"), collection("legacy_init_op")]
)
def test_a_main_op_runs_once_and_what_it_cannot_set_is_refused(main, tmp_path):
    nodes = [
        *(variable(name, 2) for name in "abc"),
        node("square", "Square", "a"),
        node("set_b", "Assign", "b", "square"),
        node("add_b", "AssignAdd", "b", "a", "^set_b"),
        node("file", "ReadFile"),
        node("set_c", "Assign", "c", "file"),
        node("table", "InitializeTableV2", "file"),
        node("main", "NoOp", "^add_b", "^set_c", "^table"),
    ]
    model = load_model(saved_model(tmp_path, nodes, main), outputs=["b"])
    assert model()["b"] == model()["b"] == 6
    with pytest.raises(
        ModelError, match="main op sets it, and cannot be run, as it needs ReadFile"
    ):
        model.tensor("c")


def test_unordered_updates_of_a_variable_all_take_effect():
    adding = [constant(f"by{n}", n) + node(f"add{n}", "AssignAdd", "v", f"by{n}") for n in (1, 2)]
    importer = TFImporter()
    importer.import_graph_def(
        graph(variable("v", 10), *adding, node("both", "NoOp", "^add1", "^add2"))
    )
    transformer = ng.transformers.make_transformer()
    transformer.computation(importer.get_op_handle("both"))()
    assert transformer.get(importer.get_op_handle("v")) == 13


def test_a_variable_has_its_first_value_before_its_initializer_runs():
    shape = f"shape {{ {dims(2)} }}"
    nodes = [node(name, "VariableV2", dtype="type: DT_FLOAT", shape=shape) for name in ("v", "fed")]
    nodes += [constant("c", [1, 2]), node("first", "Neg", "c"), placeholder("x", 2)]
    nodes += [node("v/Assign", "Assign", "v", "first"), node("fed/Assign", "Assign", "fed", "x")]
    importer = TFImporter()
    importer.import_graph_def(graph(*nodes))
    v, fed, x, initializer = importer.get_op_handle(["v", "fed", "x", "fed/Assign"])
    transformer = ng.transformers.make_transformer()
    transformer.computation(initializer, x)([3, 4])
    assert (transformer.get(v).tolist(), transformer.get(fed).tolist()) == ([-1, -2], [3, 4])
