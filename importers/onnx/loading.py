"""Telling and opening ONNX models. The `onnx` package is imported on first use."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import Any

from ngraph_ir.importers import protos
from ngraph_ir.importers.errors import ModelError, ModelFileError, UnsupportedError
from ngraph_ir.importers.model_files import MAIN, HeldFile, ModelFiles
from ngraph_ir.importers.net import Net
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.op_graph.dtypes import Array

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
    fields = list(itertools.islice(protos.wire_fields(head), 2))
    first = [(field.number, field.wire_type) for field in fields]
    if first[1:] == [(2, protos.DELIMITED)] and not protos.is_text(bytes(fields[1].content)):
        return False  # TensorFlow's SavedModel has a message where the producer's name would be.
    return first[:1] == [(1, protos.VARINT)] and (
        first[1:] in ([], [(5, protos.VARINT)]) or first[1][1] == protos.DELIMITED
    )


def load(source: Any, **options: Any) -> OpenedModel:
    """The options are those of `load_model`."""
    net = _read(source)
    model = OpenedModel(net, **options)
    if not (options.get("inputs") or options.get("outputs")):
        for name, each in net.inputs.items():
            if each.dtype == object:
                raise UnsupportedError(f"the input {name!r} is a sequence, a map or strings")
    return model


def _read(source: Any) -> Net:
    try:
        from ngraph_ir.importers.onnx.parsing import parse
        from ngraph_ir.importers.onnx.reading import read_model
    except ModuleNotFoundError as error:
        raise ModelError(
            f"ONNX models need the package {error.name}\n  hint: pip install 'ngraph-ir[onnx]'"
        ) from None
    source = ModelFiles(Path(source)) if isinstance(source, str | os.PathLike) else source
    files = source if isinstance(source, ModelFiles) else None
    origin = f"the ONNX model {files.path}" if files else "the ONNX model"
    model, raw = source, dict[int, Array]()
    if files or isinstance(source, _BYTES):
        with files.open(MAIN) if files else HeldFile(bytes(source)) as file:
            model, raw = parse(file, origin)
    if not model.graph.output:
        raise ModelFileError(f"{origin} has no graph with outputs; it may be truncated")
    return read_model(model, raw, files, onnx_op)
