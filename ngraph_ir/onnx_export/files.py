"""Writes a model so that its path always has either the old model or the new one, whole."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress

import numpy as np

from ngraph_ir.onnx_export.protos import PRODUCER, Model, element_type, onnx
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.saving.atomic import replacing

# No protobuf message can be longer.
MOST_BYTES = 2**31 - 1
# Smaller tensors stay in the model, where runtimes read the shapes among them as they open it.
_LEAST_EXTERNAL_BYTES = 1024
# At such offsets a runtime can map the tensors.
_PAGE = 4096

Piece = bytes | Array


def write_model(path: str, model: Model) -> None:
    target = os.path.realpath(path)
    pieces = _pieces(model, "", {})
    outdated = _own_data_files(target)
    if _size(pieces) <= MOST_BYTES:
        with replacing(path) as partial:
            _write(partial, pieces)
    else:
        _write_with_data(path, target, model)
    for each in outdated:
        with suppress(OSError):
            os.remove(each)


def _write_with_data(path: str, target: str, model: Model) -> None:
    data = ""
    try:
        with replacing(path) as partial:
            data = _new_data_file(target)
            shutil.copymode(target if os.path.exists(target) else partial, data)
            offsets = _write_weights(data, model)
            _write(partial, _pieces(model, os.path.basename(data), offsets))
    except BaseException:
        # An interrupt may come when the new model is already in place.
        if data and data not in _own_data_files(target):
            os.remove(data)
        raise


def _new_data_file(target: str) -> str:
    """It never takes another's place, since the model that is there may still need that."""
    number, path = 0, f"{target}.data"
    while True:
        with suppress(FileExistsError):
            open(path, "xb").close()
            return path
        number += 1
        path = f"{target}.{number}.data"


def _own_data_files(target: str) -> list[str]:
    """The data files that an earlier export wrote for the model at `target`."""
    folder, name = os.path.split(target)
    pattern = re.compile(re.escape(name) + r"(\.\d+)?\.data")
    try:
        if not (present := set(filter(pattern.fullmatch, os.listdir(folder)))):
            return []
        if not os.path.isfile(target):
            return []
        old = onnx.load(target, "protobuf", load_external_data=False)
    except Exception:  # There is no model, or none that tells which files are its own.
        return []
    used = {entry.value for tensor in old.graph.initializer for entry in tensor.external_data}
    return [os.path.join(folder, each) for each in present & used if old.producer_name == PRODUCER]


def _write_weights(path: str, model: Model) -> dict[str, int]:
    offsets = {}
    with open(path, "wb") as file:
        for name, array in model.weights.items():
            if array.nbytes >= _LEAST_EXTERNAL_BYTES:
                file.write(bytes(-file.tell() % _PAGE))
                offsets[name] = file.tell()
                file.write(_content(array))
        file.flush()
        os.fsync(file.fileno())
    return offsets


def _pieces(model: Model, location: str, offsets: dict[str, int]) -> list[Piece]:
    """The message, with the weights as arrays: protobuf would copy each of them twice."""
    graph: list[Piece] = [model.proto.graph.SerializeToString()]
    for name, array in model.weights.items():
        tensor = onnx.TensorProto(name=name, data_type=element_type(array.dtype), dims=array.shape)
        content: list[Piece] = []
        if name in offsets:
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (
                ("location", location),
                ("offset", offsets[name]),
                ("length", array.nbytes),
            ):
                tensor.external_data.add(key=key, value=str(value))
        else:
            content = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [array])
        graph += _field(
            onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString(), *content]
        )
    header = onnx.ModelProto(
        **{field.name: value for field, value in model.proto.ListFields() if field.name != "graph"}
    )
    return [header.SerializeToString(), *_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)]


def _field(number: int, content: list[Piece]) -> list[Piece]:
    """A field whose length comes before it."""
    return [_varint(number << 3 | 2) + _varint(_size(content)), *content]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _size(pieces: list[Piece]) -> int:
    return sum(len(each) if isinstance(each, bytes) else each.nbytes for each in pieces)


def _content(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _write(path: str, pieces: list[Piece]) -> None:
    with open(path, "wb") as file:
        for each in pieces:
            file.write(each if isinstance(each, bytes) else _content(each))
