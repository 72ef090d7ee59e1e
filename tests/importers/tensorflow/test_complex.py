"""Complex values inside graphs whose ends are real, against NumPy."""

import numpy as np
import pytest

from ngraph_ir.importers import UnsupportedError, load_model

from .text import graph, integers, node, placeholder

COMPLEX = "type: DT_COMPLEX64"
SPECTRUM = placeholder("x", -1, 8), integers("n", [8]), node("z", "RFFT", "x", "n")


def test_the_size_of_a_spectrum():
    model = load_model(graph(*SPECTRUM, node("y", "ComplexAbs", "z")))
    for rows in 3, 5:
        x = np.random.default_rng(rows).standard_normal((rows, 8), np.float32)
        np.testing.assert_allclose(model(x=x)["y"], abs(np.fft.rfft(x)), atol=1e-5)
    assert model.computation(x=x).stats.compiles == 1


def test_a_filter_whose_last_listed_value_repeats():
    listed = "dtype: DT_COMPLEX64 tensor_shape { dim { size: 5 } } scomplex_val: [1, 0, 0.5, -2]"
    gains = node("gains", "Const", dtype=COMPLEX, value=f"tensor {{ {listed} }}")
    filtered = node("w", "Mul", "z", "gains", T=COMPLEX), node("y", "IRFFT", "w", "n")
    x = np.random.default_rng(0).standard_normal((2, 8), np.float32)
    expected = np.fft.irfft(np.fft.rfft(x) * [1, *[0.5 - 2j] * 4])
    actual = load_model(graph(*SPECTRUM, gains, *filtered))(x=x)["y"]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([], "a complex tensor cannot be an output"),
        ([node("w", "Sqrt", "z", T=COMPLEX), node("y", "Real", "w")], "Sqrt of type complex64"),
    ],
)
def test_refusals(nodes, cause):
    with pytest.raises(UnsupportedError, match=cause):
        load_model(graph(*SPECTRUM, *nodes))(x=np.zeros((1, 8)))
