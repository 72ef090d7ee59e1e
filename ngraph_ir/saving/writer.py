"""From ops and axes to JSON and tensors. Everything refers to earlier entries by number."""

from __future__ import annotations

import json
import os
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.op_graph.axes import (
    Axis,
    CountedAxis,
    DerivedAxis,
    FlattenedAxis,
    GeneratedName,
    MadeUpName,
)
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.host_call import is_users_function
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.op_graph.rebuild import axis_parts, rebuilt
from ngraph_ir.saving.codecs import UnstorableError
from ngraph_ir.saving.limits import excess
from ngraph_ir.saving.soundness import Soundness
from ngraph_ir.saving.table import LENGTH_RULES, PRIMITIVES
from ngraph_ir.saving.values import VALUE


class GraphWriter:
    def __init__(self) -> None:
        self.tensors: dict[str, Array] = {}
        self.lists: dict[str, list[Any]] = {"axes": [], "lines": [], "metadata": [], "ops": []}
        self._numbers: dict[str, dict[Hashable, int]] = {name: {} for name in self.lists}
        self._tensor_keys: dict[int, str] = {}
        self._generated_names: dict[str, int] = {}

    def add_ops(self, ops: Iterable[Op], primitives: Mapping[Op, Primitive]) -> None:
        """Store `ops`, which come dependencies first, some of them with other `primitives`."""
        copies: dict[Op, Op] = {}
        soundness = Soundness()
        for op in ops:
            # What loading would refuse is refused now. A length may have been changed, for one.
            soundness.check(op)
            copies[op] = rebuilt(op, [copies[arg] for arg in op.args])
            try:
                if is_users_function(op):
                    raise UnstorableError("a callback is Python code, which a file does not hold")
                self._entry("ops", op, self._op_record(op, primitives.get(op, op._primitive)))
            except UnstorableError as error:
                with op._origin():
                    raise GraphError.at_source(f"cannot save this op: {error}", [op]) from None

    def op(self, op: Op) -> int:
        if op not in self._numbers["ops"]:
            raise UnstorableError(f"{op!r} is not an earlier part of the graph")
        return self._numbers["ops"][op]

    def axis(self, axis: Axis) -> int:
        """Axes are told apart by identity, since that is how lengths are bound."""
        numbers = self._numbers["axes"]
        pending = [axis]
        while pending:
            top = pending.pop()
            if id(top) in numbers:
                continue
            if missing := [part for part in axis_parts(top) if id(part) not in numbers]:
                pending += [top, *missing]
            else:
                self._entry("axes", id(top), self._axis_record(top))
        return numbers[id(axis)]

    def has_tensor(self, array: Array) -> bool:
        return id(array) in self._tensor_keys

    def tensor(self, array: Array, key: str | None = None) -> str:
        if key or not self.has_tensor(array):
            key = self._tensor_keys[id(array)] = key or f"constant/{len(self.tensors)}"
            self.tensors[key] = array
        return self._tensor_keys[id(array)]

    def _entry(self, list_name: str, key: Hashable, entry: Any) -> int:
        numbers = self._numbers[list_name]
        if key not in numbers:
            numbers[key] = len(numbers)
            self.lists[list_name].append(entry)
        return numbers[key]

    def _op_record(self, op: Op, primitive: Primitive) -> dict[str, Any]:
        stored = PRIMITIVES.write(self, primitive)
        if isinstance(op, Tensor):
            stored["eager"] = True
        if op.args:
            stored["args"] = [self.op(arg) for arg in op.args]
        if op._follows is not None:
            stored["follows"] = self.op(op._follows)
        if op._asked_name is not None:
            stored["name"] = op._asked_name
        if op.metadata:
            pairs = [self._metadata_pair(key, value) for key, value in op.metadata.items()]
            stored["metadata"] = self._entry("metadata", json.dumps(pairs), {"dict": pairs})
        # The folder is left out: it is private, and means nothing on another machine.
        path, number, *names = op._line
        line = [os.path.basename(path), number, *(map(str, names) if any(names) else ())]
        stored["line"] = self._entry("lines", op._line, line)
        return stored

    def _metadata_pair(self, key: Any, value: Any) -> list[Any]:
        try:
            return [VALUE.write(self, key), VALUE.write(self, value)]
        except UnstorableError as error:
            raise UnstorableError(f"in its metadata {key!r}, {error}") from None

    def _axis_record(self, axis: Axis) -> dict[str, Any]:
        if fault := excess(axis):
            raise UnstorableError(fault)
        stored: dict[str, Any]
        if isinstance(axis, FlattenedAxis):
            stored = {"flattened": [self.axis(part) for part in axis.axes]}
        elif isinstance(axis, DerivedAxis):
            stored = LENGTH_RULES.write(self, axis._rule)
            stored["of"] = [self.axis(source) for source in axis._sources]
            stored["named_after"] = self.axis(axis._namesake)
        elif isinstance(axis.name, GeneratedName):
            number = self._generated_names.setdefault(axis.name, len(self._generated_names))
            stored = {"unnamed": number, "length": axis.length}
            if isinstance(axis.name, MadeUpName):
                stored["made_up"] = True
        else:
            stored = {"name": axis.name, "length": axis.length}
        if isinstance(axis, CountedAxis):
            stored["count"] = self.op(axis.count)
        if axis.docstring is not None:
            stored["docstring"] = str(axis.docstring)
        return stored
