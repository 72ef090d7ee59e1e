"""`load_model` finds Caffe2's nets, however they were saved, and refuses bad files by cause."""

import codecs
import gzip
import tracemalloc

import numpy as np
import pytest

from ngraph_ir.importers import ModelError, ModelFileError, load_model
from ngraph_ir.importers.caffe2.nets import read_net

from .support import BIAS, WEIGHTS, Case, affine, given, net, op, write

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


def check(model):
    w, b = map(model.transformer.get, model.variables.values())
    assert (w.tolist(), b.tolist(), list(model.outputs)) == (WEIGHTS.tolist(), BIAS.tolist(), ["y"])


@pytest.mark.parametrize(
    ("predict_name", "init_name"),
    [
        ("predict_net.pb", "init_net.pb"),
        ("predict_net.pbtxt", "init_net.pb"),
        ("predict_net.pb", "exec_net.pb"),
        ("crayon_predict.pb", "crayon_init.pbtxt"),
        ("model.pb", "model_init.pb"),
        ("graph.onnx", "weights.pb"),
        ("graph", "weights"),
    ],
)
def test_the_init_net_is_found(predict_name, init_name, tmp_path):
    predict, init = affine()
    path = write(tmp_path / predict_name, predict)
    write(tmp_path / init_name, init)
    (tmp_path / "README.md").write_text("name: a model\n")
    for source in path, str(path), tmp_path:
        check(load_model(source))


def test_nets_may_be_given_in_memory(tmp_path):
    predict, init = affine()
    check(load_model(predict, init=init))
    check(load_model(predict.SerializeToString(), init=write(tmp_path / "w.pb", init)))


def test_a_name_that_is_not_utf8_is_escaped():
    data = net(op("Negative", "x", "gr__e")).SerializeToString().replace(b"__", b"\xf6\xdf")
    assert load_model(data)(x=[2.0]) == {r"gr\xf6\xdfe": -2}


def test_each_of_several_nets_gets_its_own_weights(tmp_path):
    predict, init = affine()
    write(tmp_path / "a_init.pb", net(given("w", -WEIGHTS), given("b", BIAS)))
    write(tmp_path / "b_init.pb", init)
    for name in "abc":
        write(tmp_path / f"{name}_predict.pb", predict)
    check(load_model(tmp_path / "b_predict.pb"))
    with pytest.raises(ModelError, match="cannot tell which init net"):
        load_model(tmp_path / "c_predict.pb")
    with pytest.raises(ModelFileError, match=r"several models: a_predict\.pb, b_predict\.pb"):
        load_model(tmp_path)


def test_a_folder_may_hold_both_forms_of_a_net(tmp_path):
    for stem, message in zip(("predict_net", "init_net"), affine(), strict=True):
        write(tmp_path / f"{stem}.pb", message), write(tmp_path / f"{stem}.pbtxt", message)
    check(load_model(tmp_path))


def test_text_from_windows_or_from_an_old_release_is_read(tmp_path):
    text = """# op { type: "ConstantFill" }
    name: 'affine'
    op: { input: ["x", "w", "b"] output: "y" type: "FC" engine: "CUDNN"
          device_option { device_type: 1 cuda_gpu_id: 0 } }
    """
    (tmp_path / "net").write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    write(tmp_path / "init_net.pb", affine()[1])
    check(load_model(tmp_path))


@pytest.mark.parametrize("name", ["predict_net.pb", "init_net.pb"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: LFS, "Git LFS pointer"),
        (lambda data: data[: len(data) // 2], "is truncated"),
        (lambda data: data[:3], "truncated"),
        (gzip.compress, "foreign"),
        (lambda data: b"<!DOCTYPE html>", "foreign"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(name, spoil, cause, tmp_path):
    case = Case("net_lenet")
    for path in case.predict, case.init:
        data = path.read_bytes()
        (tmp_path / path.name).write_bytes(spoil(data) if path.name == name else data)
    for source in tmp_path, tmp_path / "predict_net.pb":
        with pytest.raises(ModelFileError, match=f"{name}.*{cause}"):
            load_model(source)


def test_what_is_no_model_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        load_model(tmp_path / "absent.pb")
    with pytest.raises(ModelFileError, match="holds no model"):
        load_model(tmp_path)
    with pytest.raises(TypeError, match="not a list"):
        load_model([])
    with pytest.raises(ModelFileError, match="first Caffe"):
        load_model(b'name: "LeNet"\nlayer { name: "data" }')


def test_nets_in_arguments_nest_only_so_deep():
    with pytest.raises(ModelFileError, match="more than 100 deep"):
        load_model(b'op { type: "Do" arg { n { ' * 200 + b"}}}" * 200)


def test_long_lists_of_floats_are_read_exactly_and_compactly(tmp_path):
    values = np.random.default_rng(0).standard_normal(100_000, np.float32)
    path = write(tmp_path / "init.pb", net(op("Relu", "a", "b"), given("w", values)))
    tracemalloc.start()
    try:
        fill = read_net(path).operators[1]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(fill.arguments["values"], values)
    assert peak < 2.5 * path.stat().st_size
