"""Values that depend on the type in which an op works, and the gradients of norms at zero."""

import math

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import load_model

from .caffe2.support import net, op
from .onnx_models import parse
from .tensorflow.text import constant, graph, integers, node, placeholder


def in_onnx(body, kind="float", opset=18):
    return parse(f"g ({kind}[1, 1, 1, 4] x) => ({kind}[a, b, c, d] y) {{ {body} }}", opset)


def in_tensorflow(*nodes, kind="DT_FLOAT"):
    return graph(placeholder("x", 1, 1, 1, 4, kind=kind), integers("last", 3), *nodes)


def reference(source, **options):
    numpy = ng.transformers.make_transformer_factory("numpy")()
    return load_model(source, outputs=["y"], transformer=numpy, **options)


NORMS = {
    "LpNormalization": lambda kind: in_onnx("y = LpNormalization (x)", kind),
    "LpNormalization 1": lambda kind: in_onnx("y = LpNormalization <p = 1> (x)", kind),
    "ReduceL2": lambda kind: in_onnx("y = ReduceL2 (x)", kind),
    "GlobalLpPool": lambda kind: in_onnx("y = GlobalLpPool <p = 3> (x)", kind),
    "LpPool": lambda kind: in_onnx("y = LpPool <kernel_shape = [1, 2]> (x)", kind),
    "MVN": lambda kind: in_onnx("y = MeanVarianceNormalization (x)", kind),
    "Mean": lambda kind: in_onnx("y = Mean (x, x, x, x)", kind),
    "EuclideanNorm": lambda _: in_tensorflow(node("y", "EuclideanNorm", "x", "last")),
    "TensorFlow LRN": lambda _: in_tensorflow(node("y", "LRN", "x")),
    "Asinh": lambda _: in_tensorflow(node("y", "Asinh", "x")),
    "Caffe2 ReduceL2": lambda _: net(op("ReduceL2", "x", "y")),
    "Normalize": lambda _: net(op("Normalize", "x", "y")),
    "NormalizeL1": lambda _: net(op("NormalizeL1", "x", "y")),
    "CosineSimilarity": lambda _: net(op("CosineSimilarity", "x x", "y")),
    "Caffe2 LpPool": lambda _: net(op("LpPool", "x", "y", kernels=[1, 2])),
    "Caffe2 LRN": lambda _: net(op("LRN", "x", "y", size=1, alpha=1.0, beta=0.5)),
}
SPELT_OUT = {
    "ONNX Sqrt": in_onnx("a = Mul (x, x) b = ReduceMean (a) y = Sqrt (b)"),
    "ONNX Pow": in_onnx(
        """p = Constant <value = float {3}> () q = Reciprocal (p)
        a = Abs (x) b = Pow (a, p) c = ReduceSum (b) y = Pow (c, q)"""
    ),
    "tf.norm": in_tensorflow(
        node("a", "Mul", "x", "x"),
        node("b", "Sum", "a", "last", keep_dims="b: true"),
        node("y", "Sqrt", "b"),
    ),
    "Caffe2": net(op("SumSqrElements", "x", "a"), op("Sqrt", "a", "y")),
}
X = np.float32([3, 4, -1, 2]).reshape(1, 1, 1, 4)


@pytest.mark.parametrize("name", NORMS)
def test_float16_does_not_overflow_on_the_way(name):
    x = 8000 * X
    half = reference(NORMS[name]("float16"), inputs={"x": x.astype(np.float16)})(x=x)["y"]
    assert half.dtype == np.float16
    np.testing.assert_allclose(half, reference(NORMS[name]("float"))(x=x)["y"], rtol=2e-3)


@pytest.mark.parametrize("name", [*NORMS, *SPELT_OUT])
def test_a_norm_has_a_finite_gradient_at_zero_and_the_true_one_elsewhere(name):
    model = reference(SPELT_OUT.get(name) or NORMS[name]("float"), inputs={"x": X})
    x, y = model.inputs["x"], model.outputs["y"]
    cost = ng.sum(ng.sin(y), out_axes=())
    run = model.transformer.computation([cost, ng.deriv(cost, x)], x)
    assert np.isfinite(run(0 * X)[1]).all()
    steps = 0.01 * np.eye(4, dtype=np.float32)
    slopes = [(run(X + step)[0] - run(X - step)[0]) / 0.02 for step in steps]
    np.testing.assert_allclose(run(X)[1].ravel(), slopes, atol=1e-3)


