"""ONNX files in the disk cache, by their content."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from importers.onnx_models import normal, parse

import ngraph_ir as ng
from ngraph_ir.importers import Model, ModelError, ModelFileError, formats, load_model
from ngraph_ir.importers.onnx import onnx_op

from .damage import DAMAGES, each_damage

TEXT = """g (int64[n] tokens, float scale) => (float[n, 256] y, float[n, 96] rows) {
    rows = Gather (table, tokens)
    product = MatMul (rows, w)
    hidden = Relu (product)
    y = Mul (hidden, scale)
}"""
FEEDS = {"tokens": np.arange(5), "scale": np.float32(2)}


def write(path, seed=0, is_external=False):
    """Gives the file's outputs, for any feeds."""
    table, w = normal(400, 96, seed=1), normal(96, 256, seed=seed)
    path.with_name("data").unlink(missing_ok=True)
    model = parse(TEXT, table=table, w=w)
    onnx.save(model, path, save_as_external_data=is_external, location="data")

    def outputs(feeds):
        rows = table[feeds["tokens"]]
        return {"y": np.maximum(rows @ w, 0) * feeds["scale"], "rows": rows}

    return outputs


def check(model, expected, **changes):
    found, wanted = model(FEEDS | changes), expected(FEEDS | changes)
    assert list(found) == list(wanted)
    for name, value in wanted.items():
        np.testing.assert_allclose(found[name], value, atol=1e-4, strict=True)
    return found["y"].tobytes()


