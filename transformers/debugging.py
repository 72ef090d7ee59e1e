"""Finds the op that makes a NaN or an infinity, by interpreting the graph as it was written."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ngraph_ir.op_graph.control.body import Body, Output, Parameter, Region
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.control.while_loop import While
from ngraph_ir.op_graph.dtypes import FLOAT64, Array, is_float, widened
from ngraph_ir.op_graph.matching import aligned
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.logic import ISFINITE, ISNAN, SELECT
from ngraph_ir.settings import fault_tests
from ngraph_ir.transformers.passes.graph import Graph

# Marks the elements of an array that are of one kind.
Test = Callable[[Array], Array]


@contextlib.contextmanager
def debug_nans(*, infinities: bool = True) -> Iterator[None]:
    """Calls made inside raise `FloatingPointError` for the first op that makes a NaN or an
    infinity. `infinities=False` lets infinities pass.

    Each call is interpreted with NumPy before it runs, so it is slow, and one that raises
    changes no state.
    """
    token = fault_tests.set((np.isnan, np.isinf) if infinities else (np.isnan,))
    try:
        yield
    finally:
        fault_tests.reset(token)


def require_finite(graph: Graph, inputs: Sequence[Any]) -> None:
    """`inputs` are the arguments and then the state."""
    with np.errstate(all="ignore"):
        body = _Watched((*graph.arguments, *graph.state), graph.outputs)
        body.evaluate(list(map(np.asarray, inputs)))


class _Fault(NamedTuple):
    """`marked` are the elements of `op` that it has made NaN or infinite."""

    position: int
    op: Op
    value: Array
    marked: Array
    operands: list[Array]


@dataclass(frozen=True, eq=False)
class _Watched(Body):
    """A fault follows the values that it has spoilt, and is raised when it could go unnoticed
    or leaves the body. So one that `where` discards is never raised."""

    region: Op | None = None
    trips: Iterator[int] = field(default_factory=itertools.count)

    def evaluate(self, arguments: Sequence[Array]) -> list[Array]:
        values = dict(zip(self.parameters, arguments, strict=True))
        uses = Counter([*self.results, *(arg for op in self.ops for arg in op.args)])
        faults: dict[Op, _Fault] = {}
        for position, op in enumerate(self.ops):
            operands = [values[arg] for arg in op.args]
            passed = _passed_on(op, operands) if faults else ()
            inherited = [faults[arg] for arg in passed if arg in faults]
            if isinstance(op._primitive, Region):
                self._raise_first(inherited)
                values[op] = self._run_region(op, op._primitive, operands)
            elif op not in values:
                values[op] = np.asarray(op._primitive.reference(op, *operands))
            if inherited:
                if not _spoilt(op, values[op]).any():
                    self._raise_first(inherited)
                faults[op] = min(inherited)
            elif (marked := _made(op, values[op], operands)) is not None:
                faults[op] = _Fault(position, op, values[op], marked, operands)
            for arg in op.args:
                uses[arg] -= 1
                if not uses[arg]:
                    del values[arg]
        self._raise_first([faults[op] for op in self.results if op in faults])
        next(self.trips)
        return [values[op] for op in self.results]

    def _run_region(self, op: Op, region: Region, operands: list[Array]) -> Array:
        watched = region.with_bodies(lambda body: _Watched(body.parameters, body.results, op))
        try:
            return watched.reference(op, *operands)
        except FloatingPointError as error:
            raise FloatingPointError(f"{error}{self._whereabouts()}") from None

    def _raise_first(self, faults: list[_Fault]) -> None:
        if faults:
            raise FloatingPointError(_report(min(faults)) + self._whereabouts())

    def _whereabouts(self) -> str:
        if self.region is None:
            return ""
        region, where = self.region._primitive, self.region._line
        if isinstance(region, Scan):
            trip = range(region.axis._extent)[:: -1 if region.reverse else 1][next(self.trips)]
            return f"\n  inside the scan at {where}, at position {trip}"
        if isinstance(region, While):
            return f"\n  inside the while_loop at {where}, in trip {next(self.trips)}"
        return f"\n  inside the {region.label} at {where}"


def _marked(test: Test, op: Op, value: Array) -> Array:
    if not is_float(op.dtype):
        return np.zeros(op.axes._extents, bool)
    return np.asarray(test(value.astype(widened(op.dtype), copy=False)))


def _spoilt(op: Op, value: Array) -> Array:
    return np.logical_or.reduce([_marked(test, op, value) for test in fault_tests.get()])


def _passed_on(op: Op, operands: list[Array]) -> Sequence[Op]:
    """The arguments whose faults `op` neither tests for nor discards."""
    if op._primitive in (ISNAN, ISFINITE):
        return ()
    if op._primitive is not SELECT:
        return op.args
    condition = aligned(operands[0], op.args[0].axes, op.axes)
    branches = zip(op.args[1:], operands[1:], (condition, ~condition), strict=True)
    return [
        arg
        for arg, value, chosen in branches
        if (aligned(_spoilt(arg, value), arg.axes, op.axes) & chosen).any()
    ]


def _is_checked_elsewhere(op: Op) -> bool:
    """True of what enters or leaves a body, but for a sum over trips, which may overflow."""
    primitive = op._primitive
    if isinstance(primitive, Output) and isinstance(scan := op.args[0]._primitive, Scan):
        return primitive.position < scan.stack_positions.stop
    return isinstance(primitive, Parameter | Output)


def _made(op: Op, value: Array, operands: list[Array]) -> Array | None:
    """The elements that are NaN or infinite through no such operand, if there are any."""
    if not is_float(op.dtype) or _is_checked_elsewhere(op):
        return None
    for test in fault_tests.get():
        # An infinity that is written down or fed is meant, as in a mask.
        if test is np.isinf and not op.args:
            break
        marked = _marked(test, op, value)
        if not marked.any():
            continue
        for arg, operand in zip(op.args, operands, strict=True):
            if isinstance(op._primitive, Elementwise):
                marked = marked & ~aligned(_marked(test, arg, operand), arg.axes, op.axes)
            elif _marked(test, arg, operand).any():
                marked = np.zeros_like(marked)
        if marked.any():
            return marked
    return None


def _report(fault: _Fault) -> str:
    op, line = fault.op, fault.op._line
    index = np.unravel_index(np.argmax(fault.marked), fault.marked.shape)
    what = "NaN" if np.isnan(float(fault.value[index])) else str(float(fault.value[index]))
    name = f" {op._asked_name!r}" if op._asked_name else ""
    head = f"{op._primitive.label}{name} {'made' if op.args else 'holds'} {what}"
    if line.derivative_of:
        head += f" in the derivative of {line.derivative_of}"
    lines = [head, line.quoted]
    if line.scope and not line.node_type:
        lines.append(f"in {line.scope}")
    place = ", ".join(f"{axis.name}={i}" for axis, i in zip(op.axes, index, strict=True))
    count = f", in {fault.marked.sum()} of {fault.marked.size} elements, first at [{place}]"
    lines.append(f"result: {op._type_text()}{count if op.axes else ''}")
    for arg, value in zip(op.args, fault.operands, strict=True):
        if isinstance(op._primitive, Elementwise):
            there = np.broadcast_to(aligned(value, arg.axes, op.axes), fault.marked.shape)[index]
            lines.append(f"operand: {float(there):g} in {arg._describe()}")
        elif value.size and is_float(arg.dtype):
            wide = value.astype(FLOAT64)
            lines.append(f"operand: {wide.min():g} to {wide.max():g} in {arg._describe()}")
    return "\n  ".join(lines)
