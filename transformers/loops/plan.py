"""The device-independent result of compiling: kernels in order, and where their operands live."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import (
    Length,
)
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.passes.graph import Graph


class Place(NamedTuple):
    """Bytes into one of a plan's blocks of memory: "arena", "argument", "state", "result",
    "constant" or "pointer", each kind numbered from 0."""

    space: str
    number: int
    offset: Length = 0

    def __str__(self) -> str:
        block = self.space if self.space == "arena" else f"{self.space}{self.number}"
        return f"{block}+{self.offset}" if self.offset else block


class Launch(NamedTuple):
    """`bounds` has the bytes of each operand's buffer, counted from the operand's place."""

    kernel: Kernel
    operands: list[Place]
    ops: list[Op]
    bounds: list[tuple[Length, Length]]


class Check(NamedTuple):
    """Ends the call if the byte at `flag` is set; `op` then explains from its raw `indices`."""

    op: Op
    flag: Place
    indices: Place


class Host(NamedTuple):
    """Has Python compute the one of `ops`, or end the call. The first operand is its result."""

    operands: list[Place]
    ops: list[Op]


class Label:
    """A position among the steps, to jump to."""


class Jump(NamedTuple):
    """Goes to `label`, unless there is a byte at `unless` and it is set."""

    label: Label
    unless: Place | None = None


class Count(NamedTuple):
    """Stores an int64."""

    counter: Place
    start: Length


class Next(NamedTuple):
    """Adds `step` to the counter, and goes to `label` unless it then equals `stop`."""

    counter: Place
    step: int
    stop: Length
    label: Label


class Point(NamedTuple):
    """Makes the block "pointer" `number` begin at `target`, plus `counter * stride` bytes."""

    number: int
    target: Place
    counter: Place | None = None
    stride: Length = 0


Step = Launch | Check | Host | Label | Jump | Count | Next | Point


@dataclass
class Plan:
    graph: Graph
    steps: list[Step]
    constants: list[Array]
    arena_bytes: Length
    # The op with the largest buffer in the arena, to name if that cannot be allocated.
    largest: Op | None
    # For pictures: the plans of each region's bodies, and a body's inputs in the region's order.
    bodies: dict[Op, list[Plan]]
    parameters: tuple[Op, ...] = ()

    def launches(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]

    def work(self) -> list[Launch | Host]:
        """What a profile times."""
        return [step for step in self.steps if isinstance(step, Launch | Host)]
