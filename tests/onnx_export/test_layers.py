"""Layers agree at several lengths, and go out as ONNX's own ops."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from test_llama import write_checkpoint

import ngraph_ir as ng
from ngraph_ir import nn

from .support import assert_agrees, exported, normal

INIT = nn.GlorotInit()
SPELT_OUT = {"Sqrt", "Erf", "Exp", "ReduceMean", "Loop"}


@pytest.fixture(autouse=True)
def inference():
    np.random.seed(0)
    with nn.Layer.inference_mode_on():
        yield


def sequences(features=6):
    return ng.placeholder({"N": None, "REC": None, "F": features})


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_convolutional_net_stays_in_one_layout(dtype, tmp_path):
    x = ng.placeholder({"N": None, "H": 12, "W": 12}, dtype)
    options = {"batch_norm": True, "activation": ng.relu}
    layers = [
        nn.Normalizer(255),
        nn.Convolution((3, 3, 16), INIT, padding="same", **options),
        nn.Pooling((2, 2), strides=2),
        nn.Convolution(
            (3, 3, 32), INIT, bias_init=0.0, groups=4, activation=lambda x: ng.clip(x, 0, 6)
        ),
        nn.Pooling((2, 2), strides=2, pool_type="avg"),
        nn.Affine(INIT, 20, **options),
        nn.Dropout(keep=0.5),
        nn.Affine(INIT, axes={"class": 10}),
    ]
    y = ng.axes_with_order(ng.softmax(nn.Sequential(layers)(x)), ["N", "class"])
    calls = [[(abs(normal(n, 12, 12)) * 60).astype(dtype)] for n in (3, 1, 0)]
    ops = assert_agrees(tmp_path, y, [x], *calls).ops
    assert [ops[op] for op in ("Conv", "BatchNormalization", "MaxPool", "Clip")] == [2, 2, 1, 1]
    assert ops["Gemm"] == ops["Softmax"] == 1
    assert not ops.keys() & {"Transpose", "Add", "If", *SPELT_OUT}
    # Bytes cannot give NaN, so nothing looks for it.
    assert ops["AveragePool"] == (1 if dtype is np.uint8 else 2)


@pytest.mark.parametrize("activation", [ng.relu, None])
def test_a_pool_keeps_nan_and_infinities(activation, tmp_path):
    x = ng.placeholder({"N": None, "C": 16, "H": None, "W": None})
    y = ng.conv(x, ng.constant(abs(normal(16, 16, 1)), {"K": 16, "C": 16, "H": 1}), "H")
    y = ng.pool(activation(y) if activation else y, {"H": 2, "W": 2})
    odd = normal(2, 16, 4, 6)
    odd[0, 0, 0, 1], odd[0, 1, 2, 2], odd[1, 0, :2, :2] = np.nan, np.inf, -np.inf
    assert assert_agrees(tmp_path, y, [x], [odd], [normal(1, 16, 5, 3)]).ops["MaxPool"] == 1


@pytest.mark.parametrize("padding", [0, 1, "same"])
def test_a_transposed_convolution_of_free_size_is_one_op(padding, tmp_path):
    x = ng.placeholder({"N": None, "C": 3, "H": None, "W": None})
    y = nn.Deconvolution((3, 3, 4), INIT, strides=2, padding=padding, bias_init=0.0)(x)
    y = ng.axes_with_order(y, x.axes.names)
    ops = assert_agrees(tmp_path, y, [x], [normal(2, 3, 4, 5)], [normal(1, 3, 1, 2)]).ops
    assert (ops["ConvTranspose"], ops["Slice"], ops["Transpose"]) == (1, 1, 0)


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_transposed_convolution_of_nothing_is_empty(is_stored, tmp_path):
    x, w = ng.placeholder({"C": 2, "W": None}), ng.placeholder({"C": 2, "K": 3, "W": 3})
    y = ng.conv_transpose(x, ng.variable(w.axes) if is_stored else w, "W", strides=2)
    assert_agrees(tmp_path, y, [x, w], *([normal(2, n), normal(2, 3, 3)] for n in (4, 0)))


@pytest.mark.parametrize("order", [["N", "REC", "F"], ["F", "REC", "N"]])
@pytest.mark.parametrize(
    ("layer", "op"),
    [
        (nn.LayerNorm, "LayerNormalization"),
        (nn.RMSNorm, "RMSNormalization"),
        (lambda: ng.gelu, "Gelu"),
        (lambda: lambda x: ng.gelu(x, approximate=True), "Gelu"),
    ],
)
def test_norms_and_gelu_are_one_op(layer, op, order, tmp_path):
    x = ng.placeholder([sequences().axes[name] for name in order])
    calls = [
        [normal(*({"N": n, "REC": t, "F": 6}[name] for name in order))] for n, t in [(2, 3), (1, 5)]
    ]
    ops = assert_agrees(tmp_path, layer()(x), [x], *calls).ops
    assert ops == {op: 1} if order[0] == "N" else ops[op] == 1
    assert not ops.keys() & SPELT_OUT


@pytest.mark.parametrize("side", [5, None])
def test_group_norm(side, tmp_path):
    x = ng.placeholder({"N": None, "C": 6, "H": side})
    ops = assert_agrees(
        tmp_path,
        nn.GroupNorm(2)(x),
        [x],
        [normal(3, 6, 5)],
        [normal(0, 6, 5)],
        [normal(2, 6, side or 0)],
    ).ops
    assert ops["LayerNormalization" if side else "InstanceNormalization"] == 1


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("return_sequence", [False, True])
@pytest.mark.parametrize(
    ("layer", "options", "op"),
    [
        (nn.LSTM, {}, "LSTM"),
        (nn.GRU, {}, "GRU"),
        (nn.Recurrent, {"activation": ng.tanh}, "RNN"),
        (nn.LSTM, {"activation": ng.relu}, "Loop"),
    ],
)
def test_recurrent_layers(layer, options, op, backward, return_sequence, tmp_path):
    x = sequences()
    h = ng.placeholder([x.axes["N"], ng.make_axis(4, "hidden")])
    made = layer(4, INIT, backward=backward, return_sequence=return_sequence, **options)
    y = made(x, (h, ng.constant(0.5, h.axes)) if layer is nn.LSTM else h)
    calls = [[normal(n, t, 6), normal(n, 4)] for n, t in [(3, 5), (1, 1), (0, 2), (2, 0), (2, 4)]]
    calls[-1][0][0, 2, 1] = calls[0][1][1, 0] = np.nan
    ops = assert_agrees(tmp_path, y, [x, h], *calls).ops
    assert {op: 1} == {name: ops[name] for name in ("LSTM", "GRU", "RNN", "Loop") if ops[name]}


@pytest.mark.parametrize("axes", [{"REC": 3, "F": 6}, {"F": 6, "REC": 3, "N": 4}])
def test_a_recurrent_layer_on_fixed_lengths_with_or_without_a_batch(axes, tmp_path):
    x = ng.placeholder(axes)
    y = nn.GRU(4, INIT)(nn.LSTM(4, INIT)(x))
    ops = assert_agrees(tmp_path, y, [x], [normal(*axes.values())]).ops
    assert (ops["LSTM"], ops["GRU"], ops["Pad"]) == (1, 1, 0)


def test_the_cell_state_of_each_step_needs_a_loop(tmp_path):
    x = sequences()
    results = nn.LSTM(4, INIT)(x, return_cell_state=True)
    assert assert_agrees(tmp_path, results, [x], [normal(2, 3, 6)]).ops["Loop"] == 1


@pytest.mark.parametrize(
    "options", [{}, {"causal": True}, {"kv_heads": 2, "rotary": True, "window": 2}]
)
def test_attention_hides_what_is_masked_even_if_it_is_not_finite(options, tmp_path):
    x = sequences(8)
    mask = ng.placeholder(x.axes[:2], bool)
    y = nn.MultiHeadAttention(4, **options)(x, mask=mask)
    right = np.arange(5) < [[5], [3]] * np.ones((2, 1))
    calls = [[normal(2, 5, 8), seen] for seen in (right, right[:, ::-1], right & False)]
    for value in np.nan, np.inf, 1e20:
        calls.append([normal(2, 5, 8), right])
        calls[-1][0][:, 3, 0] = value
    calls += [[normal(n, t, 8), np.ones((n, t), bool)] for n, t in [(1, 1), (0, 3), (2, 0)]]
    model = assert_agrees(tmp_path, y, [x, mask], *calls)
    usual = [node.op_type for node in model.proto.graph.node]
    assert (usual.count("Softmax"), usual.count("MatMul"), usual.count("ReduceMax")) == (1, 6, 0)
    # The branch for odd values has no weights of its own.
    assert model.ops["MatMul"] == 8


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


def tokens(limit, *shapes):
    return [[np.random.default_rng(0).integers(0, limit, shape)] for shape in shapes]


def test_the_example_gpt(example, tmp_path):
    x = ng.placeholder({"N": None, "REC": None}, np.int64)
    y = example("gpt").GPT(ng.make_axis(50, "vocabulary"), 16, layers=2, heads=1)(x)
    model = assert_agrees(tmp_path, y, [x], *tokens(50, (2, 16), (1, 3)))
    assert (model.ops["LayerNormalization"], model.ops["Gelu"]) == (5, 2)
    tied = [each for each in model.proto.graph.initializer if sorted(each.dims) == [32, 50]]
    assert len(tied) == 1


@pytest.mark.parametrize("weights", ["float32", "bfloat16", "int4"])
def test_the_example_llama(example, weights, tmp_path):
    write_checkpoint(tmp_path)
    llama, x = (
        example("llama_model").Llama(tmp_path, weights),
        ng.placeholder({"REC": None}, np.int64),
    )
    model = assert_agrees(tmp_path, llama(x), [x], *tokens(llama.config.vocabulary, 7, 2))
    assert model.ops["RMSNormalization"] == 2 * llama.config.layers + 1


@pytest.mark.parametrize(
    ("narrowed", "bits"),
    [
        (lambda w: ng.cast(w, np.float16), 16),
        (lambda w: ng.cast(w, "bfloat16"), 16),
        (lambda w: ng.quantize(w, 8, "F"), 8),
        (lambda w: ng.quantize(w, 4, "F", block=32), 4.5),
    ],
)
def test_narrow_weights_stay_narrow(narrowed, bits, tmp_path):
    x, w = (
        ng.placeholder({"N": None, "F": 250}),
        ng.constant(normal(256, 250), {"G": 256, "F": 250}),
    )
    model = assert_agrees(tmp_path, ng.dot(x, narrowed(w)), [x], [normal(3, 250)])
    assert model.path.stat().st_size < 256 * 250 * bits / 8 + 4000


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_product_of_bytes_is_exact(dtype, tmp_path):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, codes, zeros = (
        rng.choice([limits.min, limits.max, 3], shape).astype(dtype)
        for shape in [(5, 64), (64, 40), 40]
    )
    x, w = (
        ng.placeholder({"N": None, "F": 64}, dtype),
        ng.constant(codes, {"F": 64, "G": 40}, dtype),
    )
    y = ng.dot(
        ng.cast(x, np.int32) - 3, ng.cast(w, np.int32) - ng.constant(zeros, w.axes[1:], np.int32)
    )
    model = exported(tmp_path, y)
    assert model.ops["MatMulInteger"] == 1
    np.testing.assert_array_equal(model(a)[0], (a.astype(int) - 3) @ (codes.astype(int) - zeros))


def test_a_long_sum_keeps_its_digits(tmp_path):
    x = ng.placeholder({"N": None, "F": 2})
    total, mean = exported(tmp_path, [ng.sum(x, "N"), ng.mean(x, "N")])(
        np.full((2**20, 2), 0.1, "f")
    )
    np.testing.assert_allclose([total / 2**20, mean], 0.1, 1e-7)
