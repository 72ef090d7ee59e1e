"""Shares a launch among the threads of a pool, in LLVM IR.

A launch is cut into chunks. Each thread has a claim word with its own next chunk and its last;
it takes chunks from there, and then from the other threads' words. So a thread that is asleep
or descheduled holds nothing up, and one that keeps pace meets the same data in every call.
"""

from __future__ import annotations

from enum import IntEnum

from ngraph_ir.op_graph.dtypes import BOOL, INT32, INT64, DType
from ngraph_ir.transformers.cpu.builder import Function, Module
from ngraph_ir.transformers.cpu.tables import (
    CHUNKS,
    FIRST,
    ITEMS,
    KERNEL,
    OPERANDS,
    Header,
)
from ngraph_ir.transformers.cpu.values import POINTER, Position, Value


class PoolField(IntEnum):
    """Byte offsets in a pool's memory. What different threads write is on different lines."""

    THREADS = 0
    STARTED = 8
    STOPPED = 16
    BUSY = 128
    STEP = 256
    HEADER = 264
    DONE = 384
    SLEEPERS = 512
    MUTEX = 640
    CONDITION = 768
    CLAIMS = 896


CLAIM_BYTES = 128
# About a tenth of a millisecond.
_SPINS = 5000
_LOW_HALF = 2**32 - 1


def define_sharing(module: Module) -> None:
    """Adds what `launch` calls, and exports the threads' function `work(pool)`."""
    for add in (_call_kernel, _take_chunks, _share, _work):
        add(module)


def define(module: Module, name: str, *dtypes: DType, private: bool = True) -> Function:
    return Function(module, name, [(dtype, 1) for dtype in dtypes], private)


def _read(pointer: Value) -> Value:
    return pointer.fn.emit(INT64, 1, f"load atomic i64, {pointer} seq_cst, align 8")


def _write(pointer: Value, value: Position) -> None:
    pointer.fn.do(f"store atomic {pointer.fn.index(value)}, {pointer} release, align 8")


def _add(pointer: Value, amount: int) -> Value:
    return pointer.fn.emit(INT64, 1, f"atomicrmw add {pointer}, i64 {amount} seq_cst")


def _swap(pointer: Value, old: Position, new: Position) -> Value:
    """Whether `old` was there, and has been replaced."""
    fn = pointer.fn
    pair = fn.emit(INT64, 1, f"cmpxchg {pointer}, {fn.index(old)}, {fn.index(new)} seq_cst seq_cst")
    return fn.emit(BOOL, 1, f"extractvalue {{i64, i1}} {pair.text}, 1")


def _pause(fn: Function) -> None:
    if fn.target.name == "neon":
        fn.invoke("llvm.aarch64.hint", fn.constant(1, INT32))
    else:
        fn.invoke("llvm.x86.sse2.pause")


def _claim(pool: Value, thread: Position) -> Value:
    return pool.offset(thread * CLAIM_BYTES + PoolField.CLAIMS)


def _is_open(claim: Value) -> Value:
    return (claim & _LOW_HALF) < (claim >> 32)


def _call_kernel(module: Module) -> None:
    fn = define(module, "call_kernel", POINTER, POINTER, INT64, INT64, INT64)
    header, step, begin, end, thread = fn.args
    slots = fn.word(header, Header.SLOTS, POINTER)
    scratch = fn.word(header, Header.SCRATCH_OFFSET) + thread * fn.word(
        header, Header.SCRATCH_BYTES
    )
    first, arena = fn.word(step, FIRST), fn.word(slots, 0, POINTER)
    args = slots, step.offset(OPERANDS * 8), first + begin, first + end, arena.offset(scratch)
    fn.do(f"call void {fn.word(step, KERNEL, POINTER).text}({', '.join(map(str, args))})")


