"""A training step of a transformer block, on the squared error of its output.

Self-attention and a GELU network of four times the width each follow a layer norm, and are added
to their input. Queries, keys and values come from one product.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from harness.training import Problem, axes_of, jax_sgd, ngraph_ir_sgd, torch_compile_sgd, torch_sgd
from harness.workload import Step

SIZES = {
    "standard": {"batch": 8, "length": 128, "heads": 4, "head_size": 64},
    "awkward": {"batch": 10, "length": 77, "heads": 5, "head_size": 49},
}
# At the usual rate, its weights would change by too little beside their rounding to be compared.
NAMED_SIZES = {"card": {"batch": 32, "length": 512, "heads": 16, "head_size": 64, "rate": 0.05}}
EPSILON = 1e-5

# Four pairs of a weight and a bias, with a layer norm's scale and shift before the first and third.
LAYOUTS = [
    *("width", "width", "width part head size", "part head size", "head size width", "width"),
    *("width", "width", "width inner", "inner", "inner width", "width"),
]


def _lengths(heads: int, size: int) -> dict[str, int]:
    return {
        "width": heads * size,
        "inner": 4 * heads * size,
        "part": 3,
        "head": heads,
        "size": size,
    }


def make_data(
    rng: np.random.Generator,
    batch: int,
    length: int,
    heads: int,
    head_size: int,
    rate: float = 0.01,
) -> Problem:
    lengths = _lengths(heads, head_size)
    width = lengths["width"]
    shapes = [[lengths[name] for name in layout.split()] for layout in LAYOUTS]
    weights = [rng.normal(0, width**-0.5, shape).astype(np.float32) for shape in shapes]
    # Scales near 1 would round away too much of their change, which is what engines compare.
    weights[0] += 0.5
    weights[6] += 0.5
    x = rng.standard_normal((batch, length, width), np.float32)
    target = rng.random((batch, length, width), np.float32)
    return Problem(weights, [x, target], learning_rate=rate)


def with_ngraph_ir(problem: Problem, free: Collection[str] = ()) -> Step:
    import ngraph_ir as ng

    axes = axes_of(problem.batch[0], ["N", "query", "width"], free)
    lengths = _lengths(*problem.weights[3].shape[1:])
    x, target = ng.placeholder(axes), ng.placeholder(axes)
    weights = [
        ng.variable({name: lengths[name] for name in layout.split()}, initial_value=value)
        for layout, value in zip(LAYOUTS, problem.weights, strict=True)
    ]

    def normalised(h: Any, scale: Any, shift: Any) -> Any:
        spread = ng.rsqrt(ng.variance(h, "width") + EPSILON)
        return (h - ng.mean(h, "width")) * spread * scale + shift

    def linear(h: Any, w: Any, b: Any) -> Any:
        return ng.dot(h, w) + b

    parts = linear(normalised(x, *weights[0:2]), *weights[2:4])
    q, k, v = (ng.slice_along_axis(parts, "part", part) for part in range(3))
    k, v = (ng.rename(each, {"query": "key"}) for each in (k, v))
    shares = ng.softmax(ng.dot(q, k, "size") * lengths["size"] ** -0.5, "key")
    h = x + linear(ng.dot(shares, v, "key"), *weights[4:6])
    inner = ng.gelu(linear(normalised(h, *weights[6:8]), *weights[8:10]), approximate=True)
    y = h + linear(inner, *weights[10:12])
    loss = ng.mean(ng.sum(ng.square(y - target), "width"), out_axes=())
    return ngraph_ir_sgd(problem, loss, weights, [x, target])


with_free_lengths = partial(with_ngraph_ir, free=["N", "query"])


def _torch_loss() -> Any:
    from torch.nn import functional

    def normalised(h: Any, scale: Any, shift: Any) -> Any:
        return functional.layer_norm(h, scale.shape, scale, shift, EPSILON)

    def linear(h: Any, w: Any, b: Any) -> Any:
        return functional.linear(h, w.reshape(h.shape[-1], -1).T, b.flatten())

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        parts = linear(normalised(x, *weights[0:2]), *weights[2:4]).unflatten(2, weights[3].shape)
        q, k, v = (part.transpose(1, 2) for part in parts.unbind(2))
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        h = x + linear(mixed, *weights[4:6])
        inner = linear(normalised(h, *weights[6:8]), *weights[8:10])
        y = h + linear(functional.gelu(inner, approximate="tanh"), *weights[10:12])
        return functional.mse_loss(y, target) * x.shape[2]

    return loss


def with_torch(problem: Problem) -> Step:
    return torch_sgd(problem, _torch_loss())


def with_torch_compile(problem: Problem) -> Step:
    return torch_compile_sgd(problem, _torch_loss())


def with_jax(problem: Problem) -> Step:
    import jax

    def normalised(h: Any, scale: Any, shift: Any) -> Any:
        return jax.nn.standardize(h, epsilon=EPSILON) * scale + shift

    def linear(h: Any, w: Any, b: Any) -> Any:
        return h @ w.reshape(h.shape[-1], -1) + b.ravel()

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        parts = linear(normalised(x, *weights[0:2]), *weights[2:4])
        q, k, v = jax.numpy.unstack(parts.reshape(*x.shape[:2], *weights[3].shape), axis=2)
        h = x + linear(jax.nn.dot_product_attention(q, k, v).reshape(x.shape), *weights[4:6])
        inner = jax.nn.gelu(linear(normalised(h, *weights[6:8]), *weights[8:10]), approximate=True)
        y = h + linear(inner, *weights[10:12])
        return ((y - target) ** 2).sum(axis=2).mean()

    return jax_sgd(problem, loss)
