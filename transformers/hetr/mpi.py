"""The transport between MPI ranks. Device id "i" is rank i, which compiles only its own steps."""

from __future__ import annotations

import threading
import time
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import DeviceError
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.hetr.fingerprint import fingerprint
from ngraph_ir.transformers.hetr.job import job_of
from ngraph_ir.transformers.hetr.steps import Await, Bucket, Message, Schedule, Segment, Start
from ngraph_ir.transformers.hetr.transport import Arrays, Compute, Runner, Transport, blame
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.placement import Device, Placement

_PROGRESS_SECONDS = 0.001


class Ranks(Transport):
    def __init__(self, comm: Any) -> None:
        self._job = job_of(comm)

    def require(self, device: Device) -> None:
        if device.number >= (size := self._job.size):
            raise DeviceError.at_source(
                f"the device {device} has no rank: the communicator has ranks 0 to {size - 1}",
                hint=f"start at least {device.number + 1} ranks, or take the ids from comm.size",
            )

    def is_local(self, device: Device) -> bool:
        return device.number == self._job.rank

    def everywhere(self, kind: str) -> Placement | None:
        return Placement(tuple(Device(kind, rank) for rank in range(self._job.size)))

    def share_of(self, whole: Transformer, device: Device, busy: list[Device]) -> Transformer:
        return whole._process_share(self._job.core_ranks, self._job.host_ranks)

    def close(self) -> None:
        """The job outlives its transformers."""

    def broadcast(self, array: Array, holder: Device, purpose: str) -> Array:
        job = self._job
        copy = (
            np.array(array, order="C") if self.is_local(holder) else np.empty_like(array, order="C")
        )
        with job.together(purpose):
            job.finish(job.comm.Ibcast(_bytes(copy), holder.number))
        return copy

    def connect(self, graph: Graph, schedule: Schedule) -> Runner:
        job, name = self._job, f"the graph {fingerprint(graph, schedule)}"
        steps = [step for step in schedule.steps if self.is_local(step.device)]
        incoming = [each for each in schedule.messages if self.is_local(each.target.device)]
        with job.together(f"compiling {name}"):
            groups = {
                bucket: job.group([device.number for device in bucket.buffers])
                for bucket in schedule.buckets
                if any(map(self.is_local, bucket.buffers))
            }

        def start(step: Start, arrays: Arrays) -> MPI.Request:
            if isinstance(transfer := step.transfer, Bucket):
                total = arrays[transfer.buffers[step.device]]
                return groups[transfer].Iallreduce(MPI.IN_PLACE, total, MPI.SUM)
            return job.comm.Isend(_bytes(arrays[transfer.source]), transfer.target.device.number)

        def receive(message: Message, arrays: Arrays) -> MPI.Request:
            return job.comm.Irecv(_bytes(arrays[message.target]), message.source.device.number)

        def run(compute: Compute, arrays: Arrays) -> None:
            with job.together(f"calling {name}"):
                # Messages between two ranks are sent in this order, so they need no tags.
                awaited: dict[Message | Bucket, MPI.Request] = {
                    message: receive(message, arrays) for message in incoming
                }
                job.pending = requests = list(awaited.values())
                for step in steps:
                    if isinstance(step, Segment):
                        _compute(compute, step, arrays, requests)
                    elif isinstance(step, Start):
                        requests.append(start(step, arrays))
                        awaited.setdefault(step.transfer, requests[-1])
                    elif isinstance(step, Await):
                        job.wait([awaited[step.transfer]])
                job.wait(requests)

        return run


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _compute(compute: Compute, step: Segment, arrays: Arrays, requests: list[MPI.Request]) -> None:
    progress = _progress()
    progress.keep_moving([] if MPI.Request.Testall(requests) else requests)
    try:
        compute(step, arrays)
    except Exception as error:
        blame(error, step.device)
        raise
    finally:
        progress.keep_moving([])


class _Progress:
    """MPI moves data only while it is being called, so a thread calls it while kernels run."""

    def __init__(self) -> None:
        self._requests: list[MPI.Request] = []
        self._changed = threading.Condition()
        if MPI.Query_thread() >= MPI.THREAD_SERIALIZED:
            threading.Thread(target=self._run, name="ngraph_ir progress", daemon=True).start()

    def keep_moving(self, requests: list[MPI.Request]) -> None:
        with self._changed:
            self._requests = requests
            if requests:
                self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                if not self._requests or MPI.Request.Testall(self._requests):
                    self._changed.wait()
            time.sleep(_PROGRESS_SECONDS)


_progress = cache(_Progress)
