"""Measures what this machine can do at best: multiply-adds, and reads from main memory."""

from __future__ import annotations

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ngraph_ir.op_graph.dtypes import FLOAT32, INT64, Array
from ngraph_ir.runtime.linking import Library
from ngraph_ir.transformers.cpu.builder import Function, Module
from ngraph_ir.transformers.cpu.elementwise import multiply_add
from ngraph_ir.transformers.cpu.jit import stored_object_code
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.values import POINTER

_SUMS, _STEPS, _TRIES = 12, 2**23, 7
_MEMORY_BYTES = 512 * 2**20


def peak_gflops(target: Target, threads: int) -> float:
    blocks = [np.zeros(1024, FLOAT32) for _ in range(threads)]
    seconds = _best_time(target, blocks, _STEPS, streams=False)
    return threads * _STEPS * _SUMS * 2 * (target.vector_bytes // 4) / seconds / 1e9


def peak_gigabytes_per_second(target: Target, threads: int) -> float:
    blocks = [np.ones(_MEMORY_BYTES // 4 // threads, FLOAT32) for _ in range(threads)]
    steps = blocks[0].nbytes // (_SUMS * target.vector_bytes)
    return _MEMORY_BYTES / _best_time(target, blocks, steps, streams=True) / 1e9


def _source(target: Target, streams: bool) -> str:
    """Independent chains: of multiply-adds, or if it `streams`, of maxima over the block."""
    fn = Function(Module(target), "probe", [(POINTER, 1), (INT64, 1)], private=False)
    (block, steps), lanes = fn.args, target.vector_bytes // 4
    places = [block.offset(number * target.vector_bytes) for number in range(_SUMS)]
    sums = [fn.variable(fn.load(place, FLOAT32, lanes)) for place in places]
    fixed = sums[0].value
    with fn.loop(0, steps) as step:
        for place, total in zip(places, sums, strict=True):
            if streams:
                ahead = place.offset(step * _SUMS * target.vector_bytes)
                total.value = total.value.at_least(fn.load(ahead, FLOAT32, lanes))
            else:
                total.value = multiply_add(total.value, fixed, fixed)
    for place, total in zip(places, sums, strict=True):
        fn.store(place, total.value)
    return str(fn.module)


def _best_time(target: Target, blocks: list[Array], steps: int, streams: bool) -> float:
    library = Library(stored_object_code(_source(target, streams), target), ["probe"])
    probe = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.addresses[0])
    times = []
    with ThreadPoolExecutor(len(blocks)) as pool:
        for _ in range(_TRIES):
            started = time.perf_counter()
            list(pool.map(lambda block: probe(block.ctypes.data, steps), blocks))
            times.append(time.perf_counter() - started)
    return min(times)
