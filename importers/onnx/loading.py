"""Telling and opening ONNX models. The `onnx` package is imported on first use."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ngraph_ir.importers import protos
from ngraph_ir.importers.errors import ModelError, ModelFileError, UnsupportedError
from ngraph_ir.importers.model import Model
from ngraph_ir.importers.net import Net
from ngraph_ir.importers.onnx.registry import onnx_op

if TYPE_CHECKING:
    from onnx import ModelProto

_BYTES = bytes | bytearray | memoryview
_FIRST_TEXT_FIELDS = ("ir_version", "producer_name", "opset_import")


def recognises(source: Any) -> bool:
    if isinstance(source, _BYTES):
        head = bytes(source[: protos.HEAD_BYTES])
    elif isinstance(source, str | os.PathLike) and Path(source).is_file():
        head = protos.read_file(source, protos.HEAD_BYTES)
    else:
        return protos.message_type(source) == "ModelProto"
    if protos.is_text(head):
        return protos.first_text_field(head) in _FIRST_TEXT_FIELDS
    # A model begins with its IR version, and then its producer, domain, version, text or graph.
    first = [(field.number, field.wire_type) for field in protos.wire_fields(head)][:2]
    return first[:1] == [(1, protos.VARINT)] and (
        first[1:] in ([], [(5, protos.VARINT)]) or first[1][1] == protos.DELIMITED
    )


def load(source: Any, **options: Any) -> Model:
    """The options are those of `load_model`."""
    net = _read(source)
    model = Model(net, **options)
    if not (options.get("inputs") or options.get("outputs")):
        for name, each in net.inputs.items():
            if each.dtype == object:
                raise UnsupportedError(f"the input {name!r} is a sequence, a map or strings")
    return model


def _read(source: Any) -> Net:
    try:
        from ngraph_ir.importers.onnx.reading import read_model
    except ModuleNotFoundError as error:
        raise ModelError(
            f"ONNX models need the package {error.name}\n  hint: pip install 'ngraph-ir[onnx]'"
        ) from None
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    origin = f"the ONNX model {path}" if path else "the ONNX model"
    model = source
    if path or isinstance(source, _BYTES):
        model = _parse(protos.read_file(path) if path else bytes(source), origin)
    if not model.graph.output:
        raise ModelFileError(f"{origin} has no graph with outputs; it may be truncated")
    return read_model(model, path, onnx_op)


def _parse(data: bytes, origin: str) -> ModelProto:
    from google.protobuf import message, text_format
    from onnx import ModelProto

    try:
        if protos.is_text(data):
            return text_format.Parse(data.decode("utf-8-sig"), ModelProto())
        model = ModelProto.FromString(data)
        protos.decode_strings(model)
        return model
    except RecursionError:
        raise ModelFileError(f"the messages of {origin} are nested too deeply") from None
    except (message.DecodeError, text_format.ParseError, ValueError) as error:
        is_cut = not protos.is_text(data) and any(f.missing for f in protos.wire_fields(data))
        fault = "is truncated" if is_cut else "is damaged, truncated or nested too deeply"
        raise ModelFileError(f"{origin} {fault}: {error}") from None
