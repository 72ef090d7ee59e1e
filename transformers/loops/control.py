"""Loops and branches as steps of a plan.

A body is planned like a computation whose state is its carry, so the carry is updated in place
where the old value is dead. Its steps are then copied into the outer plan: its arena is a block
of the outer one, and its sequences and stacks are pointers that move on each trip.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ngraph_ir.op_graph.control.body import Body, Output, Region
from ngraph_ir.op_graph.control.checkpoint import Checkpoint
from ngraph_ir.op_graph.control.cond import Cond
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.control.while_loop import While
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import Scatter
from ngraph_ir.op_graph.ops.slicing import Update
from ngraph_ir.op_graph.ops.views import Broadcast
from ngraph_ir.op_graph.symbolic import (
    greatest,
    hint,
)
from ngraph_ir.runtime.memory import ALIGNMENT
from ngraph_ir.transformers.loops.expressions import (
    Buffer,
    Expr,
    LoadExpr,
    loops_over,
    positions,
)
from ngraph_ir.transformers.loops.lowering import Lowering, lowers, new_buffer
from ngraph_ir.transformers.loops.plan import (
    Check,
    Count,
    Host,
    Jump,
    Label,
    Launch,
    Next,
    Place,
    Plan,
    Point,
    Step,
)
from ngraph_ir.transformers.loops.planner import make_plan
from ngraph_ir.transformers.loops.statements import Kind, Statement
from ngraph_ir.transformers.machine import Machine
from ngraph_ir.transformers.passes.graph import Graph, Input

Blocks = dict[tuple[str, int], Place]


class _Outputs(Expr):
    """Stands for a region, of which only `Output` ops take a value."""

    def __init__(self, dtype: DType, buffers: list[Buffer]) -> None:
        self.dtype, self.buffers = dtype, buffers


class Nest(ABC):
    """A region's buffers and the plans of its bodies. `carried` maps the position of each result
    that overwrites a parameter to the position of that parameter."""

    def __init__(
        self, op: Op, region: Region, carried: Mapping[int, int], machine: Machine
    ) -> None:
        self.op, self.carried = op, carried
        bodies = list(region.bodies.values())
        self.plans = [_plan_body(body, carried, machine) for body in bodies]
        self.args = op.args[len(op.args) - len(bodies[0].parameters) :]
        self.outputs = [new_buffer(Op(Output(i), op)) for i in range(len(bodies[0].results))]
        self.inputs: list[Buffer] = []
        largest = max(self.plans, key=lambda plan: hint(plan.arena_bytes))
        # A counter, and then the arena of a body.
        size = ALIGNMENT + reduce(greatest, [plan.arena_bytes for plan in self.plans])
        blamed = op if largest.largest is None else largest.largest
        self.scratch = Buffer(blamed, (size,), np.dtype(np.uint8))

    def lower(self, lowering: Lowering) -> Expr:
        overwritten = set(self.carried.values())
        self.inputs = [
            self._input(lowering, arg) for i, arg in enumerate(self.args) if i not in overwritten
        ]
        self.inputs += map(lowering.row_major, self.op.args[: len(self.op.args) - len(self.args)])
        loads = tuple(LoadExpr(buffer, ()) for buffer in self.inputs)
        statement = Statement(Kind.REGION, self.op, values=loads, nest=self)
        statement.outputs = (*self.outputs, self.scratch)
        statement.is_check = any(
            isinstance(step, Check | Host) for plan in self.plans for step in plan.steps
        )
        earlier, taken = tuple(statement.prerequisites()), set(self.inputs)
        statement.after = tuple(
            _start(lowering, self.outputs[result], self.args[parameter], earlier, taken)
            for result, parameter in self.carried.items()
        )
        lowering.emit(statement)
        for buffer in self.outputs:
            buffer.pin()
            buffer.writers.append(statement)
            buffer.producer = statement
        return _Outputs(self.op.dtype, self.outputs)

    def _input(self, lowering: Lowering, arg: Op) -> Buffer:
        return lowering.row_major(arg)

    def steps(self, places: Mapping[Buffer, Place], constants: list[Array]) -> list[Step]:
        """The constants of the bodies are added to `constants`."""
        results = [buffer for i, buffer in enumerate(self.outputs) if i not in self.carried]
        state = [self.outputs[position] for position in self.carried]
        buffers = {"argument": self.inputs, "state": state, "result": results}
        blocks = {
            (space, number): places[buffer]
            for space, listed in buffers.items()
            for number, buffer in enumerate(listed)
        }
        counter = places[self.scratch]
        blocks["arena", 0] = counter._replace(offset=counter.offset + ALIGNMENT)
        return list(self._around(blocks, counter, constants))

    @abstractmethod
    def _around(self, blocks: Blocks, counter: Place, constants: list[Array]) -> Iterator[Step]:
        """The steps of the bodies, and those that choose or repeat them."""


class _Once(Nest):
    def _around(self, blocks: Blocks, counter: Place, constants: list[Array]) -> Iterator[Step]:
        return _relocated(self.plans[0], blocks, constants)


class _Branch(Nest):
    def _around(self, blocks: Blocks, counter: Place, constants: list[Array]) -> Iterator[Step]:
        otherwise, end = Label(), Label()
        yield Jump(otherwise, unless=blocks["argument", len(self.inputs) - 1])
        yield from _relocated(self.plans[0], blocks, constants)
        yield from (Jump(end), otherwise)
        yield from _relocated(self.plans[1], blocks, constants)
        yield end


class _Repeat(Nest):
    def _around(self, blocks: Blocks, counter: Place, constants: list[Array]) -> Iterator[Step]:
        top, end = Label(), Label()
        yield from (top, Jump(end, unless=blocks["state", 0]))
        yield from _relocated(self.plans[0], blocks, constants)
        yield from (Jump(top), end)


class _Sweep(Nest):
    def __init__(self, op: Op, scan: Scan, machine: Machine) -> None:
        assert scan.axis._length and not scan.sums, "hoisting has removed these"
        super().__init__(op, scan, _carries(scan), machine)
        self._scan = scan

    def _input(self, lowering: Lowering, arg: Op) -> Buffer:
        """Each trip's part of a sequence lies in one piece."""
        axis = self._scan.axis
        if axis in arg.axes and arg.axes[0] != axis:
            with arg._origin():
                view = Op(Broadcast(axis + (arg.axes - axis)), arg)
            lowering.values[view], arg = lowering.values[arg], view
        return lowering.row_major(arg)

    def _around(self, blocks: Blocks, counter: Place, constants: list[Array]) -> Iterator[Step]:
        scan, top, trips = self._scan, Label(), self._scan.axis._length
        start, step, stop = (trips - 1, -1, -1) if scan.reverse else (0, 1, trips)
        body = scan.body
        moving = {
            ("argument", n): body.parameters[at] for n, at in enumerate(scan.sequence_positions)
        }
        moving |= {("result", n): body.results[at] for n, at in enumerate(scan.stack_positions)}
        yield from (Count(counter, start), top)
        for number, (block, item) in enumerate(moving.items()):
            yield Point(number, blocks[block], counter, item.axes._size * item.dtype.itemsize)
            blocks[block] = Place("pointer", number)
        yield from _relocated(self.plans[0], blocks, constants, pointers_in_use=len(moving))
        yield Next(counter, step, stop, top)


