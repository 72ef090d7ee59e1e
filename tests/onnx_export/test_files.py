"""External data, and that a failed export loses nothing."""

import errno
import os

import numpy as np
import onnxruntime
import pytest

import ngraph_ir as ng
from ngraph_ir.onnx_export import files

from .support import Exported, exported

ONES = np.ones(1000, np.float32)


def scaled(factor):
    x = ng.placeholder({"F": 1000})
    return x * ng.constant(np.arange(1000) * factor, x.axes) + 1


def names(folder):
    return sorted(each.name for each in folder.iterdir())


@pytest.fixture
def external(monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 2000)


def test_new_data_never_takes_the_place_of_the_old(external, tmp_path):
    (tmp_path / "model.onnx.2.data").write_text("the user's own")
    for factor, data in enumerate(["model.onnx.data", "model.onnx.1.data", "model.onnx.data"], 1):
        model = exported(tmp_path, scaled(factor))
        assert model(ONES)[0][2] == model.imported()(ONES)[0][2] == 2 * factor + 1
        assert names(tmp_path) == sorted(["model.onnx", "model.onnx.2.data", data])
    exported(tmp_path, ng.placeholder(()))
    assert names(tmp_path) == ["model.onnx", "model.onnx.2.data"]


def test_the_data_is_as_private_as_the_model(external, tmp_path):
    (tmp_path / "model.onnx").touch(0o600)
    exported(tmp_path, scaled(1))
    assert [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()] == [0o600] * 2


@pytest.mark.parametrize("most_bytes", [2000, files.MOST_BYTES])
@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_full_disk_leaves_the_old_model_whole(step, most_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", most_bytes)
    exported(tmp_path, scaled(1))
    before = names(tmp_path)

    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, step, fail)
        exported(tmp_path, scaled(5))
    assert names(tmp_path) == before
    assert Exported(tmp_path / "model.onnx")(ONES)[0][2] == 3


@pytest.mark.slow
def test_a_model_of_over_two_gigabytes(tmp_path):
    rows, at = 2**21 + 8, ng.placeholder({"N": None}, np.int64, name="at")
    table = np.zeros((rows, 1024), np.uint8)
    table[-1] = 7
    weights = ng.constant(table, {"row": rows, "F": 1024}, np.uint8)
    ng.export_onnx(tmp_path / "large.onnx", ng.take(weights, "row", at))
    assert names(tmp_path) == ["large.onnx", "large.onnx.data"]
    (found,) = onnxruntime.InferenceSession(tmp_path / "large.onnx").run(None, {"at": [0, -1]})
    assert found.mean(1).tolist() == [0, 7]
    (tmp_path / "large.onnx.data").unlink()
