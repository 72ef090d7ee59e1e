"""Float16 models keep float32 between their ops. `tests/parity` compares with ONNX Runtime."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import load_model
from ngraph_ir.transformers import make_transformer_factory

from .onnx_models import normal, parse

# The square of the first overflows float16, and that of the second underflows.
X = np.float16([[300, -1e-4], [1.001, -2]])
INTEGERS = {"zero": [0], "two": [2], "flat": [-1], "square": [2, 2], "both": [0, 1]}


def opened(text, backend="numpy", opset=23, weights=None, **options):
    transformer = make_transformer_factory(backend)()
    return load_model(parse(text, opset, **weights or {}), transformer=transformer, **options)


def of_x(body, functions="", **options):
    text = f"g (float16[2, 2] x) => (float16[2, 2] y) {{ {body} }} {functions}"
    return opened(text, weights=INTEGERS, **options)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_spelt_out_norm_and_a_fully_masked_row_stay_finite(backend):
    net = opened(
        """g (float16[n, 2] x, float16[n, 2] scores, float16[n, 2] mask)
                => (float16[n, 2] normed, float16[n, 2] weights) {
            squares = Mul (x, x)
            mean = ReduceMean <axes = [-1]> (squares)
            root = Sqrt (mean)
            normed = Div (x, root)
            masked = Add (scores, mask)
            weights = Softmax (masked)
        }""",
        backend,
        17,
    )
    got = net(x=[[300, -300], [1e-4, 1e-4]], scores=[[-40, -40]] * 2, mask=[[-65504, -65504]] * 2)
    assert_same(got["normed"], np.float16([[1, -1], [1, 1]]))
    assert_same(got["weights"], np.full((2, 2), 0.5, np.float16))


@pytest.mark.parametrize(
    "moves",
    [
        "b = Identity (a)",
        "r = Reshape (a, flat)  b = Reshape (r, square)",
        "t = Transpose (a)  u = Unsqueeze (t, zero)  s = Squeeze (u, zero)  b = Transpose (s)",
        "c = Concat <axis = 0> (a, x)  b = Slice (c, zero, two)",
        "p, q = Split <num_outputs = 2> (a)  b = Concat <axis = 0> (p, q)",
        "b = Gather (a, both)",
        "c = Equal (x, x)  b = Where (c, a, x)",
        "b = Cast <to = 10> (a)",
        "w = Cast <to = 1> (a)  b = CastLike (w, x)",
        "b = Max (a, x)",
    ],
)
def test_nothing_is_rounded_on_the_way(moves):
    assert_same(of_x(f"a = Mul (x, x)  {moves}  y = Div (b, x)")(x=X)["y"], X)


def test_functions_are_no_border():
    square = '<domain: "local", opset_import: ["": 23]> square (p) => (q) { q = Mul (p, p) }'
    assert_same(of_x("a = local.square (x)  y = Div (a, x)", square)(x=X)["y"], X)
    # The standard defines this op as a function.
    shrunk = of_x("a = Mul (x, x)  b = Shrink <lambd = 0.0> (a)  y = Div (b, x)")
    assert_same(shrunk(x=X)["y"], X)


def test_subgraphs_keep_float32_within_and_round_what_they_give():
    net = opened(
        """g (float16[2, 2] x, bool c, int64 n) => (float16[2, 2] y, float[2, 2] z, float16 sum) {
            a = Mul (x, x)
            y, b = If (c) <
                then_branch = t () => (p, q) { p = Div (a, x)  q = Mul (x, x) },
                else_branch = e () => (r, s) { r = Identity (x)  s = Identity (x) }>
            z = Cast <to = 1> (b)
            start = ReduceMax <keepdims = 0> (x)
            sum = Loop (n, "", start) <body = l (int64 i, bool on, float16 old) => (more, new) {
                more = Identity (on)  square = Mul (old, old)  new = Div (square, old) }>
        }"""
    )
    got = net(x=X, c=True, n=3)
    assert_same(got["y"], X)
    assert_same(got["z"], np.float32([[np.inf, 0], [X[1, 0] * X[1, 0], 4]]))
    assert_same(got["sum"], np.array(300, np.float16))


@pytest.mark.parametrize(
    ("between", "is_rounded"),
    [
        ("b = Identity (a)", True),
        ("b = Transpose (a)", True),
        ("b = Cast <to = 10> (a)", True),
        ("b = Abs (a)", False),
    ],
)
def test_a_cast_rounds_unless_its_result_is_computed_with_at_once(between, is_rounded):
    text = f"g (float[2] x) => (y) {{ a = Cast <to = 10> (x)  {between}  y = Cast <to = 1> (b) }}"
    x = np.float32([1.0001, 1e5])
    assert_same(opened(text)(x=x)["y"], np.float32([1, np.inf]) if is_rounded else x)


def test_what_looks_at_the_type_sees_float16():
    net = opened(
        """g (float16[2, 2] x) => (is_inf, bits, like, normed, mean) {
            a = Mul (x, x)
            is_inf = IsInf (a)
            bits = BitCast <to = 4> (a)
            like = RandomUniformLike (a)
            gain = ReduceMax <keepdims = 0> (x, zero)
            normed, mean = LayerNormalization (a, gain)
        }""",
        opset=26,
        weights=INTEGERS,
    )
    got = net(x=X)
    with np.errstate(over="ignore"):
        assert_same(got["bits"], (X * X).view(np.uint16))
    assert got["is_inf"].tolist() == [[True, False], [False, False]]
    assert got["like"].dtype == got["normed"].dtype == np.float16
    assert_same(got["mean"], np.square(np.float32(X)).mean(1, keepdims=True))


def test_inner_tensors_are_float16_as_outputs_and_float32_as_ops():
    body = "a = Mul (x, x)  y = Div (a, x)"
    assert of_x(body, outputs=["a"])(x=X)["a"].dtype == np.float16
    net = of_x(body, axes={"x": ["N", "F"], "a": ["N", "F"]})
    assert net.tensor("y") is net.outputs["y"]
    slope = ng.deriv(ng.sum(net.outputs["y"], out_axes=()), net.tensor("a"))
    y, found = net.transformer.computation([net.outputs["y"], slope], net.inputs["x"])(X)
    assert_same(y, X)
    np.testing.assert_allclose(found, 1 / np.float32(X), 1e-6, strict=True)


LAYER = """g (int64[n] ids, float16[past, 4] cache) => (float16[n, 4] y, float16[total, 4] grown) {
    rows = Gather (table, ids)
    turned = Transpose (w)
    new = MatMul (rows, turned)
    joined = Concat <axis = 0> (cache, new)
    grown = Identity (joined)
    scores = Gemm <transB = 1> (new, joined)
    y = MatMul (scores, joined)
}"""
WEIGHTS = {"table": np.float16(normal(11, 6)), "w": np.float16(normal(4, 6))}


def test_tables_and_caches_are_not_widened_to_be_moved():
    net = opened(LAYER, weights=WEIGHTS)
    assert {op.dtype.name for op in net.variables.values()} == {"float16"}
    assert net.tensor("rows").dtype == net.tensor("joined").dtype == np.float16
    ops = ng.Op.ordered_ops(list(net.outputs.values()))
    products = [op for op in ops if op._primitive.label == "dot"]
    assert len(products) == 3
    for product in products:
        assert product.dtype == np.float32
        assert [arg.dtype for arg in product.args[1].args] == [np.float16]


def test_float16_weights_get_their_gradients():
    def gradients(dtype):
        weights = {name: dtype(value) for name, value in WEIGHTS.items()}
        text = LAYER if dtype is np.float16 else LAYER.replace("float16", "float")
        net = opened(text, weights=weights)
        found = ng.deriv(ng.sum(net.outputs["y"], out_axes=()), list(net.variables.values()))
        run = net.transformer.computation(found, *net.inputs.values())
        return run([3, 7], dtype(np.float16(normal(5, 4))))

    for half, single in zip(gradients(np.float16), gradients(np.float32), strict=True):
        assert half.dtype == np.float16
        np.testing.assert_allclose(half, single, atol=2e-3 * abs(single).max())
