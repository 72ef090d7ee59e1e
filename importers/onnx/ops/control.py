"""Branches and loops."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import limits, ragged
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.computed import computed_lengths, count_of
from ngraph_ir.importers.errors import ModelError, NeedsLengths, NeedsValues, UnsupportedError
from ngraph_ir.importers.evaluation import known, known_or_none, settled_value
from ngraph_ir.importers.guesses import guess
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.nodes import Subnet
from ngraph_ir.importers.onnx.pieces import (
    AnySequence,
    ItemType,
    Pieces,
    UnevenItems,
    extended,
    flattened,
    kinds_of,
    restored,
)
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.onnx.types import TensorSequence
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.control.body import Parameter, Region
from ngraph_ir.op_graph.counts import Under
from ngraph_ir.op_graph.dtypes import (
    INT64,
    is_float,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.walk import post_order


def _scalar(x: Op) -> Op:
    return ps.reshape(x, [])


def _alike(new: Sequence[Op], old: Sequence[Op]) -> list[Op]:
    return [ps.like(a, b) for a, b in zip(new, old, strict=True)]


@onnx_op("If")
def branch(condition: Op, *, then_branch: Subnet, else_branch: Subnet, node: Call) -> list[Any]:
    """Where the branches differ in rank, or one does not fit the inputs, only one is built: a flag
    among the inputs is read, and any other condition is guessed."""
    if (value := known_or_none(condition)) is not None:
        return node.run(then_branch if value.item() else else_branch)
    try:
        return _either(
            _scalar(condition), lambda: node.run(then_branch), lambda: node.run(else_branch)
        )
    except ModelError as error:
        made = guess("its condition", _scalar(condition)) if _is_data(condition) else None
        if made is not None:
            chosen = then_branch if made.answer else else_branch
            return ragged.only_if(made.is_right, made.problem, lambda: node.run(chosen))
        try:
            value = known(condition)
        except NeedsValues as need:
            raise (need if need.inputs else error) from None
    return node.run(then_branch if value.item() else else_branch)


def _is_data(condition: Op) -> bool:
    """Whether more goes into it than lengths, weights and single integers or bools that are fed."""
    return any(
        op._counts
        or isinstance(op._primitive, Region)
        or (op.is_placeholder and (is_float(op.dtype) or op.axes._size != 1))
        for op in Op.ordered_ops(condition)
    )


class _GivesSequences(Exception):
    pass


def _either(condition: Op, *branches: Callable[[], list[Any]]) -> list[Any]:
    def tensors_only(values: list[Any]) -> list[Any]:
        if any(isinstance(x, AnySequence) for x in values):
            raise _GivesSequences
        return values

    then, otherwise = branches
    with suppress(_GivesSequences):
        return ragged.cond(condition, lambda: tensors_only(then()), otherwise)
    since = ps.constant(0)
    kinds = kinds_of(then(), otherwise(), since)
    flat = ragged.cond(
        condition, lambda: flattened(then(), kinds), lambda: flattened(otherwise(), kinds)
    )
    return restored(flat, kinds)


_Trip = tuple[Op, list[Any], list[Op]]
_Step = Callable[[Op, Sequence[Any]], _Trip]
# Of a step and its first carries: the last carries and the stacks, or None if it must be unrolled.
_Roll = Callable[[_Step, Sequence[Any]], list[Any] | None]


@onnx_op("Loop")
def loop(
    trips: Op | None = None, condition: Op | None = None, *carried: Any, body: Subnet, node: Call
) -> list[Any]:
    """It is unrolled if its trips cannot be one graph, or change shapes and are few and known."""
    if trips is None and condition is None:
        raise ModelError("it has neither a trip count nor a condition, so it never ends")
    count, true = len(carried), ps.constant(True)

    def step(trip: Op, values: Sequence[Any]) -> _Trip:
        goes_on, *results = node.run(body, [trip, true, *values])
        return true if condition is None else _scalar(goes_on), results[:count], results[count:]

    def roll(step: _Step, carried: Sequence[Any]) -> list[Any] | None:
        starts = true if condition is None else _scalar(condition)
        return _rolled(step, trips, starts, carried, _trip_name(node))

    results, stacks = None, len(body.outputs) - 1 - count
    has_sequences = any(isinstance(x, AnySequence) for x in carried)
    with suppress(UnevenItems):
        if has_sequences:
            results = _stacking_sequences(roll, step, carried, _only_appended(body))
            results = results or _carrying_sequences(roll, step, carried)
        else:
            results = roll(step, carried)
        if stacks and not results:
            results = _carrying_rows(roll, step, carried, stacks)
    return results or _unrolled(step, trips, condition, carried, stacks)


def _rolled(
    step: _Step, trips: Op | None, starts: Op, carried: Sequence[Any], name: str
) -> list[Any] | None:
    if (probe := _probe(step, carried)) is None:
        return None
    (goes_on, following, rows), has_counts = probe
    is_steady = ragged.same_types(following, carried)
    is_counted = trips is not None and known_or_none(goes_on)
    if trips is not None and is_counted and (has_counts or not is_steady):
        most = known_or_none(trips)
        if (
            known_or_none(starts) is not None
            and most is not None
            and most.item() <= limits.MAX_UNROLLED
        ):
            return None
    if trips is not None and is_counted and is_steady and (rows or _is_length(trips, starts)):
        return _scanned(step, _scalar(trips), starts, carried, name)
    return _while(step, trips, starts, ragged.loosened(carried, following), rows)


def _only_appended(body: Subnet) -> list[int]:
    """The places of the carried sequences that each trip adds one tensor to, and never reads."""
    uses = Counter([*body.outputs, *(name for node in body.nodes for name in node.needs)])
    appends = {
        (node.inputs[0], node.outputs[0])
        for node in body.nodes
        if node.op_type == "SequenceInsert" and node.inputs and not any(node.inputs[2:])
    }
    return [
        place
        for place, pair in enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False))
        if pair in appends and all(uses[name] == 1 for name in pair)
    ]


def _stacking_sequences(
    roll: _Roll, step: _Step, carried: Sequence[Any], appended: Sequence[int]
) -> list[Any] | None:
    """What is only appended is stacked, as the loop's other rows are, so no trip copies it."""
    others = [place for place in range(len(carried)) if place not in appended]

    def stacking(trip: Op, values: Sequence[Any]) -> _Trip:
        given = dict(zip(others, values, strict=True))
        goes_on, following, rows = step(
            trip, [given.get(place, TensorSequence()) for place in range(len(carried))]
        )
        added = [following[place][0] for place in appended]
        return goes_on, [following[place] for place in others], added + rows

    if not appended or not (results := roll(stacking, [carried[place] for place in others])):
        return None
    final = dict(zip([*others, *appended], results, strict=False))
    for place in appended:
        final[place] = extended(carried[place], Pieces(final[place]))
    return [*(final[place] for place in range(len(carried))), *results[len(carried) :]]