def _take_chunks(module: Module) -> None:
    fn = define(module, "take_chunks", POINTER, INT64)
    pool, thread = fn.args
    threads = fn.load(pool.offset(PoolField.THREADS), INT64)
    with fn.loop(thread, thread + threads) as turn, fn.repeat() as again:
        word = _claim(pool, fn.index(turn) % threads)
        claim = _read(word)
        with fn.when(_is_open(claim)), fn.when(_swap(word, claim, claim + 1)):
            # The launch cannot end before this chunk does, so its description stays valid.
            step, header = (
                fn.load(pool.offset(field), POINTER) for field in (PoolField.STEP, PoolField.HEADER)
            )
            chunk, items, chunks = claim & _LOW_HALF, fn.word(step, ITEMS), fn.word(step, CHUNKS)
            bounds = chunk * items / chunks, (chunk + 1) * items / chunks
            fn.invoke("call_kernel", header, step, *bounds, thread)
            _add(pool.offset(PoolField.DONE), 1)
        again.append(_is_open(claim))


def _share(module: Module) -> None:
    fn = define(module, "share", POINTER, POINTER, POINTER)
    pool, header, step = fn.args
    threads, chunks = fn.load(pool.offset(PoolField.THREADS), INT64), fn.word(step, CHUNKS)
    fn.store(pool.offset(PoolField.STEP), step)
    fn.store(pool.offset(PoolField.HEADER), header)
    _write(pool.offset(PoolField.DONE), 0)
    with fn.loop(0, threads) as thread:
        first, end = (((thread + n) * chunks + threads - 1) / threads for n in (0, 1))
        _write(_claim(pool, thread), (end << 32) | first)
    fn.do("fence seq_cst")
    with fn.when(_read(pool.offset(PoolField.SLEEPERS)) > 0):
        fn.call("pthread_mutex_lock", INT32, 1, pool.offset(PoolField.MUTEX))
        fn.call("pthread_mutex_unlock", INT32, 1, pool.offset(PoolField.MUTEX))
        fn.call("pthread_cond_broadcast", INT32, 1, pool.offset(PoolField.CONDITION))
    fn.invoke("take_chunks", pool, fn.index(0))
    spins = fn.variable(0)
    with fn.repeat() as again:
        again.append(_read(pool.offset(PoolField.DONE)) < chunks)
        with fn.when(again[0]):
            _pause(fn)
            # A thread that is this late may be waiting for our core.
            with fn.when(spins.value > _SPINS):
                fn.call("sched_yield", INT32, 1)
        spins.value += 1


def _work(module: Module) -> None:
    fn = define(module, "work", POINTER, private=False)
    (pool,) = fn.args
    thread = _add(pool.offset(PoolField.STARTED), 1) + 1
    word, mutex = _claim(pool, thread), pool.offset(PoolField.MUTEX)
    stopped = pool.offset(PoolField.STOPPED)
    with fn.repeat() as goes_on:
        spins = fn.variable(0)
        with fn.repeat() as again:
            _pause(fn)
            spins.value += 1
            again.append(~_is_open(_read(word)) & (spins.value < _SPINS))
        with fn.when(spins.value >= _SPINS):
            fn.call("pthread_mutex_lock", INT32, 1, mutex)
            _add(pool.offset(PoolField.SLEEPERS), 1)
            with fn.when(~_is_open(_read(word)) & _read(stopped).equals(0)):
                fn.call("pthread_cond_wait", INT32, 1, pool.offset(PoolField.CONDITION), mutex)
            _add(pool.offset(PoolField.SLEEPERS), -1)
            fn.call("pthread_mutex_unlock", INT32, 1, mutex)
        fn.invoke("take_chunks", pool, thread)
        goes_on.append(_read(stopped).equals(0))


def launch(header: Value, step: Value) -> None:
    fn = header.fn
    pool, is_shared = fn.word(header, Header.POOL, POINTER), fn.variable(fn.constant(0, BOOL))
    # While another caller has the pool, this one works alone.
    with fn.when(fn.word(step, CHUNKS) > 1), fn.when(_swap(pool.offset(PoolField.BUSY), 0, 1)):
        fn.invoke("share", pool, header, step)
        _write(pool.offset(PoolField.BUSY), 0)
        is_shared.value = fn.constant(1, BOOL)
    with fn.when(~is_shared.value):
        fn.invoke("call_kernel", header, step, fn.index(0), fn.word(step, ITEMS), fn.index(0))
