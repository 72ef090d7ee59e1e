"""Multi-head attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.nn.axes import as_axis, in_order, own_axis, spare_axis
from ngraph_ir.nn.caching import KeyValueCache, positions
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


class MultiHeadAttention(Layer):
    """Scaled dot-product attention along `axis`. The result has the axes of the input.

    `heads` and `head_size` are lengths or Axis objects; by default the heads divide the input's
    features among them. A `bias_init` of None leaves the biases out. In training, a share of
    `keep` of the attention weights is kept. `init` may be a dict by projection: `query`, `key`,
    `value` and `output`.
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
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.heads = heads
        self.head_size = head_size
        self.init = GlorotInit() if init is None else init
        self.bias_init = bias_init
        self.causal = causal
        self.axis = axis
        self.dropout = ElementDropout(keep=keep)
        self.query, self.key, self.value, self.output = (_Projection() for _ in range(4))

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
        if self.causal or real is not None or cache is not None:
            y = self._attend_to_some(queries, source, real, cache, position)
        else:
            y = self._attend_to_all(queries, source)
        y = in_order(y, queries.axes)
        return y if y.axes == x.axes else ng.map_roles(y, {"REC": own_axis(x, self.axis, self)})

    def _attend_to_all(self, queries: ng.Op, source: ng.Op) -> ng.Op:
        inner = self._head_axes(queries, source)
        q = self._project("query", queries, inner)
        attended = spare_axis(own_axis(source, "REC", self), "key", q.axes)
        k, v = (
            ng.map_roles(self._project(role, source, inner), {"REC": attended})
            for role in ("key", "value")
        )
        return self._output(attention_weights(q, k, inner[1], attended, None), v, attended, queries)

    def _attend_to_some(
        self,
        queries: ng.Op,
        source: ng.Op,
        real: ng.Op | None,
        cache: KeyValueCache | None,
        position: Any,
    ) -> ng.Op:
        inner = self._head_axes(queries, source)

        def project(x: ng.Op, roles: list[str], real: ng.Op | None) -> Projected:
            return screened(
                x, lambda x: [self._project(r, x, inner) for r in roles], inner[1], real
            )

        if source is queries:
            (q, k, v), flags = project(source, ["query", "key", "value"], real)
            own = flags
        else:
            (q,), own = project(queries, ["query"], None)
            (k, v), flags = project(source, ["key", "value"], real)
        if cache is None:
            attended = spare_axis(own_axis(source, "REC", self), "key", q.axes)
            k, v, flags = (ng.map_roles(each, {"REC": attended}) for each in (k, v, flags))
            last = ng.arange(own_axis(queries, "REC", self)) if self.causal else None
        else:
            cache._claim(self)
            attended = as_axis(cache.length, "key", q.axes)
            at = positions(queries, attended, position)
            k, v, flags = cache({"keys": k, "values": v, "real": flags}, attended, at)
            attended = own_axis(k, attended.name, self)
            newest = ng.max(at, "REC") if "REC" in at.axes else at
            last = at if self.causal else newest
            # Anything may have written the other rows, such as a restored file.
            live = ng.logical_and(ng.not_equal(flags, PADDING), ng.arange(attended) <= newest)
            k, v = (ng.where(live, each, 0) for each in (k, v))
        seen = ng.not_equal(flags, PADDING)
        if last is not None:
            earlier = ng.arange(attended) <= last
            seen = earlier if real is None and cache is None else ng.logical_and(seen, earlier)
        y = self._output(attention_weights(q, k, inner[1], attended, seen), v, attended, queries)
        return spoilt_where_seen(y, own, flags, seen, attended)

    def _output(self, weights: ng.Op, v: ng.Op, attended: ng.Axis, queries: ng.Op) -> ng.Op:
        heads = mixed(self.dropout(weights), v, attended)
        return self._project("output", heads, queries.axes.feature_axes())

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

    def _head_axes(self, queries: ng.Op, source: ng.Op) -> ng.Axes:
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
        return ng.make_axes([heads, as_axis(size, "head_size", taken)])

    def _checked_mask(self, mask: ng.Op, source: ng.Op) -> ng.Op:
        steps = source.axes - source.axes.feature_axes()
        if mask.axes - steps:
            raise ng.IncompatibleAxesError.at_source(
                f"the mask of {self} may only have the axes {steps}", [mask, source]
            )
        return ng.broadcast(ng.not_equal(ng.cast(mask, np.float32), 0), steps)
