"""Stores a matrix once if a model also reads its transpose, as with tied embeddings."""

from __future__ import annotations

from collections.abc import Hashable

from ngraph_ir.onnx_export.nodes import SMALL, Node, Scope, Tensor, needed_nodes
from ngraph_ir.op_graph.dtypes import Array


def store_once(main: Scope) -> None:
    """A runtime makes the transpose as it opens the model."""
    stored: dict[Hashable, Tensor] = {}
    for x in dict.fromkeys(x for node in needed_nodes(main.outputs) for x in node.needs):
        if x.value is None or x.value.ndim != 2 or x.value.size <= SMALL:
            continue
        if source := stored.get(_place(x.value.T)):
            x.node, x.value = Node("Transpose", (source,), {"perm": [1, 0]}, main, [x]), None
        else:
            stored[_place(x.value)] = x


def _place(array: Array) -> Hashable:
    return array.ctypes.data, array.dtype, array.shape, array.strides
