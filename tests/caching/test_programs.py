"""Whole programs in the disk cache, by the digests of their graphs."""

import gc
import shutil
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.caching import keys
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.transformers.cpu.targets import usable_targets

from .damage import each_damage

RNG = np.random.default_rng(0)
# 384 columns fill whole panels with every instruction set, so packing keeps the size.
TABLE, WEIGHTS = (RNG.normal(size=shape).astype("f4") for shape in [(400, 96), (96, 384)])


def cpu(**options):
    return ng.transformers.make_transformer_factory("cpu", **options)()


def model(table=TABLE, weights=WEIGHTS, transformer=None):
    """It reads one constant as it is, packs the other, and has a product with variants."""
    tokens = ng.placeholder({"T": None}, "i4")
    rows = ng.take(ng.constant(table, {"V": 400, "F": 96}), "V", tokens)
    x = ng.dot(rows, ng.constant(weights, {"F": 96, "G": 384}))
    return (transformer or cpu()).computation(ng.dot(x, ng.rename(x, {"T": "S"}), "G"), tokens)


def check(run, count=5, table=TABLE, weights=WEIGHTS):
    x = table[:count].astype("f8") @ weights
    found = run(np.arange(count))
    np.testing.assert_allclose(found, x @ x.T, atol=0.05)
    return found.tobytes()


def test_a_stored_program_gives_the_same_bits_at_any_length_with_any_threads(cache):
    run = model()
    expected = [check(run, count) for count in (5, 1, 40)]
    cache.restart()
    run = model(transformer=ng.transformers.make_transformer_factory("hetr", threads=3)())
    assert [check(run, count) for count in (5, 1, 40)] == expected
    check(run, 77)
    assert (cache.compiles, run.stats.compiles, run.stats.kernels_compiled) == (0, 1, 0)


@pytest.mark.parametrize("instruction_set", usable_targets())
def test_a_packed_constant_is_stored_only_packed_and_is_mapped_once(
    cache, monkeypatch, instruction_set
):
    monkeypatch.setenv("NGRAPH_INSTRUCTION_SET", instruction_set)
    check(model())
    assert sorted(x.stat().st_size for x in cache.files(".block")) == [WEIGHTS.nbytes, TABLE.nbytes]
    assert {x.stat().st_mode & 0o777 for x in cache.files()} == {0o600}
    assert {x.parent.stat().st_mode & 0o777 for x in cache.files()} == {0o700}
    cache.restart()
    runs = [model(), model()]
    assert check(runs[0]) == check(runs[1])
    with open("/proc/self/maps") as maps:
        assert sum(str(cache.folder) in line for line in maps) == 2


def test_variants_that_processes_add_are_all_kept(cache):
    for count, compiles in [(5, 1), (1, 1), (40, 1), (1, 0), (5, 0), (40, 0)]:
        cache.restart()
        check(model(), count)
        assert cache.compiles == compiles


def nudged(array):
    changed = array.copy()
    changed[3, 7] += 1
    return changed


@pytest.mark.parametrize("name", ["table", "weights"])
def test_one_other_element_of_a_constant_is_another_program(cache, name):
    check(model())
    cache.restart()
    changed = {name: nudged({"table": TABLE, "weights": WEIGHTS}[name])}
    check(model(**changed), **changed)


X = np.arange(-4.0, 5, dtype="f4").reshape(3, 3)
ALIKE = [
    *(lambda x, n=n: x * n for n in (0.0, -0.0, 2, 2.5)),
    *(lambda x, f=f: f(x) for f in (ng.sin, ng.cos, ng.stop_gradient, ng.negative)),
    *(lambda x, a=a: ng.cumsum(x, a) for a in "ij"),
    *(lambda x, a=a: ng.sum(x, a) for a in "ij"),
    *(lambda x, t=t: ng.cast(x * 60, t) for t in ("float16", "bfloat16", "int16")),
    *(lambda x, s=s: x[s] for s in (slice(0, 2), slice(1, 3), slice(None, None, 2))),
    *(lambda x, c=c: x + ng.constant(c, x.axes) for c in (X, X.T, X[::-1], X[:1].repeat(3, 0))),
    *(lambda x, f=f: ng.scan(f, x[0], x, "i")[0] for f in (
        lambda h, y: (h - y, None), lambda h, y: (y - h, None), lambda h, y: (h - h, None),
    )),
    lambda x: ng.axes_with_order(x, ["j", "i"]),
    lambda x: ng.axes_with_order(ng.rename(x, {"i": "j", "j": "i"}), ["j", "i"]),
    lambda x: [x + 1, x + 2],
    lambda x: [x + 2, x + 1],
]  # fmt: skip


