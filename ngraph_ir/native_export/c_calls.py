"""Texts, errors and calls to the C library, in LLVM IR."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from ngraph_ir.native_export.records import ERROR_BYTES, Address, Code, Status, Word
from ngraph_ir.op_graph.dtypes import INT32, INT64, DType
from ngraph_ir.transformers.cpu.builder import Function, Module
from ngraph_ir.transformers.cpu.values import POINTER, Position, Value

# A number is a 64-bit one, and a string the address of that text.
Argument: TypeAlias = "Position | str"
# The C libraries take this address for the floating-point environment that programs begin with.
_DEFAULT_ENVIRONMENT, _ENVIRONMENT_BYTES = -1, 64


def _text_symbol(module: Module, text: str) -> str:
    content = text.replace("\0", "\\0").encode(errors="backslashreplace") + b"\0"
    name = f"@text.{hashlib.sha256(content).hexdigest()}"
    escaped = "".join([f"\\{byte:02X}" for byte in content])
    module.declarations[name] = f'{name} = private constant [{len(content)} x i8] c"{escaped}"'
    return name


def constant_words(fn: Function, name: str, words: Sequence[Word]) -> Value:
    """The linker fills in texts and kernels. An `Address` is left as its offset."""

    def text(word: Word) -> str:
        if isinstance(word, str):
            return f"ptrtoint (ptr {_text_symbol(fn.module, word)} to i64)"
        if isinstance(word, Code):
            return f"ptrtoint (ptr @{word.symbol} to i64)"
        return str(word.offset if isinstance(word, Address) else int(word))

    items = ", ".join([f"i64 {text(word)}" for word in words])
    fn.module.declarations[name] = f"{name} = private constant [{len(words)} x i64] [{items}]"
    return Value(fn, POINTER, 1, name)


def value_of(fn: Function, argument: Argument) -> Value:
    if isinstance(argument, str):
        return Value(fn, POINTER, 1, _text_symbol(fn.module, argument))
    return fn.index(argument)


def null(fn: Function) -> Value:
    return Value(fn, POINTER, 1, "null")


def is_null(pointer: Value) -> Value:
    return pointer.equals(null(pointer.fn))


def c_int(fn: Function, number: int) -> Value:
    return fn.constant(number, INT32)


def call(fn: Function, name: str, returned: DType, *arguments: Argument) -> Value:
    return fn.call(name, returned, 1, *(value_of(fn, each) for each in arguments))


def call_variadic(fn: Function, name: str, fixed: int, *arguments: Argument) -> Value:
    """Of a function that gives an int, and has so many `fixed` parameters."""
    values = [value_of(fn, each) for each in arguments]
    types = ", ".join([*(value.type for value in values[:fixed]), "..."])
    fn.module.declarations[name] = f"declare i32 @{name}({types})"
    return fn.emit(INT32, 1, f"call i32 ({types}) @{name}({', '.join(map(str, values))})")


def put(record: Value, field: Position, value: Argument) -> None:
    record.fn.store(record.offset(field * 8), value_of(record.fn, value))


def pointer_at(record: Value, field: Position) -> Value:
    return record.fn.word(record, field, POINTER)


def fail(error: Value, status: Status, form: str, *arguments: Argument) -> None:
    """Returns `status`, with a text as `printf` makes it. Users' text must be among `arguments`."""
    fn = error.fn
    with fn.when(~is_null(error)):
        call_variadic(fn, "snprintf", 3, error, ERROR_BYTES, form, *arguments)
    fn.leave(c_int(fn, status))


def fail_if(
    condition: Value, error: Value, status: Status, form: str, *arguments: Argument
) -> None:
    with error.fn.when(condition):
        fail(error, status, form, *arguments)


def attempt(fn: Function, name: str, *arguments: Argument) -> None:
    """Calls a function that gives a status, and returns that if it has failed."""
    status = call(fn, name, INT32, *arguments)
    with fn.when(status.differs(Status.OK)):
        fn.leave(status)


def succeed(fn: Function) -> None:
    fn.result = c_int(fn, Status.OK)


@contextmanager
def each_linked(first: Value) -> Iterator[Value]:
    """Loops over a list of records, each of which begins with the address of the next."""
    fn = first.fn
    with fn.when(~is_null(first)):
        record = fn.variable(first)
        with fn.repeat() as again:
            current = record.value
            record.value = pointer_at(current, 0)  # The body may free it.
            yield current
            again.append(~is_null(record.value))


@contextmanager
def default_rounding(fn: Function) -> Iterator[None]:
    """The program may trap on a NaN, or flush subnormal numbers as -ffast-math has it do."""
    saved = fn.stack_slot(_ENVIRONMENT_BYTES)
    call(fn, "fegetenv", INT32, saved)
    default = fn.constant(_DEFAULT_ENVIRONMENT, INT64).changed("inttoptr", POINTER)
    call(fn, "fesetenv", INT32, default)
    yield
    call(fn, "fesetenv", INT32, saved)
