"""A digest of all in a pure graph that can decide its program. Lines and op names are left out."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3

from ngraph_ir.op_graph.axes import Axes, Axis, CountedAxis, DerivedAxis, GeneratedName
from ngraph_ir.op_graph.control.body import Body
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.mapped import release
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.transformers.passes.binding import Fed
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.rewriting import placement_key

_PLAIN = frozenset([int, bool, str, bytes, type(None)])
_PIECE_BYTES = 2**22


class Fingerprint(NamedTuple):
    """Graphs of one digest have their `ops` in the same order."""

    digest: str
    ops: list[Op]


class _Unknown(Exception):
    """The graph holds something, such as a user's function, whose meaning no digest covers."""


def fingerprint(graph: Graph, feeds: Sequence[Fed]) -> Fingerprint | None:
    reader = _Reader()
    fed = [(feed.axes, len(feed.shape)) for feed in feeds]
    try:
        parts = reader.read([graph.arguments, graph.state, graph.results, graph.updates, fed])
    except _Unknown:
        return None
    digest = blake3(ascii(parts).encode()).hexdigest()
    return Fingerprint(digest, [each for each in reader.met if isinstance(each, Op)])


class _Reader:
    """Ops and unset axes go by identity. Each is numbered when it is met, and described later."""

    def __init__(self) -> None:
        self.met: list[Op | Axis] = []
        self._numbers: dict[int, int] = {}
        # What stands for each object that has been described, which is kept so that its id is.
        self._known: dict[int, tuple[int, object]] = {}
        self._descriptions: dict[Any, int] = {}
        self._generated: dict[str, int] = {}

    def read(self, root: object) -> list[Any]:
        parts, part = [self._part(root)], self._part
        for each in self.met:  # It grows meanwhile.
            if isinstance(each, Op):
                tags = placement_key(each) if each.metadata else ()
                parts.append((part(each._primitive), part(each.axes), tags, *map(part, each.args)))
            else:
                parts.append(self._unset(each))
        return [*parts, *self._descriptions]

    def _part(self, value: Any) -> Any:
        """Made of tuples and plain values alone."""
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is tuple or kind is list:
            return ("row", *map(self._part, value))
        if kind is Op or (isinstance(value, Axis) and not value._is_set):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.met)
                self.met.append(value)
            return "met", self._numbers[id(value)]
        if (known := self._known.get(id(value))) is None:
            # As text, since 1 and True are equal.
            text = f"{kind.__name__} {self._description(value)!a}"
            known = self._descriptions.setdefault(text, len(self._descriptions)), value
            self._known[id(value)] = known
        return (known[0],)

    def _description(self, value: Any) -> Any:
        part = self._part
        if isinstance(value, Axes):
            return [*map(part, value)]
        if isinstance(value, Axis):
            return self._name(value), part(value._length)
        if isinstance(value, Elementwise):
            return value.name
        if isinstance(value, Body):
            return part(value.parameters), part(value.results)
        if isinstance(value, np.ndarray | np.generic | float):
            return _content(np.asarray(value))
        if isinstance(value, np.dtype | enum.Enum | range):
            return repr(value)
        if isinstance(value, dict):
            return part(list(value.items()))
        if isinstance(value, slice):
            return part([value.start, value.stop, value.step])
        fields = list(value) if isinstance(value, tuple) else getattr(value, "__dict__", None)
        if fields is None or not type(value).__module__.startswith("ngraph_ir."):
            raise _Unknown
        return type(value).__module__, part(fields)

    def _unset(self, axis: Axis) -> Any:
        origin: list[Any] = [axis.count] if isinstance(axis, CountedAxis) else []
        if isinstance(axis, DerivedAxis):
            origin = [axis._rule, axis._sources]
        return type(axis).__name__, self._name(axis), self._part(origin)

    def _name(self, axis: Any) -> Any:
        if axis.is_flattened:
            return self._part(axis.axes)
        name = axis.name
        if isinstance(name, GeneratedName):
            # Their numbers tell how many the process had made before.
            return type(name).__name__, self._generated.setdefault(name, len(self._generated))
        return type(name).__name__, str(name)


def _content(array: Array) -> Any:
    """It is read in the order of its memory, and what is only repeated is read once."""
    if array.dtype.hasobject:
        raise _Unknown
    order = sorted(range(array.ndim), key=lambda dimension: -array.strides[dimension])
    once = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    ordered, digest = once.transpose(order), blake3()
    rows = ordered.reshape(-1) if ordered.flags.c_contiguous else ordered
    step = max(1, _PIECE_BYTES * len(rows) // max(rows.nbytes, 1))
    for start in range(0, len(rows), step):
        piece = rows[start : start + step]
        digest.update(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
        release(piece)
    return str(array.dtype), array.shape, array.strides, digest.hexdigest()
