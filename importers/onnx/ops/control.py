"""Branches and loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError, NeedsValues, UnsupportedError
from ngraph_ir.importers.known import (
    known,
    known_lengths,
    known_or_none,
)
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.nodes import Subnet
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.control.body import Parameter
from ngraph_ir.op_graph.dtypes import (
    INT64,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import UndecidedError, greatest


def _scalar(x: Op) -> Op:
    return ps.reshape(x, [])


def _same_types(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return all(
        isinstance(a, Op) and isinstance(b, Op) and (ps.shape(a), a.dtype) == (ps.shape(b), b.dtype)
        for a, b in zip(these, those, strict=True)
    )


def _alike(new: Sequence[Op], old: Sequence[Op]) -> list[Op]:
    return [ps.like(a, b) for a, b in zip(new, old, strict=True)]


@onnx_op("If")
def branch(condition: Op, *, then_branch: Subnet, else_branch: Subnet, node: Call) -> list[Any]:
    """Where the branches differ in shape, or one does not fit the inputs, the value must decide."""
    if (value := known_or_none(condition)) is not None:
        return node.run(then_branch if value.item() else else_branch)
    first: list[Op] = []

    def then() -> list[Op]:
        first.extend(node.run(then_branch))
        return first

    def otherwise() -> list[Op]:
        second = node.run(else_branch)
        if not _same_types(first, second):
            raise UnsupportedError("its branches give different shapes")
        return _alike(second, first)

    try:
        return list(ng.cond(_scalar(condition), then, otherwise))
    except ModelError as error:
        try:
            value = known(condition)
        except NeedsValues as need:
            raise (need if need.inputs else error) from None
    return node.run(then_branch if value.item() else else_branch)


@onnx_op("Loop")
def loop(
    trips: Op | None = None, condition: Op | None = None, *carried: Any, body: Subnet, node: Call
) -> list[Any]:
    """A scan or a while loop if the carried shapes stay the same. Otherwise it is unrolled."""
    if trips is None and condition is None:
        raise ModelError("it has neither a trip count nor a condition, so it never ends")
    count, true = len(carried), ps.constant(True)

    def step(trip: Op, values: Sequence[Any]) -> tuple[Op, list[Any], list[Op]]:
        goes_on, *results = node.run(body, [trip, true, *values])
        return true if condition is None else _scalar(goes_on), results[:count], results[count:]

    probe = _probe(step, carried)
    if probe is None:
        return _unrolled(step, trips, condition, carried, len(body.outputs) - 1 - count)
    goes_on, _, stacked = probe
    never_breaks = known_or_none(goes_on)
    starts = true if condition is None else _scalar(condition)
    if (
        trips is not None
        and never_breaks
        and (stacked or (known_or_none(starts) and _is_length(trips)))
    ):
        (length,) = known_lengths(trips) if known(starts) else [0]

        def scanned(values: list[Op], trip: Op) -> tuple[list[Op], list[Op]]:
            _, following, rows = step(trip, values)
            return _alike(following, values), rows

        positions = ng.arange(axis_of(greatest(length, 0), _trip_name(node)), INT64)
        final, stacks = ng.scan(scanned, list(carried), positions, positions.axes[0])
        return [*final, *map(ps.named, stacks)]
    if stacked:
        return _unrolled(step, trips, condition, carried, len(stacked))
    return _while(step, trips, starts, carried)


_Step = Callable[[Op, Sequence[Any]], tuple[Op, list[Any], list[Op]]]


def _trip_name(node: Call) -> str:
    return f"POS_trip{node.depth}"


def _is_length(trips: Op) -> bool:
    try:
        known_lengths(trips)
    except (UndecidedError, NeedsValues):
        return False
    return True


def _probe(step: _Step, carried: Sequence[Any]) -> tuple[Op, list[Any], list[Op]] | None:
    """One trip on unknown values, or None if the trips cannot all be the same graph."""
    if not all(isinstance(x, Op) for x in carried):
        return None
    try:
        result = step(
            Op(Parameter(Axes(), INT64)), [Op(Parameter(x.axes, x.dtype)) for x in carried]
        )
    except NeedsValues as need:
        if need.inputs:
            raise
        return None
    return result if _same_types(result[1], carried) else None


def _while(step: _Step, trips: Op | None, starts: Op, carried: Sequence[Op]) -> list[Op]:
    def goes_on(state: list[Op]) -> Op:
        return state[1] if trips is None else ng.logical_and(state[1], state[0] < _scalar(trips))

    def advance(state: list[Op]) -> list[Op]:
        again, following, _ = step(state[0], state[2:])
        return [state[0] + 1, again, *_alike(following, state[2:])]

    # A bound lets it be differentiated, which takes memory for that many trips.
    bound = None if trips is None else known_or_none(trips)
    most = None if bound is None or bound.item() > limits.MAX_UNROLLED else max(bound.item(), 0)
    return list(
        ng.while_loop(goes_on, advance, [ps.constant(0, INT64), starts, *carried], most)[2:]
    )


def _unrolled(
    step: _Step, trips: Op | None, condition: Op | None, carried: Sequence[Any], stacks: int
) -> list[Any]:
    most = math.inf if trips is None else known(trips).item()
    rows: list[list[Op]] = []
    while len(rows) < most and (condition is None or known(condition).item()):
        if len(rows) == limits.MAX_UNROLLED:
            raise UnsupportedError(f"it must be unrolled, and has over {limits.MAX_UNROLLED} trips")
        condition, carried, row = step(ps.constant(len(rows), INT64), carried)
        rows.append(row)
    if not rows and stacks:
        shown = step(ps.constant(0, INT64), carried)[2]
        return [*carried, *(ps.full([0, *ps.shape(x)], 0, x.dtype) for x in shown)]
    return [*carried, *(ps.stack(column) for column in zip(*rows, strict=True))]


@onnx_op("Scan", since=9)
def scan(
    *inputs: Op,
    body: Subnet,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    node: Call,
) -> list[Op]:
    count, label = len(inputs) - num_scan_inputs, _trip_name(node)
    sequences, name = [], None
    for x, place, is_reversed in _settings(inputs[count:], scan_input_axes, scan_input_directions):
        name = name or ps.names(x)[place]
        x = ps.move(ps.flip(x, place) if is_reversed else x, place, 0)
        sequences.append(ps.labelled(x, [label, *x.axes.names[1:]]))

    def step(values: list[Op], items: list[Op]) -> tuple[list[Op], list[Op]]:
        results = node.run(body, [*values, *items])
        return _alike(results[:count], values), results[count:]

    final, stacks = ng.scan(step, list(inputs[:count]), sequences, label)
    return [*final] + [
        ps.move(ps.named(ps.flip(x, 0) if is_reversed else x, [name, *ps.names(x)[1:]]), 0, place)
        for x, place, is_reversed in _settings(stacks, scan_output_axes, scan_output_directions)
    ]


def _settings(
    tensors: Sequence[Op], axes: list[int] | None, directions: list[int] | None
) -> list[tuple[Op, int, int]]:
    zeros = [0] * len(tensors)
    return list(zip(tensors, axes or zeros, directions or zeros, strict=True))