def _plan_body(body: Body, carried: Mapping[int, int], machine: Machine) -> Plan:
    state = list(carried.values())
    arguments = [position for position in range(len(body.parameters)) if position not in state]
    inputs = {}
    for listed in (arguments, state):
        for number, position in enumerate(listed):
            parameter = body.parameters[position]
            with parameter._origin():
                inputs[position] = Op(
                    Input(number, listed is state, parameter.axes, parameter.dtype)
                )
    parameters = tuple(inputs[position] for position in sorted(inputs))
    results = body.applied(parameters)
    graph = Graph(
        tuple(inputs[position] for position in arguments),
        tuple(inputs[position] for position in state),
        tuple(result for position, result in enumerate(results) if position not in carried),
        {number: results[position] for number, position in enumerate(carried)},
    )
    plan = make_plan(graph, machine, is_body=True)
    plan.parameters = parameters
    return plan


def _start(
    lowering: Lowering, carry: Buffer, initial: Op, after: Sequence[Statement], taken: set[Buffer]
) -> Statement:
    """Gives a carry its first value: by a copy, unless it can take over that value's memory."""
    donor = lowering.whole_buffer(initial)
    index, loops = positions(initial.axes), loops_over(initial.axes)
    copy = Statement(Kind.MAP, carry.op, carry, index, (lowering.values[initial],), loops)
    if donor is not None and donor not in taken:
        taken.add(donor)
        donor.pin()
        carry.donor = donor
        copy.after, copy.is_solitary, copy.copies_donor = tuple(after), True, True
    return lowering.emit(copy)


def _relocated(
    plan: Plan, blocks: Blocks, constants: list[Array], pointers_in_use: int = 0
) -> Iterator[Step]:
    """The steps of a body, on the memory of the plan around it."""
    first_constant = len(constants)
    constants += plan.constants

    def moved(place: Place) -> Place:
        if place.space in ("constant", "pointer"):
            shift = first_constant if place.space == "constant" else pointers_in_use
            return place._replace(number=place.number + shift)
        block = blocks[place.space, place.number]
        return block._replace(offset=block.offset + place.offset)

    for step in plan.steps:
        if isinstance(step, Launch | Host):
            yield step._replace(operands=list(map(moved, step.operands)))
        elif isinstance(step, Label):
            yield step
        else:
            if isinstance(step, Point):
                step = step._replace(number=step.number + pointers_in_use)
            parts: list[Any] = [moved(part) if isinstance(part, Place) else part for part in step]
            yield type(step)(*parts)


def _carries(loop: Region) -> dict[int, int]:
    return {position: position for position in range(loop.carried)}


def _passed_on(cond: Cond) -> dict[int, int]:
    """The results that a branch gives as a parameter, unchanged or with some elements replaced."""
    pairs: dict[int, int] = {}
    for body in cond.bodies.values():
        for position, op in enumerate(body.results):
            while isinstance(op._primitive, Scatter | Update):
                op = op.args[0]
            if op in body.parameters and body.parameters.index(op) not in pairs.values():
                pairs.setdefault(position, body.parameters.index(op))
    return pairs


@lowers(Scan)
def _scan(lowering: Lowering, op: Op, primitive: Scan) -> Expr:
    return _Sweep(op, primitive, lowering.machine).lower(lowering)


@lowers(While)
def _while(lowering: Lowering, op: Op, primitive: While) -> Expr:
    return _Repeat(op, primitive, _carries(primitive), lowering.machine).lower(lowering)


@lowers(Cond)
def _cond(lowering: Lowering, op: Op, primitive: Cond) -> Expr:
    return _Branch(op, primitive, _passed_on(primitive), lowering.machine).lower(lowering)


@lowers(Checkpoint)
def _checkpoint(lowering: Lowering, op: Op, primitive: Checkpoint) -> Expr:
    return _Once(op, primitive, {}, lowering.machine).lower(lowering)


@lowers(Output)
def _output(lowering: Lowering, op: Op, primitive: Output) -> Expr:
    outputs = lowering.values[op.args[0]]
    assert isinstance(outputs, _Outputs)
    return LoadExpr(outputs.buffers[primitive.position], positions(op.axes))
