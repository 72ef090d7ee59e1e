"""Measurements of ngraph_ir that each need a new process. Prints the result as JSON."""

import gc
import json
import math
import random
import resource
import sys
import timeit
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np

import ngraph_ir as ng
from harness import pretrained
from harness.engines import choose_transformer
from ngraph_ir import nn

MEMORY_SAMPLES = 10
# A model's first few calls: a batch and a length of one, of a few, and of many.
FIRST_SHAPES = [(1, 256), (1, 1), (1, 5), (32, 8), (3, 37)]


def scalar_call(kind: str) -> list[float]:
    """Seconds per call, in each of several runs."""
    x, y = ng.placeholder(()), ng.placeholder(())
    f = ng.transformers.make_transformer().computation(x * y + 1, x, y)
    scalar = {"Python": float, "NumPy": np.float32}[kind]
    names = {"f": f, "a": scalar(2), "b": scalar(3)}
    assert f(names["a"], names["b"]) == 7
    calls = 20_000
    return [total / calls for total in timeit.repeat("f(a, b)", globals=names, number=calls)]


def peak_gflops(threads: int) -> float:
    from ngraph_ir.transformers.cpu import peaks, targets

    return peaks.peak_gflops(targets.choose_target(None), threads)


def peak_gigabytes_per_second(threads: int) -> float:
    from ngraph_ir.transformers.cpu import peaks, targets

    return peaks.peak_gigabytes_per_second(targets.choose_target(None), threads)


def _chain(library: ModuleType, x: Any, choices: list[int]) -> Any:
    """One op for each choice. Values stay near 1, and rounding errors die out."""
    links = [library.tanh, lambda y: y * 0.75, lambda y: y + x, library.sin, lambda y: 0.5 - y]
    y = x
    for choice in choices:
        y = links[choice](y)
    return y


def chain_compile(kind: str, length: int) -> float:
    """Seconds to build, differentiate and compile a chain of ops."""
    choices = {
        "repeating": np.arange(length) % 5,
        "irregular": np.random.default_rng(0).integers(5, size=length),
    }[kind].tolist()
    # One-time costs would flatter the ratio of a long chain to a short one.
    ng.evaluate(ng.exp(ng.variable({"feature": 3})))
    gc.collect()

    started = perf_counter()
    x = ng.placeholder({"feature": 16})
    y = _chain(ng, x, choices)
    gradient = ng.deriv(ng.sum(y), x)
    f = ng.transformers.make_transformer().computation([y, gradient], x)
    seconds = perf_counter() - started

    values = np.linspace(-1, 1, 16)
    # A step along the imaginary axis gives the derivative beside the value.
    expected = _chain(np, values + 1e-20j, choices)
    np.testing.assert_allclose(f(values), [expected.real, expected.imag * 1e20], 1e-4, 1e-4)
    return seconds


def lstm_compile(steps: int) -> float:
    """Seconds to build, differentiate and compile an LSTM's training step."""
    ng.evaluate(ng.exp(ng.variable({"feature": 3})))
    gc.collect()

    started = perf_counter()
    x = ng.placeholder({"feature": 64, "REC": steps, "N": 32})
    layer = nn.LSTM(128, nn.GlorotInit(), activation=nn.Tanh(), gate_activation=nn.Logistic())
    loss = ng.mean(ng.square(layer(x) - 0.5), out_axes=())
    step = ng.transformers.make_transformer().computation(nn.GradientDescentMomentum(1)(loss), x)
    seconds = perf_counter() - started

    assert step(1) > step(1)
    return seconds


def _training_step(width: int, rate: float) -> Callable[[], object]:
    x = ng.placeholder({"N": 4, "feature": width})
    weights = ng.variable({"feature": width, "output": 8}, initial_value=0.01)
    loss = ng.mean(ng.square(ng.tanh(ng.dot(x, weights)) - 0.5), out_axes=())
    update = ng.assign(weights, weights - rate * ng.deriv(loss, weights))
    step = ng.transformers.make_transformer().computation([loss, update], x)
    batch = np.ones((4, width), np.float32)
    return lambda: step(batch)


def _resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def _resident_while(action: Callable[[int], object], count: int) -> list[int]:
    """Resident bytes after a warm-up, and then at even intervals over `count` more actions."""
    interval = count // MEMORY_SAMPLES
    warm_up = interval // 10
    for index in range(warm_up):
        action(index)
    samples = [_resident_bytes()]
    for done in range(1, count + 1):
        action(warm_up + done)
        if done % interval == 0:
            samples.append(_resident_bytes())
    return samples


def call_memory(count: int) -> list[int]:
    step = _training_step(8, 0.01)
    return _resident_while(lambda _: step(), count)


