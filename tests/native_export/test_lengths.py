"""An export has the programs and the kernels for all valid lengths, or says what it serves."""

import numpy as np
import pytest
from importers.onnx_models import normal, parse

import ngraph_ir as ng
from ngraph_ir.importers import load_model
from ngraph_ir.native_export import program_search, variant_search
from ngraph_ir.transformers.cpu.targets import usable_targets

from .graphs import cpu
from .loading import NativeError, bits, exported

slow = pytest.mark.slow


def require_same_bits(model, python, all_lengths):
    for lengths in all_lengths:
        shapes = model.shapes(lengths)[0]
        arrays = [normal(*shape, seed=n) for n, shape in enumerate(shapes)]
        assert bits(model(lengths, *arrays)) == bits(python(*arrays)), lengths


def plain_call(imported, names):
    return lambda *arrays: imported(dict(zip(names, arrays, strict=True))).values()


def sweep(count, *longest):
    rng = np.random.default_rng(0)
    return ((np.array(longest) + 1.0) ** rng.random((count, len(longest)))).astype(int).tolist()


@pytest.mark.parametrize("name", [None, *(pytest.param(n, marks=slow) for n in usable_targets())])
def test_each_variant_of_a_product(name, tmp_path):
    x, y = ng.placeholder({"M": None, "K": None}), ng.placeholder({"K": None, "N": None})
    python = cpu(instruction_set=name).computation([ng.dot(x, y)], x, y)
    model = exported(tmp_path, python, threads=2, instruction_set=name)
    assert (model.export.lengths, model.export.served) == (("M", "K", "N"), ("any lengths",))
    edges = [(m, k, n) for m in (0, 1, 16, 17) for k in (0, 3) for n in (1, 2, 17)]
    require_same_bits(model, python, edges + sweep(30, 200, 200, 200))


@slow
def test_a_sweep_of_attention(tmp_path):
    q = ng.placeholder({"N": None, "query": None, "size": 16})
    k, v = (ng.placeholder({"N": None, "key": None, "size": 16}) for _ in range(2))
    is_seen = ng.arange(k.axes["key"]) <= ng.arange(q.axes["query"])
    weights = ng.softmax(ng.where(is_seen, ng.dot(q, k, "size"), -np.inf), "key")
    python = cpu().computation([ng.dot(weights, v, "key")], q, k, v)
    model = exported(tmp_path, python, threads=2)
    edges = [(2, queries, keys) for queries in (0, 1, 2, 128) for keys in (1, 192, 193, 256)]
    require_same_bits(model, python, edges + sweep(60, 9, 500, 500))


@slow
def test_a_sweep_of_convolutions(tmp_path):
    text = """net (float[n, 3, h, w] x) => (float[n, 32, ?, ?] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, stem)
        b = Conv <pads = [1, 1, 1, 1]> (a, dense)
        c = Conv <group = 32, pads = [1, 1, 1, 1]> (b, depthwise)
        y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
    }"""
    weights = {"stem": (32, 3, 3, 3), "dense": (32, 32, 3, 3), "depthwise": (32, 1, 3, 3)}
    imported = load_model(parse(text, **{name: normal(*s) for name, s in weights.items()}))
    model = exported(tmp_path, imported, threads=2)
    lengths = [(n, h + 1, w + 1) for n, h, w in sweep(80, 40, 70, 70)]
    require_same_bits(model, plain_call(imported, "x"), lengths)


def test_broadcasting_takes_several_programs(tmp_path):
    imported = load_model(parse("add (float[a] x, float[b] y) => (float[?] z) { z = Add (x, y) }"))
    model = exported(tmp_path, imported)
    valid = [(5, 5), (1, 7), (7, 1), (1, 1), (0, 0), (0, 1), (1, 0), (300, 300)]
    require_same_bits(model, plain_call(imported, "xy"), valid)
    with pytest.raises(NativeError, match=r"does not serve the lengths \(a=2, b=3\): it needs "):
        model.shapes([2, 3])


def test_a_rank_may_depend_on_the_lengths(tmp_path):
    imported = load_model(parse("g (float[n, 2] x) => (float y) { y = Squeeze (x) }"))
    require_same_bits(exported(tmp_path, imported), plain_call(imported, "x"), [[0], [1], [2], [9]])