def test_graphs_that_differ_in_one_thing_never_get_each_other_s_programs(cache):
    def values(transformer):
        x = ng.placeholder({"i": 3, "j": 3})
        return [np.array(transformer.computation(f(x), x)(X)) for f in ALIKE]

    expected = values(ng.transformers.make_transformer_factory("numpy")())
    for _ in range(2):
        cache.restart()
        for found, wanted in zip(values(cpu()), expected, strict=True):
            np.testing.assert_allclose(found.astype("f8"), wanted.astype("f8"), 1e-6)
            assert (found.dtype, np.signbit(found).tolist()) == (
                wanted.dtype,
                np.signbit(wanted).tolist(),
            )
    assert cache.compiles == 0


def test_elementwise_functions_have_names_of_their_own():
    """A digest knows them by nothing else."""
    modules = [each for name, each in sys.modules.items() if name.startswith("ngraph_ir.")]
    found = {x for each in modules for x in vars(each).values() if type(x) is Elementwise}
    assert len({x.name for x in found}) == len(found) > 30


def test_one_unset_axis_is_not_two_of_one_name(cache):
    def lengths(first, second):
        x, y = ng.placeholder([first]), ng.placeholder([second])
        return cpu().computation([ng.sum(x, out_axes=()), ng.sum(y, out_axes=())], x, y)

    assert lengths(ng.make_axis(name="T"), ng.make_axis(name="T"))([1], [1, 1]) == (1, 2)
    with pytest.raises(ng.IncompatibleAxesError):
        lengths(*[ng.make_axis(name="T")] * 2)([1], [1, 1])


def test_options_and_other_compilers_have_programs_of_their_own(cache, monkeypatch):
    check(model())
    check(model(transformer=cpu(winograd=False)))
    monkeypatch.setenv("NGRAPH_INSTRUCTION_SET", list(usable_targets())[-1])
    check(model())
    monkeypatch.setattr(keys, "COMPILER", "of a newer release")
    check(model())
    assert cache.compiles == 4


def trained(steps=3):
    np.random.seed(0)
    init = nn.GlorotInit()
    x, labels = ng.placeholder({"N": None, "F": 20}), ng.placeholder({"N": None}, "i4")
    layers = nn.Sequential([nn.Affine(init, nout=16, activation=nn.Tanh()), nn.Dropout(keep=0.5)])
    logits = nn.Affine(init, axes={"Y": 4})(layers(x))
    cost = ng.mean(ng.take(ng.log_softmax(logits, "Y"), "Y", labels), out_axes=())
    step = cpu(seed=1).computation([cost, nn.Adam(0.1)(-cost)], x, labels)
    return [step(TABLE[:n, :20], np.arange(n) % 4)[0].item() for n in [30] * steps]


def test_a_training_step_is_stored_but_none_of_its_state(cache):
    costs = trained()
    cache.restart()
    assert (trained(), cache.compiles) == (costs, 0)
    assert len(set(costs)) == 3


def test_state_whose_length_a_call_decides(cache):
    for length in (3, 4, 3):
        x = ng.placeholder({"N": None})
        total = ng.persistent_tensor(x.axes, initial_value=1)
        step = cpu().computation(ng.sequential([ng.assign(total, total + x), total]), x)
        assert [step(np.ones(length)).tolist() for _ in "ab"] == [[2] * length, [3] * length]
    assert cache.compiles == 2


def test_jit_and_counted_lengths(cache):
    def run():
        x = ng.tensor(np.float32([3, -1, 2]), ["i"])
        kept = ng.jit(lambda x: ng.sum(ng.exp(ng.compress(x, x > 0)), out_axes=()))(x)
        return float(kept)

    assert run() == pytest.approx(np.exp([3, 2]).sum())
    cache.restart()
    assert (run(), cache.compiles) == (pytest.approx(np.exp([3, 2]).sum()), 0)


