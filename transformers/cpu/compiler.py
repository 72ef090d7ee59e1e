"""Compiles kernels, each only once while it is in use or among the most recent."""

from __future__ import annotations

import threading
import weakref

from cachetools import LRUCache

from ngraph_ir.transformers.cpu.contraction import generate_contraction
from ngraph_ir.transformers.cpu.entry import SYMBOL, Entry, Work
from ngraph_ir.transformers.cpu.jit import Library
from ngraph_ir.transformers.cpu.sorting import generate_sort
from ngraph_ir.transformers.cpu.sparse import generate_sparse
from ngraph_ir.transformers.cpu.sweeps import generate_sweeps
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.statements import Kind

_RECENT_KERNELS = 256
_GENERATORS = {
    Kind.MAP: generate_sweeps,
    Kind.RECUR: generate_sweeps,
    Kind.ADD_TO: generate_sweeps,
    Kind.CONTRACT: generate_contraction,
    Kind.SPARSE: generate_sparse,
    Kind.SORT: generate_sort,
}


class CompiledKernel:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        source, self.work = generate(kernel, target)
        self.library = Library(source, target, [SYMBOL])


_Key = tuple[Kernel, Target]
_lock = threading.Lock()
_in_use: weakref.WeakValueDictionary[_Key, CompiledKernel] = weakref.WeakValueDictionary()
_recent: LRUCache[_Key, CompiledKernel] = LRUCache(_RECENT_KERNELS)


def generate(kernel: Kernel, target: Target) -> tuple[str, Work]:
    entry = Entry(target)
    work = _GENERATORS[kernel.kind](entry, kernel)
    return str(entry.fn.module), work


def compiled(kernel: Kernel, target: Target) -> tuple[CompiledKernel, bool]:
    """The kernel's code, and whether a cache had it."""
    key = kernel, target
    with _lock:
        known = _in_use.get(key)
        _recent[key] = code = known or _in_use.setdefault(key, CompiledKernel(kernel, target))
    return code, known is not None or code.library.was_stored
