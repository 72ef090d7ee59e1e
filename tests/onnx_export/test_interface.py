"""What `ng.export_onnx` takes and refuses, and the names in its file."""

import dataclasses
import subprocess
import sys

import numpy as np
import onnx
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .support import assert_agrees, exported, normal

ONES = np.ones((2, 3), np.float32)


@pytest.fixture
def trained():
    x = ng.placeholder({"N": None, "F": 3}, name="x")
    w = ng.variable({"F": 3}, initial_value=1, name="w")
    transformer = ng.transformers.make_transformer_factory("numpy")()
    transformer.set(w, [1, 2, 3])
    return x, w, ng.dot(x, w).named("y"), transformer


def test_it_takes_what_save_takes(trained, tmp_path):
    x, _, y, transformer = trained
    ng.save(tmp_path / "saved", y, transformer)
    forms = [(each, transformer) for each in (y, [y], {y}, ng.computation(y, x))]
    forms += [(transformer.computation(y, x), None), (ng.load(tmp_path / "saved"), None)]
    for graph, source in forms:
        model = exported(tmp_path, graph, transformer=source)
        assert (model.inputs, model.outputs) == (["x"], ["y"])
        assert (model.shape("x"), model.shape("y")) == (["N", 3], ["N"])
        assert model(ONES)[0].tolist() == [6, 6]
        assert "w" in [each.name for each in model.proto.graph.initializer]


def test_trained_values_are_not_silently_left_behind(trained, tmp_path):
    with pytest.raises(ng.GraphError, match="pass transformer="):
        exported(tmp_path, trained[2])


def test_a_jit_function_keeps_its_free_lengths(tmp_path):
    layer = nn.Affine(nn.GlorotInit(), axes={"G": 2})

    @ng.jit
    def function(batch):
        return layer(batch["x"]), ng.sum(batch["x"], "N")

    model = exported(tmp_path, function.compile({"x": ng.tensor(ONES, ["N", "F"])}))
    assert model.inputs == ["batch['x']"]
    expected = function({"x": ng.tensor(normal(5, 3), ["N", "F"])})
    for actual, tensor in zip(model(normal(5, 3)), expected, strict=True):
        np.testing.assert_allclose(actual, tensor.numpy(), 1e-5)


def test_a_jit_function_keeps_its_python_numbers(tmp_path):
    @ng.jit
    def function(scale, x, options):
        return x * (1 / scale) + options["shift"]

    model = exported(tmp_path, function.compile(4.0, ng.tensor(ONES, ["N", "F"]), {"shift": 3}))
    assert model.inputs == ["x"]
    np.testing.assert_array_equal(model(ONES)[0], ONES / 4 + 3)


def test_a_variable_that_is_a_parameter_is_an_input(trained, tmp_path):
    x, w, y, _ = trained
    assert exported(tmp_path, y, w, x)(np.float32([1, 0, 1]), ONES)[0].tolist() == [2, 2]


def test_state_and_defaults_whose_lengths_are_free(tmp_path):
    x = ng.placeholder({"N": None, "F": 3})
    state = ng.persistent_tensor(x.axes, initial_value=[1, 2, 3])
    default, scratch = ng.placeholder(x.axes, initial_value=10), ng.temporary(x.axes)
    y = ng.sequential([ng.assign(scratch, x + state), scratch * default])
    assert exported(tmp_path, y, x)(ONES)[0].tolist() == [[20, 30, 40]] * 2


@dataclasses.dataclass
class Found:
    boxes: object
    count: object


def test_results_are_named_by_key_or_name_or_place(tmp_path):
    x = ng.placeholder({"N": None}, name="x")
    tree = {"x": x, "found": Found([x + 1, None, x + 1], 7), "tensor": ng.tensor([1.0], "F")}
    model = exported(tmp_path, tree)
    assert model.outputs == ["x_1", "found.boxes.0", "found.boxes.2", "found.count", "tensor"]
    assert [each.tolist() for each in model(np.float32([2]))] == [[2], [3], [3], 7, [1]]
    assert exported(tmp_path, -x).outputs == ["output"]
    assert exported(tmp_path, [-x, abs(x).named("size")]).outputs == ["output_0", "size"]


