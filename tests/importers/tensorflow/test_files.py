"""SavedModels and checkpoints that TensorFlow wrote, by tools/make_tensorflow_files.py."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import ModelError, load_model
from ngraph_ir.importers.tensorflow.schema import SCHEMA

FILES = Path(__file__).with_name("files")


@pytest.fixture
def load():
    with ng.transformers.make_transformer_factory("numpy")() as transformer:
        yield lambda source, **options: load_model(source, transformer=transformer, **options)


def recorded(name):
    with np.load(FILES / f"{name}.npz") as arrays:
        return [
            {key.removeprefix(kind): arrays[key] for key in arrays if key.startswith(kind)}
            for kind in ("in:", "out:")
        ]


def assert_same(values, expected):
    assert list(values) == list(expected)
    for name, value in values.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-6, strict=True)


@pytest.mark.parametrize("name", ["dynamic_rnn", "module"])
def test_a_saved_model_gives_its_signature_s_outputs(name, transformer):
    inputs, expected = recorded(name)
    model = load_model(FILES / name, transformer=transformer)
    assert list(model.inputs) == list(inputs)
    assert_same(model(**inputs), expected)


@pytest.mark.parametrize("name", ["dynamic_rnn", "module"])
def test_a_loop_over_a_free_length_is_differentiable(name, load):
    inputs, expected = recorded(name)
    model = load(FILES / name)
    assert model.inputs["x"].axes.names[0] == "N"
    cost, weight = ng.sum(model.outputs["steps"], out_axes=()), next(iter(model.variables.values()))
    run = model.transformer.computation([cost, ng.deriv(cost, weight)], *model.inputs.values())
    total, slope = run(*inputs.values())
    np.testing.assert_allclose(total, expected["steps"].sum(), rtol=1e-4)
    start, direction, totals = model.transformer.get(weight), np.sign(slope), []
    for step in 1e-3, -1e-3:
        model.transformer.set(weight, start + step * direction)
        totals.append(model(**inputs)["steps"].sum())
    np.testing.assert_allclose((totals[0] - totals[1]) / 2e-3, np.abs(slope).sum(), rtol=1e-2)


def test_a_signature_is_chosen_by_key_and_may_write(load):
    counter = load(FILES / "module", signature="count")
    assert [counter(more=n)["calls"] for n in (2, 3)] == [2, 5]
    with pytest.raises(ModelError, match=r"no signature 'cuont'.*\n.*'count', 'serving_default'"):
        load(FILES / "module", signature="cuont")


def test_only_what_the_file_calls_trainable_is(load):
    assert list(load(FILES / "module").variables) == ["weights"]
    variables = load(FILES / "checkpoint").variables
    assert len(variables) == 8
    assert not [name for name in variables if "moving" in name or "Adam" in name]


def test_a_tensor_inside_a_function_is_named_by_the_end_of_its_path(load):
    inputs, expected = recorded("module")
    values = load(FILES / "module/saved_model.pb", outputs=["scaled"])(**inputs)
    assert_same(values, {"scaled": expected["last"]})


@pytest.mark.parametrize("path", ["", "checkpoint", "model-3", "model-3.meta", "model-3.index"])
def test_a_checkpoint_is_found_by_any_of_its_names(path, load):
    inputs, expected = recorded("checkpoint")
    assert_same(load(FILES / "checkpoint" / path, outputs=list(expected))(inputs), expected)


def test_the_outputs_of_a_training_graph_leave_its_training_out(load):
    model = load(FILES / "checkpoint")
    assert (list(model.inputs), list(model.outputs)) == (["images", "words"], ["loss"])


def test_a_bare_graph_takes_its_variables_from_a_checkpoint(load):
    inputs, expected = recorded("checkpoint")
    graph = SCHEMA.read("MetaGraphDef", FILES / "checkpoint/model-3.meta").graph_def
    model = load(graph, checkpoint=FILES / "checkpoint", outputs=list(expected))
    assert_same(model(inputs), expected)
    assert not [name for name in model.variables if "moving" in name]
    with pytest.warns(UserWarning, match="start at random"):
        load(graph)


def test_a_default_can_be_fed(load):
    inputs, expected = recorded("checkpoint")
    model = load(FILES / "checkpoint", outputs=["logits"])
    assert_same(model(inputs, training=False), {"logits": expected["logits"]})
    assert not np.allclose(model(inputs, training=True)["logits"], expected["logits"], atol=1e-3)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path):
    data = bytearray(path.read_bytes())
    data[20] ^= 1
    path.write_bytes(data)


def point(path):
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("saved_model.pb", cut, "saved_model.pb is truncated"),
        ("saved_model.pb", point, "Git LFS pointer"),
        ("saved_model.pb", lambda path: path.write_bytes(b""), "is empty"),
        ("variables/variables.index", cut, "variables.index is truncated"),
        ("variables/variables.index", point, "Git LFS pointer"),
        ("variables/variables.index", Path.unlink, "lacks its index"),
        ("variables/variables.data-00000-of-00001", cut, "00001 is truncated"),
        ("variables/variables.data-00000-of-00001", point, "Git LFS pointer"),
        ("variables/variables.data-00000-of-00001", Path.unlink, "lacks .*00001, which holds"),
        ("variables/variables.index", flip, "checksum of a block does not match"),
        ("variables/variables.data-00000-of-00001", flip, "checksum of '.*' does not match"),
        ("variables", shutil.rmtree, "lacks its index"),
    ],
)
def test_a_damaged_saved_model_is_refused_by_cause(file, damage, cause, load, tmp_path):
    folder = shutil.copytree(FILES / "dynamic_rnn", tmp_path / "model")
    damage(folder / file)
    with pytest.raises(ModelError, match=cause):
        load(folder)


def test_a_checkpoint_needs_a_graph_that_fits_it(load, tmp_path):
    folder = shutil.copytree(FILES / "checkpoint", tmp_path / "model")
    with pytest.raises(ModelError, match="lacks the variable"):
        load(folder, checkpoint=FILES / "module/variables/variables")
    (folder / "model-3.meta").unlink()
    with pytest.raises(ModelError, match="a checkpoint without a graph"):
        load(folder)
