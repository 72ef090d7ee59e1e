"""Reads a NetDef, binary or text, into plain Python objects."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ngraph_ir.importers.caffe2.schema import SCHEMA
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.protos import (
    DELIMITED,
    FIXED32,
    Message,
    is_text,
    message_type,
    read_file,
    wire_fields,
)
from ngraph_ir.op_graph.dtypes import Array

_NET_OP, _OP_ARG, _ARG_NAME, _ARG_FLOATS = 2, 5, 1, 5
# Each float of an argument is stored behind a tag of its own.
_TAGGED_FLOAT = np.dtype([("tag", "u1"), ("value", "<f4")])
_FEW_BYTES = 1024


@dataclass(frozen=True, eq=False)
class Operator:
    type: str
    # Most operators have no name, and go by their first output.
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Numbers, text, lists of those, and arrays for lists of floats.
    arguments: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.type} {self.name!r}"

    @property
    def is_fill(self) -> bool:
        """Whether it makes a tensor from its arguments alone."""
        return self.type.endswith("Fill") and not self.inputs


@dataclass(frozen=True, eq=False)
class NetDef:
    # What messages call the net: its path, if it has one.
    origin: str
    name: str
    operators: tuple[Operator, ...]
    external_inputs: Collection[str]
    external_outputs: tuple[str, ...]

    @cached_property
    def first_reads(self) -> dict[str, tuple[Operator, int]]:
        """The blobs that it reads before writing them, each with its reader and position."""
        reads: dict[str, tuple[Operator, int]] = {}
        written: set[str] = set()
        for op in self.operators:
            for position, blob in enumerate(op.inputs):
                if blob not in written:
                    reads.setdefault(blob, (op, position))
            written.update(op.outputs)
        return reads

    @cached_property
    def last_writers(self) -> dict[str, Operator]:
        return {blob: op for op in self.operators for blob in op.outputs}

    @cached_property
    def results(self) -> list[str]:
        """The external outputs, or else the outputs of the operators that lead nowhere."""
        unread: dict[str, Operator] = {}
        used: set[Operator] = set()
        for op in self.operators:
            used.update(unread.pop(blob) for blob in op.inputs if blob in unread)
            unread |= dict.fromkeys(op.outputs, op)
        ends = [blob for blob, op in unread.items() if op not in used]
        return list(dict.fromkeys(self.external_outputs)) or ends


def read_net(source: object) -> NetDef:
    """The net in a file, in bytes, in a NetDef message or in a `caffe2.python.core.Net`."""
    origin, data = _content(source)
    floats: list[Array] = []
    if not is_text(data):
        data = _without_long_floats(data, floats)
    net = SCHEMA.parse("NetDef", data, origin)
    if not net.op:
        raise ModelFileError(f"{origin} is truncated or empty: it has no operators")
    operators = tuple(_operator(op, floats, origin) for op in net.op)
    inputs, outputs = dict.fromkeys(net.external_input), tuple(net.external_output)
    return NetDef(origin, net.name, operators, inputs.keys(), outputs)


def _content(source: Any) -> tuple[str, bytes]:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source), read_file(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return "the data", bytes(source)
    message = source.Proto() if hasattr(source, "Proto") else source
    if message_type(message) != "NetDef":
        raise TypeError(f"expected a path or a NetDef message, not {type(source).__name__}")
    origin = f"the net {message.name!r}" if message.name else "the net"
    return origin, message.SerializePartialToString()


def _operator(op: Message, floats: list[Array], origin: str) -> Operator:
    if not op.type:
        raise ModelFileError(f"{origin} is damaged or foreign: an operator has no type")
    name = op.name or next(iter(op.output), "")
    arguments: dict[str, Any] = {}
    for arg in op.arg:
        value = _value(arg, floats)
        if arg.name in arguments and not np.array_equal(arguments[arg.name], value):
            raise ModelFileError(f"{origin}: {op.type} {name!r} has two values for {arg.name!r}")
        arguments[arg.name] = value
    return Operator(op.type, name, tuple(op.input), tuple(op.output), arguments)


def _value(arg: Message, floats: list[Array]) -> Any:
    given = [(field.name, value) for field, value in arg.ListFields() if field.name != "name"]
    match given[0] if given else ("ints", ()):
        case "lifted", position if position < len(floats):
            return floats[position]
        case "floats", values:
            return np.array(values, np.float32)
        case "s", text:
            return text.decode(errors="surrogateescape")
        case "ints" | "strings" | "nets" | "tensors", values:
            return list(values)
    return given[0][1]


def _without_long_floats(net: bytes, floats: list[Array]) -> bytes:
    """`net` with each long list of floats moved to `floats`, and its position there left behind.

    An init net is almost all such lists, for which `protobuf` needs several times the memory.
    """

    def argument(data: memoryview) -> bytes | memoryview:
        name = next(wire_fields(data), None)
        if name is None or (name.number, name.wire_type) != (_ARG_NAME, DELIMITED):
            return data
        head = _encoded(_ARG_NAME, DELIMITED, name.content)
        if (len(data) - len(head)) % _TAGGED_FLOAT.itemsize or name.missing:
            return data
        tagged = np.frombuffer(data[len(head) :], _TAGGED_FLOAT)
        if not (tagged["tag"] == _ARG_FLOATS << 3 | FIXED32).all():
            return data
        floats.append(tagged["value"].astype(np.float32))
        return head + bytes(SCHEMA.new("Argument", lifted=len(floats) - 1).SerializeToString())

    def operator(data: memoryview) -> bytes | memoryview:
        return _with_edited(data, _OP_ARG, argument)

    return bytes(_with_edited(memoryview(net), _NET_OP, operator))


def _with_edited(
    message: memoryview, number: int, edit: Callable[[memoryview], bytes | memoryview]
) -> bytes | memoryview:
    """`message` with `edit` applied to its long fields of one number. A bad one stays as it is."""
    fields = list(wire_fields(message))
    sizes = (len(_prefix(f.number, f.wire_type, len(f.content))) + len(f.content) for f in fields)
    if not fields or fields[-1].missing or sum(sizes) != len(message):
        return message
    return b"".join(
        _encoded(f.number, f.wire_type, edit(f.content) if is_long else f.content)
        for f in fields
        for is_long in [f.number == number and len(f.content) > _FEW_BYTES]
    )


def _encoded(number: int, wire_type: int, content: bytes | memoryview) -> bytes:
    return _prefix(number, wire_type, len(content)) + content


def _prefix(number: int, wire_type: int, size: int) -> bytes:
    return _varint(number << 3 | wire_type) + (_varint(size) if wire_type == DELIMITED else b"")


def _varint(value: int) -> bytes:
    shifts = range(0, max(value.bit_length(), 1), 7)
    return bytes(value >> shift & 0x7F | (value >> shift > 0x7F) << 7 for shift in shifts)
