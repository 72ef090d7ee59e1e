"""The native runtime, in LLVM IR: it runs a program's steps, and shares kernels among threads.

A launch is cut into chunks. Each thread has a claim word with its own next chunk and its last;
it takes chunks from there, and then from the other threads' words. So a thread that is asleep
or descheduled holds nothing up, and one that keeps pace meets the same data in every call.
"""

from __future__ import annotations

import time
from enum import IntEnum

import numpy as np

from ngraph_ir.op_graph.dtypes import BOOL, INT32, INT64, DType
from ngraph_ir.transformers.cpu.builder import Function, Module, Variable
from ngraph_ir.transformers.cpu.entry import place
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.values import POINTER, Position, Value


class Opcode(IntEnum):
    """A step is its opcode, its length in bytes, and these words. A place takes two."""

    LAUNCH = 0  # kernel, first item, items, chunks, estimated cycles, the places of the operands
    CHECK = 1  # the place of a flag; if that is set, the run ends and gives the step's offset
    JUMP = 2  # step offset, the place of a flag that prevents the jump
    COUNT = 3  # the place of a counter, start
    NEXT = 4  # the place of a counter, step, stop, step offset
    POINT = 5  # slot, the place of the target, the place of a counter, stride


class Header(IntEnum):
    """The words that describe a program. Slot 0 is the arena, and the arrays of a call follow."""

    STEPS = 0
    STEP_BYTES = 1
    SLOTS = 2
    ARRAYS = 3
    WORKSPACE = 4  # two words: the arena's address, and the offset at which a call is paused
    SCRATCH_OFFSET = 5
    SCRATCH_BYTES = 6
    POOL = 7
    # While profiling: a table like that of the steps, with each launch's nanoseconds and count,
    TOTALS = 8
    # and rows of (step offset, start, end), after a row that counts them.
    LOG = 9


class PoolField(IntEnum):
    """Byte offsets in a pool's memory. What different threads write is on different lines."""

    THREADS = 0
    STARTED = 8
    BUSY = 128
    STEP = 256
    HEADER = 264
    DONE = 384
    SLEEPERS = 512
    MUTEX = 640
    CONDITION = 768
    CLAIMS = 896


EXPORTS = ("run", "resume", "work")
CLAIM_BYTES = 128
# What a run gives, if not the offset of a failed check. It pauses so that Python can handle
# signals, and is refused while another that shares its arena is paused.
FINISHED, PAUSED, REFUSED = -1, -2, -3
NOT_PAUSED = -1
_PAUSE_NANOSECONDS, _CYCLES_BETWEEN_CLOCKS, _STEP_CYCLES = 2 * 10**8, 10**6, 100
MAX_EVENTS = 100_000
# About a tenth of a millisecond.
_SPINS = 5000
# Where CPython keeps a tuple's items, and NumPy's ABI an array's address.
_TUPLE_ITEMS, _ARRAY_DATA = tuple.__basicsize__, object.__basicsize__
_LOW_HALF = 2**32 - 1
_KERNEL, _FIRST, _ITEMS, _CHUNKS, _CYCLES, _OPERANDS = range(2, 8)


def runtime_module(target: Target) -> Module:
    """Exports `run(header, tuple of arrays)`, `resume(header)` and the thread's `work(pool)`."""
    module = Module(target)
    for define in (_call_kernel, _take_chunks, _share, _work, _execute, _run, _resume):
        define(module)
    return module


def _function(module: Module, name: str, *dtypes: DType) -> Function:
    return Function(module, name, [(dtype, 1) for dtype in dtypes], name not in EXPORTS)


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
    fn = _function(module, "call_kernel", POINTER, POINTER, INT64, INT64, INT64)
    header, step, begin, end, thread = fn.args
    slots = fn.word(header, Header.SLOTS, POINTER)
    scratch = fn.word(header, Header.SCRATCH_OFFSET) + thread * fn.word(
        header, Header.SCRATCH_BYTES
    )
    first, arena = fn.word(step, _FIRST), fn.word(slots, 0, POINTER)
    args = slots, step.offset(_OPERANDS * 8), first + begin, first + end, arena.offset(scratch)
    fn.do(f"call void {fn.word(step, _KERNEL, POINTER).text}({', '.join(map(str, args))})")


