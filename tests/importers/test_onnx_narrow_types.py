"""Types of few bits, BitCast and packed blocks, against NumPy and the standard's reference."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import ngraph_ir as ng
from ngraph_ir.importers import ModelError, UnsupportedError, load_model

pytestmark = pytest.mark.skipif(
    onnx.defs.onnx_opset_version() < 29, reason="this version of onnx cannot write these models"
)
FLOATS = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float6_e3m2fn float4_e2m1fn"


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def model_of(nodes, dtype=np.float32, **weights):
    """From the vector `x` to `y`."""
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info("x", code(dtype), ["n"])],
        [onnx.ValueInfoProto(name="y")],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 29)])


def node(op, inputs="x", output="y", **attributes):
    return helper.make_node(op, inputs.split(), [output], **attributes)


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    is_nan = np.isnan(expected.astype(np.float64))
    np.testing.assert_array_equal(np.isnan(actual.astype(np.float64)), is_nan)
    assert actual[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.mark.parametrize("saturate", [pytest.param(0, marks=pytest.mark.slow), 1])
@pytest.mark.parametrize("name", FLOATS.split())
def test_every_float16_is_rounded_as_ml_dtypes_does(name, saturate):
    dtype, x = getattr(ml_dtypes, name), np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x if name.startswith("float8") else x[~np.isnan(x)]
    net = load_model(model_of([node("Cast", to=code(dtype), saturate=saturate)], np.float16))
    largest = float(ml_dtypes.finfo(dtype).max) if saturate else np.inf
    with np.errstate(all="ignore"):
        assert_same_bits(net(x=x)["y"], np.clip(x, -largest, largest).astype(dtype))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("up", [1, 2, 2, 0.5]), ("nearest", [1, 1, 2, 0.25]), ("down", [1, 1, 1, 0.25])],
)
def test_powers_of_two(mode, expected):
    net = load_model(model_of([node("Cast", to=TensorProto.FLOAT8E8M0, round_mode=mode)]))
    y = net(x=[1, 1.4, 1.5, 0.3, 0, np.inf])["y"]
    assert y.astype(float).tolist() == [*expected, 2.0**-127, 2.0**127]


def test_a_type_follows_its_tensor_through_other_nodes_in_any_order():
    nodes = [
        node("QuantizeLinear", "x scale moved"),
        node("Squeeze", "zero", "moved"),
        node("Constant", "", "zero", value=numpy_helper.from_array(np.array([1], ml_dtypes.int4))),
    ]
    y = load_model(model_of(nodes, scale=np.array(0.5, np.float32)))(x=[-9, 1, 9])["y"]
    assert (y.dtype, y.astype(int).tolist()) == (ml_dtypes.int4, [-8, 3, 7])


@pytest.mark.parametrize("name", ["int4", "uint2", "float6_e2m3fn", "float8_e4m3fn"])
def test_packed_weights_are_read_from_a_file_and_not_trained(name, tmp_path):
    weights = np.array([1, 3, 2], getattr(ml_dtypes, name))
    nodes = [node("DequantizeLinear", "w scale", "floats"), node("Mul", "x floats")]
    model = model_of(nodes, w=weights, scale=np.array(0.5, np.float32))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    net = load_model(tmp_path / "m.onnx")
    assert net(x=[2, 2, 2])["y"].tolist() == [1, 3, 2]
    assert not net.variables


def test_a_branch_may_read_a_narrow_weight_but_not_give_one():
    def branching(body):
        branch = helper.make_graph([body], "b", [], [onnx.ValueInfoProto(name="z")])
        nodes = [node("If", then_branch=branch, else_branch=branch)]
        weights = {"w": np.array([-3], ml_dtypes.int4), "scale": np.array(2, np.float32)}
        return load_model(model_of(nodes, bool, **weights), inputs={"x": (1,)})

    assert branching(node("DequantizeLinear", "w scale", "z"))(x=[True])["y"].tolist() == [-6]
    with pytest.raises(UnsupportedError, match="If on int4"):
        branching(node("Identity", "w", "z"))(x=[True])


def test_an_input_must_fit_its_narrow_type():
    net = load_model(model_of([node("Cast", to=TensorProto.FLOAT)], ml_dtypes.int4))
    assert net(x=np.array([-8, 7], ml_dtypes.int4))["y"].tolist() == [-8, 7]
    assert net(x=[-8, 7])["y"].tolist() == [-8, 7]
    with pytest.raises(ModelError, match="values that int4 cannot hold"):
        net(x=[8])


def test_arithmetic_on_a_narrow_type_is_refused():
    with pytest.raises(UnsupportedError, match="Add on uint4"):
        load_model(model_of([node("Add", "x x")], ml_dtypes.uint4))(x=[9])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_bit_cast(dtype):
    kind, signed = ml_dtypes.finfo(dtype), np.dtype(f"i{np.dtype(dtype).itemsize}")
    powers = np.ldexp(1.0, np.arange(kind.minexp - kind.nmant, kind.maxexp))
    edges = np.array([*powers, 0, -0.0, np.inf, -np.inf], dtype).view(signed)
    drawn = np.random.default_rng(0).integers(-(2**63), 2**63, 999).astype(signed)
    bits = np.concatenate([drawn, edges, edges - 1])
    floats = bits.view(dtype)
    with np.errstate(invalid="ignore"):
        to_floats = load_model(model_of([node("BitCast", to=code(dtype))], signed))
        assert_same_bits(to_floats(x=bits)["y"], floats)
        is_number = ~np.isnan(floats)
    to_bits = load_model(model_of([node("BitCast", to=code(signed))], dtype))
    assert_same_bits(to_bits(x=floats[is_number])["y"], bits[is_number])
    with pytest.raises(ng.GraphError, match="the bits of a NaN"):
        to_bits(x=floats)


BYTES_OF_256 = {
    **{"q4_0": 144, "q4_1": 160, "q5_0": 176, "q5_1": 192, "q8_0": 272, "q8_1": 288},
    **{"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292},
    **{"iq4_nl": 144, "iq4_xs": 136, "mxfp4": 136},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BYTES_OF_256)
def test_packed_blocks(name):
    x = np.random.default_rng(0).integers(256, size=6 * BYTES_OF_256[name], dtype=np.uint8)
    options = {"format": f"gguf:{name}", "shape": [3, 512], "output_dtype": TensorProto.FLOAT}
    model = model_of([node("DequantizePacked", **options)], np.uint8)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_array_equal(load_model(model)(x=x)["y"], expected, strict=True)