def graph_memory(kind: str, count: int) -> list[int]:
    """Each graph is built, compiled on a new transformer, run and dropped."""
    build = {
        "equal": lambda _: _training_step(8, 0.01),
        "different constants": lambda index: _training_step(8, 0.01 + index * 1e-6),
        "different shapes": lambda index: _training_step(8 + index, 0.01),
    }[kind]
    return _resident_while(lambda index: build(index)(), count)


def _free_model(name: str) -> tuple[Callable[..., object], Callable[..., Any], Callable[..., Any]]:
    """What makes the inputs of a batch and a length, what runs them, and what finds their stats."""
    rng = np.random.default_rng(0)
    if name == "minilm":
        net = pretrained.ngraph_ir_model(pretrained.model_path(name))
        return partial(pretrained.sentences, rng), net, lambda x: net.computation(**x).stats
    x = ng.placeholder({"N": None, "REC": None, "feature": 32})
    hidden = nn.Affine(nn.GlorotInit(), axes={"hidden": 32}, activation=ng.tanh)(x)
    pooled = ng.sum(ng.softmax(ng.sum(hidden), "REC") * hidden, "REC")
    f = ng.transformers.make_transformer().computation(pooled, x)
    return lambda *shape: rng.random((*shape, 32), np.float32), f, lambda _: f.stats


def _new_shapes(count: int) -> list[tuple[int, int]]:
    """The smallest pairs of a batch and a length, shuffled. The first of FIRST_SHAPES is larger."""
    shapes = [shape for shape in product(range(1, 33), range(1, 257)) if shape not in FIRST_SHAPES]
    return random.Random(0).sample(sorted(shapes, key=math.prod)[:count], count)


def new_length(name: str, count: int) -> list[list[float]]:
    """For each new shape, the seconds of its first call and of its second."""
    make_inputs, run, _ = _free_model(name)
    for shape in FIRST_SHAPES:
        run(make_inputs(*shape))
    calls = (partial(run, make_inputs(*shape)) for shape in _new_shapes(count))
    return [timeit.repeat(call, number=1, repeat=2) for call in calls]


def many_shapes(name: str, counts: list[int]) -> list[dict[str, int]]:
    """The compiles, compiled kernels and resident bytes after each count of different shapes."""
    make_inputs, run, find_stats = _free_model(name)
    # `kernels_compiled` counts those of the latest compile.
    samples, kernels_by_compile = [], {}
    for done, shape in enumerate(FIRST_SHAPES + _new_shapes(counts[-1] - len(FIRST_SHAPES)), 1):
        run(inputs := make_inputs(*shape))
        stats = find_stats(inputs)
        kernels_by_compile[stats.compiles] = stats.kernels_compiled
        if done in counts:
            compiled = {"compiles": stats.compiles, "kernels": sum(kernels_by_compile.values())}
            samples.append(compiled | {"bytes": _resident_bytes()})
    return samples


def counted_call(count: int) -> list[list[float]]:
    """The seconds of a masked sum, and of a selected one at a new count and at the same again."""
    x = ng.placeholder({"A": count})
    transformer = ng.transformers.make_transformer()
    masked = transformer.computation(ng.sum(ng.where(x > 0, x, 0)), x)
    selected = transformer.computation(ng.sum(x[x > 0]), x)
    runs = []
    for kept in range(count):
        values = (np.arange(count) <= kept).astype(np.float32)
        plain = timeit.repeat(partial(masked, values), number=1, repeat=2)
        runs.append([plain[1], *timeit.repeat(partial(selected, values), number=1, repeat=2)])
    return runs


def cached_step(rows: list[int], rounds: int) -> list[list[float]]:
    """For a cache of each length in turn, the seconds of a step at the first position."""
    steps = []
    for length in rows:
        x, position = ng.placeholder({"N": 1, "F": 256}), ng.placeholder((), np.int32)
        attention = nn.MultiHeadAttention(heads=4, causal=True)
        y = attention(x, cache=nn.KeyValueCache(length), position=position)
        run = ng.transformers.make_transformer().computation(y, x, position)
        steps.append(partial(run, np.ones((1, 256), np.float32), 0))
    return [[min(timeit.repeat(step, number=1, repeat=5)) for step in steps] for _ in range(rounds)]


if __name__ == "__main__":
    choose_transformer()
    functions = [
        *(scalar_call, peak_gflops, peak_gigabytes_per_second, chain_compile, lstm_compile),
        *(call_memory, graph_memory, new_length, many_shapes, counted_call, cached_step),
    ]
    probes = {f.__name__: f for f in functions}
    print(json.dumps(probes[sys.argv[1]](*json.loads(sys.argv[2]))))
