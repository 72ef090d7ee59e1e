"""Layers that turn token numbers into vectors."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.nn.axes import as_axis, in_order
from ngraph_ir.nn.calls import scoped, whole
from ngraph_ir.nn.initializers import GaussianInit, for_weight
from ngraph_ir.nn.layer import Init, Layer, Owned, is_shared
from ngraph_ir.nn.precision import like_input
from ngraph_ir.op_graph.axes import DefaultName
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.transformers import make_transformer_factory


class LookupTable(Layer):
    """Rows of `W`, whose axes are `(V, F)`. The result is `(F, REC, N)` or `(F, N)`.

    The row `pad_idx` starts at zero and gets no gradient; without `update`, none does.
    """

    W = Owned()

    def __init__(
        self,
        vocab_size: int | ng.Axis,
        embed_dim: int | ng.Axis,
        init: Init,
        update: bool = True,
        pad_idx: int | None = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.vocab_size = vocab_size
        self.embed_dim = embed_dim
        self.init = init
        self.update = update
        self.pad_idx = pad_idx

    @whole
    def __call__(self, indices: ng.Op) -> ng.Op:
        table, rows, features = self._table()
        if clash := indices.axes & [rows, features]:
            raise ng.IncompatibleAxesError.at_source(
                f"the indices have {clash}, which is an axis of the table of {self}",
                [indices],
                "rename it, or give the layer Axis objects with other names in place of sizes",
            )
        found = ng.take(table, rows, indices, wraps=False)
        if self.pad_idx is not None:
            is_padding = ng.equal(ng.cast(indices, np.int64), self._padding_row(rows))
            found = ng.where(is_padding, ng.stop_gradient(found), found)
        return in_order(found, self._result_order(features, indices.axes))

    def _result_order(self, features: ng.Axis, indexed: ng.Axes) -> ng.Axes:
        return features + indexed.feature_axes() | indexed.sample_axes() | indexed

    def _table(self) -> tuple[ng.Op, ng.Axis, ng.Axis]:
        rows, features = as_axis(self.vocab_size, "V"), as_axis(self.embed_dim, DefaultName("F"))
        init = self.init
        if self.pad_idx is not None and not is_shared(init):
            init = self._padded_with_zeros
        table = self.variable("W", [rows, features], init, outputs=features)
        return table if self.update else ng.stop_gradient(table), rows, features

    def _padded_with_zeros(self, axes: ng.Axes) -> Array:
        drawn = ng.variable(axes, initial_value=for_weight(self.init, axes, axes[1]))
        with make_transformer_factory("numpy")() as scratch:
            values = scratch.get(drawn)
        values[self._padding_row(axes[0])] = 0
        return values

    def _padding_row(self, rows: ng.Axis) -> int:
        count = ng.make_axes(rows).size
        if self.pad_idx is None or not -count <= self.pad_idx < count:
            raise ng.OutOfRangeError.at_source(f"pad_idx {self.pad_idx} is outside {rows}")
        return self.pad_idx % count


class Embedding(LookupTable):
    """Rows of `W` for indices on any axes; the result has their axes, and then the features.

    Sizes may be Axis objects, which then label `W` and the results.
    """

    def __init__(
        self,
        vocab_size: int | ng.Axis,
        embed_dim: int | ng.Axis,
        init: Init = None,
        update: bool = True,
        pad_idx: int | None = None,
        *,
        name: str | None = None,
    ) -> None:
        init = GaussianInit(std=1.0) if init is None else init
        super().__init__(vocab_size, embed_dim, init, update, pad_idx, name=name)

    @scoped
    @whole
    def logits(self, x: ng.Op) -> ng.Op:
        """The product of `x` with each row: an output layer that is tied to the embedding."""
        table, _rows, features = self._table()
        return ng.dot(x, like_input(table, x), features)

    def _result_order(self, features: ng.Axis, indexed: ng.Axes) -> ng.Axes:
        return indexed + features
