"""Parses a model without copying its large weights into the message and out again."""

from __future__ import annotations

import itertools
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf import message, text_format
from onnx import GraphProto, ModelProto, TensorProto

from ngraph_ir.importers import protos
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.model_files import HeldFile
from ngraph_ir.op_graph.dtypes import Array

_LARGE_BYTES = 4096
_ALIGNMENT = 64


def parse(file: Any, origin: str) -> tuple[ModelProto, dict[int, Array]]:
    """The model, and by position the raw data that has been left out of its initializers."""
    # Mapping the file reads only the pages that the message is on.
    whole = (
        file.content
        if isinstance(file, HeldFile)
        else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    )
    model, places = _parsed(memoryview(whole), origin)
    # One block gets huge pages, which are much quicker to fill.
    sizes = [size + -size % _ALIGNMENT for _, size in places.values()]
    block = np.empty(sum(sizes) + _ALIGNMENT, np.uint8)
    starts = itertools.accumulate(sizes, initial=-block.ctypes.data % _ALIGNMENT)
    raw = {}
    for (position, (offset, size)), start in zip(places.items(), starts, strict=False):
        raw[position] = block[start : start + size]
        file.seek(offset)
        if file.readinto(raw[position].data) != size:
            raise ModelFileError(f"{origin} was truncated while it was being read")
        raw[position].flags.writeable = False
    return model, raw


def _parsed(data: memoryview, origin: str) -> tuple[ModelProto, dict[int, tuple[int, int]]]:
    model, places = ModelProto(), {}
    is_text = protos.is_text(bytes(data[: protos.HEAD_BYTES]))
    try:
        if is_text:
            return text_format.Parse(bytes(data).decode("utf-8-sig"), model), {}
        for a, graph in _set_aside(model, data, ModelProto.GRAPH_FIELD_NUMBER):
            for b, stored in _set_aside(model.graph, graph, GraphProto.INITIALIZER_FIELD_NUMBER):
                tensor = model.graph.initializer.add()
                for c, raw in _set_aside(tensor, stored, TensorProto.RAW_DATA_FIELD_NUMBER):
                    places[len(model.graph.initializer) - 1] = a + b + c, len(raw)
        protos.decode_strings(model)
    except RecursionError:
        raise ModelFileError(f"the messages of {origin} are nested too deeply") from None
    except (message.DecodeError, text_format.ParseError, ValueError) as error:
        is_cut = not is_text and any(field.missing for field in protos.wire_fields(data))
        fault = "is truncated" if is_cut else "is damaged, truncated or nested too deeply"
        raise ModelFileError(f"{origin} {fault}: {error}") from None
    return model, places


def _set_aside(
    into: message.Message, data: memoryview, number: int
) -> Iterator[tuple[int, memoryview]]:
    """Merges `data` into a message in order, but yields the large fields of one number instead.

    Each comes with the offset of its content.
    """
    merged = start = 0
    for field in protos.wire_fields(data):
        if field.number == number and len(field.content) >= _LARGE_BYTES and not field.missing:
            into.MergeFromString(bytes(data[merged:start]))
            yield field.end - len(field.content), field.content
            merged = field.end
        start = field.end
    into.MergeFromString(bytes(data[merged:]))
