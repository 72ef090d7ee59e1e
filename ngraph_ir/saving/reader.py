"""From a file's JSON and tensors to new ops and axes. Each op's axis rule runs again."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

from ngraph_ir.functional.tensors import tensor
from ngraph_ir.op_graph.axes import Axis, CountedAxis, DerivedAxis, FlattenedAxis, made_up_axis
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Constant
from ngraph_ir.op_graph.origin import Origin
from ngraph_ir.op_graph.places import Place, new_place, set_place
from ngraph_ir.op_graph.source import SourceLine
from ngraph_ir.saving.codecs import AXES, INT, OP, OPS, TEXT, expect, optional
from ngraph_ir.saving.container import OpenFile
from ngraph_ir.saving.errors import decoding
from ngraph_ir.saving.limits import excess
from ngraph_ir.saving.records import RecordType, find_class
from ngraph_ir.saving.soundness import Soundness
from ngraph_ir.saving.table import LENGTH_RULES, PRIMITIVES
from ngraph_ir.saving.values import VALUE

T = TypeVar("T")

_OPTIONAL_INT, _OPTIONAL_OP, _OPTIONAL_TEXT = optional(INT), optional(OP), optional(TEXT)


class GraphReader:
    """`ops` holds every op of the file, dependencies first."""

    def __init__(self, file: OpenFile) -> None:
        self.file = file
        self.ops: list[Op] = []
        self.find_class: Callable[[RecordType], type] = functools.cache(find_class)
        self._axes: list[Axis] = []
        self._soundness = Soundness()
        # Fresh names, so that an unnamed axis matches nothing that this process has made.
        self._generated_names: dict[int, str] = {}
        self._metadata: dict[int, dict[str, Any]] = {}
        with decoding(file.path, "the graph"):
            self._lines = [self._line(*line) for line in file.graph["lines"]]
            # An axis comes after the op that counts it, and so may all later axes.
            ops = iter(file.graph["ops"])
            for stored in file.graph["axes"]:
                for _ in range(len(self.ops), expect(stored.get("count", -1), int) + 1):
                    self.ops.append(self._new_op(next(ops, {})))
                self._axes.append(self._new_axis(stored))
            for stored in ops:
                self.ops.append(self._new_op(stored))
            for stored in file.graph["places"] if file.version > 1 else ():
                self._place(*stored)

    def axis(self, number: Any) -> Axis:
        return _earlier(self._axes, number, "axis")

    def op(self, number: Any) -> Op:
        return _earlier(self.ops, number, "op")

    def _line(self, name: str, number: int, *names: str) -> SourceLine:
        # Nothing can lie under a file, so no error message quotes a line of some other source.
        path = os.path.join(os.path.abspath(self.file.path), os.path.basename(name))
        return SourceLine(name and path, expect(number, int), *(expect(x, str) for x in names))

    def _new_axis(self, stored: dict[str, Any]) -> Axis:
        axis: Axis
        if "flattened" in stored:
            axis = FlattenedAxis(AXES.read(self, stored["flattened"]))
        elif "rule" in stored:
            sources = [self.axis(number) for number in stored["of"]]
            rule = LENGTH_RULES.read(self, stored)
            axis = DerivedAxis(self.axis(stored["named_after"]), rule, sources)
        else:
            is_named = "name" in stored
            name = expect(stored["name"], str) if is_named else None
            length = _OPTIONAL_INT.read(self, stored["length"])
            axis = Axis(length, name if is_named else self._generated_name(stored))
            if "count" in stored:
                count = self.op(stored["count"])
                if (
                    count.axes
                    or count.dtype != INT64
                    or count._storage_kind
                    or not count._primitive.has_value
                ):
                    raise ValueError(f"{count!r} cannot be the length of an axis")
                axis = CountedAxis(count, axis.name)
        if fault := excess(axis):
            raise ValueError(fault)
        axis.docstring = _OPTIONAL_TEXT.read(self, stored.get("docstring"))
        return axis

    def _generated_name(self, stored: dict[str, Any]) -> str:
        new = made_up_axis() if stored.get("made_up") else Axis()
        return self._generated_names.setdefault(stored["unnamed"], new.name)

    def _new_op(self, stored: dict[str, Any]) -> Op:
        line = _earlier(self._lines, stored["line"], "line")
        with Origin(line, self._metadata_of(stored["metadata"]) if "metadata" in stored else {}):
            primitive = PRIMITIVES.read(self, stored)
            args = self._soundness.guarded(primitive, OPS.read(self, stored.get("args", [])))
            op = Op(primitive, *args, follows=_OPTIONAL_OP.read(self, stored.get("follows")))
            self._soundness.check(op)
            if stored.get("eager"):
                op = _as_tensor(op)
        return op.named(stored["name"]) if "name" in stored else op

    def _place(self, op: int, name: str, folder: str, paths: list[str]) -> None:
        place = Place(new_place().order, name=expect(name, str))
        route = ((expect(folder, str), place),)
        place.routes = {expect(path, str): route for path in expect(paths, list)}
        set_place(self.op(op), place)

    def _metadata_of(self, number: int) -> dict[str, Any]:
        # Read on first use, since it may refer to earlier ops.
        if number not in self._metadata:
            stored = _earlier(self.file.graph["metadata"], number, "metadata")
            self._metadata[number] = expect(VALUE.read(self, stored), dict)
        return self._metadata[number]


def _as_tensor(constant: Op) -> Op:
    assert isinstance(constant._primitive, Constant)
    made = tensor(constant._primitive.value, constant.axes, constant.dtype, copy=False)
    made.metadata = constant.metadata
    return made


def _earlier(entries: list[T], number: Any, what: str) -> T:
    if not 0 <= expect(number, int) < len(entries):
        raise ValueError(f"it refers to {what} {number} before defining it")
    return entries[number]
