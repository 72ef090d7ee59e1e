"""A graph that is compiled for several devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.hetr.buffers import Arena
from ngraph_ir.transformers.hetr.deadlock import require_progress
from ngraph_ir.transformers.hetr.devices import Devices
from ngraph_ir.transformers.hetr.partitioning import partition
from ngraph_ir.transformers.hetr.scheduling import make_schedule
from ngraph_ir.transformers.hetr.state import Spread
from ngraph_ir.transformers.hetr.steps import Buffer, Schedule, Segment
from ngraph_ir.transformers.hetr.transport import Arrays
from ngraph_ir.transformers.memory import aligned_empty
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.placement import Device
from ngraph_ir.transformers.passes.verify import verified
from ngraph_ir.transformers.program import Program
from ngraph_ir.transformers.sparse_feeding import Addresses
from ngraph_ir.transformers.state import Held


class PartitionedProgram(Program):
    """`graph` is placed. Its statistics are those of this process, but for `bytes_moved`."""

    def __init__(
        self, graph: Graph, state: Sequence[Held], devices: Devices, bucket_bytes: int
    ) -> None:
        super().__init__()
        self.schedule = schedule = make_schedule(partition(graph), bucket_bytes)
        require_progress(schedule)
        transport = devices.transport
        self._run = transport.connect(graph, schedule)
        local = list(filter(transport.is_local, schedule.devices))
        self._devices = devices
        self._feeds = [feed for feed in schedule.feeds if feed.buffer.device in local]
        results = [buffer for buffer in schedule.results if buffer.device in local]
        self._results = sorted(results, key=schedule.results.__getitem__)
        self._arenas = [Arena(schedule, d, devices.block(d)) for d in local]
        self.stats.arena_bytes = sum(arena.nbytes for arena in self._arenas)
        self.stats.bytes_moved = schedule.bytes_moved
        self.programs: dict[Segment, Program] = {}
        for device in local:
            self._compile(schedule, device, state, devices)

        self._texts = {"placed": graph.__str__, "partitions": schedule.__str__}

    def stages(self) -> dict[str, Callable[[], str]]:
        names = [stage for program in self.programs.values() for stage in program.stages()]
        return self._texts | {stage: partial(_stage, self.programs, stage) for stage in names}

    def _compile(
        self, schedule: Schedule, device: Device, state: Sequence[Held], devices: Devices
    ) -> None:
        segments = [step for step in schedule.steps if isinstance(step, Segment)]
        busy = sorted({device, *(segment.device for segment in segments)})
        transformer = devices.transport.share_of(devices.of(device), device, busy)
        stats, largest = self.stats, 0
        for segment in segments:
            if segment.device == device:
                held = [state[position] for position in segment.state]
                arrays = [x.shards[device] if isinstance(x, Spread) else x for x in held]
                program = transformer._compile(verified(segment.graph, "partitioning"), arrays)
                self.programs[segment] = program
                stats.kernels += program.stats.kernels
                stats.ops_fused += program.stats.ops_fused
                stats.kernels_compiled += program.stats.kernels_compiled
                stats.cache_hits += program.stats.cache_hits
                largest = max(largest, program.stats.arena_bytes)
        stats.arena_bytes += largest

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        arrays: dict[Buffer, Array] = {}
        for arena in self._arenas:
            arrays |= arena.arrays()
        for buffer, position, part in self._feeds:
            given = arguments[position]
            if isinstance(given, Addresses):
                arrays[buffer] = self._devices.of(buffer.device)._localised(given)
                continue
            # A rank may have been given just its own shard.
            arrays[buffer] = np.asarray(
                given if given.shape == buffer.shape else given[part], order="C"
            )
        results = [aligned_empty(buffer.shape, buffer.dtype) for buffer in self._results]
        arrays.update(zip(self._results, results, strict=True))
        self._run(self._compute, arrays)
        return results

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
