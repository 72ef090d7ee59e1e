"""Det against NumPy, and its gradient against the cofactors."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import load_model

from .onnx_models import normal, parse

MODEL = parse("g (float[b, n, n] x) => (float[b] y) { y = Det (x) }")


@pytest.mark.slow
def test_any_size_runs_in_one_program():
    net = load_model(MODEL)
    for x in (
        normal(3, 5, 5),
        normal(1, 1, 1),
        normal(0, 2, 2),
        normal(2, 30, 30),
        np.ones((2, 3, 3)),
    ):
        np.testing.assert_allclose(net(x=x)["y"], np.linalg.det(np.float64(x)), 1e-6)
    assert net.computation(x=x).stats.compiles == 1
    assert net(x=np.ones((2, 0, 0)))["y"].tolist() == [1, 1]


def test_the_gradient_is_the_cofactors_even_if_the_matrix_is_singular():
    x = np.float32([normal(3, 3), [[0, 1, 2], [0, 3, 5], [0, 7, 4]], np.ones((3, 3))])
    net = load_model(MODEL, inputs={"x": x.shape})
    slope = ng.deriv(ng.sum(net.outputs["y"], out_axes=()), net.inputs["x"])
    numpy = ng.transformers.make_transformer_factory("numpy")()
    cofactors = np.cross(np.roll(x, -1, 1), np.roll(x, -2, 1))
    np.testing.assert_allclose(numpy.computation(slope, net.inputs["x"])(x), cofactors, atol=1e-5)
