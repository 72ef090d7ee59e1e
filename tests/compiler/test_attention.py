"""Attention in tile groups, against the `numpy` transformer in float64."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.cpu.targets import usable_targets
from ngraph_ir.transformers.loops.planner import make_plan
from ngraph_ir.transformers.loops.statements import Kind
from ngraph_ir.transformers.machine import TYPICAL_CPU
from ngraph_ir.transformers.passes.purify import purify
from ngraph_ir.transformers.passes.simplify import simplify

BEST, *OTHERS = usable_targets()
SWAPPED = {"S": "T", "T": "S"}
LOWEST = float(np.finfo(np.float32).min)


def native(**options):
    return ng.transformers.make_transformer_factory("cpu", **options)()


def places(s):
    """Of each score's query and key."""
    axes = [s.axes["S"], s.axes["T"]]
    return [ng.broadcast(ng.arange(axis), axes) for axis in axes]


def causal(s, hidden=-np.inf):
    row, key = places(s)
    return ng.where(key <= row, s, hidden)


def sliding(s):
    row, key = places(s)
    return ng.where((key <= row) & (key > row - 40), s, LOWEST)


def added(s, hidden):
    row, key = places(s)
    return s + ng.cast(key > row, s.dtype) * hidden


def with_distances(s):
    row, key = places(s)
    slopes = ng.cast(ng.arange(s.axes["H"]) + 1, s.dtype) / 8
    return causal(s - ng.dot(slopes, ng.cast(row - key, s.dtype), ()))


LOGITS = {
    "plain": lambda s, _: s,
    "causal": lambda s, _: causal(s),
    "sliding": lambda s, _: sliding(s),
    "added": lambda s, _: added(s, -1e9),
    "shallow": lambda s, _: added(s, -1e4),
    "capped": lambda s, _: causal(5 * ng.tanh(s / 5)),
    "distances": lambda s, _: with_distances(s),
    "bias": lambda s, bias: causal(s + bias),
}
SKIPS = LOGITS.keys() - {"plain", "bias"}


class Attention:
    """`layouts` spell the axes of the queries, the keys and the values."""

    def __init__(self, logits, lengths, layouts=("NHSD", "NHTD", "NHTE"), bias="HST", keep=None):
        self.logits, self.lengths, self.keep = (
            logits,
            {"N": 2, "H": 3, "D": 20, "E": 9} | lengths,
            keep,
        )
        self.layouts = [*layouts, *[bias] * (logits == "bias")]

    def graph(self, dtype, free="", order=1):
        axes = {n: ng.make_axis(None if n in free else size, n) for n, size in self.lengths.items()}
        inputs = [ng.placeholder([axes[n] for n in layout], dtype) for layout in self.layouts]
        q, k, v = inputs[:3]
        weights = ng.softmax(LOGITS[self.logits](ng.dot(q, k, "D") * 0.25, inputs[-1]), "T")
        weights = weights if self.keep is None else ng.dropout(weights, 1 - self.keep)
        found = results = [ng.dot(weights, v, "T")]
        for _ in range(order):
            found = ng.deriv(sum(ng.sum(ng.sin(x), out_axes=()) for x in found), inputs)
            results = results + found
        return results, *inputs

    def data(self, **lengths):
        rng, lengths = np.random.default_rng(0), self.lengths | lengths
        return [rng.normal(size=[lengths[n] for n in each]).astype("f4") for each in self.layouts]

    def check(self, run, data, order=1):
        oracle = ng.transformers.make_transformer_factory("numpy", seed=1)()
        with np.errstate(all="ignore"):
            expected = oracle.computation(*self.graph(np.float64, "NST", order))(*data)
        for got, wanted in zip(run(*data), expected, strict=True):
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * scale)


def groups(run):
    launches = run._program().plan.launches()
    return [each.kernel for each in launches if each.kernel.kind is Kind.TILES]


def planned(result, *parameters):
    key = ng.persistent_tensor((), np.uint64)
    return make_plan(simplify(purify([result], parameters, lambda: key).graph), TYPICAL_CPU)


