"""Checks the memory that a call is given against the shapes that it needs, in LLVM IR."""

from __future__ import annotations

from ngraph_ir.native_export.c_calls import (
    call,
    constant_words,
    fail_if,
    is_null,
    pointer_at,
    put,
    succeed,
)
from ngraph_ir.native_export.choosing import shape_bytes
from ngraph_ir.native_export.interface import Interface
from ngraph_ir.native_export.records import BufferField, ShapeField, Status
from ngraph_ir.op_graph.dtypes import UINT64
from ngraph_ir.transformers.cpu.builder import Module
from ngraph_ir.transformers.cpu.sharing import define
from ngraph_ir.transformers.cpu.values import POINTER, Position, Value

_BUFFER_BYTES = 8 * len(BufferField)


def define_buffer_check(module: Module, interface: Interface) -> None:
    """Adds `take_buffers(inputs, outputs, shapes, buffers, error)`, which fills in `buffers`."""
    fn = define(module, "take_buffers", *[POINTER] * 5)
    inputs, outputs, shapes, buffers, error = fn.args
    first_output, count = len(interface.inputs), len(interface.tensors)
    labels: list[str] = []
    for kind, given, own in (
        ("input", inputs, interface.inputs),
        ("output", outputs, interface.outputs),
    ):
        if own:
            fail_if(is_null(given), error, Status.BAD_ARGUMENT, "the %ss are NULL", kind)
            place = buffers.offset(len(labels) * _BUFFER_BYTES)
            call(fn, "memcpy", POINTER, place, given, len(own) * _BUFFER_BYTES)
        labels += [f"the {kind} '{name}'" for name in own]
    names = constant_words(fn, "@model.tensors", labels)

    with fn.loop(0, count) as number:
        buffer, name = buffers.offset(number * _BUFFER_BYTES), pointer_at(names, number)
        needed = fn.word(shapes.offset(number * shape_bytes(interface)), ShapeField.BYTES, UINT64)
        nbytes = fn.word(buffer, BufferField.BYTES, UINT64)
        is_wrong = (nbytes < needed) | (nbytes > needed) & (fn.index(number) < first_output)
        form = "%s has %llu bytes, but at these lengths it takes %llu"
        fail_if(is_wrong, error, Status.BAD_ARGUMENT, form, name, nbytes, needed)
        is_missing = is_null(pointer_at(buffer, BufferField.DATA)) & needed.differs(0)
        fail_if(is_missing, error, Status.BAD_ARGUMENT, "the data of %s is NULL", name)
        put(buffer, BufferField.BYTES, needed)

    def extent(number: Position) -> tuple[Value, Value]:
        start, nbytes = (
            fn.word(buffers, number * len(BufferField) + n, UINT64) for n in BufferField
        )
        return start, start + nbytes

    with fn.loop(first_output, count) as output, fn.loop(0, output) as other:
        (start, end), (other_start, other_end) = extent(output), extent(other)
        overlaps = start.at_least(other_start) < end.at_most(other_end)
        pair = pointer_at(names, output), pointer_at(names, other)
        fail_if(overlaps, error, Status.BAD_ARGUMENT, "%s overlaps %s", *pair)
    succeed(fn)