@pytest.mark.parametrize("name", ["a b\n", "größe/数:0", "constant", "add", "'); --", "nul\0"])
def test_odd_names_stay_text(name, tmp_path):
    x = ng.placeholder({name: None}, name=name)
    model = exported(tmp_path, {f"{name}!": x + ng.variable((), initial_value=2, name=name) + 1})
    written = name.replace("\0", "\\0")
    assert (model.inputs, model.outputs) == ([written], [f"{written}!"])
    assert model.shape(written) == [written]
    assert model(np.float32([1]))[0] == 4


def test_dimensions_share_a_name_only_if_they_must_be_equal(tmp_path):
    a, b, c, d = (ng.placeholder({"N": None}, name=name) for name in "abcd")
    results = {"sum": a + b, "joined": ng.concat_along_axis([a, c], "N"), "kept": c[c > 0]}
    model = exported(tmp_path, results | {"fixed": d * ng.constant([1, 2], {"N": 2})})
    shapes = [model.shape(name)[0] for name in [*"abcd", "sum", "kept"]]
    assert shapes == ["N", "N", "N_1", 2, "N", "length"]
    assert len(model(normal(3), normal(3), normal(5), normal(2))[1]) == 8


def test_an_input_whose_length_follows_from_another(tmp_path):
    x = ng.placeholder({"N": None})
    rest, alone = ng.placeholder(x[1:].axes), ng.placeholder(ng.placeholder({"M": None})[::2].axes)
    results = [x[1:] * rest, ng.arange(alone.axes) * alone]
    assert_agrees(tmp_path, results, [x, rest, alone], [normal(4), normal(3), normal(5)])


def test_a_length_that_no_input_decides(tmp_path):
    with pytest.raises(ng.AxisError, match="'T' is not set, and no input decides it"):
        exported(tmp_path, ng.arange({"T": None}))


def test_all_that_has_no_form_is_listed_at_once(tmp_path):
    x, seen = ng.placeholder({"N": None, "F": 3}), ng.persistent_tensor((), name="seen")
    matrix = ng.sparse_placeholder({"R": 2, "F": 3}, name="matrix")
    normed = nn.BatchNorm(name="norm")(x)
    shown = ng.PrintOp(ng.dot(matrix, normed))
    counted = ng.cond(seen < 3, lambda: ng.assign(seen, seen + 1), lambda: None)
    with pytest.raises(ng.GraphError) as raised:
        exported(tmp_path, [shown, counted])
    lines = str(raised.value).splitlines()
    for cause, source in [
        ("the sparse placeholder 'matrix'", "matrix = "),
        ("a write to 'norm/gmean', 'norm/gvar'", "normed = "),
        ("a print", "shown = "),
        ("a write to 'seen'", "counted = "),
    ]:
        assert any(f"{cause}, at test_interface.py:" in line and source in line for line in lines)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("graph", "error", "text"),
    [
        ([], ng.GraphError, "no result to export"),
        ({"note": "text"}, ng.GraphError, "the result 'note': it is str"),
        (nn.LayerNorm(), TypeError, "for a layer, pass what it gives"),
    ],
)
def test_what_is_no_graph(graph, error, text, tmp_path):
    with pytest.raises(error, match=text):
        exported(tmp_path, graph)


def test_the_path_comes_first_and_promises_no_other_format(tmp_path):
    x = ng.placeholder(())
    with pytest.raises(TypeError, match="the path first"):
        ng.export_onnx(x, tmp_path / "model.onnx")
    with pytest.raises(ValueError, match=r"\.onnx format, not \.safetensors"):
        ng.export_onnx(tmp_path / "model.safetensors", x)
    ng.export_onnx(tmp_path / "model", x)
    assert onnx.load(tmp_path / "model").producer_name == "ngraph_ir"


def test_only_a_call_needs_the_onnx_package(tmp_path):
    code = "import sys; sys.modules['onnx'] = None; from ngraph_ir import *; export_onnx('m', 1)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "ImportError: writing ONNX needs the package onnx" in done.stderr
    assert "in export_onnx" in done.stderr