def products_in(group):
    return sum(member.kind is Kind.CONTRACT for member in group.members)


@pytest.mark.parametrize("logits", LOGITS)
def test_each_kind_of_mask_forwards_and_backwards(logits):
    attention = Attention(logits, {"S": 290, "T": 301})
    run = native().computation(*attention.graph(np.float32))
    attention.check(run, attention.data())
    forward, backward = [group for group in groups(run) if products_in(group)]
    assert (products_in(forward), products_in(backward)) == (2, 5)
    assert forward.tiles.gate == (logits in SKIPS or logits == "bias")
    assert backward.tiles.gate == (logits in SKIPS or logits == "bias")
    assert run.stats.arena_bytes < 2 * 3 * 290 * 301 * 4 / 2


@pytest.mark.parametrize(
    "instruction_set", [BEST, *(pytest.param(x, marks=pytest.mark.slow) for x in OTHERS)]
)
def test_one_program_serves_every_length(instruction_set):
    attention = Attention("causal", {"S": 0, "T": 0})
    run = native(instruction_set=instruction_set).computation(*attention.graph(np.float32, "NST"))
    for n, s, t in [
        (1, 20, 20),
        (2, 1, 77),
        (1, 300, 600),
        (2, 97, 5),
        (0, 3, 3),
        (1, 0, 4),
        (1, 4, 0),
    ]:
        attention.check(run, attention.data(N=n, S=s, T=t))
    assert run.stats.compiles == 1


@pytest.mark.parametrize(
    ("layouts", "bias"),
    [
        (("DSNH", "THDN", "ENTH"), "T"),
        (("NSHGD", "NHTD", "NTHE"), "NT"),
        (("HSD", "NHTD", "NHTE"), "NHST"),
        (("SD", "TD", "TE"), "ST"),
    ],
    ids=["shuffled", "grouped", "shared queries", "one head"],
)
def test_any_order_of_axes(layouts, bias):
    attention = Attention("bias", {"S": 260, "T": 130, "G": 2}, layouts, bias)
    run = native().computation(*attention.graph(np.float32))
    attention.check(run, attention.data())
    assert sum(map(products_in, groups(run))) == 7


def test_dropout_draws_the_same_mask_in_both_passes():
    attention = Attention("causal", {"S": 130, "T": 260}, keep=0.7)
    run = native(seed=1).computation(*attention.graph(np.float32))
    attention.check(run, attention.data())
    assert run.stats.arena_bytes < 2 * 3 * 130 * 260


def test_second_derivatives():
    attention = Attention("causal", {"S": 128, "T": 400, "D": 4, "E": 4})
    run = native().computation(*attention.graph(np.float32, order=2))
    attention.check(run, attention.data(), order=2)
    assert run.stats.arena_bytes < 2 * 3 * 128 * 400 * 4 / 2


@pytest.mark.parametrize("logits", ["causal", "added"])
def test_a_hidden_key_still_shows_a_nan_an_infinity_or_a_huge_product(logits):
    attention = Attention(logits, {"S": 260, "T": 260, "N": 1, "H": 1})
    run = native().computation(*attention.graph(np.float32))
    for tensor, value in [(1, np.nan), (2, np.nan), (2, np.inf), (0, np.nan)]:
        data = attention.data()
        data[tensor][0, 0, 250, 0] = value
        attention.check(run, data)
    forward = native().computation(*attention.graph(np.float32, order=0))
    data = attention.data()
    data[0][..., 0], data[1][0, 0, 250, 0] = 1, 1e10
    attention.check(forward, data, order=0)


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, False])
def test_a_mask_that_is_data_may_hide_a_whole_row(hidden):
    q, k = ng.placeholder({"H": 2, "S": 200, "D": 8}), ng.placeholder({"H": 2, "T": 300, "D": 8})
    mask = ng.placeholder({"S": 200, "T": 300}, bool if hidden is False else np.float32)
    s = ng.dot(q, k, "D")
    y = ng.dot(ng.softmax(ng.where(mask, s, -1e30) if hidden is False else s + mask, "T"), k, "T")
    rng, seen = np.random.default_rng(1), np.tri(200, 300, 20, bool)
    seen[7] = False
    data = [rng.normal(size=x.axes.lengths).astype("f4") for x in (q, k)]
    data.append(seen if hidden is False else np.where(seen, 0, hidden).astype("f4"))
    run = native().computation(y, q, k, mask)
    oracle = ng.transformers.make_transformer_factory("numpy")().computation(y, q, k, mask)
    np.testing.assert_allclose(run(*data), oracle(*data), atol=1e-5)
    assert groups(run)[-1].tiles.gate == 1


