"""`ngraph-ir inspect`: whether a file can run, and how many parameters it has."""

import numpy as np
import onnx
import pytest

from ngraph_ir.importers import load_model

from .caffe2.support import given, net, op
from .onnx_models import attention, by_rate, normal, parse, resnet
from .tensorflow import text as tf

ODD = 'DepthToSpace <blocksize = 1, mode = "ODD">'
X = np.ones((1, 4, 2, 2), np.float32)


def onnx_body(body, inputs="float[n, 4, h, w] x", after="", **weights):
    return parse(f"g ({inputs}) => (float y) {{ {body} }} {after}", **weights)


def branches(condition, inputs="float[n, 4, h, w] x"):
    sides = f"then_branch = a () => (float p) {{ p = Neg (x) }}, else_branch = b () => (float q) {{ q = {ODD} (x) }}"  # noqa: E501
    return onnx_body(f"{condition} y = If (c) <{sides}>", inputs)


# Each with the nodes at fault, a word of the cause, and a call that shows that it cannot run.
UNSUPPORTED = {
    "an attribute's value, twice in a row": (
        onnx_body(f"a = {ODD} (x) b = Relu (a) y = {ODD} (b)"),
        ["a", "y"],
        "mode='ODD'",
        {"x": X},
    ),
    "an attribute's value after an unknown op": (
        onnx_body(f"a = Warp (x) y = {ODD} (a)"),
        ["a", "y"],
        "mode='ODD'",
        {"x": X},
    ),
    "after a node that needs exact lengths": (
        onnx_body(
            f"s = Shape (x) f = Cast <to = 1> (s) r = Resize (x, z, f) y = {ODD} (r)",
            z=X[0, 0, 0, :0],
        ),
        ["y"],
        "mode='ODD'",
        {"x": X},
    ),
    "with an input of any shape": (
        onnx_body(f"y = {ODD} (x)", "float[] x"),
        ["y"],
        "ODD",
        {"x": X},
    ),
    "a type": (onnx_body("y = Cast <to = 14> (x)"), ["y"], "complex64", {"x": X}),
    "an input's type": (
        onnx_body("y = Identity (x)", "complex64[2] x"),
        ["x"],
        "complex64",
        {"x": np.ones(2, np.complex64)},
    ),
    "in a branch that a flag chooses": (
        branches("c = Identity (flag)", "float[n, 4, h, w] x, bool flag"),
        ["q"],
        "ODD",
        {"x": X, "flag": False},
    ),
    "in a branch that the data chooses": (
        branches("m = ReduceMax <keepdims = 0> (x) c = IsNaN (m)"),
        ["q"],
        "ODD",
        {"x": X},
    ),
    "in a function": (
        onnx_body(
            "y = local.Odd (x)",
            after=f'<domain: "local", opset_import: ["": 18]> Odd (a) => (b) {{ b = {ODD} (a) }}',
        ),
        ["y/0/b"],
        "ODD",
        {"x": X},
    ),
    "TensorFlow": (
        tf.graph(
            tf.placeholder("x", -1, 4, -1, -1),
            *(
                tf.node(name, "DepthToSpace", source, block_size="i: 2", data_format='s: "ODD"')
                for name, source in (("a", "x"), ("b", "a"))
            ),
        ),
        ["a", "b"],
        "ODD",
        {"x": X},
    ),
    "Caffe2": (
        net(*(op("MaxPool", a, b, kernel=1, legacy_pad=9) for a, b in ("xa", "ab")), inputs="x"),
        ["a", "b"],
        "legacy_pad=9",
        {"x": X},
    ),
}


@pytest.mark.parametrize("kind", UNSUPPORTED)
def test_each_unsupported_node_is_named_with_its_cause(cli, kind):
    model, nodes, cause, feed = UNSUPPORTED[kind]
    with pytest.raises(ValueError):
        load_model(model)(feed)
    report = cli.json(model, "inspect")
    assert report["runs"] is False and cause in " ".join(report["unsupported"])
    assert sorted(name for each in report["unsupported"].values() for name in each) == nodes
    assert "unsupported:\n" in cli(model, "inspect")