def test_errors_name_the_lines_of_the_present_program(cache):
    source = "x = ng.placeholder({'N': None}, 'i4')\n"
    source += "y = ng.take(ng.constant([5, 6], {'V': 2}), 'V', x)"
    for name in ("old.py", "new.py"):
        exec(compile(source, name, "exec"), scope := {"ng": ng})
        run = cpu().computation(scope["y"], scope["x"])
        assert run([1]).tolist() == [6] and cache.compiles == 1
    with pytest.raises(ng.OutOfRangeError, match=r"(?s)index 2 is out of range.*new\.py:2"):
        run([2])
    assert run([0]).tolist() == [5]


def test_each_program_of_a_graph_is_kept_and_says_why_it_was_needed(cache):
    source = "x = ng.placeholder({'N': None})\nz = ng.pool(x, {'N': 3}, 'sum', padding='same')"
    for name, compiles in [("old.py", 2), ("new.py", 0)]:
        cache.restart()
        exec(compile(source, name, "exec"), scope := {"ng": ng})
        run = cpu().computation(scope["z"], scope["x"])
        assert [run(np.ones(length)).tolist() for length in (3, 0, 1)] == [[3], [], [1]]
        assert (cache.compiles, run.stats.compiles) == (compiles, 2)
        assert run.stats.recompiled_because == (f"{name}:2 needs N >= 1, but N=0",)


def test_a_stored_program_can_be_looked_into(cache, tmp_path):
    check(first := model())
    cache.restart()
    expected = check(run := model())
    assert (run.stats.kernels, run.stats.arena_bytes) == (
        first.stats.kernels,
        first.stats.arena_bytes,
    )
    assert cache.compiles == 0
    assert [run.ir(stage) for stage in ("graph", "loops")] == list(
        map(first.ir, ("graph", "loops"))
    )
    assert all(kernel.seconds > 0 for kernel in run.profile(np.arange(5), calls=1).kernels)
    ng.visualize(run, tmp_path / "run.dot")
    assert (check(run), cache.compiles) == (expected, 1)


def test_a_stored_program_is_freed_without_the_collector(cache):
    check(model())
    cache.restart()
    check(run := model())
    transformer = weakref.ref(run.transformer)
    gc.disable()
    try:
        del run
        assert transformer() is None
    finally:
        gc.enable()


@each_damage
@pytest.mark.parametrize("suffix", [".kernel", ".block"])
def test_damage_costs_one_compile(cache, suffix, damage):
    expected = check(model())
    check(model(table=nudged(TABLE)), table=nudged(TABLE))
    for path in cache.files(suffix):
        damage(path)
    for compiles in (1, 0):
        cache.restart()
        assert (check(model()), cache.compiles) == (expected, compiles)


def test_a_running_program_outlives_the_folder(cache):
    expected = check(model())
    cache.restart()
    check(run := model())
    shutil.rmtree(cache.folder)
    assert check(run) == expected
    check(run, 1)


def test_the_blocks_that_were_used_longest_ago_go_first(cache, monkeypatch):
    monkeypatch.setenv("NGRAPH_CACHE_MIB", "1")
    for number in range(1, 12):
        cache.restart()
        check(model())
        assert cache.compiles == (number == 1)
        check(model(table=TABLE + number / 99), table=TABLE + number / 99)
        assert sum(path.stat().st_size for path in cache.files(".block")) <= 2**20


def test_what_is_not_stored(cache, monkeypatch):
    assert ng.evaluate(ng.constant(TABLE, {"V": 400, "F": 96}) * ng.variable(()))[0, 0] == 0
    table = ng.constant(TABLE, {"V": 400, "F": 96}) + ng.variable(())
    assert len(ng.evaluate(table[table > 0])) == (TABLE > 0).sum()
    assert not cache.files(".block")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    check(model())
    assert not cache.files(".block")
    monkeypatch.setenv("NGRAPH_CACHE_MIB", "0")
    x = ng.placeholder(())
    cache.restart()
    assert [cpu().computation(x + 1, x)(1) for _ in "ab"] == [2, 2] and cache.compiles == 2
    monkeypatch.setenv("NGRAPH_CACHE_MIB", "1 GB")
    with pytest.raises(ValueError, match=r"NGRAPH_CACHE_MIB must be .* not '1 GB'"):
        cpu().computation(x + 1, x)
