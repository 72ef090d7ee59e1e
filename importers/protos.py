"""Reads protocol buffers by our own subset of a schema, so that no framework need be installed.

Each schema has a private descriptor pool, which clashes with no installed package.
"""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ngraph_ir.importers.errors import ModelFileError

# A message of a class that is made at run time.
Message: TypeAlias = Any

# How much of a file tells its kind.
HEAD_BYTES = 1 << 16
# The limit of the `protobuf` runtime on binary messages, which text is held to as well.
MAX_NESTING = 100

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

_FIELD = re.compile(
    r"(?P<number>\d+) (?P<name>\w+): (?:\{(?P<key>\w+): (?P<value>\w+)\}|(?P<type>\w+))"
    r"(?P<repeated>\[\])?(?: = (?P<default>\S+))?(?: @(?P<oneof>\w+))?"
)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_TEXT_FIELD = re.compile(rb"(?:\s|#[^\n]*+)*+([A-Za-z_]\w*)\s*[:{<]")


class Schema:
    """Messages by name, each declared as a comma-separated list of fields.

    A field reads `1 name: string`, `2 input: string[]`, `3 attr: {string: AttrValue}`,
    `4 kind: DataType = FLOAT` (a proto2 default) or `5 i: int64 @value` (a member of a oneof).

    Binary files may hold other fields, which are skipped. In text, where a field's name may be
    mistyped, an unknown one is an error, except below the root messages named in `partial`, and
    in a text that uses a field whose message is declared without fields.
    """

    def __init__(
        self,
        package: str,
        messages: Mapping[str, str],
        enums: Mapping[str, Mapping[str, int]] | None = None,
        *,
        syntax: str = "proto3",
        partial: Collection[str] = (),
    ) -> None:
        self._package, self._syntax = package, syntax
        self._messages, self._enums = messages, enums or {}
        self._partial = partial

    def new(self, name: str, **fields: Any) -> Message:
        """A message of the type `name`."""
        from google.protobuf import message_factory

        descriptor = self._pool.FindMessageTypeByName(f"{self._package}.{name}")
        return message_factory.GetMessageClass(descriptor)(**fields)

    def read(self, name: str, source: object) -> Message:
        """Our own `name` message from a path, from bytes or from a message of any package."""
        if isinstance(source, str | os.PathLike):
            return self.parse(name, read_file(source), os.fspath(source))
        if isinstance(source, bytes | bytearray | memoryview):
            return self.parse(name, bytes(source), "the data")
        found = message_type(source)
        if found != name:
            given = f"a {found} message" if found else type(source).__name__
            raise TypeError(f"expected a path or a {name} message, not {given}")
        foreign: Message = source
        return self.parse_binary(name, foreign.SerializePartialToString(), f"the {name}")

    def parse(self, name: str, data: bytes, origin: str) -> Message:
        """The `name` message in `data`, which is binary or text. Errors blame `origin`."""
        require_content(data[:HEAD_BYTES], origin)
        parse = self._parse_text if is_text(data) else self.parse_binary
        return parse(name, data, origin)

    def parse_binary(self, name: str, data: bytes, origin: str) -> Message:
        from google.protobuf.message import DecodeError

        message = self.new(name)
        try:
            message.ParseFromString(data)
        except DecodeError as error:
            fields = list(wire_fields(data))
            if not fields or not _may_hold(message, fields[0]):
                raise _foreign(origin, name, data) from None
            if fields[-1].missing:
                detail = f"its last field lacks {fields[-1].missing} bytes or more"
                raise ModelFileError(f"{origin} is truncated: {detail}") from None
            raise ModelFileError(
                f"{origin} is damaged, is not a {name}, or nests messages more than "
                f"{MAX_NESTING} deep: {error}"
            ) from None
        if data and not message.ListFields():
            raise _foreign(origin, name, data)
        if self._syntax == "proto2":
            decode_strings(message)
        return message

    def _parse_text(self, name: str, data: bytes, origin: str) -> Message:
        from google.protobuf import text_format

        message = self.new(name)
        if first_text_field(data) not in message.DESCRIPTOR.fields_by_name:
            raise _foreign(origin, name, data)
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise ModelFileError(f"{origin} is not UTF-8 text, at line {line}") from None
        deepest, left_open = _nesting(text)
        if deepest > MAX_NESTING:
            raise ModelFileError(f"{origin} nests messages more than {MAX_NESTING} deep")
        lenient = name in self._partial or self._skips(text)
        try:
            text_format.Parse(text, message, allow_unknown_field=lenient)
        except (text_format.ParseError, ValueError) as error:  # An enum may be out of range.
            verdict = "is truncated, or lacks a '}'" if left_open else f"is not a valid {name}"
            raise ModelFileError(f"{origin} {verdict}: {str(error)[:300]}") from None
        return message

    def _skips(self, text: str) -> bool:
        """Whether `text` has a field whose content the schema leaves out."""
        declared = _FIELD.finditer(",".join(self._messages.values()))
        names = {field["name"] for field in declared if self._messages.get(field["type"]) == ""}
        return any(re.search(rf"\b{name}\s*:?\s*[{{<]", text) for name in names)

    @cached_property
    def _pool(self) -> Any:
        from google.protobuf import descriptor_pb2, descriptor_pool

        file = descriptor_pb2.FileDescriptorProto(
            name=f"{self._package}.proto", package=self._package, syntax=self._syntax
        )
        for name, members in self._enums.items():
            enum = file.enum_type.add(name=name)
            for member, number in members.items():
                enum.value.add(name=member, number=number)
        for name, fields in self._messages.items():
            message = file.message_type.add(name=name)
            for declaration in filter(str.strip, fields.split(",")):
                self._declare(message, declaration.strip())
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        return pool

    def _declare(self, message: Message, declaration: str) -> None:
        parts = _FIELD.fullmatch(declaration)
        if parts is None:
            raise ValueError(f"{declaration!r} in {message.name} does not declare a field")
        field = message.field.add(name=parts["name"], number=int(parts["number"]))
        repeated = parts["repeated"] or parts["key"]
        field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
        if parts["key"]:
            entry = message.nested_type.add(name=f"{field.name.title().replace('_', '')}Entry")
            entry.options.map_entry = True
            self._declare(entry, f"1 key: {parts['key']}")
            self._declare(entry, f"2 value: {parts['value']}")
            field.type = field.TYPE_MESSAGE
            field.type_name = f".{self._package}.{message.name}.{entry.name}"
        elif parts["type"] in self._messages or parts["type"] in self._enums:
            field.type = field.TYPE_ENUM if parts["type"] in self._enums else field.TYPE_MESSAGE
            field.type_name = f".{self._package}.{parts['type']}"
        else:
            field.type = getattr(field, f"TYPE_{parts['type'].upper()}")
        if parts["default"]:
            field.default_value = parts["default"]
        if parts["oneof"]:
            if parts["oneof"] not in [oneof.name for oneof in message.oneof_decl]:
                message.oneof_decl.add(name=parts["oneof"])
            field.oneof_index = [oneof.name for oneof in message.oneof_decl].index(parts["oneof"])


