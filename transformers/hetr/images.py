"""The axis order in which a value is stored between two segments."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.correlation import Correlation


class StorageOrder:
    """Segments exchange row-major arrays, and convolutions want their channels last."""

    def __init__(self, ops: Iterable[Op]) -> None:
        self._sliding: set[Hashable] = set()
        self._channels: set[Hashable] = set()
        for op in ops:
            if isinstance(op._primitive, Correlation) and op._primitive.gives == "output":
                self._sliding.update(op._primitive.sliding._keys)
                self._channels.update((op.args[1].axes - op._primitive.sliding)._keys)

    def __call__(self, axes: Axes) -> Axes:
        if self._sliding.isdisjoint(axes._keys):
            return axes
        return Axes(sorted(axes, key=lambda a: (a._key in self._channels, a._key in self._sliding)))
