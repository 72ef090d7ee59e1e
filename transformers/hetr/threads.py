"""The transport within one process: each device has a thread, and they share memory."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import DeviceError
from ngraph_ir.op_graph.symbolic import Assumptions
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.calls import Abandoned, Call, current_call
from ngraph_ir.transformers.hetr.steps import (
    Await,
    Bucket,
    Commit,
    Message,
    Schedule,
    Segment,
    Start,
    Step,
)
from ngraph_ir.transformers.hetr.transport import Arrays, Compute, Runner, Transport, blame
from ngraph_ir.transformers.hetr.workers import Worker
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.placement import Device, Placement
from ngraph_ir.transformers.state import Resident

MAX_DEVICES = 1024
# The devices that await a bucket share its sum in chunks, which fit the cache.
_CHUNK_ELEMENTS = 2**16
_PAUSE_SECONDS = 0.1


class Threads(Transport):
    def __init__(self) -> None:
        self._workers: dict[Device, Worker] = {}

    def require(self, device: Device) -> None:
        if device.number >= MAX_DEVICES:
            raise DeviceError.at_source(
                f"the device {device} is absent: within one process, ids go up to {MAX_DEVICES - 1}"
            )

    def is_local(self, device: Device) -> bool:
        return True

    def everywhere(self, kind: str) -> Placement | None:
        return None

    def share_of(self, whole: Transformer, device: Device, busy: list[Device]) -> Transformer:
        rivals = [each for each in busy if each.kind == device.kind]
        return whole._thread_share(rivals.index(device), len(rivals))

    def share_guards(self, assumptions: Assumptions) -> None:
        """Its devices have compiled under the same assumptions."""

    def broadcast(self, array: Array, holder: Device, purpose: str) -> Array:
        return array

    def close(self) -> None:
        self._workers = {}

    def connect(self, graph: Graph, schedule: Schedule) -> Runner:
        steps: dict[Device, list[Step]] = {device: [] for device in schedule.devices}
        for step in schedule.steps:
            steps[step.device].append(step)

        def run(compute: Compute, arrays: Arrays, lengths: Sequence[int]) -> None:
            call, workers = current_call.get(), list(map(self._worker, steps))
            team = _Team(call, compute, arrays, len(steps))
            try:
                for worker, own in zip(workers, steps.values(), strict=True):
                    worker.start(partial(team.follow, own))
                while not all(worker.wait(_PAUSE_SECONDS) for worker in workers):
                    call.pause()
            except BaseException as interruption:
                team.fail(interruption)
                for worker in workers:
                    worker.wait(None)
                raise
            else:
                if team.errors:
                    raise team.errors[0]
            finally:
                team.errors.clear()  # Their tracebacks refer to the team.

        return run

    def _worker(self, device: Device) -> Worker:
        if device not in self._workers or not self._workers[device].is_alive():
            self._workers[device] = Worker(f"ngraph_ir {device}")
        return self._workers[device]


class _Team:
    """The devices' threads during one call."""

    def __init__(self, call: Call, compute: Compute, arrays: Arrays, devices: int) -> None:
        self._call, self._compute, self._arrays, self._devices = call, compute, arrays, devices
        self._changed = threading.Condition()
        # How many devices have started each transfer, or have come to the commit (None).
        self._arrived: Counter[Message | Bucket | None] = Counter()
        self._claimed: Counter[Bucket] = Counter()
        self._summed: Counter[Bucket] = Counter()
        self.errors: list[BaseException] = []

    def follow(self, steps: Sequence[Step]) -> None:
        token = current_call.set(self._call)
        try:
            for step in steps:
                self._call.pause()
                self._take(step)
        except Abandoned:
            pass
        except BaseException as error:
            blame(error, steps[0].device)
            self.fail(error)
        finally:
            current_call.reset(token)

    def fail(self, error: BaseException) -> None:
        with self._changed:
            self.errors.append(error)
            self._call.is_stopped = True
            self._changed.notify_all()

    def _take(self, step: Step) -> None:
        match step:
            case Segment():
                self._compute(step, self._arrays)
            case Start(_, transfer):
                self._arrive(transfer)
            case Await(_, Message() as message):
                self._wait(lambda: self._arrived[message] > 0)
                self._arrays[message.target][...] = self._arrays[message.source]
            case Await(_, Bucket() as bucket):
                self._sum(bucket)
            case Commit():
                self._arrive(None)
                self._wait(lambda: self._arrived[None] == self._devices)

    def _arrive(self, at: Message | Bucket | None) -> None:
        with self._changed:
            self._arrived[at] += 1
            self._changed.notify_all()

    def _wait(self, is_ready: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: is_ready() or self._call.is_stopped)
            if not is_ready():
                raise Abandoned

    def _sum(self, bucket: Bucket) -> None:
        """A device that comes early does the adding, while the others still compute."""
        self._wait(lambda: self._arrived[bucket] == len(bucket.buffers))
        first, *others = (self._arrays[buffer] for buffer in bucket.buffers.values())
        # Cards do a whole sum in one go.
        starts = range(0, first.shape[0], _CHUNK_ELEMENTS if type(first) is np.ndarray else 2**62)
        while True:
            with self._changed:
                number = self._claimed[bucket]
                self._claimed[bucket] += 1
            if number >= len(starts):
                break
            _add_up(first, others, slice(starts[number], starts[number] + starts.step))
            with self._changed:
                self._summed[bucket] += 1
                if self._summed[bucket] == len(starts):
                    self._changed.notify_all()
        self._wait(lambda: self._summed[bucket] == len(starts))


def _add_up(first: Any, others: Sequence[Any], chunk: slice) -> None:
    if type(first) is not np.ndarray:
        cast(Resident, first).all_reduce(others)
        return
    total = first[chunk]
    with np.errstate(all="ignore"):
        for other in others:
            total += other[chunk]
    for other in others:
        other[chunk] = total
