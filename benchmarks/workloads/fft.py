"""One Fourier transform of 4,096 points, as a whole call of a computation or of a jit function."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from harness.workload import Step

_CHOICES = itertools.product(["rfft", "fft"], ["float32", "float64"], [False, True])
SIZES = {
    f"{name}_{dtype}{'_jit' * is_jitted}": {"name": name, "dtype": dtype, "is_jitted": is_jitted}
    for name, dtype, is_jitted in _CHOICES
}


class Signal(NamedTuple):
    name: str
    parts: list[np.ndarray]
    is_jitted: bool


def make_data(rng: np.random.Generator, name: str, dtype: str, is_jitted: bool) -> Signal:
    count = 1 if name == "rfft" else 2
    return Signal(name, [rng.standard_normal(4096).astype(dtype) for _ in range(count)], is_jitted)


def _results(pair: Any) -> dict[str, np.ndarray]:
    return {"real": np.asarray(pair[0]), "imaginary": np.asarray(pair[1])}


def with_ngraph_ir(signal: Signal) -> Step:
    import ngraph_ir as ng

    def transform(*parts: ng.Op) -> tuple[ng.Op, ng.Op]:
        return getattr(ng.fft, signal.name)(parts if parts[1:] else parts[0], "T")

    if signal.is_jitted:
        jitted, tensors = ng.jit(transform), [ng.tensor(x, ["T"], x.dtype) for x in signal.parts]
        return Step(lambda: jitted(*tensors), _results)
    arrays = signal.parts
    parts = [ng.placeholder({"T": len(x)}, x.dtype) for x in arrays]
    f = ng.transformers.make_transformer().computation(transform(*parts), *parts)
    return Step(lambda: f(*arrays), _results)


def with_numpy(signal: Signal) -> Step:
    transform, (real, *others) = getattr(np.fft, signal.name), signal.parts
    x = real + 1j * others[0] if others else real
    return Step(lambda: transform(x), lambda z: _results((z.real, z.imag)))