def test_a_node_is_not_blamed_for_what_was_guessed_of_its_input(cli):
    model = onnx_body("a = Warp (x) b = MatMul (a, w) y = Gather (w, b)", w=normal(9, 9))
    report = cli.json(model, "inspect")
    assert (report["unsupported"], report["faults"]) == ({"Warp": ["a"]}, [])


@pytest.mark.parametrize(
    ("model", "nodes", "cause"),
    [
        (onnx_body("y = Gather <axis = 1> (x, i)", i=[7]), ["y"], "index 7 is out of range"),
        (onnx_body("a = Add (x, u) y = Add (a, v)"), ["a", "y"], "is missing"),
        (
            onnx_body(
                "a = MatMul (x, w) b = MatMul (w, x) y = Add (a, b)",
                "float[3, 3] x",
                w=normal(2, 2),
            ),
            ["a", "b"],
            "matrix product",
        ),
    ],
    ids=["an index", "missing tensors", "lengths"],
)
def test_a_file_that_contradicts_itself_is_an_error(cli, model, nodes, cause):
    report = cli.json(model, "inspect", status=1)
    assert report["runs"] is False and sorted(x["node"] for x in report["faults"]) == nodes
    assert all(cause in fault["cause"] for fault in report["faults"])
    printed = cli(model, "inspect", status=1)
    assert "cannot run:" in printed and "unsupported" not in printed


def test_missing_external_weights_are_an_error(cli, tmp_path):
    onnx.save(resnet(), "r.onnx", save_as_external_data=True, location="gone.bin")
    (tmp_path / "gone.bin").unlink()
    assert not cli("r.onnx", "inspect", status=1) and "'gone.bin', is missing" in cli.err


@pytest.mark.parametrize(
    ("model", "note"),
    [
        (onnx_body("y = Neg (x)", "float[] x"), "no shape for the input 'x'"),
        (
            onnx_body(
                "a = MatMul (x, u) b = MatMul (x, v) y = Add (a, b)", u=X[0, 0], v=X[0, :, 0]
            ),
            "(MatMul)",
        ),
        (
            onnx_body(
                """y = Loop (k, "", x) <body = b (int64 i, bool c, float a) => (bool d, float e) {
                    d = Identity (c) f = Gather <axis = 1> (a, j) e = Add (a, f) }>""",
                "float[n, 3] x, int64 k",
                j=[9],
            ),
            "node 'f' (Gather): index 9",
        ),
        (onnx_body("y = Gather (w, i)", "int64[2, k] i", w=X[:0]), "(Gather)"),
    ],
    ids=["no shape", "no lengths", "an index in a loop", "an empty table"],
)
def test_it_says_when_it_could_not_tell(cli, model, note):
    verdict = cli(model, "inspect").partition("unsupported: ")[2]
    assert verdict.startswith("could not tell") and note in verdict


@pytest.mark.slow
def test_a_model_that_runs_has_the_shapes_that_were_checked(cli):
    report = cli.json(attention(), "inspect")
    assert report["runs"] and not report["unsupported"]
    load_model(attention())(ids=np.ones(report["checked_shapes"]["ids"], np.int64))
    assert "such as 'q'" in cli.json(by_rate(), "inspect")["note"]