def test_the_count_of_threads_changes_no_bit():
    attention = Attention("sliding", {"S": 700, "T": 700, "N": 1, "H": 1})
    runs = [native(threads=n).computation(*attention.graph(np.float32)) for n in (1, 3)]
    for alone, shared in zip(*(run(*attention.data()) for run in runs), strict=True):
        np.testing.assert_array_equal(alone, shared)


def test_weights_that_are_results_keep_their_denormals_and_others_are_zero():
    q, k = ng.placeholder({"S": 16, "D": 2}), ng.placeholder({"T": 16, "D": 2})
    v = ng.placeholder({"T": 16, "E": 2})
    weights = ng.softmax(added(ng.dot(q, k, "D"), -100), "T")
    y, data = ng.dot(weights, v, "T"), [np.zeros((16, 2)), np.zeros((16, 2)), np.ones((16, 2))]
    data[2][0] = 0
    assert native().computation(y, q, k, v)(*data)[0, 0] == 0
    mixed, kept = native().computation([y, weights], q, k, v)(*data)
    assert mixed[0, 0] > 0 and kept[0, 1] == np.float32(np.exp(-100.0))


@pytest.mark.parametrize(
    "options",
    [
        {"causal": True},
        {"causal": True, "kv_heads": 2, "rotary": True, "window": 50, "keep": 0.9},
        {},
    ],
    ids=["causal", "everything", "padded"],
)
def test_the_layer_trains_in_memory_that_is_linear_in_its_length(options):
    def arena_bytes(length):
        x, mask = ng.placeholder({"N": 2, "REC": length, "F": 16}), ng.placeholder({"REC": length})
        loss = ng.sum(ng.square(ng.nn.MultiHeadAttention(4, **options)(x, mask=mask)), out_axes=())
        step = ng.nn.GradientDescentMomentum(0.1)(loss)
        return planned(step, x, mask).arena_bytes

    assert arena_bytes(16000) <= 4.1 * arena_bytes(4000) < 64 * 2**20


@pytest.mark.parametrize("spelling", ["by hand", "through logarithms"])
def test_a_softmax_that_is_spelt_out(spelling):
    q, k, v = inputs = [ng.placeholder({x: 300, y: 6}) for x, y in ("SD", "TD", "TE")]
    s = causal(ng.dot(q, k, "D"))
    shifted = ng.exp(s - ng.max(s, "T"))
    weights = (
        shifted / ng.sum(shifted, "T") if spelling == "by hand" else ng.exp(ng.log_softmax(s, "T"))
    )
    y = ng.dot(weights, v, "T")
    results = [y, *ng.deriv(ng.sum(ng.sin(y), out_axes=()), inputs)]
    data = [np.random.default_rng(n).normal(size=(300, 6)).astype("f4") for n in range(3)]
    run = native().computation(results, *inputs)
    oracle = ng.transformers.make_transformer_factory("numpy")().computation(results, *inputs)
    for got, wanted in zip(run(*data), oracle(*data), strict=True):
        np.testing.assert_allclose(got, wanted, atol=5e-5)
    assert run.stats.arena_bytes < 300 * 300


