"""Shares a launch among the threads of a pool, in LLVM IR.

A launch is cut into chunks. Each thread has a claim word with its own next chunk and its last;
it takes chunks from there, and then from the other threads' words. So a thread that is asleep
or descheduled holds nothing up, and one that keeps pace meets the same data in every call.
"""

from __future__ import annotations

from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import BOOL, INT32, INT64, DType
from ngraph_ir.runtime.tables import CLAIM_BYTES, Header, PoolField, Site
from ngraph_ir.transformers.cpu.builder import Function, Module
from ngraph_ir.transformers.cpu.values import POINTER, Position, Value

# About a tenth of a millisecond.
_SPINS = 5000
_LOW_HALF = 2**32 - 1


class Piece(NamedTuple):
    """Some items of a launch."""

    header: Value
    step: Value
    site: Value
    first: Value
    items: Value


_PIECE_TYPES = POINTER, POINTER, POINTER, INT64, INT64


def section(header: Value, field: Header) -> Value:
    return header.offset(header.fn.word(header, field))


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


def _chunks(piece: Piece) -> Value:
    return piece.site.fn.word(piece.site, Site.CHUNKS).at_most(piece.items)


def _call_kernel(module: Module) -> None:
    fn = define(module, "call_kernel", *_PIECE_TYPES, INT64)
    header, step, site, first, items, thread = fn.args
    slots, each = section(header, Header.SLOTS), fn.word(header, Header.SCRATCH_BYTES)
    scratch = fn.word(slots, 0, POINTER).offset(fn.word(header, Header.ARENA_BYTES) + thread * each)
    args = slots, step.offset(3 * 8), site, first, first + items, scratch
    fn.do(f"call void {fn.word(site, Site.KERNEL, POINTER).text}({', '.join(map(str, args))})")


def _take_chunks(module: Module) -> None:
    fn = define(module, "take_chunks", POINTER, INT64)
    pool, thread = fn.args
    threads = fn.load(pool.offset(PoolField.THREADS), INT64)
    with fn.loop(thread, thread + threads) as turn, fn.repeat() as again:
        word = _claim(pool, fn.index(turn) % threads)
        claim = _read(word)
        with fn.when(_is_open(claim)), fn.when(_swap(word, claim, claim + 1)):
            # The launch cannot end before this chunk does, so its description stays valid.
            posted = pool.offset(PoolField.PIECE)
            piece = Piece(*(fn.word(posted, n, dtype) for n, dtype in enumerate(_PIECE_TYPES)))
            chunk, chunks = claim & _LOW_HALF, _chunks(piece)
            begin, end = chunk * piece.items / chunks, (chunk + 1) * piece.items / chunks
            fn.invoke(
                "call_kernel", *piece._replace(first=piece.first + begin, items=end - begin), thread
            )
            _add(pool.offset(PoolField.DONE), 1)
        again.append(_is_open(claim))


def _share(module: Module) -> None:
    fn = define(module, "share", POINTER, *_PIECE_TYPES)
    pool, *piece = fn.args
    threads, chunks = fn.load(pool.offset(PoolField.THREADS), INT64), _chunks(Piece(*piece))
    for number, word in enumerate(piece):
        fn.store(pool.offset(PoolField.PIECE + 8 * number), word)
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


def launch(piece: Piece) -> None:
    header, fn = piece.header, piece.header.fn
    pool, is_shared = fn.word(header, Header.POOL, POINTER), fn.variable(fn.constant(0, BOOL))
    # While another caller has the pool, this one works alone.
    with fn.when(_chunks(piece) > 1), fn.when(_swap(pool.offset(PoolField.BUSY), 0, 1)):
        fn.invoke("share", pool, *piece)
        _write(pool.offset(PoolField.BUSY), 0)
        is_shared.value = fn.constant(1, BOOL)
    with fn.when(~is_shared.value):
        fn.invoke("call_kernel", *piece, fn.index(0))
