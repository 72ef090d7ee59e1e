"""Memory in which a stray access is a segmentation fault, and an unwritten byte is poison."""

import contextlib
import ctypes
import dataclasses
import math
import mmap
import weakref
from unittest import mock

import numpy as np

from ngraph_ir.transformers import cpu, memory
from ngraph_ir.transformers.cpu import kernel_cache, loader, program, workspace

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
        make_plan, run_into = cpu.make_plan, program.NativeRun.run_into

        def guarded_plan(graph, machine):
            plan = make_plan(graph, machine)
            return dataclasses.replace(plan, constants=list(map(self.copy, plan.constants)))

        def guarded_run(native, arguments, results):
            native._loaded.workspace._block = self.empty((0,), np.dtype(np.uint8))
            native._loaded.workspace.words[0] = 0
            native._loaded.bound(native._lengths)
            run_into(native, arguments, results)

        with contextlib.ExitStack() as stack:
            for owner, name, replacement in [
                *((module, "aligned_empty", self.empty) for module in (memory, workspace, loader)),
                (workspace, "_SMALL_BYTES", 0),
                (cpu, "make_plan", guarded_plan),
                (program.NativeRun, "run_into", guarded_run),
            ]:
                stack.enter_context(mock.patch.object(owner, name, replacement))
            yield


def no_known_kernels():
    """Within it, every variant is chosen and written anew. The disk still has code by its text."""
    return mock.patch.multiple(kernel_cache, _in_use=weakref.WeakValueDictionary(), _recent={})