def _carrying_sequences(roll: _Roll, step: _Step, carried: Sequence[Any]) -> list[Any] | None:
    """Each is carried as tensors, once trips on unknown values have shown what its items are."""
    since, kinds = ps.constant(0), list[ItemType | None]([None] * len(carried))
    while True:
        given = [_unknown(x) for x in flattened(carried, kinds)]
        try:
            following = step(Op(Parameter(Axes(), INT64)), restored(given, kinds))[1]
        except (NeedsValues, NeedsLengths):
            return None
        found = kinds_of(restored(given, kinds), following, since)
        if found == kinds:
            break
        kinds = found

    def flat(trip: Op, values: Sequence[Any]) -> _Trip:
        goes_on, following, rows = step(trip, restored(values, kinds))
        return goes_on, flattened(following, kinds), rows

    results = roll(flat, flattened(carried, kinds))
    return results and restored(results, kinds)


def _carrying_rows(
    roll: _Roll, step: _Step, carried: Sequence[Any], stacks: int
) -> list[Any] | None:
    """Rows whose lengths a trip computes are gathered in sequences, and stacked afterwards."""

    def gathering(trip: Op, values: Sequence[Any]) -> _Trip:
        goes_on, following, rows = step(trip, values[:-stacks])
        added = (TensorSequence([row]) for row in rows)
        return goes_on, [*following, *map(extended, values[-stacks:], added)], []

    results = _carrying_sequences(roll, gathering, [*carried, *[TensorSequence()] * stacks])
    return results and [*results[:-stacks], *(each.stacked() for each in results[-stacks:])]