@pytest.mark.parametrize("loop", ["scan", "checkpoint"])
def test_layers_in_a_loop_stack_no_scores_and_hoist_no_mask(loop):
    layer = ng.nn.MultiHeadAttention(2, causal=True, keep=0.9)

    def gradient(length):
        x = ng.placeholder({"N": 2, "REC": length, "F": 8})
        layer(x)
        step = layer if loop == "scan" else ng.checkpoint(layer)
        last, _ = ng.scan(lambda h, _: (step(h), ()), x, ng.arange(ng.make_axis(3, "L")), "L")
        return ng.deriv(ng.sum(ng.sin(last), out_axes=()), x), x

    assert planned(*gradient(8000)).arena_bytes < 8000 * 8000 / 2
    data, graph = np.random.default_rng(3).normal(size=(2, 40, 8)), gradient(40)
    got, wanted = (
        ng.transformers.make_transformer_factory(name, seed=1)().computation(*graph)(data)
        for name in ("cpu", "numpy")
    )
    np.testing.assert_allclose(got, wanted, atol=2e-5)


@pytest.mark.parametrize(
    "mixed",
    [
        lambda s, p: p + ng.rename(ng.max(s, "T"), {"S": "T"}),
        lambda s, p: p * ng.rename(s, SWAPPED),
    ],
    ids=["peaks of other rows", "transposed"],
)
def test_scores_that_are_read_across_rows(mixed):
    q, k, v = inputs = [ng.placeholder({x: 200, y: 6}) for x, y in ("SD", "TD", "TE")]
    s = ng.dot(q, k, "D")
    y = ng.dot(mixed(s, ng.softmax(s, "T")), v, "T")
    data = [np.random.default_rng(n).normal(size=(200, 6)).astype("f4") for n in range(3)]
    wanted = ng.transformers.make_transformer_factory("numpy")().computation(y, *inputs)(*data)
    np.testing.assert_allclose(native().computation(y, *inputs)(*data), wanted, atol=2e-4)


def test_the_gradient_of_a_bias_without_keys():
    attention = Attention("bias", {"S": 0, "T": 0}, bias="ST")
    run = native().computation(*attention.graph(np.float32, "ST"))
    attention.check(run, attention.data(S=17, T=0))


@pytest.mark.parametrize("features", [(0, 3), (3, 0), (0, 0)], ids=str)
def test_features_of_a_free_length_may_be_empty(features):
    q, k = ng.placeholder({"S": None, "D": None}), ng.placeholder({"T": 130, "D": None})
    v = ng.placeholder({"T": 130, "E": None})
    y = ng.dot(ng.softmax(ng.dot(q, k, "D"), "T"), v, "T")
    graph = [y, *ng.deriv(ng.sum(ng.sin(y), out_axes=()), [q, k, v])], q, k, v
    run = native().computation(*graph)
    oracle = ng.transformers.make_transformer_factory("numpy")().computation(*graph)
    for d, e in (4, 4), features:
        data = [np.random.default_rng(0).normal(size=x) for x in [(5, d), (130, d), (130, e)]]
        for got, wanted in zip(run(*data), oracle(*data), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)
        assert groups(run)


def test_a_classifier_is_no_attention():
    x, labels = ng.placeholder({"N": 64, "F": 20}), ng.placeholder({"N": 64}, np.int32)
    w = ng.placeholder({"F": 20, "C": 100})
    loss = ng.sum(ng.nn.cross_entropy(ng.dot(x, w), labels), out_axes=())
    assert not groups(native().computation([loss, *ng.deriv(loss, [x, w])], x, w, labels))


@pytest.mark.parametrize("rows", [1, 40])
def test_repeated_heads_are_read_where_they_lie(rows):
    q, k = ng.placeholder({"H": 6, "S": rows, "D": 8}), ng.placeholder({"K": 2, "T": 500, "D": 8})
    repeated = ng.merge_axes(ng.expand_dims(k, ng.make_axis(3, "G"), 1), ["K", "G"], q.axes["H"])
    y = ng.dot(ng.softmax(ng.dot(q, repeated * 0.3, "D"), "T"), repeated, "T")
    data = [np.random.default_rng(2).normal(size=x.axes.lengths).astype("f4") for x in (q, k)]
    run = native().computation(y, q, k)
    oracle = ng.transformers.make_transformer_factory("numpy")().computation(y, q, k)
    np.testing.assert_allclose(run(*data), oracle(*data), atol=1e-6)
    assert run.stats.arena_bytes < 6 * 500 * 8 * 4 / 2