def test_a_root_that_is_no_norm_keeps_its_infinite_slope():
    model = reference(in_onnx("a = ReduceSum (x) y = Sqrt (a)"))
    slope = ng.deriv(ng.sum(model.outputs["y"], out_axes=()), model.inputs["x"])
    assert np.isinf(model.transformer.computation(slope, model.inputs["x"])(0 * X)).all()


@pytest.mark.parametrize(
    ("kind", "dtype", "end", "error"),
    [("DT_FLOAT", np.float32, 9, 1e-5), ("DT_DOUBLE", np.float64, 26, 1e-12)],
)
def test_erfc_and_its_slope_keep_their_digits(kind, dtype, end, error, transformer):
    model = load_model(
        graph(placeholder("x", -1, kind=kind), node("y", "Erfc", "x")), transformer=transformer
    )
    x, y = model.inputs["x"], model.outputs["y"]
    points = np.r_[np.linspace(-end, end, 401), 1e30, -np.inf, np.inf].astype(dtype)
    run = transformer.computation([y, ng.deriv(ng.sum(y, out_axes=()), x)], x)
    values, slopes = run(points)
    np.testing.assert_allclose(values, [math.erfc(each) for each in points], rtol=error)
    expected = -2 / math.sqrt(math.pi) * np.exp(-(points.astype(float) ** 2))
    np.testing.assert_allclose(slopes, expected, rtol=10 * error)
    assert np.isnan(run([np.nan])[0])


@pytest.mark.parametrize(
    ("bounds", "in_float32", "in_float64"),
    [((0, 1, 0.01), 100, 101), ((0, 0.3, 0.1), 3, 4), ((1, -1, -0.02), 100, 101)],
)
def test_a_range_of_floats_is_as_long_as_in_its_framework(bounds, in_float32, in_float64):
    named = dict(zip("abc", np.float32(bounds), strict=True))
    nodes = [constant(name, value) for name, value in named.items()]
    assert len(reference(graph(*nodes, node("y", "Range", *named)))()["y"]) == in_float32
    fills = [op("ConstantFill", "", name, value=float(value)) for name, value in named.items()]
    assert len(reference(net(*fills, op("Range", "a b c", "y")))()["y"]) == in_float32
    model = parse("g () => (float[n] y) { y = Range (a, b, c) }", **named)
    assert len(reference(model)()["y"]) == in_float64


FLOOR = 'Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, , s)'


# The expected pixels are those of ONNX Runtime 1.32.
@pytest.mark.parametrize(
    ("body", "opset", "length", "scale", "count", "pixels"),
    [
        (FLOOR, 18, 100, 0.7, 70, {7: 10, 69: 98}),
        (FLOOR, 18, 100, 1.3, 130, {13: 10, 129: 99}),
        (FLOOR, 18, 12, 1 / 3, 4, {1: 3, 2: 6, 3: 9}),
        (FLOOR, 18, 30, 0.1, 3, {1: 10, 2: 20}),
        ("Resize (x, , s)", 18, 39, 1.3, 50, {6: 4, 19: 14}),
        ("Resize (x, s)", 10, 4, 0.6, 2, {1: 2}),
        ("Upsample (x, s)", 9, 10, 1.1, 11, {10: 9}),
    ],
)
def test_resize_works_in_float32(body, opset, length, scale, count, pixels, transformer):
    text = f"g (float[1, n] x) => (float[1, m] y) {{ y = {body} }}"
    model = load_model(parse(text, opset, s=np.float32([1, scale])), transformer=transformer)
    x = np.arange(length)[None]
    (y,) = transformer.computation(model.outputs["y"], model.inputs["x"])(x)
    assert (len(y), {at: y[at] for at in pixels}) == (count, pixels)
    np.testing.assert_array_equal(model(x=x)["y"][0], y)
