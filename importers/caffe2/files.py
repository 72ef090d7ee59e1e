"""Tells Caffe2's files by their content, and pairs a predict net with its init net."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.protos import (
    DELIMITED,
    HEAD_BYTES,
    first_text_field,
    is_text,
    message_type,
    read_file,
    wire_fields,
)

_OP, _OP_INPUT, _OP_OUTPUT, _OP_TYPE = 2, 1, 2, 4
_NET_FIELDS = {"name", "op", "type", "device_option", "arg", "external_input", "external_output"}
_TEXT_OP = re.compile(rb"""(?:^|[\s"'}\]>;,\xbf])op\s*:?\s*[{<\[]""")
_TEXT_TYPE = re.compile(rb"""\btype\s*:\s*["'](\w+)""")
_TEXT_COMMENT = re.compile(rb"""("[^"\n]*"|'[^'\n]*')|#.*""")
_SUFFIXES = (".pb", ".pbtxt")
# The model zoo's names. Its oldest models call the init net `exec_net`.
_INIT_STEMS = ("init_net", "exec_net", "init")


def recognises(source: object) -> bool:
    """Whether a file, bytes or a message holds a NetDef."""
    if isinstance(source, str | os.PathLike):
        return Path(source).is_file() and recognises(read_file(source, HEAD_BYTES))
    if isinstance(source, bytes | bytearray | memoryview):
        return _first_op_type(bytes(source[:HEAD_BYTES])) is not None
    return message_type(source) == "NetDef" or hasattr(source, "Proto")


def _first_op_type(head: bytes) -> str | None:
    """Empty if the head of a NetDef ends before that type, and None for any other file."""
    if is_text(head):
        start = _TEXT_OP.search(text := _TEXT_COMMENT.sub(rb"\1", head))
        if start is None or first_text_field(head) not in _NET_FIELDS:
            return None
        found = _TEXT_TYPE.search(text, start.end())
        return found[1].decode() if found else ""
    op = next((field for field in wire_fields(head) if field.number != 1), None)
    if op is None or (op.number, op.wire_type) != (_OP, DELIMITED):
        return None
    if any(field.wire_type != DELIMITED for field in wire_fields(head) if field.number == 1):
        return None
    parts = [part for part in wire_fields(op.content) if part.wire_type == DELIMITED]
    kinds = [bytes(part.content) for part in parts if part.number == _OP_TYPE]
    if kinds:
        return kinds[0].decode() if re.fullmatch(rb"[\w:.]*", kinds[0]) else None
    return "" if op.missing and parts and parts[0].number in (_OP_INPUT, _OP_OUTPUT) else None


def is_init_net(path: Path) -> bool:
    """Whether a file begins with a fill, and is not named as a predict net."""
    kind = _first_op_type(read_file(path, HEAD_BYTES)) or ""
    return kind.endswith("Fill") and "predict" not in path.stem


def init_net_beside(predict: Path, guesses: bool) -> Path | None:
    """The init net that is named after `predict`, or has a usual name.

    Failing that it `guesses`, if the folder has only one other net and that is an init net.
    """
    stem = predict.stem
    own = [stem.replace("predict", "init"), stem.replace("pred", "init"), f"{stem}_init"]
    stems = [*own, stem.removesuffix("_net") + "_init_net", *_INIT_STEMS]
    for name, suffix in ((n, s) for n in stems for s in (*_SUFFIXES, predict.suffix)):
        if name != stem and (path := predict.with_name(name + suffix)).is_file():
            return path
    if not guesses:
        return None
    nets = [
        path
        for path in sorted(predict.parent.iterdir())
        if path.suffix in (*_SUFFIXES, predict.suffix) and path.stem != stem and recognises(path)
    ]
    inits = [path for path in nets if is_init_net(path)]
    if inits and len({path.stem for path in nets}) > 1:
        raise ModelError(
            f"cannot tell which init net belongs to {predict}: "
            f"{', '.join(path.name for path in inits)}\n  hint: pass it as init="
        )
    return next(iter(inits), None)
