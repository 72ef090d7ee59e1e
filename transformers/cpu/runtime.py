"""The native runtime, in LLVM IR: it walks a program's table of steps."""

from __future__ import annotations

import time

import numpy as np

from ngraph_ir.op_graph.dtypes import INT32, INT64
from ngraph_ir.runtime.memory import ARRAY_DATA
from ngraph_ir.runtime.tables import (
    FINISHED,
    MAX_EVENTS,
    PAUSED,
    STEP_CYCLES,
    Header,
    Opcode,
    Site,
)
from ngraph_ir.transformers.cpu.bind import define_bind
from ngraph_ir.transformers.cpu.builder import Function, Module, Variable
from ngraph_ir.transformers.cpu.entry import place
from ngraph_ir.transformers.cpu.sharing import Piece, define, define_sharing, launch, section
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.values import POINTER, Value

_PAUSE_NANOSECONDS, _CYCLES_BETWEEN_CLOCKS = 2 * 10**8, 10**6
# Where CPython keeps a tuple's items.
_TUPLE_ITEMS = tuple.__basicsize__


def runtime_module(target: Target) -> Module:
    """Exports `bind(table)`, `run(table)`, `resume(table, end)` and a thread's `work(pool)`.

    For Python, `run_arrays(table, tuple)` first puts the arrays' addresses into their slots.
    """
    module = Module(target)
    for add in (define_bind, define_sharing, _execute, _run, _run_arrays, _resume):
        add(module)
    return module


def _run(module: Module) -> None:
    fn = define(module, "run", POINTER, private=False)
    (header,) = fn.args
    arena = fn.load(fn.word(header, Header.WORKSPACE, POINTER), POINTER)
    fn.store(section(header, Header.SLOTS), arena)
    fn.store(header.offset(Header.ITEMS_DONE * 8), fn.index(0))
    fn.result = fn.call(
        "execute", INT64, 1, header, fn.index(0), fn.word(header, Header.FIRST_WRITE)
    )


def _run_arrays(module: Module) -> None:
    fn = define(module, "run_arrays", POINTER, POINTER, private=False)
    header, arrays = fn.args
    slots = section(header, Header.SLOTS)
    with fn.loop(0, fn.word(header, Header.ARRAYS)) as number:
        array = fn.word(arrays.offset(_TUPLE_ITEMS), number, POINTER)
        fn.store(slots.offset(number * 8 + 8), fn.load(array.offset(ARRAY_DATA), POINTER))
    fn.result = fn.call("run", INT64, 1, header)


def _resume(module: Module) -> None:
    fn = define(module, "resume", POINTER, INT64, private=False)
    header, end = fn.args
    fn.result = fn.call("execute", INT64, 1, header, fn.word(header, Header.PAUSED_AT), end)


def _execute(module: Module) -> None:
    fn = define(module, "execute", POINTER, INT64, INT64)
    header, start, stop = fn.args
    slots, steps = (section(header, field) for field in (Header.SLOTS, Header.STEPS))
    end, at, outcome = fn.variable(stop), fn.variable(start), fn.variable(FINISHED)
    total, may_pause = fn.word(header, Header.STEP_BYTES), fn.word(header, Header.MAY_PAUSE)
    cycles, deadline = fn.variable(0), fn.variable(0)
    with fn.when(start < stop), fn.repeat() as again:
        here = at.value
        step = steps.offset(here)
        opcode = fn.word(step, 0)
        at.value += fn.word(step, 1)
        with fn.when(opcode.equals(Opcode.LAUNCH)):
            site = header.offset(fn.word(step, 2))
            first, items = fn.word(header, Header.ITEMS_DONE), fn.word(site, Site.ITEMS)
            last = (first + fn.word(site, Site.PIECE_ITEMS)).at_most(items)
            with fn.when(first < last):
                _timed_launch(Piece(header, step, site, first, last - first), here)
            with fn.when((last < items) | first.differs(0)):
                fn.store(header.offset(Header.ITEMS_DONE * 8), (last < items).select(last, 0))
                at.value = (last < items).select(here, at.value)
            cycles.value += fn.word(site, Site.CYCLES)
        with fn.when(opcode.equals(Opcode.CHECK)), fn.when(_is_set(place(slots, step, 2))):
            outcome.value, at.value = here, total
        with fn.when(opcode.equals(Opcode.HOST)):
            fn.store(header.offset(Header.PAUSED_AT * 8), at.value)
            outcome.value, at.value = here, total
        _control(opcode, step, slots, at)
        cycles.value += STEP_CYCLES
        # Short calls never read the clock.
        with fn.when((cycles.value > _CYCLES_BETWEEN_CLOCKS) & may_pause.differs(0)):
            cycles.value, now = fn.index(0), _now(fn)
            deadline.value = deadline.value.equals(0).select(
                now + _PAUSE_NANOSECONDS, deadline.value
            )
            end.value = (now > deadline.value).select(fn.index(0), end.value)
        again.append(at.value < end.value)
    with fn.when(at.value < total):
        fn.store(header.offset(Header.PAUSED_AT * 8), at.value)
        outcome.value = fn.index(PAUSED)
    fn.result = outcome.value


def _is_set(flag: Value) -> Value:
    return flag.fn.load(flag, np.dtype(np.uint8)).differs(0)


def _now(fn: Function) -> Value:
    moment = fn.stack_slot(16)
    fn.call("clock_gettime", INT32, 1, fn.constant(time.CLOCK_MONOTONIC, INT32), moment)
    return fn.word(moment, 0) * 10**9 + fn.word(moment, 1)


def _timed_launch(piece: Piece, offset: Value) -> None:
    header, fn = piece.header, offset.fn
    is_timed, start = fn.word(header, Header.TOTALS).differs(0), fn.variable(0)
    with fn.when(is_timed):
        start.value = _now(fn)
    launch(piece)
    with fn.when(is_timed):
        end, totals = _now(fn), fn.word(header, Header.TOTALS, POINTER).offset(offset)
        fn.store(totals, fn.word(totals, 0) + (end - start.value))
        fn.store(
            totals.offset(8), fn.word(totals, 1) + piece.first.equals(0).changed("zext", INT64)
        )
        log = fn.word(header, Header.LOG, POINTER)
        row = fn.word(log, 0) + 1
        with fn.when(row <= MAX_EVENTS):
            fn.store(log, row)
            for column, value in enumerate((offset, start.value, end)):
                fn.store(log.offset((row * 3 + column) * 8), value)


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
