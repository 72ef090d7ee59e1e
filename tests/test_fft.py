"""What the op table leaves out of `ng.fft`."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.functional.program_cache import current_cache
from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.transformers.numpy import NumPyTransformer
from ngraph_ir.transformers.passes.simplify import simplify
from ngraph_ir.transformers.passes.without_python import without_python

NAMES = ["fft", "ifft", "rfft", "irfft"]


def transformed(name, x, y, **options):
    result = getattr(ng.fft, name)(x if name == "rfft" else (x, y), "T", **options)
    return [result] if name == "irfft" else list(result)


def expected(name, x, y, **options):
    z = getattr(np.fft, name)(x if name == "rfft" else x + 1j * y, axis=0, **options)
    return [z] if name == "irfft" else [z.real, z.imag]


@pytest.mark.parametrize("name", NAMES)
def test_every_norm_and_length_with_one_program(name):
    x = ng.placeholder({"T": None, "N": None}, np.float64)
    y = ng.placeholder(x.axes, np.float64)
    choices = [{"norm": norm} for norm in (None, "ortho", "forward")] + [{"n": 1}, {"n": 9}]
    results = [z for options in choices for z in transformed(name, x, y, **options)]
    run = ng.transformers.make_transformer().computation(results, x, y)
    for shape in (8, 2), (2, 1), (9, 0), (263, 3):
        values = np.random.default_rng(0).normal(size=(2, *shape))
        wanted = [z for options in choices for z in expected(name, *values, **options)]
        for actual, z in zip(run(*values), wanted, strict=True):
            np.testing.assert_allclose(actual, z, 0, 1e-12, strict=True)
    assert run.stats.compiles == 1


def test_a_signal_of_any_free_length_comes_back_under_jit():
    @ng.jit(free="T")
    def residual(x):
        return ng.fft.irfft(ng.fft.rfft(x, "T"), "T", x.axes["T"]) - x

    for length in 6, 7, 1, 100:
        x = ng.tensor(np.random.default_rng(0).normal(size=length), ["T"], np.float64)
        assert abs(residual(x).numpy()).max() < 1e-14
    assert (residual.stats.traces, residual.stats.compiles) == (1, 1)


def test_a_free_length_of_0_is_refused():
    x = ng.placeholder({"T": None})
    run = ng.transformers.make_transformer().computation(ng.fft.irfft(x, "T"), x)
    assert run([4, 0]).tolist() == [2, 2]
    with pytest.raises(ng.AxisError, match="irfft of length 0 along 'T'"):
        run([4])


def test_along_a_counted_length():
    x = ng.placeholder({"T": 5})
    real, _ = ng.fft.rfft(ng.compress(x, x > 0), "T")
    np.testing.assert_allclose(ng.evaluate(real, {x: [1, -1, 2, 0, 4]}), [7, -2], 1e-6)


def test_a_gradient_of_tensors_is_compiled_once():
    def power(x):
        return ng.sum(sum(part * part for part in ng.fft.fft(x, "T", norm="ortho")), "T")

    counts = []
    for length in 4, 4, 7:
        x = ng.tensor(np.arange(length, dtype=np.float32), ["T"])
        np.testing.assert_allclose(ng.grad(power)(x).numpy(), 2 * x.numpy(), 0, 1e-5)
        counts.append(set(current_cache()._programs))
    assert counts[0] == counts[-1]


def test_infinities_give_no_warning():
    real, _ = ng.fft.rfft(ng.tensor([np.inf, -np.inf, 1, 1], ["T"]), "T")
    assert np.isnan(real.numpy()[0])


class WithoutPython(NumPyTransformer):
    """Interprets what `gpu` and a native export compile."""

    def _compile(self, graph, state):
        graph = simplify(graph, own_rules=[without_python(AssertionError)])
        assert not any(isinstance(op._primitive, HostCall) for op in graph.ops())
        return super()._compile(graph, state)


# One product, two factors, a prime, a factor that is a long prime, and three factors.
@pytest.mark.parametrize(
    "length", [1, 7, 600, 257, *(pytest.param(n, marks=pytest.mark.slow) for n in (526, 2**17))]
)
@pytest.mark.parametrize("name", NAMES)
def test_the_form_for_targets_without_python(name, length):
    x, y = (ng.placeholder({"T": length, "N": 2}, np.float64) for _ in range(2))
    values = np.random.default_rng(0).normal(size=(2, length, 2))
    options = {"n": length, "norm": "ortho"}
    actual = WithoutPython().computation(transformed(name, x, y, **options), x, y)(*values)
    np.testing.assert_allclose(actual, expected(name, *values, **options), 0, 1e-12)