def _take_chunks(module: Module) -> None:
    fn = _function(module, "take_chunks", POINTER, INT64)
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
            chunk, items, chunks = claim & _LOW_HALF, fn.word(step, _ITEMS), fn.word(step, _CHUNKS)
            bounds = chunk * items / chunks, (chunk + 1) * items / chunks
            fn.invoke("call_kernel", header, step, *bounds, thread)
            _add(pool.offset(PoolField.DONE), 1)
        again.append(_is_open(claim))


def _share(module: Module) -> None:
    fn = _function(module, "share", POINTER, POINTER, POINTER)
    pool, header, step = fn.args
    threads, chunks = fn.load(pool.offset(PoolField.THREADS), INT64), fn.word(step, _CHUNKS)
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
    fn = _function(module, "work", POINTER)
    (pool,) = fn.args
    thread = _add(pool.offset(PoolField.STARTED), 1) + 1
    word, mutex = _claim(pool, thread), pool.offset(PoolField.MUTEX)
    with fn.repeat() as forever:
        spins = fn.variable(0)
        with fn.repeat() as again:
            _pause(fn)
            spins.value += 1
            again.append(~_is_open(_read(word)) & (spins.value < _SPINS))
        with fn.when(spins.value >= _SPINS):
            fn.call("pthread_mutex_lock", INT32, 1, mutex)
            _add(pool.offset(PoolField.SLEEPERS), 1)
            with fn.when(~_is_open(_read(word))):
                fn.call("pthread_cond_wait", INT32, 1, pool.offset(PoolField.CONDITION), mutex)
            _add(pool.offset(PoolField.SLEEPERS), -1)
            fn.call("pthread_mutex_unlock", INT32, 1, mutex)
        fn.invoke("take_chunks", pool, thread)
        forever.append(fn.constant(1, BOOL))


def _paused_at(header: Value) -> Value:
    return header.fn.word(header, Header.WORKSPACE, POINTER).offset(8)


def _run(module: Module) -> None:
    fn = _function(module, "run", POINTER, POINTER)
    header, arrays = fn.args
    slots, outcome = fn.word(header, Header.SLOTS, POINTER), fn.variable(REFUSED)
    with fn.when(fn.load(_paused_at(header), INT64).equals(NOT_PAUSED)):
        fn.store(slots, fn.load(fn.word(header, Header.WORKSPACE, POINTER), POINTER))
        with fn.loop(0, fn.word(header, Header.ARRAYS)) as number:
            array = fn.word(arrays.offset(_TUPLE_ITEMS), number, POINTER)
            fn.store(slots.offset(number * 8 + 8), fn.load(array.offset(_ARRAY_DATA), POINTER))
        outcome.value = fn.call("execute", INT64, 1, header, fn.index(0))
    fn.result = outcome.value


def _resume(module: Module) -> None:
    fn = _function(module, "resume", POINTER)
    (header,) = fn.args
    offset = fn.load(_paused_at(header), INT64)
    fn.store(_paused_at(header), fn.index(NOT_PAUSED))
    fn.result = fn.call("execute", INT64, 1, header, offset)


