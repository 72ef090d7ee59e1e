"""Keeps the ranks of an MPI job in step, and ends the job when one of them fails.

Nothing here blocks inside MPI. All that the ranks do together begins with a meeting, at which
they compare what they are about to do, and a rank that waits also listens for another's alarm.
"""

from __future__ import annotations

import atexit
import hashlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import numpy as np

from ngraph_ir.forking import make_lock
from ngraph_ir.op_graph.errors import DeviceError
from ngraph_ir.transformers.calls import current_call

try:
    from mpi4py import MPI
except ImportError as error:
    raise ImportError("comm= needs mpi4py: pip install 'ngraph-ir[mpi]'") from error

_ALARM_BYTES = 2048
_NOTE = np.dtype([("digest", "S16"), ("number", np.int64), ("purpose", "S104")])
_ENDING = "ending"
# A wait spins for this long, and then sleeps between looks, to leave the core to others.
_SPIN_SECONDS, _NAP_SECONDS = 0.02, 0.0002
# The other ranks get this long to raise their errors, and the launcher to pass them on.
_LAST_WORDS_SECONDS = 0.5
# A killed process can say nothing, so a shell that outlives it does. The shell inherits the
# connection to the launcher, which therefore kills the other ranks only after it has spoken.
_WITNESS = 'read -r farewell || echo "$0" >&2'

_jobs: list[Job] = []


def job_of(comm: Any) -> Job:
    """The one job of a communicator. All its ranks must ask for it together."""
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise TypeError(f"comm is an mpi4py communicator such as MPI.COMM_WORLD, not {comm!r}")
    for job in _jobs:
        if job.given == comm:
            return job
    _jobs.append(Job(comm))
    return _jobs[-1]


class Job:
    """`comm` is a private copy of the user's communicator, for data."""

    def __init__(self, given: MPI.Intracomm) -> None:
        self.given, self.rank, self.size = given, given.Get_rank(), given.Get_size()
        self.comm, self._alarms = given.Dup(), given.Dup()
        self.lock = make_lock()
        self._is_together = False
        self._groups = {frozenset(range(self.size)): self.comm}
        self._failure: str | None = None
        # Requests keep their buffers alive, which MPI may still use after a failure.
        self.pending: list[MPI.Request] = []
        self._process = os.getpid()
        self._witness = self._start_witness() if self.size > 1 else None
        atexit.register(self._leave)
        # MPI deletes this attribute first thing, if the script itself calls MPI.Finalize.
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: self._leave()), 0)
        self.host_ranks, self.core_ranks = self._neighbours()

    def _start_witness(self) -> subprocess.Popen[bytes]:
        report = (
            f"ngraph_ir: {_name(self.rank)} on {MPI.Get_processor_name()} was killed or crashed. "
            "The launcher kills the other ranks, so the first report names the cause."
        )
        command = ["/bin/sh", "-c", _WITNESS, report]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, close_fds=False, start_new_session=True
        )

    def _neighbours(self) -> tuple[int, int]:
        """How many ranks are on this host, and how many of them may run on this one's cores."""
        host = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        highest = np.array([max(cores)])
        host.Allreduce(MPI.IN_PLACE, highest, MPI.MAX)
        masks = np.zeros((host.Get_size(), highest[0] + 1), np.uint8)
        masks[host.Get_rank(), list(cores)] = 1
        host.Allgather(MPI.IN_PLACE, masks)
        host.Free()
        return len(masks), int(masks[:, list(cores)].any(axis=1).sum())

    def group(self, ranks: Sequence[int]) -> MPI.Intracomm:
        """A communicator of some ranks, which all ask for it right after a meeting."""
        if (key := frozenset(ranks)) not in self._groups:
            members = self.comm.Get_group().Incl(sorted(key))
            self._groups[key] = self.comm.Create_group(members)
            members.Free()
        return self._groups[key]

    @contextmanager
    def together(self, purpose: str, number: int = 0) -> Iterator[list[int]]:
        """Meets the other ranks, and gives each one's number. An error inside reaches them all."""
        if self._process != os.getpid():
            raise DeviceError(
                "a forked child is no rank of the MPI job\n"
                "  hint: give it a transformer without comm="
            )
        with self.lock:
            if self._is_together:
                raise RuntimeError(
                    "a signal handler cannot talk to other ranks during a call that it has "
                    "interrupted\n  hint: set a flag in the handler, and act on it between calls"
                )
            if self._failure is not None:
                raise DeviceError(f"the MPI job cannot go on: {self._failure}")
            try:
                self._is_together, self.pending = True, []
                yield self._meet(purpose, number)
            except BaseException as error:
                if self._failure is None:
                    self._sound_alarm(error)
                raise
            finally:
                self._is_together = False

    def _meet(self, purpose: str, number: int) -> list[int]:
        text, notes = purpose.encode(errors="replace"), np.zeros(self.size, _NOTE)
        notes[self.rank] = hashlib.blake2b(text, digest_size=16).digest(), number, text
        self.finish(self.comm.Iallgather(MPI.IN_PLACE, notes.view(np.uint8)))
        if (differing := np.flatnonzero(notes["digest"] != notes["digest"][0])).size:
            first, other = (
                f"{_name(rank)} is {notes['purpose'][rank].decode(errors='replace')}"
                for rank in (0, differing[0])
            )
            self._fail(
                f"the ranks disagree: {first}, but {other}\n  hint: every rank must build the "
                "same graphs, with the same constants, and use them in the same order, at the same "
                "lengths"
            )
        return notes["number"].tolist()

    def finish(self, request: MPI.Request) -> None:
        self.pending.append(request)
        self.wait([request])

    def wait(self, requests: list[MPI.Request]) -> None:
        started, status = time.monotonic(), MPI.Status()
        while not MPI.Request.Testall(requests):
            if self._alarms.Iprobe(status=status):
                report = np.zeros(_ALARM_BYTES, np.uint8)
                self._alarms.Recv(report, status.Get_source())
                self._fail(report.tobytes().rstrip(b"\0").decode(errors="replace"))
            if time.monotonic() - started < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(_NAP_SECONDS)
                current_call.get().pause()

    def _fail(self, failure: str) -> NoReturn:
        self._failure = failure
        raise DeviceError(failure)

    def _sound_alarm(self, error: BaseException) -> None:
        self._failure = f"{_name(self.rank)} failed: {type(error).__name__}: {error}"
        text = np.frombuffer(self._failure.encode(errors="replace")[:_ALARM_BYTES], np.uint8)
        others = (rank for rank in range(self.size) if rank != self.rank)
        self.pending += [self._alarms.Isend(text, rank) for rank in others]

    def _leave(self) -> None:
        """MPI's own farewell would wait for ever for a rank that waits for this one."""
        witness, self._witness = self._witness, None
        if witness is None or self._process != os.getpid():
            return
        if self._failure is None:
            uncaught = sys.exception() or getattr(sys, "last_value", None)
            if uncaught is not None and not isinstance(uncaught, SystemExit):
                self._sound_alarm(uncaught)
            else:
                with suppress(DeviceError), self.together(_ENDING):
                    pass
        witness.communicate(b"\n")
        if self._failure is not None:
            sys.stdout.flush()
            print(f"ngraph_ir: ending the job, as {self._failure}", file=sys.stderr, flush=True)
            time.sleep(_LAST_WORDS_SECONDS)
            MPI.COMM_WORLD.Abort(1)


def _name(rank: int) -> str:
    return f"device '{rank}' (rank {rank})"
