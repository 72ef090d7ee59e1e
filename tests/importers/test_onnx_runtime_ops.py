"""ONNX Runtime's own ops against NumPy. `tests/parity` compares them with its kernels."""

import math

import numpy as np
import onnx
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import UnsupportedError, load_model

from .onnx_models import normal, parse


def load(text, **weights):
    model = parse(text, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return load_model(model)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def attend(q, k, v, visible=True):
    """On `[..., tokens, width]`."""
    weights = np.exp(q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])) * visible
    return weights / weights.sum(-1, keepdims=True) @ v


def test_a_fused_convolution():
    net = load(
        """fused (float[1, 1, 1, 3] x) => (float[1, 1, 1, 2] y) {
            y = com.microsoft.FusedConv <activation = "Relu", kernel_shape = [1, 2]> (x, w, b)
        }""",
        w=np.ones((1, 1, 1, 2), np.float32),
        b=np.float32([1]),
    )
    assert net(x=[[[[1, 2, -4]]]])["y"].ravel().tolist() == [4, 0]
    assert set(net.variables) == {"w", "b"}


def grouped(attributes=""):
    return load(
        f"""g (float[n, s, 16] qkv, float[n, 1, p, 4] past_k, float[n, 1, p, 4] past_v,
                int32[n] last, int32 total)
            => (float[n, s, 8] y, float[n, 1, r, 4] k, float[n, 1, r, 4] v) {{
            y, k, v = com.microsoft.GroupQueryAttention
                <num_heads = 2, kv_num_heads = 1 {attributes}>
                (qkv, , , past_k, past_v, last, total, , , , , , , , gain, gain)
        }}""",
        gain=normal(4),
    )


def step(net, qkv, keys, values, total):
    last = np.full(len(qkv), total - 1)
    return net(qkv=qkv, past_k=keys, past_v=values, last=last, total=total).values()


def test_a_sequence_in_pieces_attends_as_a_whole_does():
    net, qkv = grouped(), normal(2, 6, 16)
    heads = qkv.reshape(2, 6, 4, 4).swapaxes(1, 2)
    normed = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 1e-6) * normal(4)
    whole = attend(normed[:, :2], normed[:, 2:3], heads[:, 3:], np.tri(6))
    expected = whole.swapaxes(1, 2).reshape(2, 6, 8)
    for reserved in 0, 9:
        # What a buffer holds beyond its tokens has no effect.
        keys = values = np.full((2, 1, reserved, 4), np.nan, np.float32)
        for start, stop in (0, 3), (3, 4), (4, 6):
            y, keys, values = step(net, qkv[:, start:stop], keys, values, stop)
            assert_close(y, expected[:, start:stop])
            assert keys.shape[2] == max(stop, reserved)
    with pytest.raises(ng.GraphError, match="past_key is too short"):
        step(net, qkv[:, :1], keys, values, 11)


def test_an_attribute_that_is_not_implemented_is_refused():
    past = normal(1, 1, 0, 4)
    with pytest.raises(UnsupportedError, match="k_quant_type='PER_TENSOR'"):
        step(grouped(', k_quant_type = "PER_TENSOR"'), normal(1, 2, 16), past, past, 2)


def test_packed_queries_keys_and_values():
    net = load(
        """g (float[n, s, 2, 3, 4] qkv) => (float[n, s, 8] y) {
            y = com.microsoft.MultiHeadAttention <num_heads = 2> (qkv)
        }"""
    )
    qkv = normal(2, 5, 2, 3, 4)
    expected = attend(*qkv.transpose(3, 0, 2, 1, 4)).swapaxes(1, 2).reshape(2, 5, 8)
    assert_close(net(qkv=qkv)["y"], expected)


def test_4_bit_weights_have_a_gradient_for_their_input():
    codes, scales = np.random.default_rng(0).integers(16, size=(3, 2, 16)), normal(3, 2)
    net = load(
        """g (float[n, 32] x) => (float[n, 3] y) {
            y = com.microsoft.MatMulNBits <K = 32, N = 3, block_size = 16> (x, w, scales)
        }""",
        w=np.uint8(codes[..., ::2] + 16 * codes[..., 1::2]),
        scales=scales,
    )
    weights, x = ((codes - 8) * scales[..., None]).reshape(3, 32), net.inputs["x"]
    y = net.outputs["y"]
    run = net.transformer.computation([y, ng.deriv(ng.sum(y, y.axes), x)], x)
    product, gradient = run(normal(2, 32))
    assert_close(product, normal(2, 32) @ weights.T)
    assert_close(gradient, [weights.sum(0)] * 2)
    assert not net.variables


def test_the_ops_of_diffusion_models():
    """ONNX Runtime has no CPU kernels for them."""
    filters, gamma, beta, bias = normal(4, 1, 1, 3), normal(4), normal(4, seed=1), normal(4, seed=2)
    net = load(
        """g (float[n, h, w, 3] x, float[n, 4] skip) => (float[n, h, w, 2] y) {
            a = com.microsoft.NhwcConv (x, filters)
            b, sum = com.microsoft.SkipGroupNorm <groups = 2, activation = 1>
                (a, gamma, beta, skip, bias)
            c = com.microsoft.BiasAdd (b, bias, sum)
            y = com.microsoft.BiasSplitGelu (c, beta)
        }""",
        **{"filters": filters, "gamma": gamma, "beta": beta, "bias": bias},
    )
    x, skip = normal(2, 3, 5, 3), normal(2, 4)
    total = x @ filters[:, 0, 0].T + skip[:, None, None] + bias
    groups = total.reshape(2, 15, 2, 2)
    centred = groups - groups.mean((1, 3), keepdims=True)
    standard = centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    normed = standard.reshape(total.shape) * gamma + beta
    values, gates = np.split(normed / (1 + np.exp(-normed)) + bias + total + beta, 2, -1)
    expected = values * gates * (1 + np.vectorize(math.erf)(gates / math.sqrt(2))) / 2
    assert_close(net(x=x, skip=skip)["y"], expected)


def test_4_bit_tensors_on_any_version_of_the_onnx_package():
    model = parse(
        """g (int64[n] at) => (float[n, 2] y) {
            y = com.microsoft.GatherBlockQuantized <block_size = 16> (table, at, scales)
        }""",
        scales=np.float32([[1], [2]]),
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    model.graph.initializer.add(
        name="table", data_type=onnx.TensorProto.INT4, dims=[2, 2], raw_data=b"\xf1\x78"
    )
    assert load_model(model)(at=[1, 0, 2])["y"].tolist() == [[-16, 14], [1, -1], [0, 0]]
