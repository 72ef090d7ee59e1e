"""Quantised ONNX weights stay as narrow as they are stored, and agree with their definitions."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ngraph_ir.importers import load_model
from ngraph_ir.transformers.loops.instructions import Product
from ngraph_ir.transformers.loops.statements import Kind

K, N, BLOCK = 160, 72, 32
rng = np.random.default_rng(0)
X = rng.normal(size=(5, K)).astype(np.float32)


def model_of(nodes, **weights):
    stored = [
        x if isinstance(x, TensorProto) else numpy_helper.from_array(x, name)
        for name, x in weights.items()
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", K])
    graph = helper.make_graph(nodes, "g", [x], [onnx.ValueInfoProto(name="y")], stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def checked(model, expected, most_bytes):
    """Gives the product's kernel."""
    net = load_model(model)
    np.testing.assert_allclose(net(x=X)["y"], expected, atol=1e-5 * abs(expected).max())
    plan = net.computation({"x": X})._program().plan
    assert sum(each.nbytes for each in plan.constants) <= most_bytes * K * N
    assert net.computation({"x": X}).stats.arena_bytes < K * N / 2
    (kernel,) = [each.kernel for each in plan.launches() if each.kernel.kind is Kind.CONTRACT]
    return kernel


def packed(codes):
    codes = np.pad(codes, [(0, 0), (0, codes.shape[1] % 2)]).astype(np.uint8) & 15
    return codes[:, 0::2] | codes[:, 1::2] << 4


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_matmul_n_bits(bits, has_zeros):
    codes, scales = rng.integers(2**bits, size=(N, K)), rng.uniform(1, 2, (N, K // BLOCK))
    zeros = rng.integers(2**bits, size=scales.shape) if has_zeros else 2 ** (bits - 1) + 0 * scales
    store = packed if bits == 4 else np.uint8
    weights = {"w": store(codes).reshape(N, K // BLOCK, -1), "s": scales.astype(np.float32).ravel()}
    weights |= {"z": store(zeros).ravel()} if has_zeros else {}
    sizes = {"K": K, "N": N, "bits": bits, "block_size": BLOCK}
    node = helper.make_node("MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", **sizes)
    values = (codes - zeros.repeat(BLOCK, 1)) * scales.repeat(BLOCK, 1)
    checked(model_of([node], **weights), X @ values.T, bits / 8 + 0.3)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
def test_blocks_of_the_standard_in_four_bits(kind, has_zeros):
    lowest = -8 * (kind == TensorProto.INT4)
    codes, scales = rng.integers(16, size=(K, N)) + lowest, rng.uniform(1, 2, (K // BLOCK, N))
    zeros = (rng.integers(16, size=scales.shape) + lowest) * has_zeros

    def narrow(name, x):
        return helper.make_tensor(name, kind, x.shape, packed(x).tobytes(), raw=True)

    weights = {"w": narrow("w", codes), "s": scales.astype(np.float32)}
    weights |= {"z": narrow("z", zeros)} if has_zeros else {}
    nodes = [
        helper.make_node("DequantizeLinear", list(weights), ["wide"], axis=0, block_size=BLOCK),
        helper.make_node("MatMul", ["x", "wide"], ["y"]),
    ]
    values = (codes - zeros.repeat(BLOCK, 0)) * scales.repeat(BLOCK, 0)
    checked(model_of(nodes, **weights), X @ values, 0.8)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantised_activations_meet_their_weights_as_integers(dtype):
    codes, scales = rng.integers(-128, 128, (K, N)), rng.uniform(1, 2, N).astype(np.float32)
    step, zero = np.float32(1 / 16), dtype(100)
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "step", "zero"], ["codes"]),
        helper.make_node("DequantizeLinear", ["codes", "step", "zero"], ["rounded"]),
        helper.make_node("DequantizeLinear", ["w", "s", "z"], ["wide"], axis=1),
        helper.make_node("MatMul", ["rounded", "wide"], ["y"]),
    ]
    weights = {"w": codes.astype(np.int8), "s": scales, "z": np.zeros(N, np.int8)}
    limits = np.iinfo(dtype)
    rounded = ((X / step).round() + 100).clip(limits.min, limits.max) - 100
    model = model_of(nodes, step=step, zero=zero, **weights)
    kernel = checked(model, rounded * step @ (codes * scales.astype(np.float64)), 1.1)
    assert kernel.find(Product)[1].dtype == np.int32