def test_a_limit_of_the_model_is_stated(tmp_path):
    x = ng.placeholder({"T": None})
    model = exported(tmp_path, ng.slice_along_axis(x, x.axes[0], 99))
    assert model.export.served == ("T >= 100",) and "T >= 100 */" in model.library.header
    assert model([100], np.arange(100, dtype=np.float32)) == [99]
    with pytest.raises(NativeError, match=r"BAD_LENGTHS: .*\(T=99\): it needs T >= 100"):
        model.shapes([99])


def test_axes_of_one_name_that_never_meet_keep_their_own_lengths(tmp_path):
    x, y = (ng.placeholder({"N": None}, name=name) for name in "xy")
    model = exported(tmp_path, [-x, -y], lengths={"N": 3, "y.N": 4})
    assert model.export.lengths == ("x.N", "y.N")
    assert model.shapes([2, 5]) == [[(2,), (5,)]] * 2


def test_an_input_whose_length_follows_from_others(tmp_path):
    x = ng.placeholder({"T": None}, name="x")
    doubled = ng.concat_along_axis([x, x], x.axes[0])
    y, z = (
        ng.placeholder(doubled.axes, name="y"),
        ng.placeholder([[ng.make_axis(name="A"), ng.make_axis(3, "B")]], name="z"),
    )
    python = cpu().computation([doubled * y, -z], y, x, z)
    model = exported(tmp_path, python)
    assert model.shapes([4, 6])[0] == [(8,), (4,), (6,)]
    require_same_bits(model, python, [[4, 6], [0, 3], [33, 300]])


def test_a_length_that_jit_has_pinned_stays_so_and_numbers_are_fixed(tmp_path):
    function = ng.jit(lambda x, y, rate: (x / x.axes["N"].length, y * (rate / 3)))
    x, y = ng.tensor(normal(4), "N"), ng.tensor(normal(6), "REC")
    model = exported(tmp_path, function.compile(x, y, 0.7))
    assert (model.export.inputs, model.export.lengths) == (("x", "y"), ("REC",))
    wanted = function(x, ng.tensor(normal(9), "REC"), 0.7)
    assert bits(model([9], normal(4), normal(9))) == bits([each.numpy() for each in wanted])


def test_a_model_that_needs_a_program_for_each_length(tmp_path):
    text = """filtering (float[1, 1, n] x, float[1, 1, k] w) => (float y) {
        y = Conv <auto_pad = "SAME_UPPER"> (x, w)
    }"""
    imported = load_model(parse(text))
    with pytest.raises(ng.GraphError, match=r"its own for each value of 'k'\n.*lengths="):
        ng.export_native(tmp_path / "model", imported)
    model = exported(tmp_path, imported, lengths=[{"n": 20, "k": 3}, {"n": 20, "k": 12}])
    require_same_bits(model, plain_call(imported, "xw"), [[20, 3], [1, 3], [77, 12]])
    with pytest.raises(NativeError, match="does not serve"):
        model.shapes([20, 4])


@slow
def test_programs_whose_tables_keep_growing_are_left_out_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(program_search, "_SPARE_BYTES", -12_000_000)
    imported = load_model(parse("g (float[1, n, 1] x) => (float y) { y = DFT (x) }"))
    with pytest.warns(UserWarning, match="than the export serves: n >= 1 and n <= 512\n"):
        model = exported(tmp_path, imported)
    for length in 1, 128, 129, 512:
        x = np.random.default_rng(0).normal(size=(1, length, 1)).astype(np.float32)
        (y,) = model([length], x)
        np.testing.assert_allclose(y[0] @ [1, 1j], np.fft.fft(x.ravel().astype(float)), 1e-6)
    with pytest.raises(NativeError, match="it needs n <= 512"):
        model.shapes([513])


def test_a_variant_that_the_search_has_missed_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(variant_search, "_MAX_BYTES", 64)
    x, y = ng.placeholder({"M": None, "K": 4}), ng.placeholder({"K": 4, "N": 4})
    model = exported(tmp_path, ng.computation(ng.dot(x, y), x, y))
    with pytest.raises(NativeError, match=r"no kernel for the lengths \(M=50\)"):
        model([50], normal(50, 4), normal(4, 4))