def _unknown(x: Any) -> Any:
    return Op(Parameter(x.axes, x.dtype)) if isinstance(x, Op) else x


def _trip_name(node: Call) -> str:
    return f"POS_trip{node.depth}"


def _is_length(trips: Op, starts: Op) -> bool:
    return bool(known_or_none(starts)) and settled_value(trips) is not None


def _probe(step: _Step, carried: Sequence[Any]) -> tuple[_Trip, bool] | None:
    """One trip on unknown values, and whether they decide lengths in it. None if the trips cannot
    all be the same graph."""
    if not all(isinstance(x, Op) for x in carried):
        return None
    trip, *given = Op(Parameter(Axes(), INT64)), *(Op(Parameter(x.axes, x.dtype)) for x in carried)
    try:
        goes_on, following, rows = step(trip, given)
    except (NeedsValues, NeedsLengths) as need:
        if isinstance(need, NeedsValues) and need.inputs:
            raise
        return None
    inside = Under({trip, *given})
    if not ragged.same_kinds(following, carried) or any(map(inside.sizes, rows)):
        return None
    ops = post_order([goes_on, *following, *rows], inside)
    return (goes_on, following, rows), any(inside.holds(n) for op in ops for n in op._counts)


def _scanned(step: _Step, trips: Op, starts: Op, carried: Sequence[Op], name: str) -> list[Op]:
    def scanned(values: list[Op], trip: Op) -> tuple[list[Op], list[Op]]:
        _, following, rows = step(trip, values)
        return _alike(following, values), rows

    (length,) = computed_lengths(ng.where(starts, ng.maximum(trips, 0), 0))
    positions = ng.arange(axis_of(length, name), INT64)
    final, stacks = ng.scan(scanned, list(carried), positions, positions.axes[0])
    return [*final, *map(ps.named, stacks)]


def _while(
    step: _Step, trips: Op | None, starts: Op, carried: Sequence[Op], rows: Sequence[Op]
) -> list[Op]:
    """`rows` are like those that each trip adds to the stacks."""
    # A bound lets it be differentiated, which takes memory for that many trips.
    bound = None if trips is None else known_or_none(trips)
    most = None if bound is None or bound.item() > limits.MAX_UNROLLED else max(bound.item(), 0)

    def goes_on(state: list[Op]) -> Op:
        return state[1] if trips is None else ng.logical_and(state[1], state[0] < _scalar(trips))

    def advance(state: list[Op]) -> list[Op]:
        trip, values, stacks = state[0], state[2 : 2 + len(carried)], state[2 + len(carried) :]
        again, following, added = step(trip, values)
        written = map(ragged.with_row, stacks, [trip] * len(stacks), added)
        return [trip + 1, again, *ragged.named_like(following, values), *written]

    room = 0 if most is None else most
    stacks = [ps.full([room, *ps.shape(x)], 0, x.dtype) for x in rows]
    start = [ps.constant(0, INT64), starts, *carried, *stacks]
    if rows and most is None:
        state = ragged.growing_loop(goes_on, advance, start, len(rows))
    else:
        state = start if most == 0 else ng.while_loop(goes_on, advance, start, most)
    made = count_of(state[0]) if rows else 0
    stacked = [ps.stretch_of(stack, 0, 0, made) for stack in state[2 + len(carried) :]]
    return [*state[2 : 2 + len(carried)], *stacked]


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
