"""How many threads to use, and the pools of native threads."""

from __future__ import annotations

import contextlib
import ctypes
import math
import operator
import os
import threading
from functools import cache
from pathlib import Path

import numpy as np

from ngraph_ir.transformers.cpu.jit import Library
from ngraph_ir.transformers.cpu.runtime import EXPORTS, runtime_module
from ngraph_ir.transformers.cpu.sharing import CLAIM_BYTES, PoolField
from ngraph_ir.transformers.cpu.targets import choose_target
from ngraph_ir.transformers.memory import aligned_empty

MAX_THREADS = 1024
_CGROUPS = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def thread_count(asked: int | None, on_cores: int = 1, on_host: int = 1) -> int:
    """What was asked for, else NGRAPH_NUM_THREADS, else what affinity and a quota allow.

    Those two are shared among the processes that run `on_cores` of this one, and `on_host`.
    """
    setting = os.environ.get("NGRAPH_NUM_THREADS", "").strip()
    if asked is None and not setting:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        return max(1, min((allowed or os.cpu_count() or 1) // on_cores, _quota() // on_host))
    source, given = ("NGRAPH_NUM_THREADS", setting) if asked is None else ("threads", asked)
    count = operator.index(asked) if asked is not None else int(setting) if setting.isdigit() else 0
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"{source} must be a whole number from 1 to {MAX_THREADS}, not {given!r}")
    return count


@cache
def _quota() -> int:
    """The cores' worth of time that the container grants."""
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError):
            time, period = " ".join((_CGROUPS / name).read_text() for name in names).split()
            if time.isdigit():
                return math.ceil(int(time) / int(period))
    return MAX_THREADS


class Runtime:
    """The native entry point, and a pool for each count of threads in each lane. Never freed."""

    def __init__(self) -> None:
        target = choose_target(None)
        self._library = Library(str(runtime_module(target)), target, EXPORTS)
        run, resume, self._work = self._library.addresses
        self.run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(run)
        self.resume = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(resume)
        self._pools: dict[tuple[int, int], np.ndarray] = {}
        self._lock = threading.Lock()
        # Workers may still be spinning while the interpreter takes its modules apart.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        os.register_at_fork(after_in_child=self._restart)

    def pool(self, threads: int, lane: int) -> int:
        """The address of a pool, whose threads are started by the first program that needs it.

        One caller has a pool at a time, so programs that run side by side take different lanes.
        """
        key = threads, lane
        with self._lock:
            if key not in self._pools:
                nbytes = PoolField.CLAIMS + threads * CLAIM_BYTES
                self._pools[key] = aligned_empty((nbytes // 8,), np.dtype(np.int64))
                self._start(threads, lane)
            return self._pools[key].ctypes.data

    def _start(self, threads: int, lane: int) -> None:
        words, libc = self._pools[threads, lane], ctypes.CDLL(None)
        words[:] = 0
        words[PoolField.THREADS // 8] = threads

        def field(offset: int) -> ctypes.c_void_p:
            return ctypes.c_void_p(words.ctypes.data + offset)

        libc.pthread_mutex_init(field(PoolField.MUTEX), None)
        libc.pthread_cond_init(field(PoolField.CONDITION), None)
        for _ in range(threads - 1):
            handle = ctypes.byref(ctypes.c_void_p())
            if error := libc.pthread_create(handle, None, ctypes.c_void_p(self._work), field(0)):
                raise OSError(error, f"cannot start {threads} threads: {os.strerror(error)}")

    def _restart(self) -> None:
        """A child process has its parent's memory, but none of its other threads."""
        self._lock = threading.Lock()
        for key in self._pools:
            self._start(*key)


@cache
def runtime() -> Runtime:
    return Runtime()
