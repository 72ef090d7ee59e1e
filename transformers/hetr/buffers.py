"""The memory for what a device passes from one step to a later one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.transformers.hetr.steps import Await, Bucket, Buffer, Schedule, Segment, Step
from ngraph_ir.transformers.loops.arena import ArenaPlanner
from ngraph_ir.transformers.passes.placement import Device
from ngraph_ir.transformers.state import Held, Resident

_BYTE = np.dtype(np.uint8)


class Block:
    """A device's memory for all the programs of a transformer, which take turns. It may move."""

    def __init__(self, allocate: Callable[[Op], Held]) -> None:
        self._allocate = allocate
        self.bytes: Any = np.empty(0, _BYTE)

    def reserve(self, nbytes: int, device: Device) -> None:
        if nbytes > self.bytes.nbytes:
            try:
                self.bytes = self._allocate(Op(Storage("buffer", Axes(Axis(nbytes)), _BYTE)))
            except MemoryError:
                size = f"{nbytes / 2**30:,.1f} GiB"
                raise MemoryError(f"cannot allocate {size} of buffers on {device}") from None


class Arena:
    """Where one device's buffers lie in its block. Those that are dead make room for others."""

    def __init__(self, schedule: Schedule, device: Device, block: Block) -> None:
        outside = {*schedule.results, *(feed.buffer for feed in schedule.feeds)}
        # A message may arrive at any time, and its receiver may read it until the call ends.
        uses = [[each.target for each in schedule.messages if each.target.device == device]]
        uses += [_used_by(step) for step in schedule.steps if step.device == device]
        uses += [[each.source for each in schedule.messages if each.source.device == device]]
        uses = [[buffer for buffer in used if buffer not in outside] for used in uses]
        last = {buffer.within or buffer: time for time, used in enumerate(uses) for buffer in used}
        dying = defaultdict(list)
        for buffer, time in last.items():
            dying[time].append(buffer)

        planner = ArenaPlanner()
        self._offsets: dict[Buffer, int] = {}
        for time, used in enumerate(uses):
            for buffer in used:
                if (owner := buffer.within or buffer) not in self._offsets:
                    self._offsets[owner] = planner.allocate(owner.nbytes)
                self._offsets[buffer] = self._offsets[owner] + buffer.offset
            for buffer in dying[time]:
                planner.free(self._offsets[buffer], buffer.nbytes)
        self.nbytes = planner.size
        block.reserve(self.nbytes, device)
        self._block = block
        self._viewed: Array | None = None
        self._arrays: dict[Buffer, Array] = {}

    def arrays(self) -> dict[Buffer, Array]:
        if self._viewed is not self._block.bytes:
            self._viewed = memory = self._block.bytes
            self._arrays = {b: _part(memory, start, b) for b, start in self._offsets.items()}
        return self._arrays


def _part(memory: Any, start: int, buffer: Buffer) -> Any:
    if isinstance(memory, Resident):
        return memory.part(start, buffer.shape, buffer.dtype)
    return memory[start : start + buffer.nbytes].view(buffer.dtype).reshape(buffer.shape)


def _used_by(step: Step) -> list[Buffer]:
    if isinstance(step, Segment):
        return [*step.inputs, *(buffer for _, buffer in step.outputs)]
    if isinstance(step, Await) and isinstance(step.transfer, Bucket):
        return [step.transfer.buffers[step.device]]
    return []
