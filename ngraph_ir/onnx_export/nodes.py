"""An ONNX graph in memory. Equal nodes are made once, and unused ones are dropped."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ngraph_ir.onnx_export.operand_types import is_data, working_type
from ngraph_ir.op_graph.dtypes import BOOL, INT64, Array, DType, convert
from ngraph_ir.op_graph.symbolic import Length
from ngraph_ir.op_graph.walk import post_order

Shape: TypeAlias = tuple[Length, ...]
# Constants of up to so many elements are compared by content, and may be stored in a wider type.
SMALL = 1024
_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
# These cannot fail, so they leave the loops in which their inputs do not change.
_HOISTED = {"Cast", "Shape", "Transpose", "Squeeze", "Unsqueeze"}


@dataclass(eq=False)
class Scope:
    """The main graph, a loop's body or a branch."""

    parent: Scope | None = None
    is_branch: bool = False
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)

    def chain(self) -> list[Scope]:
        """Itself, and then those around it."""
        return [self, *(self.parent.chain() if self.parent else ())]


@dataclass(eq=False)
class Tensor:
    """An input, a constant with its `value`, or an output of `node`."""

    dtype: DType
    shape: Shape
    scope: Scope
    node: Node | None = None
    value: Array | None = None
    name: str = ""
    # Whether it follows from constants alone, so that a runtime computes it once.
    is_weight: bool = False

    @property
    def op_type(self) -> str:
        return self.node.op_type if self.node else ""

    @property
    def inputs(self) -> tuple[Any, ...]:
        return self.node.inputs if self.node else ()

    @property
    def attributes(self) -> dict[str, Any]:
        return self.node.attributes if self.node else {}

    @property
    def number(self) -> Any:
        """The value of a constant with one element, or else None."""
        return self.value.item() if self.value is not None and self.value.size == 1 else None


@dataclass(eq=False)
class Node:
    op_type: str
    inputs: tuple[Tensor | None, ...]
    attributes: dict[str, Any]
    scope: Scope
    outputs: list[Tensor] = field(default_factory=list)
    name: str = ""

    @property
    def needs(self) -> list[Tensor]:
        bodies = [each for each in self.attributes.values() if isinstance(each, Scope)]
        return [*filter(None, self.inputs), *(x for body in bodies for x in body.outputs)]


def needed_nodes(outputs: Sequence[Tensor]) -> list[Node]:
    """Those of all scopes, each after the ones that it reads."""

    def makers(tensors: Sequence[Tensor]) -> list[Node]:
        return [x.node for x in tensors if x.node]

    return post_order(makers(outputs), lambda node: makers(node.needs))


Operand: TypeAlias = "Tensor | float"


class Builder:
    """Adds nodes to the current scope."""

    def __init__(self) -> None:
        self.root = self.scope = Scope()
        self._is_hoisting = False
        self._nodes: dict[Hashable, Node] = {}
        self._constants: dict[Hashable, Tensor] = {}

    @contextmanager
    def within(self, scope: Scope) -> Iterator[Scope]:
        before, self.scope = self.scope, scope
        try:
            yield scope
        finally:
            self.scope = before

    @contextmanager
    def hoisting(self) -> Iterator[None]:
        """Nodes leave the loops in which their inputs do not change, so they must not fail."""
        before, self._is_hoisting = self._is_hoisting, True
        try:
            yield
        finally:
            self._is_hoisting = before

    def forget_nodes(self) -> None:
        """Later nodes are not merged with the earlier ones, which may then be changed."""
        self._nodes.clear()

    def input(self, dtype: DType, shape: Shape, name: str = "") -> Tensor:
        self.scope.inputs.append(Tensor(dtype, shape, self.scope, name=name))
        return self.scope.inputs[-1]

    def constant(self, value: Any, dtype: DType | None = None, name: str = "") -> Tensor:
        array = np.asarray(value, dtype)
        is_small = array.size <= SMALL
        content = array.tobytes() if is_small else (array.ctypes.data, array.strides)
        made = Tensor(array.dtype, array.shape, self.root, None, array, name, is_weight=True)
        return self._constants.setdefault((content, array.dtype, array.shape), made)

    def integers(self, *values: int) -> Tensor:
        return self.constant(values, INT64)

    def multiple(
        self,
        op_type: str,
        inputs: Sequence[Tensor | None],
        types: Sequence[tuple[DType, Shape]],
        **attributes: Any,
    ) -> list[Tensor]:
        """The outputs of a node, exactly as it is asked for."""
        given, scope = [x for x in inputs if x], self.scope
        if self._is_hoisting or op_type in _HOISTED:
            scope = next(
                s for s in scope.chain() if s is self.root or s.is_branch or _owns(s, given)
            )
        settings = [(k, tuple(v) if isinstance(v, list) else v) for k, v in attributes.items()]
        content = op_type, tuple(inputs), tuple(settings)
        for each in scope.chain():
            if found := self._nodes.get((each, content)):
                return found.outputs
        node = self._nodes[scope, content] = Node(op_type, tuple(inputs), attributes, scope)
        is_weight = bool(given) and all(x.is_weight for x in node.needs)
        node.outputs = [Tensor(*each, scope, node, is_weight=is_weight) for each in types]
        return node.outputs

    def node(
        self,
        op_type: str,
        inputs: Sequence[Tensor | None],
        shape: Sequence[Length],
        dtype: DType | None = None,
        **attributes: Any,
    ) -> Tensor:
        """The output of an op, which runs in a type that runtimes have. By default it has the
        type of the data."""
        data = {at: x for at, x in enumerate(inputs) if x and is_data(op_type, at)}
        given = next(iter(data.values())).dtype
        if (working := working_type(op_type, given)) != given:
            inputs = [
                self.cast(data[at], working) if at in data else x for at, x in enumerate(inputs)
            ]
        (made,) = self.multiple(op_type, inputs, [(dtype or working, tuple(shape))], **attributes)
        return self.cast(made, dtype or given)

    def map(self, op_type: str, *operands: Operand, **attributes: Any) -> Tensor:
        """An elementwise op. Numbers take the type of the data beside them."""
        data = [x for at, x in enumerate(operands) if is_data(op_type, at)]
        dtype = next(x.dtype for x in data if isinstance(x, Tensor))
        inputs = [x if isinstance(x, Tensor) else self.constant(x, dtype) for x in operands]
        result = BOOL if op_type in _PREDICATES else None
        return self.node(op_type, inputs, _joint_shape(inputs), result, **attributes)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        """A large constant stays narrow in the file."""
        if x.dtype == dtype:
            return x
        if x.value is not None and (x.value.size <= SMALL or dtype.itemsize <= x.dtype.itemsize):
            return self.constant(convert(x.value, dtype), name=x.name)
        return self.multiple("Cast", [x], [(dtype, x.shape)], to=dtype)[0]


def _owns(scope: Scope, tensors: Sequence[Tensor]) -> bool:
    return any(x.scope is scope for x in tensors)


def _joint_shape(tensors: Sequence[Tensor]) -> Shape:
    rank = max(len(x.shape) for x in tensors)
    shapes = [(1,) * (rank - len(x.shape)) + x.shape for x in tensors]
    return tuple(next((n for n in each if n != 1), 1) for each in zip(*shapes, strict=True))
