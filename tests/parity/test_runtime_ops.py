"""ONNX Runtime's fused and quantised ops against its own kernels."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_runtime import assert_agree, one_node
from runtime_ops import check, codes, model_of, normal, rng, seeded  # noqa: F401

SIZES = [(2, 5), (3, 7)]
BYTES = [np.uint8, np.int8]


def sequences(*names, width=8):
    return [{name: normal(n, s, width) for name in names} for n, s in SIZES]


@pytest.mark.parametrize(
    ("op", "order", "options"),
    [
        ("Gelu", "x", {}),
        ("BiasGelu", "x b", {}),
        ("FastGelu", "x", {}),
        ("FastGelu", "x b", {}),
        ("QuickGelu", "x", {}),
        ("QuickGelu", "x", {"alpha": 1.0}),
    ],
)
def test_gelus(op, order, options):
    check(op, order, sequences("x"), {"b": normal(8)}, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("op", "vectors"),
    [
        ("SkipLayerNormalization", "gamma"),
        ("SkipLayerNormalization", "gamma beta bias"),
        ("SkipSimplifiedLayerNormalization", "gamma"),
        ("SkipSimplifiedLayerNormalization", "gamma bias"),
    ],
)
def test_skip_norms(op, vectors, dtype):
    calls = [{"x": dtype(normal(n, s, 8)), "skip": dtype(normal(s, 8))} for n, s in SIZES]
    stored = {name: dtype(normal(8)) for name in vectors.split()}
    atol = 1e-5 if dtype == np.float32 else 4e-3
    check(op, f"x skip {vectors}", calls, stored, "y mean inverse total", atol, epsilon=0.01)


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_normalization(axis):
    calls = [{"x": normal(n, 3, 8)} for n, _ in SIZES]
    inputs = {"x": (calls[0]["x"], ["n", 3, 8]), "scale": normal(*(3, 8)[axis == -1 :])}
    op = "SimplifiedLayerNormalization"
    assert_agree(one_node(op, inputs, ["y", "inverse"], stored=["scale"], axis=axis), *calls)


def token_calls(names):
    def call(n, s):
        arrays = {
            "ids": rng.integers(11, size=(n, s)),
            "kinds": rng.integers(2, size=(n, s)),
            "mask": np.arange(s) < rng.integers(1, s, (n, 1)),
            "at": rng.integers(9, size=(1, s)),
        }
        return {name: np.int32(arrays[name]) for name in names.split()}

    return [call(*each) for each in SIZES]


EMBEDDINGS = {"words": (11, 8), "places": (9, 8), "segments": (2, 8), "gamma": (8,), "beta": (8,)}


@pytest.mark.parametrize("fed", ["ids", "ids kinds mask", "ids mask at"])
def test_embed_layer_normalization(fed):
    stored = {name: normal(*shape) for name, shape in EMBEDDINGS.items()}
    if "kinds" not in fed:
        del stored["segments"]
    order = "ids kinds words places segments gamma beta mask at"
    check("EmbedLayerNormalization", order, token_calls(fed), stored, "y counts total")


def test_quantised_embed_layer_normalization():
    stored = {name: codes(np.uint8, *shape) for name, shape in EMBEDDINGS.items()}
    scales = {f"{name}_scale": np.float32(rng.uniform(0.01, 0.02)) for name in EMBEDDINGS}
    zeros = {f"{name}_zero": codes(np.uint8) for name in EMBEDDINGS}
    order = " ".join(["ids kinds", *EMBEDDINGS, "mask", *scales, *zeros])
    calls = token_calls("ids kinds mask")
    check("QEmbedLayerNormalization", order, calls, stored | scales | zeros, "y counts")


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, None) for name in ("Relu", "Tanh", "Sigmoid", "HardSwish")),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_fused_conv(activation, parameters):
    calls = [{"x": normal(n, 4, s, 6), "z": normal(n, 2, s, 3)} for n, s in SIZES]
    options = {"activation_params": parameters} if parameters else {}
    options |= {"activation": activation, "group": 2, "pads": [1] * 4, "strides": [1, 2]}
    check("FusedConv", "x w b z", calls, {"w": normal(2, 2, 3, 3), "b": normal(2)}, **options)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, "") for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")),
        *((name, "alpha") for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        *((name, "alpha beta") for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")),
        ("Selu", "alpha gamma"),
    ],
)
def test_fused_gemm(activation, parameters):
    calls = [{"x": normal(n, 4)} for n, _ in SIZES]
    options = {f"activation_{name}": rng.uniform(0.2, 0.9) for name in parameters.split()}
    options |= {"activation": activation, "transB": 1, "alpha": 0.5, "beta": 2.0}
    check("FusedGemm", "x w b", calls, {"w": normal(5, 4), "b": normal(5)}, **options)


@pytest.mark.parametrize(
    "flags", ["", "transA", "transB transBatchA", "transA transBatchA transB transBatchB"]
)
def test_fused_matmul(flags):
    options = dict.fromkeys(flags.split(), 1)

    def stored_as(x, side):
        x = x.swapaxes(-1, -2) if f"trans{side}" in options else x
        return np.ascontiguousarray(np.moveaxis(x, -2, 0) if f"transBatch{side}" in options else x)

    calls = [
        {"a": stored_as(normal(n, 2, s, 4), "A"), "b": stored_as(normal(n, 2, 4, 6), "B")}
        for n, s in SIZES
    ]
    check("FusedMatMul", "a b", calls, alpha=0.25, **options)
    if "Batch" not in flags:
        check("TransposeMatMul", "a b", calls, alpha=0.25, **options)


def parameters(dtype, *names, scale=0.05):
    """A scale `xs` and a zero point `xz` for each name `x`."""
    scales = {f"{name}s": np.float32(scale * rng.uniform(0.7, 1.3)) for name in names}
    return scales | {f"{name}z": codes(dtype) // 2 for name in names}


def byte_calls(dtype, *names):
    return [{name: codes(dtype, n, 4, s, 6) for name in names} for n, s in SIZES]


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_quantised_arithmetic(op, dtype):
    stored = parameters(dtype, "a", "b") | parameters(dtype, "y", scale=0.2)
    stored["b"] = codes(dtype, 4, 1, 6)
    check(op, "a as az b bs bz ys yz", byte_calls(dtype, "a"), stored)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("op", "scale", "options"),
    [
        ("QLinearSigmoid", 0.005, {}),
        ("QLinearLeakyRelu", 0.05, {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", 0.05, {}),
        ("QLinearGlobalAveragePool", 0.05, {"channels_last": 1}),
        ("QLinearAveragePool", 0.05, {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("QLinearAveragePool", 0.05, {"kernel_shape": [3, 3], "pads": [1] * 4, "channels_last": 1}),
        (
            "QLinearAveragePool",
            0.05,
            {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1},
        ),
    ],
)
def test_quantised_ops_of_one_operand(op, scale, options, dtype):
    stored = parameters(dtype, "x") | parameters(dtype, "y", scale=scale)
    check(op, "x xs xz ys yz", byte_calls(dtype, "x"), stored, **options)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(("opset", "axis"), [(13, -1), (13, 1), (11, 1)])
def test_quantised_softmax(opset, axis, dtype):
    stored = parameters(dtype, "x") | {"ys": np.float32(1 / 256), "yz": dtype(np.iinfo(dtype).min)}
    check("QLinearSoftmax", "x xs xz ys yz", byte_calls(dtype, "x"), stored, opset=opset, axis=axis)


@pytest.mark.parametrize("dtype", BYTES)
def test_quantised_concat_and_where(dtype):
    calls, stored = byte_calls(dtype, "a", "b"), parameters(dtype, "a", "b", "y")
    check("QLinearConcat", "ys yz a as az b bs bz", calls, stored, axis=2)
    check("QLinearWhere", "c a as az b bs bz ys yz", calls, stored | {"c": normal(6) > 0})


def test_convolution_and_pooling_with_channels_last():
    stored = parameters(np.uint8, "x", "w") | parameters(np.uint8, "y", scale=2)
    stored |= {"w": codes(np.uint8, 5, 6, 2, 2), "b": np.int32(normal(5) * 999)}
    calls = byte_calls(np.uint8, "x")
    check("QLinearConv", "x xs xz w ws wz ys yz b", calls, stored, channels_last=1, pads=[1] * 4)
    check("NhwcMaxPool", "x", calls, kernel_shape=[2, 3], strides=[2, 1], pads=[1] * 4)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4])
def test_quantising_in_its_own_domain(dtype):
    stored = {
        "s": np.float32(rng.uniform(0.05, 0.2, 8)),
        "z": rng.integers(8, size=8).astype(dtype),
    }
    calls = sequences("x")
    model = model_of("QuantizeLinear", "x s z", calls, stored, "codes", axis=2)
    back = onnx.helper.make_node("DequantizeLinear", ["codes", "s", "z"], ["y"], axis=2)
    back.domain, model.graph.output[0].name = "com.microsoft", "y"
    model.graph.node.append(back)
    assert_agree(model, *calls)


def weights(dtype, columns):
    # Without VNNI, ONNX Runtime's sums of two products saturate unless one operand has 7 bits.
    return {
        "b": codes(dtype, 8, 6) // 2,
        "bs": np.float32(rng.uniform(0.01, 0.02, columns)),
        "bz": codes(dtype, *columns) // 4,
    }


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("columns", [(), (6,)])
def test_products_that_give_floats(columns, dtype):
    stored = weights(dtype, columns) | parameters(np.uint8, "a") | {"bias": normal(6)}
    check("DynamicQuantizeMatMul", "x b bs bz bias", sequences("x"), stored)
    check("DynamicQuantizeMatMul", "x b bs", [{"x": np.zeros((2, 8), np.float32)}], stored)
    calls = [{"a": codes(np.uint8, n, s, 8)} for n, s in SIZES]
    check("MatMulIntegerToFloat", "a b as bs az bz bias", calls, stored)
    check("MatMulIntegerToFloat", "a b as bs", calls, stored)


@pytest.mark.parametrize("result", ["", "ys yz"])
@pytest.mark.parametrize(("columns", "flip"), [((), 0), ((6,), 1)])
def test_quantised_gemm(columns, flip, result):
    stored = (
        weights(np.int8, columns) | parameters(np.uint8, "a") | parameters(np.uint8, "y", scale=0.2)
    )
    stored |= {"b": stored["b"].T if flip else stored["b"], "c": np.int32(normal(6) * 999)}
    calls = [{"a": codes(np.uint8, *((8, s) if flip else (s, 8)))} for _, s in SIZES]
    check(
        "QGemm", f"a as az b bs bz c {result}", calls, stored, alpha=0.5, transA=flip, transB=flip
    )


@pytest.mark.parametrize(
    ("bits", "depth", "extras"),
    [
        *((bits, 48, extras) for bits in (2, 4, 8) for extras in ("", "zeros bias")),
        (4, 40, "zeros"),
        (4, 48, "float_zeros"),
        (4, 48, "groups"),
    ],
)
def test_matmul_n_bits(bits, depth, extras):
    optional = {
        "zeros": codes(np.uint8, 6, -(-3 * bits // 8)),
        "float_zeros": normal(6, 3) + 8,
        "groups": np.int32(rng.permutation(48) // 16),
        "bias": normal(6),
    }
    stored = {name.removeprefix("float_"): optional[name] for name in extras.split()}
    stored |= {"w": codes(np.uint8, 6, 3, 2 * bits), "scales": normal(6, 3) / 2**bits}
    calls, order = sequences("x", width=depth), "x w scales zeros groups bias"
    check("MatMulNBits", order, calls, stored, K=depth, N=6, bits=bits, block_size=16)


@pytest.mark.parametrize("kind", [0, 1])
def test_matmul_bnb4(kind):
    stored = {"w": codes(np.uint8, 38), "scales": normal(5)}
    calls = sequences("x", width=15)
    check("MatMulBnb4", "x w scales", calls, stored, K=15, N=5, block_size=16, quant_type=kind)


@pytest.mark.parametrize(("direction", "columns"), [("forward", ()), ("bidirectional", (12,))])
def test_quantised_lstm(direction, columns):
    count = 1 + (direction == "bidirectional")
    stored = {"w": codes(np.int8, count, 8, 12) // 2, "r": codes(np.int8, count, 3, 12) // 2}
    for name in "wr":
        stored[f"{name}s"] = np.float32(rng.uniform(0.005, 0.02, (count, *columns)))
        stored[f"{name}z"] = np.zeros((count, *columns), np.int8)
    stored["b"] = normal(count, 24)
    order, options = "x w r b _ __ ___ ____ ws wz rs rz", {"direction": direction, "hidden_size": 3}
    check("DynamicQuantizeLSTM", order, sequences("x"), stored, "y h c", **options)


def index_calls(size):
    return [{"at": rng.integers(-size, size, (n, s))} for n, s in SIZES]


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gathering_packed_bytes(bits, has_zeros):
    stored = {"data": codes(np.uint8, 7, 48 * bits // 8), "scales": normal(7, 3)}
    if has_zeros:
        stored["zeros"] = codes(np.uint8, 7, -(-3 * bits // 8))
    order = "data at scales zeros"
    check("GatherBlockQuantized", order, index_calls(7), stored, bits=bits, block_size=16)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("along", "across"), [(0, 2), (1, 1), (2, 1), (1, -1)])
def test_gathering_4_bit_tensors(along, across, dtype):
    shape, blocks = [3, 20, 35], [3, 20, 35]
    blocks[across] = -(-shape[across] // 16)
    stored = {"data": codes(np.uint8, *shape).astype(dtype), "scales": normal(*blocks)}
    if along:
        stored["zeros"] = codes(np.uint8, *blocks).astype(dtype)
    calls = index_calls(shape[along])
    calls[0]["at"][0, :2] = shape[along], -99
    options = {"gather_axis": along, "quantize_axis": across, "block_size": 16}
    check("GatherBlockQuantized", "data at scales zeros", calls, stored, **options)


@pytest.mark.parametrize("to", ["INT4", "UINT4", "FLOAT8E4M3FN", "FLOAT8E5M2FNUZ"])
def test_casts_through_a_narrow_type(to):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (float[n] y) {{
            narrow = Cast <to = {getattr(onnx.TensorProto, to)}> (x)
            y = Cast <to = 1> (narrow) }}"""
    )
    assert_agree(model, {"x": normal(500) * 9}, {"x": np.arange(-40, 40, dtype=np.float32) / 4})