def message_type(source: object) -> str | None:
    """The type of an in-memory message, such as 'GraphDef'; None for anything else."""
    return getattr(getattr(source, "DESCRIPTOR", None), "name", None)


def read_file(path: str | os.PathLike[str], size: int = -1) -> bytes:
    """A file's content, or its first `size` bytes."""
    if Path(path).is_dir():
        raise ModelFileError(f"{os.fspath(path)} is a folder, not a file")
    with open(path, "rb") as file:
        return file.read(size)


def require_content(head: bytes, origin: str) -> None:
    """Refuses a file that begins with `head` if it can be no model of any format."""
    if not head.removeprefix(codecs.BOM_UTF8).strip():
        raise ModelFileError(f"{origin} is empty")
    if head.startswith(b"version https://git-lfs"):
        raise ModelFileError(
            f"{origin} is a Git LFS pointer\n  hint: fetch its content with git lfs pull"
        )
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ModelFileError(f"{origin} is UTF-16 text\n  hint: save it as UTF-8")


def is_text(head: bytes) -> bool:
    """Whether a file that begins with `head` is text: the tags of a binary message are not."""
    return _CONTROL_BYTE.search(head, 0, HEAD_BYTES) is None


def first_text_field(head: bytes) -> str | None:
    """The name of the first field of a text message."""
    found = _TEXT_FIELD.match(head, len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
    return found[1].decode() if found else None


class WireField(NamedTuple):
    number: int
    wire_type: int
    content: memoryview
    # How many bytes the data ends short of the field's end.
    missing: int
    end: int


def wire_fields(data: bytes | memoryview) -> Iterator[WireField]:
    """The outermost fields of a binary message, as far as `data` is one. It may be cut short."""
    view, at = memoryview(data), 0
    while at < len(view):
        tag, start = read_varint(view, at)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == DELIMITED:
            size, start = read_varint(view, start)
            at = start + size
        elif wire_type == VARINT:
            _, at = read_varint(view, start)
        elif wire_type in (FIXED32, FIXED64):
            at = start + (4 if wire_type == FIXED32 else 8)
        else:
            return
        if number == 0:
            return
        yield WireField(number, wire_type, view[start:at], max(at - len(view), 0), at)


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The number at `at` and where it ends, which is past the end of data that is cut short."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    return value, len(data) + 1


def decode_strings(message: Message) -> None:
    """proto2 gives a string that is not UTF-8 as bytes. Escapes keep such names distinct."""
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for item in [value] if field.has_presence else value:
                if hasattr(item, "DESCRIPTOR"):
                    decode_strings(item)
        elif field.type == field.TYPE_STRING and field.has_presence:
            if isinstance(value, bytes):
                setattr(message, field.name, value.decode(errors="backslashreplace"))
        elif field.type == field.TYPE_STRING:
            for position, item in enumerate(value):
                if isinstance(item, bytes):
                    value[position] = item.decode(errors="backslashreplace")


def _may_hold(message: Message, field: WireField) -> bool:
    declared = message.DESCRIPTOR.fields_by_number.get(field.number)
    if declared is None:
        return False
    delimited = declared.type in (declared.TYPE_MESSAGE, declared.TYPE_STRING, declared.TYPE_BYTES)
    return delimited == (field.wire_type == DELIMITED)


def _nesting(text: str) -> tuple[int, int]:
    """How deep the messages of a text nest, and how many are open at its end."""
    depth = deepest = 0
    for token in re.finditer(
        r"""[{}<>]|#.*|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?""", text
    ):
        first = text[token.start()]
        depth += (first in "{<") - (first in "}>")
        deepest = max(deepest, depth)
    return deepest, max(depth, 0)


def _foreign(origin: str, name: str, data: bytes) -> ModelFileError:
    return ModelFileError(f"{origin} is a foreign file, not a {name}: it begins with {data[:16]!r}")
