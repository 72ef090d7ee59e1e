"""Walks a pure graph, and has the rule of each primitive make its ONNX nodes."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from ngraph_ir.onnx_export.formulas import is_bounded
from ngraph_ir.onnx_export.layouts import Dims, Groups, Value, arranged, placed, singly, whole_dims
from ngraph_ir.onnx_export.nodes import SMALL, Scope, Tensor
from ngraph_ir.onnx_export.shaping import Shaper
from ngraph_ir.onnx_export.shortcuts import Shortcut
from ngraph_ir.op_graph.axes import Axis, CountedAxis, DerivedAxis
from ngraph_ir.op_graph.control.body import Body, Region
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import AxisError, CheckError, GraphError, OutOfRangeError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.blocks import Nibbles, PerBlock
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.stretching import Joint
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.op_graph.symbolic import UndecidedError, symbol
from ngraph_ir.op_graph.walk import post_order

# It gives the op's value, or another op that has it, or for a region the value of each output.
Rule = TypeVar("Rule", bound=Callable[["Lowering", Op, Any], "Value | Op | list[Value] | None"])
_RULES: dict[type[Primitive], Callable[..., Any]] = {}


def lowers(*kinds: type[Primitive]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


class Lowering:
    def __init__(self, shortcuts: dict[Op, Shortcut]) -> None:
        self._shortcuts = shortcuts
        self.b = Shaper(self._length_of)
        self._values: ChainMap[Op, Any] = ChainMap()
        # By the id of an axis, which is kept so that the id stays its own.
        self._lengths: dict[int, tuple[Axis, Callable[[], Tensor]]] = {}

    def __getitem__(self, root: Op) -> Value:
        return self._lowered(root)

    def __setitem__(self, op: Op, value: Value) -> None:
        self._values[op] = placed(value.tensor, value.dims, op.axes)

    def outputs(self, region: Op) -> list[Value]:
        return self._lowered(region)

    def tensor(self, op: Op, groups: Groups) -> Tensor:
        return arranged(self.b, self[op], groups)

    def laid_out(self, op: Op, dims: Dims) -> Tensor:
        return self.tensor(op, singly(dims))

    def read_length(self, axis: Axis, x: Tensor, at: int) -> None:
        """Has a dimension of an input give the length of `axis`."""

        def read() -> Tensor:
            return self.b.node("Shape", [x], [1], np.dtype(np.int64), start=at, end=at + 1)

        self._lengths.setdefault(id(axis), (axis, read))

    @contextmanager
    def subgraph(self, is_branch: bool = True) -> Iterator[Scope]:
        self._values = self._values.new_child()
        try:
            with self.b.within(Scope(self.b.scope, is_branch)) as scope:
                yield scope
        finally:
            self._values = self._values.parents

    def unless(self, is_right: Tensor, quick: Tensor, exact: Callable[[], Tensor]) -> Tensor:
        """`quick` in the runs in which it `is_right`. Only the others compute the exact value."""
        with self.subgraph() as usual:
            usual.outputs = [quick]
        with self.subgraph() as rare:
            rare.outputs = [exact()]
        return self.b.node(
            "If", [is_right], quick.shape, quick.dtype, then_branch=usual, else_branch=rare
        )

    def applied(self, body: Body, arguments: Sequence[Value]) -> list[Value]:
        for parameter, argument in zip(body.parameters, arguments, strict=True):
            self[parameter] = argument
        return [self[result] for result in body.results]

    def _lowered(self, root: Op) -> Any:
        values = self._values

        def needs(op: Op) -> Sequence[Op]:
            if op in values:
                return ()
            shortcut = self._shortcuts.get(op)
            return (shortcut.quick, *shortcut.bounds) if shortcut else op._inputs

        for op in post_order([root], needs):
            if op in values:
                continue
            with op._origin():
                if op in self._shortcuts:
                    values[op] = self._by_shortcut(op, self._shortcuts[op])
                else:
                    values[op] = self._folded(op) or self._by_rule(op)
        return values[root]

    def _by_shortcut(self, op: Op, shortcut: Shortcut) -> Value:
        b, dims = self.b, whole_dims(self[shortcut.quick])
        checks = [is_bounded(b, self[x].tensor, bound) for x, bound in shortcut.bounds.items()]

        def exact() -> Tensor:
            for arg in op._inputs:
                self._lowered(arg)
            value = self._by_rule(op)
            assert isinstance(value, Value)
            return arranged(b, value, singly(dims))

        is_right = functools.reduce(functools.partial(b.map, "And"), checks)
        return placed(
            self.unless(is_right, self.laid_out(shortcut.quick, dims), exact), dims, op.axes
        )

    def _by_rule(self, op: Op) -> Value | list[Value]:
        primitive = op._primitive
        rule = next((_RULES[kind] for kind in type(primitive).__mro__ if kind in _RULES), None)
        try:
            made = rule(self, op, primitive) if rule else primitive.expand(*op.args)
        except UndecidedError as question:
            raise GraphError.at_source(
                f"cannot export this {primitive.label}: its form depends on {question}",
                [op],
                "set the lengths of its axes",
            ) from None
        if made is None:
            raise GraphError.at_source(
                f"cannot export {primitive.label}: it has no ONNX form", [op]
            )
        if isinstance(made, list):
            return made
        value = self[made] if isinstance(made, Op) else made
        return placed(value.tensor, value.dims, op.axes)

    def _folded(self, op: Op) -> Value | None:
        """The value of an op on constants, unless that would make the file larger."""
        primitive = op._primitive
        if not op.args or isinstance(primitive, Broadcast | Relabel | Region | Nibbles | PerBlock):
            return None
        values = [self._values[arg] for arg in op.args]
        if not all(isinstance(x, Value) and x.tensor.value is not None for x in values):
            return None
        mentioned = [axis for x in (op, *op.args) for axis in x.axes]
        primitive.with_axes(lambda axis: mentioned.append(axis) or axis)  # type: ignore[func-returns-value]
        if not all(isinstance(axis._length, int) for axis in mentioned):
            return None
        largest = max(SMALL, *(x.tensor.value.size for x in values))
        widens = isinstance(primitive, Cast) and op.dtype.itemsize > op.args[0].dtype.itemsize
        if max(x.axes.size for x in (op, *op.args)) > (SMALL if widens else largest):
            return None
        try:
            with np.errstate(all="ignore"):
                result = primitive.reference(op, *map(self._array, values))
        except (CheckError, OutOfRangeError):
            return None  # It is for a run to raise, since the op may lie in a branch.
        name = next((x.tensor.name for x in values if x.tensor.value.size == result.size), "")
        return placed(self.b.constant(result, op.dtype, name), op.axes, op.axes)

    def _array(self, value: Value) -> Array:
        array = arranged(self.b, value, singly(value.axes), repeats=False).value
        assert array is not None
        return np.broadcast_to(array, value.axes._extents)

    def _length_of(self, axis: Axis) -> Tensor:
        b = self.b
        if id(axis) in self._lengths:
            return self._lengths[id(axis)][1]()
        if isinstance(axis, CountedAxis):
            return b.reshape(self[axis.count].tensor, [1])
        if not isinstance(axis, DerivedAxis):
            raise AxisError.at_source(
                f"the length of axis {axis.name!r} is not set, and no input decides it",
                hint="set its length, or use the same Axis object in a placeholder",
            )
        if isinstance(axis._rule, Joint):
            x, y = (b.length(source._length) for source in axis._sources)
            return b.map("Where", b.map("Equal", x, 1), y, x)
        # The rule could not prove that its sources are not negative, as it can of bare symbols.
        stand_ins = [Axis() for _ in axis._sources]
        for stand_in, source in zip(stand_ins, axis._sources, strict=True):
            self._lengths[id(stand_in)] = stand_in, lambda n=source._length: b.length(n)  # type: ignore[misc]
        return b.length(axis._rule(*(symbol("", each, may_be_zero=True) for each in stand_ins)))
