"""The gradient of a perceptron's loss for each example of a batch, by `vmap` of `grad`.

The clipped size goes on to clip each example's gradient and add them up, as private training does.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from harness.workload import Step

SIZES = {
    "standard": {"batch": 128, "widths": (64, 128, 128, 10), "clips": False},
    "awkward": {"batch": 77, "widths": (300, 49, 10), "clips": False},
    "clipped": {"batch": 128, "widths": (64, 128, 128, 10), "clips": True},
}


class Data(NamedTuple):
    layers: list[tuple[Any, Any]]
    x: np.ndarray
    labels: np.ndarray
    clips: bool


def make_data(rng: np.random.Generator, batch: int, widths: tuple[int, ...], clips: bool) -> Data:
    layers = [
        (rng.normal(0, m**-0.5, (m, n)).astype("f4"), rng.normal(0, 0.01, n).astype("f4"))
        for m, n in pairwise(widths)
    ]
    x = rng.standard_normal((batch, widths[0]), np.float32)
    return Data(layers, x, rng.integers(widths[-1], size=batch), clips)


def _results(layers: Any) -> dict[str, np.ndarray]:
    return {f"gradient {i}": np.asarray(g) for i, g in enumerate(g for x in layers for g in x)}


def _clipping(gradient: Callable[..., Any], total: Callable[[Any], Any]) -> Callable[..., Any]:
    def clipped(*args: Any) -> Any:
        layers = gradient(*args)
        scale = (1 + sum(total(g * g) for layer in layers for g in layer)) ** -0.5
        return [(scale * w, scale * b) for w, b in layers]

    return clipped


def _job(data: Data, each: Any, vmap: Any, total: Any, batch_sum: Any) -> Callable[..., Any]:
    if not data.clips:
        return vmap(each)
    clipped = vmap(_clipping(each, total))
    return lambda *args: [(batch_sum(w), batch_sum(b)) for w, b in clipped(*args)]


def with_ngraph_ir(data: Data) -> Step:
    import ngraph_ir as ng

    def loss(layers: Any, h: ng.Op, label: ng.Op) -> ng.Op:
        for depth, (w, b) in enumerate(layers):
            h = ng.dot(ng.tanh(h) if depth else h, w) + b
        return -ng.take(ng.log_softmax(h), h.axes[0], label)

    layers = [
        (ng.tensor(w, [f"layer{i}", f"layer{i + 1}"]), ng.tensor(b, f"layer{i + 1}"))
        for i, (w, b) in enumerate(data.layers)
    ]
    x, labels = ng.tensor(data.x, ["N", "layer0"]), ng.tensor(data.labels, "N")
    f = ng.jit(
        _job(data, ng.grad(loss), lambda f: ng.vmap(f, "N"), ng.sum, lambda g: ng.sum(g, "N"))
    )
    return Step(lambda: f(layers, x, labels), _results)


def _torch_job(data: Data, prepare: Callable[[Any], Any]) -> Step:
    import torch

    def loss(layers: Any, h: Any, label: Any) -> Any:
        for depth, (w, b) in enumerate(layers):
            h = (torch.tanh(h) if depth else h) @ w + b
        return torch.nn.functional.cross_entropy(h, label)

    def vmap(f: Any) -> Any:
        return torch.func.vmap(f, (None, 0, 0))

    f = prepare(_job(data, torch.func.grad(loss), vmap, torch.sum, lambda g: g.sum(0)))
    layers = [tuple(map(torch.tensor, layer)) for layer in data.layers]
    x, labels = torch.tensor(data.x), torch.tensor(data.labels)
    return Step(lambda: f(layers, x, labels), _results)


def with_torch(data: Data) -> Step:
    return _torch_job(data, lambda f: f)


def with_torch_compile(data: Data) -> Step:
    import torch

    return _torch_job(data, lambda f: torch.compile(f, fullgraph=True, dynamic=False))


def with_jax(data: Data) -> Step:
    import jax
    import jax.numpy as jnp

    def loss(layers: Any, h: Any, label: Any) -> Any:
        for depth, (w, b) in enumerate(layers):
            h = (jnp.tanh(h) if depth else h) @ w + b
        return -jax.nn.log_softmax(h)[label]

    def vmap(f: Any) -> Any:
        return jax.vmap(f, (None, 0, 0))

    f = jax.jit(_job(data, jax.grad(loss), vmap, jnp.sum, lambda g: g.sum(0)))
    arguments = jax.tree.map(jnp.array, (data.layers, data.x, data.labels))
    return Step(lambda: f(*arguments), _results, jax.block_until_ready)
