"""ONNX files that are saved in unusual ways, damaged, or past a limit."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from google.protobuf import text_format

from ngraph_ir.importers import ModelError, load_model

from .onnx_models import normal, parse

W, X = normal(3, 4), normal(2, 3)


def linear():
    return parse("g (float[n, 3] x) => (float[n, 4] y) { y = MatMul (x, w) }", w=W)


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(linear(), path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def test_external_data_is_read_from_a_file_a_folder_and_a_cache_of_links(external, tmp_path):
    for name in ("model.onnx", "data"):
        (tmp_path / name).symlink_to(external.with_name(name))
    for source in (str(external), external.parent, tmp_path / "model.onnx"):
        np.testing.assert_allclose(load_model(source)(x=X)["y"], X @ W, atol=1e-5)


def test_text_with_a_byte_order_mark_and_crlf_is_read(tmp_path):
    text = text_format.MessageToString(linear())
    (tmp_path / "model").write_text(text, "utf-8-sig", newline="\r\n")
    np.testing.assert_allclose(load_model(tmp_path / "model")(x=X)["y"], X @ W, atol=1e-5)


@pytest.mark.parametrize("location", ["../data", "{}/data", "link"])
def test_external_data_cannot_leave_the_folder(external, tmp_path, location):
    (tmp_path / "data").write_bytes(W.tobytes())
    external.with_name("link").symlink_to(tmp_path / "data")
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        load_model(external)


def test_external_data_that_is_cut_or_missing_is_named(external):
    external.with_name("data").write_bytes(W.tobytes()[:-1])
    with pytest.raises(ModelError, match="'data' is truncated"):
        load_model(external)
    external.with_name("data").unlink()
    with pytest.raises(ModelError, match="'data', is missing"):
        load_model(external)
    with pytest.raises(ModelError, match="by its path"):
        load_model(onnx.load(external, load_external_data=False))


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    model = linear()
    del model.opset_import[1:]
    data = model.SerializeToString()
    for end in range(2, len(data)):
        (tmp_path / "model").write_bytes(data[:end])
        with pytest.raises(ModelError, match="truncated"):
            load_model(tmp_path / "model")


@pytest.mark.parametrize(
    ("dims", "cause"), [([3, 5], "does not fit"), ([-3, -4], "negative"), ([2**40, 4], "limit")]
)
def test_data_must_fit_its_shape(dims, cause):
    model = linear()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ModelError, match=f"'w'.*{cause}"):
        load_model(model)


@pytest.mark.parametrize("node", ["ConstantOfShape (shape)", "Expand (one, shape)"])
def test_a_huge_fill_is_refused_before_it_is_made(node):
    model = parse(f"g () => (float y) {{ y = {node} }}", shape=[10**5, 10**5], one=np.float32(1))
    with pytest.raises(ModelError, match="the limit is"):
        load_model(model)()


@pytest.mark.parametrize(("last", "cause"), [("local.F0", "nested more"), ("Neg", "expands to")])
def test_functions_that_recur_or_multiply_are_refused(last, cause):
    functions = [
        f'<domain: "local", opset_import: ["": 18]> F{k} (x) => (y) {{ a = {op} (x) y = {op} (a) }}'
        for k, op in enumerate([*(f"local.F{k}" for k in range(1, 28)), last])
    ]
    model = parse("\n".join(["g (float x) => (float y) { y = local.F0 (x) }", *functions]))
    with pytest.raises(ModelError, match=cause):
        load_model(model)


PEAK = """
import re, sys, numpy as np
from ngraph_ir.importers import load_model
net = load_model(sys.argv[1])
for rows in (1, 5, 16, 40, 64):
    net(x=np.ones((rows, 2048), np.float32))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_peaks_below_three_times_the_file_and_200_mb(tmp_path):
    layers = [f"h{k + 1} = Gemm <transB = {k % 2}> (h{k}, w{k})" for k in range(16)]
    text = f"g (float[n, 2048] x) => (float h16) {{ h0 = Relu (x) {' '.join(layers)} }}"
    path = tmp_path / "model.onnx"
    onnx.save(parse(text, **{f"w{k}": normal(2048, 2048, seed=k) / 45 for k in range(16)}), path)
    kilobytes = subprocess.check_output([sys.executable, "-c", PEAK, path], cwd=tmp_path)
    assert int(kilobytes) * 1024 <= 3 * path.stat().st_size + 200e6


def large():
    """Its large weights are read past the parser, and the small one between them is not."""
    weights = {"w": normal(3, 701), "b": normal(701), "v": normal(701, 5).astype(np.float16)}
    text = """g (float[n, 3] x) => (float[n, 5] y) {
        h = Gemm (x, w, b) wide = Cast <to = 1> (v) y = MatMul (h, wide) }"""
    return parse(text, **weights), (X @ weights["w"] + weights["b"]) @ weights["v"]


def test_large_weights_are_read_whole_and_outlive_their_file(tmp_path):
    (model, expected), path = large(), tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    nets = [load_model(source) for source in (path, path.read_bytes())]
    path.write_bytes(b"")
    for net in nets:
        np.testing.assert_allclose(net(x=X)["y"], expected, atol=1e-3)


def test_large_weights_that_are_cut_or_do_not_fit_are_refused():
    model, _ = large()
    data = model.SerializeToString()
    for end in range(500, len(data) - 100, 997):
        with pytest.raises(ModelError, match="is truncated"):
            load_model(data[:end])
    model.graph.initializer[0].dims[1] = 700
    with pytest.raises(ModelError, match=r"'w' does not fit"):
        load_model(model.SerializeToString())
