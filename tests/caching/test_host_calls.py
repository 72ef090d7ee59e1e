"""Programs that call Python, in the disk cache."""

import numpy as np
import onnx
import pytest
from importers.onnx_models import parse

import ngraph_ir as ng
from ngraph_ir.importers import load_model
from ngraph_ir.op_graph.ops.fourier import Fourier

X = np.float32([1, 2, 4, 8])


def computation(function):
    x = ng.placeholder({"T": None})
    return ng.transformers.make_transformer().computation(function(x), x)


def test_each_transform_is_stored_under_a_key_of_its_own(cache):
    for compiles in 2, 0:
        cache.restart()
        for name in "fft", "ifft":
            run = computation(lambda x, name=name: getattr(ng.fft, name)(x, "T", norm="ortho")[1])
            for x in X, X[:3]:
                np.testing.assert_allclose(
                    run(x), getattr(np.fft, name)(x, norm="ortho").imag, 1e-6
                )
        assert cache.compiles == compiles


def test_the_error_of_a_stored_call_blames_its_line(cache, monkeypatch):
    def compute(self, result, x):
        if x[0] < 0:
            raise ng.GraphError.at_source("negative")
        result[...] = 0

    monkeypatch.setattr(Fourier, "compute", compute)
    computation(lambda x: ng.fft.rfft(x, "T"))(X)
    cache.restart()
    run = computation(lambda x: ng.fft.rfft(x, "T"))
    run(X)
    assert cache.compiles == 0
    with pytest.raises(ng.GraphError, match=r"negative\n  test_host_calls.py:\d+  run = "):
        run(-X)


def test_a_users_function_is_never_stored(cache):
    for function, factor in (ng.jit(lambda x: 2 * x), 2), (ng.jit(lambda x: 3 * x), 3):
        for _ in range(2):
            cache.restart()
            run = computation(lambda x, f=function: ng.callback(f, x, "T", x.dtype) + 1)
            np.testing.assert_array_equal(run(X), factor * X + 1)
            assert cache.compiles


def test_a_stored_model_takes_its_transform(cache, tmp_path):
    model = parse("g (float[1, n, 1] x) => (float[1, n, 2] y) { y = DFT (x) }", 17)
    onnx.save(model, path := tmp_path / "model.onnx")
    for reads in 1, 0:
        cache.restart()
        y = load_model(path)(x=X[None, :, None])["y"]
        np.testing.assert_allclose(y[0] @ [1, 1j], np.fft.fft(X))
        assert cache.reads == reads
