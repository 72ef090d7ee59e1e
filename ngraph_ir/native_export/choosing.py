"""Chooses the program for a call's lengths and works out its shapes, in LLVM IR."""

from __future__ import annotations

from ngraph_ir.native_export.c_calls import (
    attempt,
    call,
    call_variadic,
    each_linked,
    fail,
    fail_if,
    is_null,
    pointer_at,
    put,
    succeed,
    value_of,
)
from ngraph_ir.native_export.interface import Interface
from ngraph_ir.native_export.records import (
    ERROR_BYTES,
    ModelField,
    ProgramField,
    ShapeField,
    Status,
)
from ngraph_ir.op_graph.dtypes import BOOL, INT32, INT64
from ngraph_ir.op_graph.lengths import ENDLESS
from ngraph_ir.transformers.cpu.bind import output_count, outputs_of
from ngraph_ir.transformers.cpu.builder import Function, Module
from ngraph_ir.transformers.cpu.sharing import define
from ngraph_ir.transformers.cpu.values import POINTER, Position, Value

TOO_LARGE_TEXT = "the lengths %s are too large"
# The lengths leave room for the rest of an error's text.
_LISTED_BYTES = ERROR_BYTES // 2


def define_choosing(module: Module, interface: Interface, registers: int) -> None:
    """Adds the model's `shapes`, and `find_program(model, lengths, program, shapes, error)`."""
    _list_lengths(module, interface)
    _choose_program(module, interface, registers)
    _find_program(module, interface, registers)
    _shapes(module, interface)


def listed(lengths: Value) -> Value:
    """As text, with their names."""
    text = lengths.fn.stack_slot(_LISTED_BYTES)
    lengths.fn.invoke("list_lengths", lengths, text)
    return text


def shape_bytes(interface: Interface) -> int:
    return 8 * (ShapeField.LENGTHS + interface.max_rank)


def room_for_shapes(fn: Function, interface: Interface) -> Value:
    """Those of the inputs, and then of the outputs."""
    return fn.stack_slot(shape_bytes(interface) * len(interface.tensors))


def _list_lengths(module: Module, interface: Interface) -> None:
    fn = define(module, "list_lengths", POINTER, POINTER)
    lengths, text = fn.args
    pairs = [(name, fn.word(lengths, at)) for at, name in enumerate(interface.lengths)]
    form = f"({', '.join(['%.60s=%lld'] * len(pairs))})"
    call_variadic(fn, "snprintf", 3, text, _LISTED_BYTES, form, *(x for p in pairs for x in p))


def _output(formula: Value, registers: Value, number: Position) -> Value:
    return formula.fn.word(registers, formula.fn.word(outputs_of(formula), number))


def _choose_program(module: Module, interface: Interface, count: int) -> None:
    """If none serves them, the error has a guard of the program that has the fewest to object,
    and among those, of the one that misses by least."""
    fn = define(module, "choose_program", POINTER, POINTER, POINTER, POINTER)
    model, lengths, chosen, error = fn.args
    registers = fn.stack_slot(8 * count)
    fewest, objection = fn.variable(ENDLESS), fn.variable(value_of(fn, ""))
    nearest = fn.variable(0)
    with each_linked(pointer_at(model, ModelField.PROGRAMS)) as program:
        guards = pointer_at(program, ProgramField.GUARDS)
        with fn.when(call(fn, "evaluate", BOOL, guards, lengths, registers)):
            faults, first = fn.variable(0), fn.variable(0)
            with fn.loop(0, output_count(guards)) as number:
                has_failed = _output(guards, registers, number) < 0
                first.value = (has_failed & faults.value.equals(0)).select(number, first.value)
                faults.value += has_failed.changed("zext", INT64)
            with fn.when(faults.value.equals(0)):
                put(chosen, 0, program)
                fn.leave(fn.constant(Status.OK, INT32))
            room = _output(guards, registers, first.value)
            is_nearer = faults.value.equals(fewest.value) & (room > nearest.value)
            with fn.when((faults.value < fewest.value) | is_nearer):
                nearest.value = room
                texts = pointer_at(program, ProgramField.CONDITIONS)
                fewest.value, objection.value = faults.value, pointer_at(texts, first.value)
    text = listed(lengths)
    fail_if(fewest.value.equals(ENDLESS), error, Status.BAD_LENGTHS, TOO_LARGE_TEXT, text)
    form = "the model does not serve the lengths %s: it needs %s"
    fail(error, Status.BAD_LENGTHS, form, text, objection.value)
    succeed(fn)


def _find_program(module: Module, interface: Interface, count: int) -> None:
    fn = define(module, "find_program", POINTER, POINTER, POINTER, POINTER, POINTER)
    model, lengths, chosen, shapes, error = fn.args
    fail_if(is_null(model), error, Status.BAD_ARGUMENT, "the model is NULL")
    if interface.lengths:
        fail_if(is_null(lengths), error, Status.BAD_ARGUMENT, "the lengths are NULL")
    with fn.loop(0, len(interface.lengths)) as number:
        length = fn.word(lengths, number)
        with fn.when(length < 0):
            fail(error, Status.BAD_LENGTHS, "one of the lengths %s is negative", listed(lengths))
        with fn.when(length >= ENDLESS):
            fail(error, Status.BAD_LENGTHS, TOO_LARGE_TEXT, listed(lengths))
    attempt(fn, "choose_program", model, lengths, chosen, error)

    program, registers = pointer_at(chosen, 0), fn.stack_slot(8 * count)
    sizes = pointer_at(program, ProgramField.SIZES)
    with fn.when(~call(fn, "evaluate", BOOL, sizes, lengths, registers)):
        fail(error, Status.BAD_LENGTHS, TOO_LARGE_TEXT, listed(lengths))
    each, at = shape_bytes(interface), fn.variable(0)
    call(fn, "memset", POINTER, shapes, fn.constant(0, INT32), each * len(interface.tensors))
    with fn.loop(0, len(interface.tensors)) as number:
        shape = shapes.offset(number * each)
        rank = fn.word(pointer_at(program, ProgramField.RANKS), number)
        put(shape, ShapeField.BYTES, _output(sizes, registers, at.value))
        put(shape, ShapeField.RANK, rank)
        with fn.loop(0, rank) as dimension:
            length = _output(sizes, registers, at.value + 1 + dimension)
            put(shape, fn.index(dimension) + ShapeField.LENGTHS, length)
        at.value += rank + 1
    succeed(fn)


def _shapes(module: Module, interface: Interface) -> None:
    fn = define(module, interface.symbol("shapes"), *[POINTER] * 5, private=False)
    model, lengths, inputs, outputs, error = fn.args
    shapes, each = room_for_shapes(fn, interface), shape_bytes(interface)
    attempt(fn, "find_program", model, lengths, fn.stack_slot(8), shapes, error)
    for wanted, names in (inputs, interface.inputs), (outputs, interface.outputs):
        with fn.when(~is_null(wanted)):
            call(fn, "memcpy", POINTER, wanted, shapes, each * len(names))
        shapes = shapes.offset(each * len(names))
    succeed(fn)
