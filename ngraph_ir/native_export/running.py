"""An exported model's `run`, in LLVM IR. Each call in progress has a table and an arena."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ngraph_ir.native_export.c_calls import (
    attempt,
    call,
    default_rounding,
    fail,
    fail_if,
    is_null,
    pointer_at,
    put,
    succeed,
)
from ngraph_ir.native_export.choosing import TOO_LARGE_TEXT, listed, room_for_shapes
from ngraph_ir.native_export.interface import Interface
from ngraph_ir.native_export.records import (
    BufferField,
    CallerField,
    ModelField,
    ProgramField,
    Status,
)
from ngraph_ir.op_graph.dtypes import FLOAT64, INT32, INT64
from ngraph_ir.op_graph.lengths import ENDLESS
from ngraph_ir.runtime.memory import ALIGNMENT
from ngraph_ir.runtime.tables import FINISHED, TOO_LARGE, Header
from ngraph_ir.transformers.cpu.builder import Module
from ngraph_ir.transformers.cpu.sharing import define, section
from ngraph_ir.transformers.cpu.values import POINTER, Value


def define_running(module: Module, interface: Interface, table_bytes: int) -> None:
    _reserve(module)
    _run_program(module, interface)
    _run(module, interface, table_bytes)


@contextmanager
def _locked(model: Value, is_wanted: bool) -> Iterator[None]:
    mutex = model.offset(8 * ModelField.MUTEX)
    if is_wanted:
        call(model.fn, "pthread_mutex_lock", INT32, mutex)
    yield
    if is_wanted:
        call(model.fn, "pthread_mutex_unlock", INT32, mutex)


def _run(module: Module, interface: Interface, table_bytes: int) -> None:
    fn = define(module, interface.symbol("run"), *[POINTER] * 5, private=False)
    model, lengths, inputs, outputs, error = fn.args
    chosen, shapes = fn.stack_slot(8), room_for_shapes(fn, interface)
    buffers = fn.stack_slot(8 * len(BufferField) * len(interface.tensors))
    attempt(fn, "find_program", model, lengths, chosen, shapes, error)
    attempt(fn, "take_buffers", inputs, outputs, shapes, buffers, error)

    # Calls that write take turns. Others hold the lock only to take a caller and to give it back.
    takes_turns, status = interface.writes_state, fn.variable(fn.constant(Status.OK, INT32))
    nbytes = 8 * CallerField.TABLE + table_bytes
    with _locked(model, takes_turns):
        with _locked(model, not takes_turns):
            idle = fn.variable(pointer_at(model, ModelField.IDLE_CALLERS))
            with fn.when(~is_null(idle.value)):
                put(model, ModelField.IDLE_CALLERS, pointer_at(idle.value, CallerField.NEXT))
        with fn.when(is_null(idle.value)):
            idle.value = call(fn, "calloc", POINTER, 1, nbytes)
        caller = fn.finish(idle)
        with fn.when(~is_null(caller)):
            with default_rounding(fn):
                given = model, pointer_at(chosen, 0), caller, lengths, buffers, error
                status.value = call(fn, "run_program", INT32, *given)
            with _locked(model, not takes_turns):
                put(caller, CallerField.NEXT, pointer_at(model, ModelField.IDLE_CALLERS))
                put(model, ModelField.IDLE_CALLERS, caller)
    form = "cannot allocate %lld bytes for the call"
    fail_if(is_null(caller), error, Status.NO_RESOURCES, form, nbytes)
    fn.result = status.value


def _run_program(module: Module, interface: Interface) -> None:
    fn = define(module, "run_program", *[POINTER] * 6)
    model, program, caller, lengths, buffers, error = fn.args
    table, nbytes = caller.offset(8 * CallerField.TABLE), fn.word(program, ProgramField.TABLE_BYTES)
    call(fn, "memcpy", POINTER, table, pointer_at(program, ProgramField.TABLE), nbytes)
    with fn.loop(0, len(interface.lengths)) as number:
        put(section(table, Header.REGISTERS), number, fn.word(lengths, number))
    put(table, Header.THREADS, fn.word(model, ModelField.THREADS))
    put(table, Header.POOL, pointer_at(model, ModelField.POOL))
    put(table, Header.WORKSPACE, caller.offset(8 * CallerField.ARENA))
    lacking = call(fn, "bind", INT64, table)
    with fn.when(lacking.equals(TOO_LARGE)):
        fail(error, Status.BAD_LENGTHS, TOO_LARGE_TEXT, listed(lengths))
    attempt(fn, "reserve", caller, lengths, error)
    with fn.when(lacking.differs(0)):
        form = "the export has no kernel for the lengths %s: export it again with those in lengths="
        fail(error, Status.BAD_LENGTHS, form, listed(lengths))

    arrays, count = section(table, Header.SLOTS).offset(8), len(interface.tensors)
    inputs = len(interface.inputs)
    for first, end, skipped in (0, inputs, 0), (inputs, count, interface.numbers):
        with fn.loop(first, end) as number:
            data = pointer_at(buffers, number * len(BufferField) + BufferField.DATA)
            put(arrays, number + skipped, data)
    with fn.loop(count + interface.numbers, fn.word(table, Header.ARRAYS)) as number:
        put(arrays, number, caller.offset(8 * CallerField.VERDICT))
    outcome = call(fn, "run", INT64, table)
    with fn.when(outcome.differs(FINISHED)):
        attempt(fn, "explain", program, table, outcome, error)
    succeed(fn)


def _reserve(module: Module) -> None:
    """An arena that has to grow grows by a quarter at least, as a cache's length keeps growing."""
    fn = define(module, "reserve", POINTER, POINTER, POINTER)
    caller, lengths, error = fn.args
    table = caller.offset(8 * CallerField.TABLE)
    arena, each = fn.word(table, Header.ARENA_BYTES), fn.word(table, Header.SCRATCH_BYTES)
    threads = (fn.word(table, Header.MOST_CHUNKS) > 1).select(fn.word(table, Header.THREADS), 1)
    size, parts, count = (n.changed("sitofp", FLOAT64) for n in (arena, each, threads))
    with fn.when(size + parts * count > float(ENDLESS)):
        fail(error, Status.BAD_LENGTHS, TOO_LARGE_TEXT, listed(lengths))
    needed, held = arena + each * threads, fn.word(caller, CallerField.ARENA_BYTES)
    with fn.when(needed > held):
        nbytes = (needed.at_least(held + held / 4) + (ALIGNMENT - 1)) & -ALIGNMENT
        fn.invoke("free", pointer_at(caller, CallerField.ARENA))
        block = call(fn, "aligned_alloc", POINTER, ALIGNMENT, nbytes)
        put(caller, CallerField.ARENA, block)
        put(caller, CallerField.ARENA_BYTES, is_null(block).select(fn.index(0), nbytes))
        with fn.when(is_null(block)):
            form = "cannot allocate %lld bytes of intermediate values for the lengths %s"
            fail(error, Status.NO_RESOURCES, form, nbytes, listed(lengths))
    succeed(fn)
