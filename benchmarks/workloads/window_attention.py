"""Attention within the shifted windows of Swin's first stage, with a bias and an added mask.

Swin masks with -100, whose share in a softmax is a denormal number. A mask of -inf gives zeros.
"""

from typing import NamedTuple

import numpy as np

from harness.engines import torch_wait
from harness.operations import named_output
from harness.workload import Step

SIZES = {"denormal": {"masked": "-100"}, "infinite": {"masked": "-inf"}}
BATCH, SIDE, WINDOW, HEADS, HEAD_SIZE = 2, 56, 7, 3, 32


class Data(NamedTuple):
    queries: np.ndarray
    keys: np.ndarray
    values: np.ndarray
    bias: np.ndarray
    mask: np.ndarray


def make_data(rng: np.random.Generator, masked: str) -> Data:
    """A window at the picture's far edges has parts that the shift has brought together."""
    is_wrapped = np.arange(SIDE) >= SIDE - WINDOW // 2
    parts = (2 * is_wrapped[:, None] + is_wrapped).reshape(-1, WINDOW, SIDE // WINDOW, WINDOW)
    parts = parts.swapaxes(1, 2).reshape(-1, WINDOW**2)
    mask = np.where(parts[:, :, None] == parts[:, None], np.float32(0), np.float32(masked))
    shape = 3, BATCH, len(parts), HEADS, WINDOW**2, HEAD_SIZE
    bias = rng.standard_normal((HEADS, WINDOW**2, WINDOW**2), np.float32)
    return Data(*rng.standard_normal(shape, np.float32), bias, mask)


def with_ngraph_ir(data: Data) -> Step:
    import ngraph_ir as ng

    def axes(array: np.ndarray, names: str) -> dict[str, int]:
        return dict(zip(names.split(), array.shape, strict=True))

    q = ng.placeholder(axes(data.queries, "N window head query size"))
    k, v = (ng.placeholder(axes(x, "N window head key size")) for x in (data.keys, data.values))
    bias = ng.constant(data.bias, axes(data.bias, "head query key"))
    mask = ng.constant(data.mask, axes(data.mask, "window query key"))
    shares = ng.softmax(ng.dot(q, k, "size") * HEAD_SIZE**-0.5 + bias + mask, "key")
    output = ng.axes_with_order(ng.dot(shares, v, "key"), q.axes)
    run = ng.transformers.make_transformer().computation(output, q, k, v)
    return Step(lambda: run(*data[:3]), named_output)


def with_torch(data: Data) -> Step:
    import torch

    q, k, v = (torch.as_tensor(x).flatten(1, 2) for x in data[:3])
    added = torch.as_tensor(data.bias + data.mask[:, None]).flatten(0, 1)[None]
    return Step(
        lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v, added),
        lambda output: named_output(output.cpu().reshape(data.queries.shape)),
        torch_wait(),
    )