@pytest.fixture(params=[False, True], ids=["whole", "with external data"])
def is_external(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def expected(cache, path, is_external):
    """The cache has the model."""
    made = write(path, is_external=is_external)
    check(load_model(path), made)
    cache.restart()
    return made


def test_a_known_file_is_neither_parsed_nor_compiled_wherever_it_lies(cache, path, expected):
    moved = path.parent / "elsewhere"
    moved.mkdir()
    for each in (path, *path.parent.glob("data")):
        each.rename(moved / each.name)
    model = load_model(str(moved / path.name))
    for count in (5, 1, 300, 0):
        check(model, expected, tokens=np.arange(count))
    assert model(tokens=[0, 1, 2, 3, 4], scale=2)["y"].tobytes() == check(model, expected)
    assert isinstance(model, Model) and (cache.reads, cache.compiles) == (0, 0)


def test_a_new_process_imports_no_compiler(cache, path, expected):
    code = f"""if True:
        import pickle, sys, ngraph_ir as ng
        y = ng.importers.load_model({str(path)!r})(pickle.load(sys.stdin.buffer))["y"]
        assert not {{"llvmlite", "onnx", "ngraph_ir.op_graph"}} & sys.modules.keys()
        sys.stdout.buffer.write(y.tobytes())
    """
    found = subprocess.check_output([sys.executable, "-P", "-c", code], input=pickle.dumps(FEEDS))
    assert found == check(load_model(path), expected)


def test_a_changed_file_of_the_same_size_and_time_gets_its_own_answer(path, expected, is_external):
    before = {each: each.stat() for each in (path, *path.parent.glob("data"))}
    changed = write(path, seed=2, is_external=is_external)
    for each, status in before.items():
        os.utime(each, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert each.stat().st_size == status.st_size
    check(load_model(path), changed)


def test_a_file_that_changes_while_it_is_read_is_not_recorded(cache, path, expected, monkeypatch):
    first, open_model = path.read_bytes(), formats.open_model
    with monkeypatch.context() as patch:
        patch.setattr(
            formats, "open_model", lambda *a, **k: (write(path, 2), open_model(*a, **k))[1]
        )
        for each in cache.files(".kernel"):
            each.unlink()
        load_model(path)(FEEDS)
    cache.restart()
    write(path, is_external=b"location" in first)
    check(load_model(path), expected)


@pytest.mark.parametrize("fate", ["overwritten", "removed"])
def test_a_loaded_model_stays_what_its_file_was(cache, path, expected, is_external, fate):
    model = load_model(path)
    write(path, seed=2, is_external=is_external)
    for each in (path, *path.parent.glob("data")) if fate == "removed" else ():
        each.unlink()
    for each in cache.files():
        each.unlink()
    assert (model.transformer.get(model.variables["w"]) == normal(96, 256, seed=0)).all()
    check(model, expected)


def test_a_damaged_copy_of_a_file_that_is_gone_is_an_error(cache, path, expected):
    for each in cache.files(".block"):
        DAMAGES["flipped"](each)
    model = load_model(path)
    path.unlink()
    with pytest.raises(ModelFileError, match="has changed since it was loaded"):
        model(FEEDS)


@each_damage
@pytest.mark.parametrize("is_external", [True])
@pytest.mark.parametrize("suffix", [".kernel", ".block"])
def test_damage_costs_one_compile(cache, path, expected, suffix, damage):
    for each in cache.files(suffix):
        damage(each)
    for work in (1, 0):
        cache.restart()
        check(load_model(path), expected)
        assert (cache.reads, cache.compiles) == (work, work)


def test_external_data_is_still_refused_where_it_is_missing_or_outside(
    cache, path, tmp_path_factory
):
    expected = write(path, is_external=True)
    check(load_model(path), expected)
    cache.restart()
    outside = path.with_name("data").rename(tmp_path_factory.mktemp("outside") / "data")
    with pytest.raises(ModelFileError, match="is missing"):
        load_model(path)
    path.with_name("data").symlink_to(outside)
    with pytest.raises(ModelFileError, match="outside the model's folder"):
        load_model(path)


@pytest.mark.parametrize("is_external", [False])
class TestAKnownFile:
    def test_bad_calls_get_the_usual_errors(self, path, expected):
        with pytest.raises(ng.OutOfRangeError, match="index 400 is out of range"):
            load_model(path)(FEEDS, tokens=np.array([400]))
        with pytest.raises(ModelError, match="needs a value for 'scale'"):
            load_model(path)(tokens=[1])
        with pytest.raises(ModelError, match="cannot feed 'tokens'"):
            load_model(path)(FEEDS, tokens=[0.5])
        with pytest.raises(ModelError, match="has the shape"):
            load_model(path)(FEEDS, tokens=[[1]])
        with ng.debug_nans(), pytest.raises(FloatingPointError):
            load_model(path)(FEEDS, scale=3e38)

    def test_calls_see_what_is_trained_and_the_cache_does_not(self, cache, path, expected):
        model = load_model(path)
        check(model, expected)
        model.transformer.set(model.variables["w"], 0)
        for each in (model, copy.copy(model), copy.deepcopy(model)):
            assert not each(FEEDS)["y"].any()
        cache.restart()
        check(load_model(path), expected)
        assert cache.reads == 0

    def test_each_set_of_options_has_its_own_record(self, cache, path, expected):
        y = expected(FEEDS)["y"]
        for _ in range(2):
            cache.restart()
            for scale in (1, 3.0, np.float32(4), np.array(5, "f4")):
                model = load_model(path, outputs=["y"], constants={"scale": scale})
                np.testing.assert_allclose(model(tokens=range(5))["y"], y * scale / 2, atol=1e-3)
            given = {"inputs": {"hidden": np.empty((2, 256), "f4")}, "outputs": ["y"]}
            model = load_model(path, **given)
            given["outputs"][0] = "rows"
            assert (model(hidden=np.ones((2, 256)), scale=3)["y"] == 3).all()
        assert cache.reads == 0 and list(model.outputs) == ["y"]

    def test_the_chosen_transformer_runs_it(self, cache, path, expected):
        check(load_model(path, transformer=make("cpu", threads=1)), expected)
        assert cache.reads == 0
        check(model := load_model(path, transformer=make("numpy")), expected)
        assert (cache.reads, model.transformer.transformer_name) == (1, "numpy")
        ng.transformers.set_transformer_factory(lambda: make("cpu", winograd=False))
        try:
            check(load_model(path), expected)
        finally:
            ng.transformers.set_transformer_factory(None)
        assert cache.compiles == 1

    def test_a_device_that_is_asked_for_is_not_ignored(self, path, expected):
        with ng.metadata(device="absent"), pytest.raises(ng.DeviceError, match="absent"):
            load_model(path)(FEEDS)

    def test_a_registered_op_is_used(self, path, expected, monkeypatch):
        model = load_model(path)
        monkeypatch.setitem(onnx_op.entries, "Relu", {})
        onnx_op("Relu")(lambda x: x * 0)
        assert not model(FEEDS)["y"].any() and not load_model(path)(FEEDS)["y"].any()


def make(name, **options):
    return ng.transformers.make_transformer_factory(name, **options)()


def test_values_that_decide_a_setting_are_part_of_a_call(cache, path):
    onnx.save(
        parse("g (float[a, b] x, int64[1] axes) => (float y) { y = ReduceSum (x, axes) }"), path
    )
    x = normal(2, 3)
    for _ in range(2):
        cache.restart()
        model = load_model(path)
        for axis in (0, 1, 0):
            y = model(x=x, axes=np.array([axis]))["y"]
            np.testing.assert_allclose(y, x.sum(axis, keepdims=True), atol=1e-3)
    assert cache.reads == 0


COUNTED = """g (float[n] x) => (float y, float kept, float again) {
    is_kept = Greater (x, zero)
    kept = Compress <axis = 0> (x, is_kept)
    again = Identity (kept)
    total = ReduceSum <keepdims = 0> (kept)
    is_large = Greater (total, five)
    y = If (is_large) <
        then_branch = t () => (float a) { above = Greater (kept, one) a = Compress (kept, above) },
        else_branch = e () => (float b) { b = Concat <axis = 0> (kept, kept) }
    >
}"""


def test_counts_and_branches_between_programs(cache, path):
    onnx.save(
        parse(COUNTED, **dict(zip(["zero", "one", "five"], np.float32([0, 1, 5]), strict=True))),
        path,
    )
    cases = [([3, -1, 0.5, 4], [3, 4]), ([-1, 2], [2, 2]), ([9, 1, 1, 7, -2], [9, 7]), ([-1], [])]
    for _ in range(2):
        cache.restart()
        model = load_model(path)
        for x, y in cases:
            found = model(x=np.float32(x))
            assert (found["y"].tolist(), found["kept"].tolist()) == (y, [n for n in x if n > 0])
            assert not np.shares_memory(found["kept"], found["again"])
    assert (cache.reads, cache.compiles) == (0, 0)


def test_draws_follow_the_seed_whether_or_not_the_model_is_read(cache, path):
    onnx.save(parse("g (float[n] x) => (float y) { y = RandomNormalLike (x) }"), path)

    def draws(reads_it_after, **options):
        cache.restart()
        np.random.seed(0)
        model, found = load_model(path, **options), []
        for call in range(4):
            found += model(x=np.ones(2, "f4"))["y"].tolist()
            assert call != reads_it_after or model.inputs
        return found

    for options in (dict, lambda: {"transformer": make("cpu", seed=5)}):
        expected = draws(0, **options())
        assert len(set(expected)) == 8 and draws(1, **options()) == expected
        assert (draws(None, **options()), cache.reads) == (expected, 0)
