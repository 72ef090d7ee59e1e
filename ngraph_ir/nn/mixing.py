"""The arithmetic of attention, in which what a query does not see cannot reach it.

A weight of zero does not hide NaN or infinity from a product, forwards or backwards. So a position
that holds one is zeroed and marked as spoilt, and NaN is added only to the results that see it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.nn.precision import like_input, storage_dtype, widened

# What a cache stores for each position.
PADDING, REAL, SPOILT = 0.0, 1.0, np.nan
# A hidden position is also a query, whose scores must not overflow. This allows for their sums.
_HEADROOM = 1024


class Projected(NamedTuple):
    """Finite tensors, and for each position whether it is `PADDING`, `REAL` or `SPOILT`."""

    tensors: list[ng.Op]
    flags: ng.Op


def screened(
    x: ng.Op, project: Callable[[ng.Op], list[ng.Op]], size: ng.Axis, real: ng.Op | None = None
) -> Projected:
    """`project(x)`, which has heads of `size`, with only finite values on either side of it."""
    features = x.axes.feature_axes()
    largest = _largest(x, features)
    usable = ng.isfinite(largest)
    tensors = project(ng.where(usable, x, 0))
    # A projection may overflow, above all in 16 bits. Heads come last: devices may share them out.
    by_head = functools.reduce(ng.maximum, (_largest(each, ng.make_axes(size)) for each in tensors))
    is_small = by_head < np.finfo(by_head.dtype).max.item() ** 0.5 / _HEADROOM
    usable = ng.logical_and(usable, ng.min(is_small, out_axes=largest.axes))
    flags = ng.where(usable, REAL, SPOILT)
    return Projected(
        [ng.where(usable, each, 0) for each in tensors],
        flags if real is None else ng.where(real, flags, PADDING),
    )


def _largest(x: ng.Op, over: ng.Axes) -> ng.Op:
    return ng.max(abs(widened(ng.stop_gradient(x))), over)


def attention_weights(
    q: ng.Op, k: ng.Op, size: ng.Axis, attended: ng.Axis, seen: ng.Op | None
) -> ng.Op:
    """In 32 bits or more, since the products of 16-bit rows overflow before they are scaled."""
    scores = ng.dot(q, k, size, dtype=storage_dtype(q.dtype)) * ng.make_axes(size).size ** -0.5
    if seen is None:
        return ng.softmax(scores, attended)
    # Finite, so that a query that sees only padding gives no NaN.
    hidden = np.finfo(scores.dtype).min.item()
    return ng.where(seen, ng.softmax(ng.where(seen, scores, hidden), attended), 0)


def mixed(weights: ng.Op, v: ng.Op, attended: ng.Axis) -> ng.Op:
    return like_input(ng.dot(weights, widened(v), attended), v)


def spoilt_where_seen(y: ng.Op, own: ng.Op, flags: ng.Op, seen: ng.Op, attended: ng.Axis) -> ng.Op:
    """`y`, with NaN for each query whose `own` flag is spoilt or that sees a spoilt position."""
    total = own + ng.sum(ng.where(seen, flags, PADDING), attended)
    # A sum, unlike a choice, passes on the NaN that a loss then has for its gradient.
    return y + like_input(ng.where(ng.isnan(total), np.nan, 0.0), y)
