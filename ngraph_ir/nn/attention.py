"""Multi-head attention."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.nn.axes import as_axis, in_order, own_axis, spare_axis
from ngraph_ir.nn.caching import KeyValueCache, positions
from ngraph_ir.nn.calls import whole
from ngraph_ir.nn.dropout import ElementDropout
from ngraph_ir.nn.initializers import GlorotInit
from ngraph_ir.nn.layer import Forwarded, Init, Layer
from ngraph_ir.nn.linear import Bias, Linear
from ngraph_ir.nn.mixing import (
    PADDING,
    Projected,
    attention_weights,
    mixed,
    screened,
    spoilt_where_seen,
)
from ngraph_ir.nn.rotary import Rotary
from ngraph_ir.op_graph.axes import AxisPick


class _Projection(Layer):
    def __init__(self) -> None:
        self.linear = Linear(None, axes=())
        self.bias: Bias | None = None

    def __call__(self, x: ng.Op, axes: ng.Axes, init: Init, bias_init: Init) -> ng.Op:
        self.linear.axes, self.linear.init = axes, init
        if bias_init is None:
            return self.linear(x)
        self.bias = self.bias or Bias(bias_init, shared=False)
        return self.bias(self.linear(x))


class _Heads(NamedTuple):
    """If the heads share keys and values, `groups` has the axis of those, and then the sharers'."""

    axis: ng.Axis
    size: ng.Axis
    groups: list[ng.Axis]


