"""Resize against ONNX Runtime, whose rounding decides lengths and which pixel is the nearest."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import load_model

SCALES = [0.1, 0.2, 0.3, 1 / 3, 0.6, 2 / 3, 0.7, 0.9, 1.1, 1.2, 1.3, 1.7, 2, 2.3, 3]
COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


@pytest.mark.parametrize("coordinates", [*COORDINATES.split(), "opset 10"])
def test_random_shapes_scales_and_sizes(coordinates):
    rng = np.random.default_rng(0)
    for _ in range(200):
        x = rng.standard_normal((1, 1, *rng.integers(10, 40, 2)), np.float32)
        scales, sizes = np.float32([1, 1, *rng.choice(SCALES, 2)]), [1, 1, *rng.integers(1, 50, 2)]
        mode = rng.choice(["nearest", "nearest", "linear"])
        body = f"""Resize <mode = "{mode}", coordinate_transformation_mode = "{coordinates}",
            nearest_mode = "{rng.choice(ROUNDINGS)}"> (x, , {rng.choice(["scales", ", sizes"])})"""
        opset = 10 if coordinates == "opset 10" else 19
        model = onnx.parser.parse_model(
            f"""<ir_version: 9, opset_import: ["": {opset}]>
            g (float[1, 1, h, w] x) => (float[1, 1, a, b] y) {{
                y = {body if opset == 19 else f'Resize <mode = "{mode}"> (x, scales)'} }}"""
        )
        used = model.graph.node[0].input[-1]
        value = scales if used == "scales" else np.int64(sizes)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, used))
        (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
        numpy = ng.transformers.make_transformer_factory("numpy")()
        actual = load_model(model, transformer=numpy)(x=x)["y"]
        np.testing.assert_allclose(actual, expected, atol=1e-4, err_msg=body, strict=True)
