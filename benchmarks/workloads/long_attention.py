"""Causal attention over a long sequence, with the gradients of its queries, keys and values.

Several heads may share their keys and values, and a query may see only a window of the last keys.
"""

from typing import Any, NamedTuple

import numpy as np

from harness.engines import torch_wait
from harness.workload import Step

SIZES = {
    "standard": {"length": 6000, "groups": 4, "sharing": 1, "size": 64, "window": None},
    "awkward": {"length": 4099, "groups": 3, "sharing": 1, "size": 49, "window": None},
    "sliding": {"length": 6000, "groups": 2, "sharing": 3, "size": 64, "window": 1000},
}
RESULTS = ["output", "gradient of queries", "gradient of keys", "gradient of values"]


class Data(NamedTuple):
    queries: np.ndarray
    keys: np.ndarray
    values: np.ndarray
    # The gradient of the output.
    upstream: np.ndarray
    window: int | None


def make_data(
    rng: np.random.Generator, length: int, groups: int, sharing: int, size: int, window: int | None
) -> Data:
    queries, upstream = rng.standard_normal((2, groups, sharing, length, size), np.float32)
    keys, values = rng.standard_normal((2, groups, length, size), np.float32)
    return Data(queries, keys, values, upstream, window)


def with_ngraph_ir(data: Data) -> Step:
    import ngraph_ir as ng

    groups, sharing, length, size = data.queries.shape
    of_queries = {"group": groups, "head": sharing, "query": length, "size": size}
    of_keys = {"group": groups, "key": length, "size": size}
    q, k, v, upstream = map(ng.placeholder, (of_queries, of_keys, of_keys, of_queries))
    behind = ng.arange(q.axes["query"]) - ng.arange(k.axes["key"])
    is_seen = behind >= 0 if data.window is None else (behind >= 0) & (behind < data.window)
    scores = ng.where(is_seen, ng.dot(q, k, "size") * size**-0.5, -np.inf)
    output = ng.axes_with_order(ng.dot(ng.softmax(scores, "key"), v, "key"), q.axes)
    gradients = ng.deriv(ng.sum(output * upstream, out_axes=()), [q, k, v])
    run = ng.transformers.make_transformer().computation([output, *gradients], q, k, v, upstream)
    return Step(lambda: run(*data[:4]), lambda found: dict(zip(RESULTS, found, strict=True)))


def with_torch(data: Data) -> Step:
    """It has no window of its own, so it gets a mask, which is made once."""
    import torch

    q, k, v, upstream = (torch.as_tensor(x.reshape(1, -1, *x.shape[-2:])) for x in data[:4])
    operands = [x.requires_grad_() for x in (q, k, v)]
    options: dict[str, Any] = {"is_causal": True}
    if data.window is not None:
        is_seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril_()
        options = {"attn_mask": is_seen.triu_(1 - data.window)}
    options["enable_gqa"] = q.shape != k.shape

    def run() -> list[Any]:
        output = torch.nn.functional.scaled_dot_product_attention(*operands, **options)
        return [output, *torch.autograd.grad(output, operands, upstream)]

    def results(found: list[Any]) -> dict[str, np.ndarray]:
        named = zip(RESULTS, found, (data.queries, *data[:3]), strict=True)
        return {name: x.detach().cpu().numpy().reshape(like.shape) for name, x, like in named}

    return Step(run, results, torch_wait())
