"""The transport between MPI ranks. Device id "i" is rank i, which compiles only its own steps."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import DeviceError
from ngraph_ir.op_graph.symbolic import Assumptions
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.hetr.fingerprint import fingerprint
from ngraph_ir.transformers.hetr.guards import guard_words, take_guards
from ngraph_ir.transformers.hetr.job import job_of
from ngraph_ir.transformers.hetr.steps import Await, Bucket, Message, Schedule, Segment, Start
from ngraph_ir.transformers.hetr.transport import Arrays, Compute, Runner, Transport, blame
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.placement import Device, Placement

_PROGRESS_SECONDS = 0.001
# MPI counts in 32-bit integers, so larger arrays go in pieces.
_MAX_MESSAGE_BYTES = 2**30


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

    def share_guards(self, assumptions: Assumptions) -> None:
        job, own = self._job, guard_words(assumptions)
        with job.together("sharing the guards of a graph", len(own)) as counts:
            words = np.empty(sum(counts), own.dtype)
            job.finish(job.comm.Iallgatherv(own, (words, counts)))
        by_rank = np.split(words, np.cumsum(counts)[:-1])
        for theirs in {each.tobytes(): each for each in by_rank}.values():
            if not np.array_equal(theirs, own):
                take_guards(assumptions, theirs)

    def broadcast(self, array: Array, holder: Device, purpose: str) -> Array:
        job = self._job
        copy = (
            np.array(array, order="C") if self.is_local(holder) else np.empty_like(array, order="C")
        )
        with job.together(purpose):
            for piece in _pieces(_bytes(copy)):
                job.finish(job.comm.Ibcast(piece, holder.number))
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

        def start(step: Start, arrays: Arrays) -> list[MPI.Request]:
            if isinstance(transfer := step.transfer, Bucket):
                totals = _pieces(arrays[transfer.buffers[step.device]])
                return [groups[transfer].Iallreduce(MPI.IN_PLACE, x, MPI.SUM) for x in totals]
            pieces, rank = _pieces(_bytes(arrays[transfer.source])), transfer.target.device.number
            return [job.comm.Isend(piece, rank) for piece in pieces]

        def receive(message: Message, arrays: Arrays) -> list[MPI.Request]:
            pieces, rank = _pieces(_bytes(arrays[message.target])), message.source.device.number
            return [job.comm.Irecv(piece, rank) for piece in pieces]

        def run(compute: Compute, arrays: Arrays, lengths: Sequence[int]) -> None:
            call = current_call.get()
            # A handler that saves a checkpoint must find every rank between two calls.
            call.pauses_only_for_interrupts = bool(graph.updates)
            given = f" at the lengths {list(lengths)}" if lengths else ""
            with job.together(f"calling {name}{given}"):
                # Messages between two ranks are sent in this order, so they need no tags.
                awaited: dict[Message | Bucket, list[MPI.Request]] = {
                    message: receive(message, arrays) for message in incoming
                }
                job.pending = requests = [each for own in awaited.values() for each in own]
                for step in steps:
                    if isinstance(step, Segment):
                        _compute(compute, step, arrays, requests)
                        call.is_writing = False  # A rank writes only in its last segment.
                    elif isinstance(step, Start):
                        requests += (started := start(step, arrays))
                        awaited.setdefault(step.transfer, started)
                    elif isinstance(step, Await):
                        job.wait(awaited[step.transfer])
                job.wait(requests)

        return run


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _pieces(flat: Array) -> list[Array]:
    length = _MAX_MESSAGE_BYTES // flat.itemsize
    return [flat[start : start + length] for start in range(0, len(flat), length)]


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