def product(body, opset=21, **weights):
    """Of a 32 by 6 matrix, plus a bias."""
    text = f"g (float[n, 32] x) => (float[n, 6] y) {{ {body} y = Add (p, bias) }}"
    model = parse(text, opset, bias=normal(6), **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def with_4_bit_codes(model):
    """Older versions of onnx cannot take them from an array of that type."""
    codes = onnx.helper.make_tensor("q", onnx.TensorProto.INT4, CODES.shape, CODES.ravel().tolist())
    model.graph.initializer.append(codes)
    return model


CODES = (np.arange(192).reshape(32, 6) % 7).astype(np.int8)
SCALES, ZEROS = 1 + normal(6) / 9, np.int8([1, 2, 3, 1, 2, 3])
PACKED = np.arange(96, dtype=np.uint8).reshape(6, 1, 16)
QUANTIZED = {
    "QDQ": product("w = DequantizeLinear (q, s, z) p = MatMul (x, w)", q=CODES, s=SCALES, z=ZEROS),
    "QDQ in 16 bits": product(
        "w = DequantizeLinear (q, s) p = MatMul (x, w)", q=np.int16(CODES), s=SCALES
    ),
    "QDQ in 4 bits": with_4_bit_codes(
        product("w = DequantizeLinear (q, s) p = MatMul (x, w)", s=SCALES)
    ),
    "QLinear": product(
        """a = QuantizeLinear (x, one, zero) b = QLinearMatMul (a, one, zero, q, s, z, one, zero)
        p = DequantizeLinear (b, one, zero)""",
        **{"q": CODES, "s": SCALES, "z": ZEROS, "one": np.float32(1), "zero": np.int8(0)},
    ),
    "ConvInteger": product(
        """a, step, zero = DynamicQuantizeLinear (x) line = Unsqueeze (a, one)
        b = ConvInteger (line, q, zero) c = Cast <to = 1> (b) d = Flatten (c) p = Mul (d, step)""",
        **{"q": CODES.reshape(6, 1, 32), "one": [1]},
    ),
    "MatMulInteger": product(
        """a, step, zero = DynamicQuantizeLinear (x) b = MatMulInteger (a, q, zero, z)
        c = Cast <to = 1> (b) steps = Mul (step, s) p = Mul (c, steps)""",
        **{"q": CODES, "s": SCALES, "z": ZEROS},
    ),
    "MatMulNBits": product(
        "p = com.microsoft.MatMulNBits <K = 32, N = 6, block_size = 32> (x, q, s, z)",
        **{"q": PACKED, "s": SCALES, "z": np.uint8(ZEROS)},
    ),
    "plain ops": product(
        "c = Cast <to = 1> (q) w = Mul (c, s) p = MatMul (x, w)", q=CODES, s=SCALES
    ),
}


@pytest.mark.parametrize("kind", QUANTIZED)
def test_a_quantised_model_has_the_parameters_of_its_float_form(cli, kind):
    report = cli.json(QUANTIZED[kind], "inspect")
    assert (report["parameter_count"], report["runs"]) == (32 * 6 + 6, True)
    assert [(name, x["values"]) for name, x in report["quantized"].items()] == [("q", 192)]
    variables = load_model(QUANTIZED[kind]).variables
    assert report["parameters"].keys() == variables.keys()
    assert report["trainable_count"] == sum(x.axes.size for x in variables.values())
    assert "parameters: 198 in 2 tensors\nquantised" in cli(QUANTIZED[kind], "inspect")


@pytest.mark.slow
@pytest.mark.parametrize("kind", QUANTIZED)
@pytest.mark.parametrize("out", ["out.safetensors", "out.onnx"])
def test_converting_keeps_the_count(cli, kind, out):
    cli(QUANTIZED[kind], "convert", out)
    assert cli.json(out, "inspect")["parameter_count"] == 198


@pytest.mark.parametrize(
    "model",
    [
        product("w = Cast <to = 1> (h) p = MatMul (x, w)", h=np.float16(normal(32, 6))),
        product(
            "m = Cast <to = 1> (mask) k = Mul (w, m) p = MatMul (x, k)",
            w=normal(32, 6),
            mask=np.uint8(CODES > 2),
        ),
        tf.graph(
            tf.placeholder("x", -1, 33),
            tf.tensor("q", [33, 6], "int_val: [3, 4]", "DT_QUINT8"),
            *(tf.constant("low", -1), tf.constant("high", 1)),
            tf.node("w", "Dequantize", "q", "low", "high"),
            tf.node("y", "MatMul", "x", "w"),
        ),
        net(
            op("GivenTensorInt16Fill", "", "q", shape=[198], values=np.arange(198)),
            op("Cast", "q", "c", to=1),
            given("s", np.arange(1, 199)),
            op("Mul", "c s", "y"),
        ),
    ],
    ids=["float16", "a mask", "TensorFlow", "Caffe2"],
)
def test_other_counts(cli, model):
    assert cli.json(model, "inspect")["parameter_count"] == 198
