"""State as values, for Python code that runs one op at a time, and a record of what it computed."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from ngraph_ir.functional.devices import HOST, Device, common_device
from ngraph_ir.functional.free_lengths import on_axes
from ngraph_ir.functional.program_cache import current_cache
from ngraph_ir.functional.tensors import Tensor, holding, with_array_lengths
from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Print, PrintEach, Reread
from ngraph_ir.op_graph.ops.state import DoAll
from ngraph_ir.op_graph.rebuild import AxisMap
from ngraph_ir.transformers.base import Transformer


class Write(NamedTuple):
    """An `assign` that has happened: its `op`, on the graph of its value, and what it replaced."""

    op: Op
    before: Tensor


class Steps:
    """One run of such code. If it `records_all`, any of its tensors can be differentiated.

    A recorded tensor has a node, `Reread(the graph that gave it, the tensor)`: derivatives follow
    the graph, and values come from the tensor. A read of state is such a node too. Without
    `records_all`, only what follows from state that a layer may write is recorded.
    """

    def __init__(self, device: Device = HOST, records_all: bool = False) -> None:
        self.transformer: Transformer | None = None
        self.records_all, self._device = records_all, device
        self.nodes: dict[Op, Op] = {}
        # The tensor of each node.
        self.values: dict[Op, Tensor] = {}
        # The op that stands for some writes that have happened.
        self.done: weakref.WeakKeyDictionary[Op, list[Write]] = weakref.WeakKeyDictionary()
        # For a tensor that is a slice of state, the op that `assign` can write to.
        self.windows: dict[Op, Op] = {}
        self._written: set[Op] = set()
        self._scratch: dict[Op, Tensor] = {}

    @contextmanager
    def on(self, transformer: Transformer | None) -> Iterator[None]:
        """Within it, these steps are the active ones. None keeps the transformer that they have."""
        before, token = self.transformer, active_steps.set(self)
        self.transformer = transformer or before
        try:
            yield
        finally:
            self.transformer = before
            active_steps.reset(token)

    def device_of(self, ops: Iterable[object]) -> Device:
        """That of the tensors among `ops`, or else that of the code's arguments."""
        return common_device(
            [op._type.device for op in ops if type(op) is Tensor] or [self._device]
        )

    def graph_of(self, op: Op) -> Op:
        return self.nodes.get(op, op)

    def is_recorded(self, op: Op) -> bool:
        if self.records_all or op in self.nodes or op in self.windows:
            return True
        return op._storage_kind is not None and (op in self._written or not op.is_trainable)

    def read(self, tensor: Op, device: Device) -> Tensor:
        """The value that a variable, a persistent tensor or a temporary has now."""
        if tensor in self._scratch:
            return self._scratch[tensor]
        if tensor._is_state:
            array = self._holder(device).get(tensor)
        else:
            array = np.zeros(tensor.axes._extents, tensor.dtype)
        axes = with_array_lengths(tensor.axes, array.shape)
        return holding(device.upload(array), axes, tensor.dtype, device)

    def write(self, values: Mapping[Op, Tensor]) -> None:
        """Each value has the axes of its tensor."""
        self._written.update(values)
        self._scratch |= {op: value for op, value in values.items() if not op._is_state}
        if state := [op for op in values if op._is_state]:
            holder = self._holder(values[state[0]]._type.device)
            with holder._uninterrupted(state):
                holder._state.note_writes(state, by_jit=True)
                for tensor in state:
                    holder.set(tensor, np.asarray(values[tensor]))

    def record(
        self, results: Mapping[Op, Tensor], ops: Sequence[Op], given: Mapping[Op, Tensor]
    ) -> None:
        """`results` were computed by `ops`, of which draws and state had `given` values."""
        replaced: dict[Op, Op] = {}
        for op in ops:
            if isinstance(op, Tensor) or op in self.values:
                replaced[op] = self.graph_of(op)
            elif op in given:
                value = given[op]
                is_read = op._storage_kind is not None
                replaced[op] = self._node(op, self.graph_of(value), value) if is_read else value
            elif isinstance(op._primitive, Print):  # A derivative must not print again.
                (replaced[op],) = with_replaced(op.args, replaced)
            elif isinstance(op._primitive, PrintEach):
                replaced[op] = Op(DoAll())
        graphs = with_replaced(list(results), replaced)
        for graph, value in zip(graphs, results.values(), strict=True):
            self.nodes[value] = self._node(graph, value, value)

    def _node(self, source: Op, carrier: Op, value: Tensor) -> Op:
        node = Op(Reread(), source, carrier)
        self.values[node] = value
        return node

    def _holder(self, device: Device) -> Transformer:
        return self.transformer or current_cache().state_holder(device)


active_steps: ContextVar[Steps | None] = ContextVar("ngraph_ir.steps", default=None)


@contextmanager
def steps_paused() -> Iterator[None]:
    """For the compiler, whose ops on state are a graph."""
    token = active_steps.set(None)
    try:
        yield
    finally:
        active_steps.reset(token)


def with_replaced(roots: Sequence[Op], replaced: Mapping[Op, Op]) -> list[Op]:
    """A length that an op leaves open follows its replacement."""
    pairs: list[tuple[Axis, Axis]] = [
        pair
        for old, new in replaced.items()
        if old is not new and not old.axes._are_set
        for pair in zip(old.axes, new.axes, strict=True)
        if not pair[0]._is_set
    ]
    return on_axes(roots, AxisMap(lambda axis: axis, pairs), replaced)