class MultiHeadAttention(Layer):
    """Scaled dot-product attention along `axis`. The result has the axes of the input.

    `heads` and `head_size` are lengths or Axis objects; by default the heads divide the input's
    features among them. A `bias_init` of None leaves the biases out. In training, a share of
    `keep` of the attention weights is kept. `init` may be a dict by projection: `query`, `key`,
    `value` and `output`.

    With fewer `kv_heads`, each run of neighbouring heads shares its keys and values. `rotary` is
    True or a `Rotary`, which turns queries and keys by their positions. With a `window`, a query
    sees only the keys that are fewer than so many positions away.
    """

    keep = Forwarded("dropout.keep")

    def __init__(
        self,
        heads: int | ng.Axis,
        head_size: int | ng.Axis | None = None,
        init: Init = None,
        bias_init: Init = 0.0,
        causal: bool = False,
        keep: float = 1.0,
        axis: AxisPick = "REC",
        *,
        kv_heads: int | ng.Axis | None = None,
        rotary: bool | Rotary = False,
        window: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if not isinstance(rotary, bool | Rotary):
            raise TypeError(f"rotary is a bool or an nn.Rotary(base), not {rotary!r}")
        if window is not None and operator.index(window) < 1:
            raise ng.GraphError.at_source(f"a window holds at least 1 position, not {window}")
        self.heads = heads
        self.kv_heads = kv_heads
        self.rotary = rotary
        self.window = window
        self.head_size = head_size
        self.init = GlorotInit() if init is None else init
        self.bias_init = bias_init
        self.causal = causal
        self.axis = axis
        self.dropout = ElementDropout(keep=keep)
        self.query, self.key, self.value, self.output = (_Projection() for _ in range(4))

    @whole
    def __call__(
        self,
        x: ng.Op,
        memory: ng.Op | None = None,
        mask: ng.Op | None = None,
        cache: KeyValueCache | None = None,
        position: ng.Op | int | None = None,
    ) -> ng.Op:
        """Each position of `x` attends to `memory`, by default to `x` itself.

        `mask` spans the attended positions (and N), and is zero at padding. With a `cache`, `x`
        holds the steps from `position` on, or one step if it lacks the axis, and also attends to
        the steps that earlier calls stored before that position.
        """
        if (cache is None) != (position is None) or (cache is not None and memory is not None):
            raise ng.GraphError.at_source(
                f"{self} takes a cache together with a position, and only without a memory"
            )
        queries = self._in_time(x)
        source = queries if memory is None else self._in_time(memory)
        real = None if mask is None else self._checked_mask(self._in_time(mask), source)
        if cache is None:
            own_axis(x if memory is None else memory, self.axis, self)
        if self.causal or any(each is not None for each in (self.window, real, cache)):
            y = self._attend_to_some(queries, source, real, cache, position)
        else:
            y = self._attend_to_all(queries, source)
        y = in_order(y, queries.axes)
        return y if y.axes == x.axes else ng.map_roles(y, {"REC": own_axis(x, self.axis, self)})

    def _attend_to_all(self, queries: ng.Op, source: ng.Op) -> ng.Op:
        heads = self._heads(queries, source)
        q = self._turned(self._into_heads("query", queries, heads), heads)
        k, v = (self._into_heads(role, source, heads) for role in ("key", "value"))
        attended = spare_axis(own_axis(source, "REC", self), "key", q.axes)
        k, v = (ng.map_roles(each, {"REC": attended}) for each in (self._turned(k, heads), v))
        weights = attention_weights(q, k, heads.size, attended, None)
        return self._output(weights, v, attended, heads, queries)

    def _attend_to_some(
        self,
        queries: ng.Op,
        source: ng.Op,
        real: ng.Op | None,
        cache: KeyValueCache | None,
        position: Any,
    ) -> ng.Op:
        heads = self._heads(queries, source)

        def project(x: ng.Op, roles: list[str], real: ng.Op | None, at: ng.Op | None) -> Projected:
            def projections(x: ng.Op) -> list[ng.Op]:
                made = {role: self._into_heads(role, x, heads) for role in roles}
                return [y if r == "value" else self._turned(y, heads, at) for r, y in made.items()]

            return screened(x, projections, heads.size, real)

        taken, at = [*queries.axes, heads.axis, heads.size, *heads.groups], None
        if cache is None:
            attended = spare_axis(own_axis(source, "REC", self), "key", taken)
        else:
            cache._claim(self)
            attended = as_axis(cache.length, "key", taken)
            at = positions(queries, attended, position)
        if source is queries:
            (q, k, v), flags = project(source, ["query", "key", "value"], real, at)
            own = flags
        else:
            (q,), own = project(queries, ["query"], None, None)
            (k, v), flags = project(source, ["key", "value"], real, None)
        limits = []
        if cache is None or at is None:
            k, v, flags = (ng.map_roles(each, {"REC": attended}) for each in (k, v, flags))
        else:
            k, v, flags = cache({"keys": k, "values": v, "real": flags}, attended, at)
            attended = own_axis(k, attended.name, self)
            is_written = ng.arange(attended) <= (ng.max(at, "REC") if "REC" in at.axes else at)
            # Anything may have written the other rows, such as a restored file.
            live = ng.logical_and(ng.not_equal(flags, PADDING), is_written)
            k, v = (ng.where(live, each, 0) for each in (k, v))
            limits += [] if self.causal else [is_written]
        limits += self._limits(queries, at, attended)
        if real is not None or cache is not None:
            limits.insert(0, ng.not_equal(flags, PADDING))
        seen = functools.reduce(ng.logical_and, limits)
        weights = attention_weights(q, k, heads.size, attended, seen)
        y = self._output(weights, v, attended, heads, queries)
        return spoilt_where_seen(y, own, flags, seen, attended)

    def _limits(self, queries: ng.Op, at: ng.Op | None, attended: ng.Axis) -> list[ng.Op]:
        """What the position of a key must meet for the query that stands `at` another."""
        if not self.causal and self.window is None:
            return []
        own = ng.arange(own_axis(queries, "REC", self)) if at is None else at
        keys = ng.arange(attended)
        limits = [keys <= own] if self.causal else []
        if self.window is not None:
            # Subtracting cannot overflow, since no position is negative.
            reach = min(self.window, np.iinfo(np.int32).max)
            limits += [keys > own - reach] + ([] if self.causal else [keys - reach < own])
        return limits

    def _into_heads(self, role: str, x: ng.Op, heads: _Heads) -> ng.Op:
        if role != "query" and heads.groups:
            return self._project(role, x, ng.make_axes([heads.groups[0], heads.size]))
        y = self._project(role, x, ng.make_axes([heads.axis, heads.size]))
        return ng.split_axis(y, heads.axis, heads.groups) if heads.groups else y

    def _turned(self, x: ng.Op, heads: _Heads, at: ng.Op | None = None) -> ng.Op:
        if self.rotary is True:
            self.rotary = Rotary()
        return self.rotary(x, heads.size, at) if self.rotary else x

    def _output(
        self, weights: ng.Op, v: ng.Op, attended: ng.Axis, heads: _Heads, queries: ng.Op
    ) -> ng.Op:
        y = mixed(self.dropout(weights), v, attended)
        y = ng.merge_axes(y, heads.groups, heads.axis) if heads.groups else y
        return self._project("output", y, queries.axes.feature_axes())

    def _project(self, role: str, x: ng.Op, axes: ng.Axes) -> ng.Op:
        init, bias_init = (
            each[role] if isinstance(each, dict) else each for each in (self.init, self.bias_init)
        )
        return getattr(self, role)(x, axes, init, bias_init)

    def _in_time(self, x: ng.Op) -> ng.Op:
        """`x` with the attended axis called REC, which the projections keep."""
        if self.axis not in x.axes or own_axis(x, self.axis, self).is_recurrent:
            return x
        return ng.map_roles(x, {self.axis: "REC"})

    def _heads(self, queries: ng.Op, source: ng.Op) -> _Heads:
        taken = queries.axes | source.axes
        heads = as_axis(self.heads, "head", taken)
        count, size = ng.make_axes(heads).size, self.head_size
        if size is None:
            features = queries.axes.feature_axes()
            if not count or features.size % count:
                raise ng.IncompatibleAxesError.at_source(
                    f"{self} cannot divide {features} among {count} heads",
                    [queries],
                    "give head_size, or a number of heads that divides the features",
                )
            size = features.size // count
        inner = as_axis(size, "head_size", taken)
        return _Heads(heads, inner, self._groups(count, [*taken, heads, inner]))

    def _groups(self, count: int, taken: list[ng.Axis]) -> list[ng.Axis]:
        if self.kv_heads is None:
            return []
        shared = as_axis(self.kv_heads, "kv_head", taken)
        if not (groups := ng.make_axes(shared).size) or count % groups:
            raise ng.IncompatibleAxesError.at_source(
                f"{self} cannot divide {count} heads among {groups} kv_heads"
            )
        if groups == count:
            return []
        return [shared, as_axis(count // groups, "group", [*taken, shared])]

    def _checked_mask(self, mask: ng.Op, source: ng.Op) -> ng.Op:
        steps = source.axes - source.axes.feature_axes()
        if mask.axes - steps:
            raise ng.IncompatibleAxesError.at_source(
                f"the mask of {self} may only have the axes {steps}", [mask, source]
            )
        return ng.broadcast(ng.not_equal(ng.cast(mask, np.float32), 0), steps)
