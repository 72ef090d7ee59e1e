"""How many threads to use, and the pools of native threads."""

from __future__ import annotations

import ctypes
import operator
import os
import weakref
from functools import cache

import numpy as np

from ngraph_ir.forking import make_lock
from ngraph_ir.runtime.linking import Library
from ngraph_ir.runtime.memory import aligned_empty
from ngraph_ir.runtime.quota import granted_cores
from ngraph_ir.runtime.tables import CLAIM_BYTES, EXPORTS, PoolField

MAX_THREADS = 1024
_libc = ctypes.CDLL(None)
_lock = make_lock()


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
    return granted_cores() or MAX_THREADS


class Pool:
    """Its threads end when the last program that uses it is dropped."""

    def __init__(self, crew: _Crew) -> None:
        self.crew, self.address = crew, crew.words.ctypes.data
        # One for each call that is under way and could use it.
        self.callers: set[object] = set()


class _Crew:
    """The threads of a pool, and the memory that they share."""

    def __init__(self, threads: int, work: int) -> None:
        self._threads, self._work = threads, ctypes.c_void_p(work)
        nbytes = PoolField.CLAIMS + threads * CLAIM_BYTES
        self.words = aligned_empty((nbytes // 8,), np.dtype(np.int64))
        self._handles: list[ctypes.c_void_p] = []

    def _field(self, offset: int) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.words.ctypes.data + offset)

    def start(self) -> None:
        self.words[:], self._handles, self._process = 0, [], os.getpid()
        self.words[PoolField.THREADS // 8] = self._threads
        _libc.pthread_mutex_init(self._field(PoolField.MUTEX), None)
        _libc.pthread_cond_init(self._field(PoolField.CONDITION), None)
        for _ in range(self._threads - 1):
            handle = ctypes.c_void_p()
            if code := _libc.pthread_create(ctypes.byref(handle), None, self._work, self._field(0)):
                raise OSError(code, f"cannot start {self._threads} threads: {os.strerror(code)}")
            self._handles.append(handle)

    def stop(self) -> None:
        if self._process != os.getpid():  # Dropped in a child, before `start` has run there.
            return
        self.words[PoolField.STOPPED // 8] = 1
        _libc.pthread_mutex_lock(self._field(PoolField.MUTEX))
        _libc.pthread_mutex_unlock(self._field(PoolField.MUTEX))
        _libc.pthread_cond_broadcast(self._field(PoolField.CONDITION))
        for handle in self._handles:
            _libc.pthread_join(handle, None)


class Runtime:
    """The native entry point, and a pool for each count of threads in each lane that is in use."""

    def __init__(self, code: bytes) -> None:
        self._library = Library(code, EXPORTS)
        bind, run, resume, self._work = self._library.addresses
        # It is too brief to be worth giving up the GIL.
        self.bind = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(bind)
        self.run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(run)
        self.resume = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(resume)
        self._pools: weakref.WeakValueDictionary[tuple[int, int], Pool]
        self._pools = weakref.WeakValueDictionary()
        self._crews: set[_Crew] = set()
        # Workers may still be spinning while the interpreter takes its modules apart.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        os.register_at_fork(after_in_child=self._restart)

    def pool(self, threads: int, lane: int) -> Pool:
        """One caller has a pool at a time, so programs that run side by side take other lanes."""
        with _lock:
            if (pool := self._pools.get((threads, lane))) is None:
                self._crews.add(crew := _Crew(threads, self._work))
                pool = Pool(crew)
                weakref.finalize(pool, self._dismiss, crew).atexit = False
                crew.start()
                self._pools[threads, lane] = pool
            return pool

    def _dismiss(self, crew: _Crew) -> None:
        crew.stop()
        self._crews.remove(crew)

    def _restart(self) -> None:
        """A child process has its parent's memory, but none of its other threads."""
        for pool in list(self._pools.values()):
            pool.callers.clear()
            pool.crew.start()


_only_runtime: list[Runtime] = []


def runtime(code: bytes) -> Runtime:
    """Every executable that this process can load has the same `code`, so it is linked once."""
    with _lock:
        if not _only_runtime:
            _only_runtime.append(Runtime(code))
        return _only_runtime[0]