def _execute(module: Module) -> None:
    fn = _function(module, "execute", POINTER, INT64)
    header, start = fn.args
    slots, steps = (fn.word(header, field, POINTER) for field in (Header.SLOTS, Header.STEPS))
    end, at, outcome = fn.word(header, Header.STEP_BYTES), fn.variable(start), fn.variable(FINISHED)
    cycles, deadline = fn.variable(0), fn.variable(0)
    with fn.when(start < end), fn.repeat() as again:
        here = at.value
        step = steps.offset(here)
        opcode = fn.word(step, 0)
        at.value += fn.word(step, 1)
        with fn.when(opcode.equals(Opcode.LAUNCH)):
            _timed_launch(header, step, here)
            cycles.value += fn.word(step, _CYCLES)
        with fn.when(opcode.equals(Opcode.CHECK)), fn.when(_is_set(place(slots, step, 2))):
            outcome.value, at.value = here, end
        _control(opcode, step, slots, at)
        cycles.value += _STEP_CYCLES
        # Short calls never read the clock.
        with fn.when((cycles.value > _CYCLES_BETWEEN_CLOCKS) & (at.value < end)):
            cycles.value, now = fn.index(0), _now(fn)
            deadline.value = deadline.value.equals(0).select(
                now + _PAUSE_NANOSECONDS, deadline.value
            )
            with fn.when(now > deadline.value):
                fn.store(_paused_at(header), at.value)
                outcome.value, at.value = fn.index(PAUSED), end
        again.append(at.value < end)
    fn.result = outcome.value


def _is_set(flag: Value) -> Value:
    return flag.fn.load(flag, np.dtype(np.uint8)).differs(0)


def _now(fn: Function) -> Value:
    moment = fn.stack_slot(16)
    fn.call("clock_gettime", INT32, 1, fn.constant(time.CLOCK_MONOTONIC, INT32), moment)
    return fn.word(moment, 0) * 10**9 + fn.word(moment, 1)


def _timed_launch(header: Value, step: Value, offset: Value) -> None:
    fn = header.fn
    is_timed, start = fn.word(header, Header.TOTALS).differs(0), fn.variable(0)
    with fn.when(is_timed):
        start.value = _now(fn)
    _launch(header, step)
    with fn.when(is_timed):
        end, totals = _now(fn), fn.word(header, Header.TOTALS, POINTER).offset(offset)
        fn.store(totals, fn.word(totals, 0) + (end - start.value))
        fn.store(totals.offset(8), fn.word(totals, 1) + 1)
        log = fn.word(header, Header.LOG, POINTER)
        row = fn.word(log, 0) + 1
        with fn.when(row <= MAX_EVENTS):
            fn.store(log, row)
            for column, value in enumerate((offset, start.value, end)):
                fn.store(log.offset((row * 3 + column) * 8), value)


def _launch(header: Value, step: Value) -> None:
    fn = header.fn
    pool, is_shared = fn.word(header, Header.POOL, POINTER), fn.variable(fn.constant(0, BOOL))
    # While another caller has the pool, this one works alone.
    with fn.when(fn.word(step, _CHUNKS) > 1), fn.when(_swap(pool.offset(PoolField.BUSY), 0, 1)):
        fn.invoke("share", pool, header, step)
        _write(pool.offset(PoolField.BUSY), 0)
        is_shared.value = fn.constant(1, BOOL)
    with fn.when(~is_shared.value):
        fn.invoke("call_kernel", header, step, fn.index(0), fn.word(step, _ITEMS), fn.index(0))


def _control(opcode: Value, step: Value, slots: Value, at: Variable) -> None:
    fn = step.fn
    with fn.when(opcode.equals(Opcode.JUMP)), fn.when(~_is_set(place(slots, step, 3))):
        at.value = fn.word(step, 2)
    with fn.when(opcode.equals(Opcode.COUNT)):
        fn.store(place(slots, step, 2), fn.word(step, 4))
    with fn.when(opcode.equals(Opcode.NEXT)):
        counter = place(slots, step, 2)
        count = fn.load(counter, INT64) + fn.word(step, 4)
        fn.store(counter, count)
        at.value = count.equals(fn.word(step, 5)).select(at.value, fn.word(step, 6))
    with fn.when(opcode.equals(Opcode.POINT)):
        moved = fn.load(place(slots, step, 5), INT64) * fn.word(step, 7)
        fn.store(slots.offset(fn.word(step, 2) * 8), place(slots, step, 3).offset(moved))
