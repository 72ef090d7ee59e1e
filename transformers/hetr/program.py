"""A graph that is compiled for several devices."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.symbolic import Assumptions
from ngraph_ir.runtime.memory import aligned_empty
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.hetr.buffers import MemoryPlan
from ngraph_ir.transformers.hetr.deadlock import require_progress
from ngraph_ir.transformers.hetr.devices import Devices
from ngraph_ir.transformers.hetr.partitioning import partition
from ngraph_ir.transformers.hetr.scheduling import make_schedule
from ngraph_ir.transformers.hetr.state import Spread
from ngraph_ir.transformers.hetr.steps import Buffer, Schedule, Segment
from ngraph_ir.transformers.hetr.transport import Arrays
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.placement import Device
from ngraph_ir.transformers.passes.verify import verified
from ngraph_ir.transformers.program import Program
from ngraph_ir.transformers.sparse_feeding import Addresses
from ngraph_ir.transformers.state import Held


class PartitionedProgram(Program):
    """`graph` is placed, and its free lengths belong to `assumptions`.

    Its statistics are those of this process, but for `bytes_moved`.
    """

    def __init__(
        self,
        graph: Graph,
        state: Sequence[Held],
        devices: Devices,
        bucket_bytes: int,
        assumptions: Assumptions | None,
    ) -> None:
        super().__init__()
        self.schedule = schedule = make_schedule(partition(graph), bucket_bytes)
        require_progress(schedule)
        transport = devices.transport
        self._run = transport.connect(graph, schedule)
        local = list(filter(transport.is_local, schedule.devices))
        self._devices = devices
        symbols = assumptions.symbols if assumptions else []
        self._memory = MemoryPlan(schedule, {d: devices.block(d) for d in local}, symbols)
        self._lengths = [symbol.value for symbol in symbols]
        self._sizes = self._memory.at(self._lengths)
        self.programs: dict[Segment, Program] = {}
        for device in local:
            self._compile(schedule, device, state, devices)
        if assumptions:
            transport.share_guards(assumptions)
        self._count()
        self._texts = {"placed": graph.__str__, "partitions": schedule.__str__}

    def at(self, lengths: Sequence[int]) -> Program:
        if not self._lengths:
            return self
        other = copy.copy(self)
        other._lengths, other._sizes = list(lengths), self._memory.at(lengths)
        other.programs = {segment: each.at(lengths) for segment, each in self.programs.items()}
        other._count()
        return other

    def _count(self) -> None:
        stats, parts = self.stats, [program.stats for program in self.programs.values()]
        stats.kernels = sum([part.kernels for part in parts])
        stats.ops_fused = sum([part.ops_fused for part in parts])
        stats.kernels_compiled = sum([part.kernels_compiled for part in parts])
        stats.cache_hits = sum([part.cache_hits for part in parts])
        # The segments of a device take turns in one workspace.
        largest: dict[Device, int] = {}
        for segment, part in zip(self.programs, parts, strict=True):
            largest[segment.device] = max(largest.get(segment.device, 0), part.arena_bytes)
        between_segments = sum([arena.nbytes for arena in self._sizes.arenas])
        stats.arena_bytes = between_segments + sum(largest.values())
        stats.bytes_moved = self._sizes.bytes_moved

    def stages(self) -> dict[str, Callable[[], str]]:
        names = [stage for program in self.programs.values() for stage in program.stages()]
        return self._texts | {stage: partial(_stage, self.programs, stage) for stage in names}

    def _compile(
        self, schedule: Schedule, device: Device, state: Sequence[Held], devices: Devices
    ) -> None:
        segments = [step for step in schedule.steps if isinstance(step, Segment)]
        busy = sorted({device, *(segment.device for segment in segments)})
        transformer = devices.transport.share_of(devices.of(device), device, busy)
        for segment in segments:
            if segment.device == device:
                held = [state[position] for position in segment.state]
                arrays = [x.shards[device] if isinstance(x, Spread) else x for x in held]
                program = transformer._compile(verified(segment.graph, "partitioning"), arrays)
                self.programs[segment] = program

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        sizes = self._sizes
        arrays: dict[Buffer, Array] = {}
        for arena in sizes.arenas:
            arrays |= arena.block.views(arena)
        for buffer, position, shape, part in sizes.feeds:
            given = arguments[position]
            if isinstance(given, Addresses):
                arrays[buffer] = self._devices.of(buffer.device)._localised(given)
                continue
            # A rank may have been given just its own shard.
            arrays[buffer] = np.asarray(given if given.shape == shape else given[part], order="C")
        results = {buffer: aligned_empty(shape, buffer.dtype) for buffer, shape in sizes.results}
        arrays |= results
        self._run(self._compute, arrays, self._lengths)
        return list(results.values())

    def _compute(self, segment: Segment, arrays: Arrays) -> None:
        results = [arrays[buffer] for _, buffer in segment.outputs]
        program = self.programs[segment]
        if program.is_atomic and segment.graph.updates:
            current_call.get().begin_writing()
        program.run_into([arrays[buffer] for buffer in segment.inputs], results)


def _stage(programs: dict[Segment, Program], stage: str) -> str:
    return "\n\n".join(
        f"-- {segment.device} --\n{program.stages()[stage]()}"
        for segment, program in programs.items()
        if stage in program.stages()
    )
