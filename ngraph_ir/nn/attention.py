"""Multi-head attention, and the cache that lets it decode one step at a time."""

from __future__ import annotations

import numpy as np

import ngraph_ir as ng
from ngraph_ir.nn.axes import as_axis, in_order, own_axis, spare_axis
from ngraph_ir.nn.dropout import ElementDropout
from ngraph_ir.nn.initializers import GlorotInit
from ngraph_ir.nn.layer import Forwarded, Init, Layer, Owned
from ngraph_ir.nn.linear import Bias, Linear
from ngraph_ir.nn.precision import like_input, widened
from ngraph_ir.op_graph.axes import AxisPick


class KeyValueCache(Layer):
    """The keys and values of up to `length` positions, as state. Each attention needs its own."""

    keys = Owned()
    values = Owned()

    def __init__(self, length: int, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.length = length
        self._owner: Layer | None = None

    def _claim(self, attention: Layer) -> None:
        if self._tensors and self._owner is not attention:
            raise ng.GraphError.at_source(
                "this cache holds the keys of another attention", hint="make one cache for each"
            )
        self._owner = attention

    def __call__(self, entries: dict[str, ng.Op], slots: ng.Axis, at: ng.Op) -> list[ng.Op]:
        """Store each entry at the consecutive positions `at`, and give all that is now stored."""
        stored = []
        for name, new in entries.items():
            others = new.axes - new.axes.find_by_name("REC")
            state = self._carried(name, others.batch_axes() + slots | others, new)
            if "REC" in at.axes:
                offset = ng.arange(slots) - ng.slice_along_axis(at, "REC", 0)
                within = ng.clip(offset, 0, ng.tensor_size(at, "REC") - 1)
                written = ng.where(ng.equal(offset, within), ng.take(new, "REC", within), state)
            else:
                written = ng.put(state, slots, at, new)
            stored.append(like_input(ng.sequential([ng.assign(state, written), written]), new))
        return stored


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
        self.dropout = ElementDropout(keep)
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
        inner = self._head_axes(queries, source)
        q = self._project("query", queries, inner)
        k, v = self._project("key", source, inner), self._project("value", source, inner)
        real = None if mask is None else self._checked_mask(self._in_time(mask), source)
        if cache is None or position is None:
            own_axis(x if memory is None else memory, self.axis, self)
            attended = spare_axis(own_axis(source, "REC", self), "key", q.axes)
            k, v = (ng.map_roles(each, {"REC": attended}) for each in (k, v))
            visible = None if real is None else ng.map_roles(real, {"REC": attended})
            last = ng.arange(own_axis(queries, "REC", self)) if self.causal else None
        else:
            cache._claim(self)
            attended = as_axis(cache.length, "key", q.axes)
            at = _positions(queries, attended, position)
            steps = k.axes - inner
            flags = ng.broadcast(1 if real is None else real, steps)
            k, v, visible = cache({"keys": k, "values": v, "real": flags}, attended, at)
            last = at if self.causal or "REC" not in at.axes else ng.max(at, "REC")
        weights = self._weights(q, k, inner[1], attended, last, visible)
        y = self._project("output", ng.dot(weights, v, attended), queries.axes.feature_axes())
        y = in_order(y, queries.axes)
        return y if y.axes == x.axes else ng.map_roles(y, {"REC": own_axis(x, self.axis, self)})

    def _weights(
        self,
        q: ng.Op,
        k: ng.Op,
        size: ng.Axis,
        attended: ng.Axis,
        last: ng.Op | None,
        visible: ng.Op | None,
    ) -> ng.Op:
        """`last` is the last position that each query sees, and `visible` hides the padding."""
        scores = widened(ng.dot(q, k, size)) * ng.make_axes(size).size ** -0.5
        seen = visible
        if last is not None:
            earlier = ng.arange(attended) <= last
            seen = earlier if visible is None else ng.logical_and(visible, earlier)
        if seen is not None:
            # Finite, so that a query that sees only padding gives no NaN.
            scores = ng.where(seen, scores, np.finfo(np.float32).min)
        weights = ng.softmax(scores, attended)
        if visible is not None and seen is not None:
            weights = ng.where(seen, weights, 0)
        return self.dropout(like_input(weights, q))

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


def _positions(queries: ng.Op, slots: ng.Axis, position: ng.Op | int) -> ng.Op:
    """Where each step of `queries` stands in the cache. One outside it raises in the call."""
    first = position if isinstance(position, ng.Op) else ng.constant(position, (), np.int32)
    if first.axes - queries.axes.batch_axes():
        raise ng.IncompatibleAxesError.at_source(
            "a position is a scalar, or has one value for each sample", [first, queries]
        )
    time = queries.axes.recurrent_axis()
    wanted = first if time is None else first + ng.arange(time)
    return ng.take(ng.arange(slots), slots, wanted, wraps=False)
