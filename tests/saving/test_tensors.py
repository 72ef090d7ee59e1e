"""`ng.load_tensors` on files that the safetensors library wrote, and constants of its arrays."""

import gc
import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from op_table.record import DTYPES
from safetensors.numpy import save_file

import ngraph_ir as ng
from ngraph_ir import nn

from .editing import refusal

W = np.arange(12, dtype=np.float32).reshape(3, 4)


def write_raw(path, entries, data):
    header = json.dumps(entries).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def entry(dtype, shape, *offsets):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def write_index(folder, homes):
    path = folder / "model.safetensors.index.json"
    path.write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    return path


def mapped(path, array):
    save_file({"w": array}, path)
    return ng.load_tensors(path)["w"]


def test_every_dtype_and_shape_comes_back_read_only(path):
    arrays = {dtype.name: W.astype(dtype) for dtype in DTYPES}
    arrays |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3), bool), "naïve/ name": W[0]}
    save_file(arrays, path, {"format": "pt"})
    loaded = ng.load_tensors(path)
    path.unlink()
    assert loaded.keys() == arrays.keys()
    for key, array in loaded.items():
        assert_array_equal(array, arrays[key], strict=True)
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


def test_unaligned_tensors_and_8_bit_floats(path, transformer):
    entries = {"small": entry("F8_E4M3", [1], 0, 1), "w": entry("F32", [3, 4], 1, 49)}
    write_raw(path, entries, b"\x44" + W.tobytes())
    loaded = ng.load_tensors(path)
    assert loaded["small"].astype(float) == 3
    w = ng.constant(loaded["w"], {"A": 3, "B": 4})
    x = ng.placeholder({"N": 2, "B": 4})
    assert_array_equal(transformer.computation(ng.dot(x, w), x)(W[:2]), W[:2] @ W.T)


def test_shards_by_their_index_or_their_folder(tmp_path):
    save_file({"a": W, "b": -W}, tmp_path / "model-1.safetensors")
    assert set(ng.load_tensors(tmp_path)) == {"a", "b"}
    save_file({"a": 0 * W, "c": 2 * W}, tmp_path / "model-2.safetensors")
    with pytest.raises(ValueError, match=r"both model-1\.safetensors and model-2"):
        ng.load_tensors(tmp_path)
    homes = {key: f"model-{n}.safetensors" for key, n in {"a": 1, "b": 1, "c": 2}.items()}
    for source in write_index(tmp_path, homes), tmp_path, str(tmp_path):
        loaded = ng.load_tensors(source)
        assert_array_equal([loaded[key] for key in sorted(loaded)], [W, -W, 2 * W])


def test_a_bad_index_or_folder_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="No safetensors file in the folder"):
        ng.load_tensors(tmp_path)
    save_file({"a": W}, tmp_path / "one.safetensors")
    for homes, text in [
        ({"b": "one.safetensors"}, "'b' in one.safetensors, which lacks it"),
        ({"a": "../one.safetensors"}, "outside its folder"),
        ({"a": str(tmp_path / "one.safetensors")}, "outside its folder"),
        ({"a": 1}, "not valid"),
        ([], "not valid"),
    ]:
        assert text in str(refusal(ng.load_tensors, write_index(tmp_path, homes)))
    with pytest.raises(FileNotFoundError, match=r"two\.safetensors"):
        ng.load_tensors(write_index(tmp_path, {"a": "two.safetensors"}))
    (tmp_path / "config.json").write_text("{}")
    assert refusal(ng.load_tensors, tmp_path / "config.json").reason == "foreign"


def test_a_file_cut_anywhere_is_truncated(path):
    save_file({"w": W}, path)
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        assert refusal(ng.load_tensors, path).reason == "truncated", size


@pytest.mark.parametrize(
    "entries",
    [
        {"w": entry("F32", [3], 0, 8)},
        {"w": entry("F32", [1], 0, 4)},
        {"w": entry("F32", [2], 0, 8), "v": entry("F32", [1], 4, 8)},
        {"w": entry("F32", [-2], 0, 8)},
        {"w": entry("F32", [1] * 70 + [2], 0, 8)},
        {"w": entry("TEXT", [2], 0, 8)},
        {"w": entry("BOOL", [8], 0, 8)},
        {"w": {"dtype": "F32"}},
        {"w": 3},
    ],
)
def test_a_header_that_contradicts_the_data_is_damaged(path, entries):
    write_raw(path, entries, bytes(range(8)))
    assert refusal(ng.load_tensors, path).reason == "damaged"


@pytest.mark.parametrize(
    ("content", "text"),
    [(b"PK\3\4" * 9, "zip"), (b"GGUF\3" * 9, "GGUF"), (b"version https://git-lfs", "Git LFS")],
)
def test_other_formats_are_named(path, content, text):
    path.write_bytes(content)
    assert text in str(refusal(ng.load_tensors, path))


@pytest.mark.parametrize("stored", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("is_default", [False, True])
def test_a_constant_is_not_copied_on_its_way_to_the_program(path, stored, is_default):
    values = np.random.default_rng(0).integers(9, size=(2048, 1024), dtype=np.int8).astype(stored)
    save_file({"w": values}, path)
    transformer = ng.transformers.make_transformer_factory("cpu")()

    def compiled():
        array = ng.load_tensors(path)["w"]
        w = ng.constant(array, {"V": 2048, "F": 1024}, None if is_default else array.dtype)
        assert w.is_constant and w.dtype == (np.float32 if is_default else stored)
        row = ng.placeholder((), int)
        run = transformer.computation(ng.take(w, "V", row), row)
        assert_array_equal(run(7), values[7])
        return run

    compiled()  # What is imported on first use would count as well.
    tracemalloc.start()
    try:
        run = compiled()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 4
    gc.collect()
    assert_array_equal(run(2047), values[2047])


@pytest.mark.parametrize("stored", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("view", [np.transpose, lambda w: w[::-1, 1::2]], ids=["T", "strided"])
def test_a_view_acts_as_any_constant(path, transformer, stored, view):
    array, expected = view(mapped(path, W.astype(stored))), view(W)
    w = ng.constant(array, dict(zip("AB", array.shape, strict=True)))
    x = ng.placeholder(w.axes[1:])
    layer = nn.Linear(w, axes=w.axes[:1])
    run = transformer.computation([w * x, layer(x), ng.deriv(ng.dot(w, x), x, 1.0)], x)
    ng.save(path, run)
    ones = np.ones(array.shape[1])
    for results in run(ones), ng.load(path)(ones):
        for got, wanted in zip(results, [expected, expected.sum(1), expected.sum(0)], strict=True):
            assert_allclose(got, wanted)
    assert len(layer.variables) == 1
    assert_array_equal(ng.jit(lambda y: y * w)(ng.tensor(ones, "B")).numpy(), expected)


def test_a_constant_of_any_other_array_does_not_see_later_changes(tmp_path):
    np.save(tmp_path / "w.npy", W)
    owners = [W.copy(), np.load(tmp_path / "w.npy", "r+")]
    views = [owners[0].view(), np.load(tmp_path / "w.npy", "r")]
    views[0].flags.writeable = False
    constants = [ng.constant(array) for array in owners + views]
    for owner in owners:
        owner[:] = 0
    assert_array_equal(ng.evaluate(constants), [W] * 4)
