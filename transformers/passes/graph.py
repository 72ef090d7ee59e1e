"""The pure graph that passes work on: state has become inputs and outputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.control.body import Body
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Constant, Storage
from ngraph_ir.op_graph.primitive import Primitive, TensorType


@dataclass(frozen=True, eq=False)
class Input(Primitive):
    """An argument of the call, or state as it is when the call begins."""

    position: int
    is_state: bool
    axes: Axes
    dtype: DType
    # It then has the addresses of the matrix, which mean nothing to another process.
    is_sparse: bool = False

    @property
    def label(self) -> str:
        return "state" if self.is_state else "argument"

    def result_type(self, *args: Op) -> TensorType:
        return self.axes, self.dtype

    def attributes(self) -> dict[str, Any]:
        return {"position": self.position}


@dataclass(frozen=True, eq=False)
class Initial(Primitive):
    """The initial value of a placeholder that is not a parameter, or of a temporary."""

    storage: Storage
    axes: Axes

    def result_type(self, *args: Op) -> TensorType:
        return self.axes, self.storage.dtype

    def reference(self, op: Op, *values: Array) -> Array:
        return self.storage.first_value(self.axes)

    def expand(self, *args: Op) -> Op | None:
        initial = self.storage.initial
        fill = np.zeros((), self.storage.dtype) if initial is None else initial.fill
        if fill is not None:
            return Op(Constant(fill, self.axes))
        value = self.storage.first_value(self.axes)
        is_fill = value.size and not any(value.strides)
        return Op(Constant(value.flat[:1].reshape(()) if is_fill else value, self.axes))

    def attributes(self) -> dict[str, Any]:
        return {}

    def key(self) -> Hashable:
        return self.storage


@dataclass(frozen=True)
class Graph:
    """`updates` gives the new value of each state that is written, by its position in `state`."""

    arguments: tuple[Op, ...]
    state: tuple[Op, ...]
    results: tuple[Op, ...]
    updates: dict[int, Op]

    @property
    def outputs(self) -> tuple[Op, ...]:
        return (*self.results, *self.updates.values())

    def ops(self) -> list[Op]:
        """Dependencies first, beginning with every input."""
        return Op.ordered_ops((*self.arguments, *self.state, *self.outputs))

    def mapped(self, replace: Callable[[Op], Op]) -> Graph:
        return Graph(
            tuple(map(replace, self.arguments)),
            tuple(map(replace, self.state)),
            tuple(map(replace, self.results)),
            {position: replace(op) for position, op in self.updates.items()},
        )

    def with_outputs(self, outputs: Sequence[Op]) -> Graph:
        count = len(self.results)
        updates = dict(zip(self.updates, outputs[count:], strict=True))
        return Graph(self.arguments, self.state, tuple(outputs[:count]), updates)

    def __str__(self) -> str:
        names: dict[Op, str] = {}
        lines = list(_definitions(self.ops(), names, itertools.count()))
        lines += [f"{names[self.state[i]]} <- {names[op]}" for i, op in self.updates.items()]
        return "\n".join([*lines, f"return {', '.join(names[op] for op in self.results)}".strip()])


def _definitions(ops: Iterable[Op], names: dict[Op, str], numbers: Iterator[int]) -> Iterator[str]:
    """One line for each op, and its bodies indented below it. New names are added to `names`."""
    for op in ops:
        names[op] = f"%{next(numbers)}"
        parts = [names[arg] for arg in op.args]
        parts += [f"count={names[each]}" for each in dict.fromkeys(op._counts) if not op.args]
        parts += [f"{key}={value}" for key, value in op._primitive.attributes().items()]
        asked = f" {op._asked_name!r}" if op._asked_name else ""
        bodies = {role: x for role, x in vars(op._primitive).items() if isinstance(x, Body)}
        typed = "" if bodies else f": {op._type_text()}"
        call = f"{op._primitive.label}({', '.join(parts)})"
        yield f"{names[op]}{typed} = {call}  # {op._line}{asked}"
        for role, body in bodies.items():
            yield f"  {role}:"
            yield from (f"    {line}" for line in _definitions(body.ops, names, numbers))
            yield f"    yield {', '.join(names[result] for result in body.results)}"
