"""Deep copies and pickles of ops. A copy of state starts from the original's current value."""

from __future__ import annotations

import bisect
import dataclasses
import importlib
import pkgutil
import threading
import weakref
from collections.abc import Callable, MutableSet, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from ngraph_ir.op_graph import ops
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op, serials
from ngraph_ir.op_graph.ops.leaves import InitialValue, Storage
from ngraph_ir.op_graph.places import Place, place_of, set_place
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.op_graph.statements import active_statements
from ngraph_ir.op_graph.walk import post_order

# Each gives the value of a tensor that has left its initial one, or None.
value_sources: list[Callable[[Op], Array | None]] = []
_tables: list[str] = []
_in_progress = threading.local()

_COPIED_AS_THEY_ARE = ("args", "axes", "dtype", "_counts", "_follows", "_line", "_asked_name")


def carry_along(module: str, *names: str) -> None:
    """Copies of ops get the originals' entries in these global sets or dicts of ops."""
    _tables.extend(f"{module}:{name}" for name in names)


class _Copy:
    """One run of deepcopy or pickle, whose memo keeps this alive and copies it only once."""

    def __init__(self) -> None:
        self._listed: set[Op] = set()
        self._leaves: list[tuple[int, Op]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Copy, ()

    @classmethod
    def current(cls) -> _Copy:
        if (run := getattr(_in_progress, "run", lambda: None)()) is None:
            _in_progress.run = weakref.ref(run := cls())
        return run

    def ancestors(self, op: Op) -> list[Op]:
        """Those that are not yet copied. They go first, so that depth is unlimited."""
        listed = self._listed

        def needs(each: Op) -> Sequence[Op]:
            return () if each in listed else each._predecessors()

        # Reads and writes take turns in the order in which they were made.
        walked = post_order(sorted(post_order([op], needs), key=attrgetter("_serial")), needs)
        new = [each for each in walked if each is not op and each not in listed]
        listed.update(walked)
        return new

    def keep_order(self, leaf: Op, original_serial: int) -> None:
        """Repeated names are numbered by serial, so new leaves swap theirs into the old order."""
        position = bisect.bisect(self._leaves, original_serial, key=lambda pair: pair[0])
        for _, later in reversed(self._leaves[position:]):
            later._serial, leaf._serial = leaf._serial, later._serial
        self._leaves.insert(position, (original_serial, leaf))


def reduced(op: Op) -> tuple[Any, ...]:
    run = _Copy.current()
    fields = {name: getattr(op, name) for name in _COPIED_AS_THEY_ARE}
    # What may refer back to the op is filled in once that exists.
    entries = {}
    for name in _tables:
        if op in (table := pkgutil.resolve_name(name)):
            entries[name] = None if isinstance(table, MutableSet) else table[op]
    later = op.metadata, place_of(op) if op._is_state else None, entries
    arguments = run, run.ancestors(op), type(op), _primitive_of(op), fields, op._serial
    return _made, arguments, later


def _primitive_of(op: Op) -> Primitive | str:
    primitive = op._primitive
    if op._is_state:
        assert isinstance(primitive, Storage)
        statements = active_statements.get()
        if statements is not None and statements.is_ordered:
            raise GraphError.at_source(
                "a copy made while a function is traced would keep its first value for ever",
                [op],
                "copy it outside the function; inside, ng.value_of(w) is the value at that point",
            )
        for source in value_sources:
            if (value := source(op)) is not None:
                return dataclasses.replace(primitive, initial=InitialValue.holding(value))
    return _global_primitives().get(primitive, primitive)


@cache
def _global_primitives() -> dict[Primitive, str]:
    """These go by name, since rewrites know them by identity."""
    return {
        value: f"{module.name}:{name}"
        for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}.")
        for name, value in vars(importlib.import_module(module.name)).items()
        if isinstance(value, Primitive)
    }


def _made(
    run: _Copy,
    ancestors: list[Op],
    kind: type[Op],
    primitive: Primitive | str,
    fields: dict[str, Any],
    serial: int,
) -> Op:
    op = kind.__new__(kind)
    for name, value in fields.items():
        setattr(op, name, value)
    op._primitive = pkgutil.resolve_name(primitive) if isinstance(primitive, str) else primitive
    op._serial, op._name, op._backward = next(serials), None, None
    if op._storage_kind:
        run.keep_order(op, serial)
    if op._asked_name:
        op.name = op._asked_name
    return op


def complete(op: Op, later: tuple[dict[str, Any], Place | None, dict[str, Any]]) -> None:
    metadata, place, entries = later
    op.metadata = dict(metadata)
    if place is not None:
        set_place(op, place)
    for name, entry in entries.items():
        if isinstance(table := pkgutil.resolve_name(name), MutableSet):
            table.add(op)
        else:
            table[op] = entry
