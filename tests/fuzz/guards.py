"""Memory in which a stray access is a segmentation fault, and an unwritten byte is poison."""

import contextlib
import ctypes
import dataclasses
import math
import mmap
import weakref
from unittest import mock

import numpy as np

from ngraph_ir.runtime import running, workspace
from ngraph_ir.transformers import memory
from ngraph_ir.transformers.cpu import building, kernel_cache, prepacking

# All ones is NaN in every float type.
POISON = 0xFF
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Guards:
    """Arrays lie between two forbidden pages, and touch the first or the second."""

    def __init__(self, at_end):
        self._at_end = at_end

    def empty(self, shape, dtype):
        size, page = math.prod(shape) * dtype.itemsize, mmap.PAGESIZE
        inner = -(-size // page) * page
        block = np.frombuffer(mmap.mmap(-1, inner + 2 * page, mmap.MAP_PRIVATE), np.uint8)
        block[page : page + inner] = POISON
        for offset in (0, page + inner):
            assert _mprotect(block.ctypes.data + offset, page, 0) == 0
        start = page + (inner - size) * self._at_end
        return block[start : start + size].view(dtype).reshape(shape)

    def copy(self, array):
        guarded = self.empty(array.shape, array.dtype)
        guarded[...] = array
        return guarded

    @contextlib.contextmanager
    def installed(self):
        """Guards results, state, constants and panels. Each call gets a new, poisoned workspace
        of just the size that its lengths need."""
        make_plan, call = building.make_plan, running.Run.__call__

        def guarded_plan(graph, machine):
            plan = make_plan(graph, machine)
            return dataclasses.replace(plan, constants=list(map(self.copy, plan.constants)))

        def guarded_call(run, *arrays):
            run._workspace.idle.clear()
            return call(run, *arrays)

        with contextlib.ExitStack() as stack:
            for owner, name, replacement in [
                *((each, "aligned_empty", self.empty) for each in (memory, workspace, prepacking)),
                (workspace, "_SMALL_BYTES", 0),
                (building, "make_plan", guarded_plan),
                (running.Run, "__call__", guarded_call),
            ]:
                stack.enter_context(mock.patch.object(owner, name, replacement))
            yield


def no_known_kernels():
    """Within it, every variant is chosen and written anew. The disk still has code by its text."""
    return mock.patch.multiple(kernel_cache, _in_use=weakref.WeakValueDictionary(), _recent={})
