"""Whole models as ONNX Runtime's optimisers and quantisers write them, against its own results."""

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx_runtime import assert_agree
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model
from runtime_ops import normal, rng, seeded  # noqa: F401

from ngraph_ir.importers import load_model


def parse(text, **weights):
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def op_types(model):
    return {node.op_type for node in model.graph.node}


def test_minilm_after_the_transformer_optimiser():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = optimize_model(path, "bert", num_heads=12, hidden_size=384).model
    fused = {"Attention", "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"}
    assert fused <= op_types(model)
    calls = [
        {
            "input_ids": rng.integers(1000, 30000, (batch, tokens)),
            "attention_mask": np.int64(np.arange(tokens) < tokens - 5 * np.arange(batch)[:, None]),
            "token_type_ids": rng.integers(2, size=(batch, tokens)),
        }
        for batch, tokens in [(1, 16), (3, 37)]
    ]
    assert_agree(model, *calls, atol=1e-4)


def llama():
    """One layer, with the nodes that the LLM builder writes."""
    angles = np.outer(np.arange(32), 1e4 ** -np.linspace(0, 1, 8)).astype(np.float32)
    matrices = {"qkv": (64, 128), "out": (64, 64), "gate": (64, 96), "up": (64, 96)}
    matrices |= {"down": (96, 64), "head": (64, 50), "table": (50, 64)}
    return parse(
        """llama (int64[batch, new] ids, int64[batch, total] mask,
                float[batch, 2, past, width] past_key, float[batch, 2, past, width] past_value)
            => (float[batch, new, 50] logits,
                float[batch, 2, total, width] key, float[batch, 2, total, width] value) {
            counts = ReduceSum <keepdims = 0> (mask, ones)
            lasts = Sub (counts, ones)
            last = Cast <to = 6> (lasts)
            shape = Shape (mask)
            length = Gather (shape, one)
            total = Cast <to = 6> (length)
            x = Gather (table, ids)
            a = SimplifiedLayerNormalization (x, gain0)
            packed = MatMul (a, qkv)
            mixed, key, value = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
                (packed, "", "", past_key, past_value, last, total, cos, sin)
            b = MatMul (mixed, out)
            c, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization (x, b, gain1)
            gates = MatMul (c, gate)
            opened = com.microsoft.QuickGelu <alpha = 1.0> (gates)
            wide = MatMul (c, up)
            gated = Mul (opened, wide)
            d = MatMul (gated, down)
            e = com.microsoft.SkipSimplifiedLayerNormalization (sum, d, gain2)
            logits = MatMul (e, head)
        }""",
        **{name: normal(*shape) / 8 for name, shape in matrices.items()},
        **{f"gain{n}": normal(64) / 9 + 1 for n in range(3)},
        **{"ones": [1], "one": 1, "cos": np.cos(angles), "sin": np.sin(angles)},
    )


@pytest.mark.parametrize(
    ("options", "written"),
    [
        (None, "GroupQueryAttention"),
        ({"is_symmetric": True}, "MatMulNBits"),
        ({"op_types_to_quantize": ("MatMul", "Gather")}, "GatherBlockQuantized"),
        ({"quant_format": quantization.QuantFormat.QDQ}, "DequantizeLinear"),
    ],
)
def test_a_llama_generates_with_one_compile(options, written):
    model = llama()
    if options:
        quantizer = MatMulNBitsQuantizer(model, block_size=32, **options)
        quantizer.process()
        model = quantizer.model.model
    assert written in op_types(model)
    net, calls = load_model(model), []
    for lengths in [6], [9, 4]:
        mask = np.int64(np.arange(max(lengths)) < np.array(lengths)[:, None])
        ids = rng.integers(50, size=mask.shape)
        key = value = np.zeros((len(lengths), 2, 0, 16), np.float32)
        for _ in range(3):
            calls.append({"ids": ids, "mask": mask, "past_key": key, "past_value": value})
            logits, key, value = net(calls[-1]).values()
            ids, mask = logits[:, -1:].argmax(2), np.pad(mask, [(0, 0), (1, 0)], constant_values=1)
    # ONNX Runtime's optimiser would round the activations of a QDQ model to 8 bits.
    assert_agree(model, *calls, optimised=False)


def test_only_the_weights_of_a_llama_are_trained():
    net = load_model(llama())
    assert set(net.untrained) == {"cos", "sin"}
    assert len(net.variables) == 10


def unet():
    filters = {"w0": (8, 3, 3, 3), "w1": (8, 8, 3, 3), "w2": (8, 8, 1, 1), "w3": (2, 16, 3, 3)}
    return parse(
        """unet (float[n, 3, h, w] x) => (float[n, 2, h2, w2] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w0, b0)
            skip = LeakyRelu <alpha = 0.1> (a)
            small = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (skip)
            b = Conv <pads = [1, 1, 1, 1]> (small, w1, b1)
            c = Relu (b)
            smooth = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (small)
            d = Add (c, smooth)
            means = GlobalAveragePool (d)
            e = Conv (means, w2, b2)
            gates = Sigmoid (e)
            f = Mul (d, gates)
            large = Resize <mode = "nearest"> (f, "", scales)
            joined = Concat <axis = 1> (skip, large)
            scores = Conv <pads = [1, 1, 1, 1]> (joined, w3, b3)
            y = Softmax <axis = 1> (scores)
        }""",
        **{name: normal(*shape) / 6 for name, shape in filters.items()},
        **{f"b{name[1]}": normal(shape[0]) / 6 for name, shape in filters.items()},
        scales=np.float32([1, 1, 2, 2]),
    )


def images():
    return [{"x": normal(*shape)} for shape in [(1, 3, 16, 16), (2, 3, 24, 20)]]


def test_a_unet_after_the_graph_optimiser(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(unet().SerializeToString(), options)
    model = onnx.load(tmp_path / "fused.onnx")
    assert "FusedConv" in op_types(model)
    assert_agree(model, *images())


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.calls = iter(images())

    def get_next(self):
        return next(self.calls, None)


@pytest.mark.parametrize(("kind", "per_channel"), [("QUInt8", False), ("QInt8", True)])
def test_a_unet_in_qoperator_form(kind, per_channel, tmp_path):
    onnx.save(unet(), tmp_path / "unet.onnx")
    quantization.quantize_static(
        tmp_path / "unet.onnx",
        tmp_path / "quantised.onnx",
        Calibration(),
        quantization.QuantFormat.QOperator,
        per_channel=per_channel,
        # Without VNNI, ONNX Runtime's sums of two products saturate unless the weights have 7 bits.
        reduce_range=True,
        activation_type=quantization.QuantType[kind],
    )
    model = onnx.load(tmp_path / "quantised.onnx")
    written = "Add AveragePool Concat Conv GlobalAveragePool LeakyRelu Mul Sigmoid Softmax"
    assert {f"QLinear{name}" for name in written.split()} <= op_types(model)
    assert_agree(model, *images())
