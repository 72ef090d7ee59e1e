"""Names the tensors of a graph, and turns it into ONNX's messages."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ngraph_ir.onnx_export.free_axes import FreeAxis
from ngraph_ir.onnx_export.nodes import Node, Scope, Tensor, needed_nodes
from ngraph_ir.op_graph.axes import GeneratedName
from ngraph_ir.op_graph.dtypes import Array, DType, is_bfloat16
from ngraph_ir.op_graph.symbolic import Length, Symbolic
from ngraph_ir.op_graph.symbolic.formulas import atoms_under
from ngraph_ir.version import __version__

try:
    import onnx
    from onnx import helper
except ImportError as error:
    raise ImportError(
        "writing ONNX needs the package onnx\n  hint: pip install 'ngraph-ir[onnx]'"
    ) from error

__all__ = ["PRODUCER", "Model", "element_type", "onnx"]

PRODUCER = "ngraph_ir"
# The opset and the version of the format. The later pair is used only for an op that needs it.
_USUAL, _WITH_RMS_NORM = (21, 10), (23, 11)


def element_type(dtype: DType) -> int:
    if is_bfloat16(dtype):
        return onnx.TensorProto.BFLOAT16
    return helper.np_dtype_to_tensor_dtype(dtype)


class _Names:
    """Gives each name once. A repeat gets _1, _2 and so on."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def __call__(self, wanted: str) -> str:
        # Runtimes hold names as C strings in UTF-8.
        name = stem = wanted.encode(errors="backslashreplace").decode().replace("\0", "\\0")
        while name in self._taken:
            name = f"{stem}_{next(self._numbers[stem])}"
        self._taken.add(name)
        return name


class Model:
    """`proto` lacks the initializers. Those are `weights`, which can be written without a copy."""

    def __init__(self, main: Scope, output_names: Sequence[str]) -> None:
        self.weights: dict[str, Array] = {}
        self._unique, self._unique_node, self._unique_dimension = _Names(), _Names(), _Names()
        self._names = {x: self._unique(x.name) for x in main.inputs}
        self._dimensions: dict[Length, str] = {}
        self._nodes: dict[Scope, list[Node]] = defaultdict(list)
        nodes = needed_nodes(main.outputs)
        for node in nodes:
            self._nodes[node.scope].append(node)
        is_late = any(node.op_type == "RMSNormalization" for node in nodes)
        opset, version = _WITH_RMS_NORM if is_late else _USUAL
        self.proto = onnx.ModelProto(
            ir_version=version,
            opset_import=[helper.make_opsetid("", opset)],
            producer_name=PRODUCER,
            producer_version=__version__,
            graph=self._graph(main, list(map(self._unique, output_names))),
        )

    def _graph(self, scope: Scope, output_names: Sequence[str]) -> onnx.GraphProto:
        is_main = scope.parent is None
        graph = onnx.GraphProto(name="main" if is_main else self._unique_node("body"))
        graph.input.extend(self._described(x, self._name(x), is_main) for x in scope.inputs)
        copies = []
        for x, name in zip(scope.outputs, output_names, strict=True):
            graph.output.append(self._described(x, name, is_main))
            if not (x.node and x.scope is scope and self._names.setdefault(x, name) == name):
                copies.append((x, name))
        for node in self._nodes[scope]:
            graph.node.append(self._node(node))
            # Runtimes fuse ops by their shapes, and cannot infer those that are computed.
            if (
                is_main
                and node.op_type in ("Reshape", "Expand")
                and node.outputs[0] not in scope.outputs
            ):
                graph.value_info.append(self._described(x := node.outputs[0], self._name(x), True))
        graph.node.extend(
            helper.make_node("Identity", [self._name(x)], [name]) for x, name in copies
        )
        return graph

    def _node(self, node: Node) -> onnx.NodeProto:
        return helper.make_node(
            node.op_type,
            [self._name(x) if x else "" for x in node.inputs],
            [self._name(x) for x in node.outputs],
            self._unique_node(node.name) if node.name else None,
            **{name: self._attribute(value) for name, value in node.attributes.items()},
        )

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, Scope):
            return self._graph(value, [self._unique("result") for _ in value.outputs])
        return element_type(value) if isinstance(value, np.dtype) else value

    def _name(self, x: Tensor) -> str:
        if x not in self._names:
            kind = "carry" if x.value is None else "constant"
            self._names[x] = self._unique(x.name or x.op_type.lower() or kind)
            if x.value is not None:
                self.weights[self._names[x]] = x.value
        return self._names[x]

    def _described(self, x: Tensor, name: str, names_lengths: bool) -> onnx.ValueInfoProto:
        """In a body a length may change from trip to trip, so it has no name there."""
        shape = [
            self._dimension(n)
            if isinstance(n, Symbolic) and names_lengths
            else n
            if isinstance(n, int)
            else None
            for n in x.shape
        ]
        return helper.make_tensor_value_info(name, element_type(x.dtype), shape)

    def _dimension(self, length: Symbolic) -> str:
        """Runtimes take dimensions of one name to be equal, so no two lengths share one."""
        if length not in self._dimensions:
            symbols = [atom for atom in atoms_under([length]) if atom.owner is not None]
            is_named = all(
                isinstance(atom.owner, FreeAxis) and not isinstance(atom.name, GeneratedName)
                for atom in symbols
            )
            text = str(length) if is_named and all(atom.name for atom in symbols) else "length"
            self._dimensions[length] = self._unique_dimension(text)
        return self._dimensions[length]
