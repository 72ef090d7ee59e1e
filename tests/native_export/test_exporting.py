"""What `ng.export_native` and `ngraph-ir compile` take, refuse and write."""

import errno
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from importers.onnx_models import normal, parse, resnet

import ngraph_ir as ng
from ngraph_ir.cli import main
from ngraph_ir.importers import load_model
from ngraph_ir.native_export import packing
from ngraph_ir.transformers.cpu.targets import usable_targets

from .graphs import cpu
from .loading import bits, exported

SCALE = "scale (float[n, 2] x) => (float[n, 3] y) { y = MatMul (x, w) }"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_imported_model_brings_what_it_has_been_trained_to(tmp_path):
    imported = load_model(parse(SCALE, w=normal(2, 3)))
    imported.transformer.set(imported.variables["w"], np.ones((2, 3)))
    assert exported(tmp_path, imported)([1], np.float32([[2, 3]]))[0].tolist() == [[5, 5, 5]]


def test_a_loaded_graph_brings_its_state_and_its_names(tmp_path):
    x, gain = ng.placeholder({"N": None}, name="x"), ng.variable({"N": None})
    transformer, y = cpu(), ng.dot(x, gain, ["N"])
    transformer.set(gain, np.arange(5))
    ng.save(tmp_path / "saved", {"a": [y, 3, y * 2], "b": None}, transformer)
    loaded = ng.load(tmp_path / "saved")
    model = exported(tmp_path, loaded)
    assert (model.export.outputs, model.export.served) == (("a.0", "a.2"), ("N == 5",))
    assert bits(model([5], normal(5))) == bits(loaded(normal(5))["a"][::2])


def _changed_variable():
    variable, transformer = ng.variable(()), cpu()
    transformer.set(variable, 1)
    return variable + 1, transformer


def _vector():
    return ng.placeholder({"N": None})


def _imported(text):
    return load_model(parse(text))


@pytest.mark.parametrize(
    ("graph", "text"),
    [
        (lambda: [], "there is no op to compute"),
        (lambda: ng.PrintOp(_vector()), "the graph prints"),
        (lambda: ng.nonzero(_vector(), "N"), "the data decides lengths in the graph"),
        (lambda: (x := _vector()) + ng.variable(x.axes), "no call has decided the shape"),
        (
            lambda: ng.dot(ng.sparse_placeholder({"R": 2, "C": 3}), ng.constant(1, {"C": 3})),
            "the input .* is sparse",
        ),
        (
            lambda: _imported(
                "f (float[2, 3] x, int64[1] axes) => (float[?] y) {"
                "y = ReduceSum <keepdims = 0> (x, axes) }"
            ),
            "the values of the input 'axes' decide a shape or a setting",
        ),
        (
            lambda: _imported("f (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct (x) }"),
            "the output 'y' is not a tensor",
        ),
    ],
)
def test_what_cannot_run_is_refused_by_cause(graph, text, tmp_path):
    with pytest.raises(ng.GraphError, match=f"cannot export: ({text})"):
        ng.export_native(tmp_path / "model", graph())
    assert not contents(tmp_path)


def test_trained_state_needs_its_transformer(tmp_path):
    y, _transformer = _changed_variable()
    with pytest.raises(ng.GraphError, match="pass transformer="):
        ng.export_native(tmp_path / "model", y)


@pytest.mark.parametrize(
    ("path", "options", "text"),
    [
        ("model.onnx", {}, "not .onnx"),
        ("model.so", {}, "the export is an object file"),
        ("folder/", {}, "it is a folder"),
        ("pthread", {}, "would hide the C library's pthread_create"),
        ("model", {"name": "a-b"}, "the name 'a-b' is not"),
        ("model", {"instruction_set": "avx51"}, "cannot export for 'avx51'"),
        ("model", {"lengths": {"n": 1}}, "no free length 'n'\n  hint: did you mean 'N'"),
        ("model", {"lengths": [{}]}, "has no value for 'N'"),
        ("model", {"lengths": {"N": -1}}, "'N' cannot be -1"),
    ],
)
def test_bad_arguments(path, options, text, tmp_path):
    with pytest.raises(ValueError, match=text):
        ng.export_native(f"{tmp_path}/{path}", -_vector(), **options)
    assert not contents(tmp_path)


def test_a_full_disk_leaves_all_the_old_files(tmp_path, monkeypatch):
    export = ng.export_native(tmp_path / "3 größen.v1", ng.constant(normal(9), {"F": 9}))
    before, flushes = contents(tmp_path), []
    assert export.name == "model_3_gr_en_v1"
    assert sorted(before) == ["3 größen.v1.h", "3 größen.v1.o", "3 größen.v1.weights"]

    def fsync(_):
        flushes.append(None)
        if len(flushes) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        ng.export_native(export.object, ng.placeholder(()) + 1)
    assert contents(tmp_path) == before


def test_a_file_that_is_not_an_exports_is_kept(tmp_path, capsys):
    model, path = parse(SCALE, w=normal(2, 3)), str(tmp_path / "model.onnx")
    onnx.save(model, path, save_as_external_data=True, location="model.weights", size_threshold=0)
    (tmp_path / "mine.h").write_text("int mine(void);")
    before = contents(tmp_path)
    for out in "model", "mine":
        assert main(["compile", path, str(tmp_path / out)]) == 1
        assert "it exists, and is not from an earlier export" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_the_command_keeps_its_input(tmp_path, capsys):
    ng.save(tmp_path / "model.weights", -_vector())
    before = contents(tmp_path)
    assert main(["compile", str(tmp_path / "model.weights"), str(tmp_path / "model")]) == 1
    assert "it is one of the command's inputs" in capsys.readouterr().err
    assert contents(tmp_path) == before
    flags = ["--name", "net", "--lengths", "N=3", "--instruction-set", "neon"]
    assert main(["compile", str(tmp_path / "model.weights"), str(tmp_path / "out"), *flags]) == 0
    assert "instruction set: neon" in capsys.readouterr().out
    assert "int net_run(" in (tmp_path / "out.h").read_text()


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in usable_targets(), reason="it needs two instruction sets")
def test_a_processor_without_the_instruction_set_packs_the_same_weights(tmp_path, monkeypatch):
    imported, name = load_model(resnet()), next(iter(usable_targets()))
    own = ng.export_native(tmp_path / "own", imported, instruction_set=name)
    baseline = {"baseline": usable_targets()["baseline"]}
    monkeypatch.setattr(packing, "usable_targets", lambda: baseline)
    foreign = ng.export_native(tmp_path / "foreign", imported, instruction_set=name)
    assert Path(foreign.weights).read_bytes() == Path(own.weights).read_bytes()
