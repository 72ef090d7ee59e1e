"""From a plan to loaded code, and a place on the card for everything that the code touches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.gpu import modules
from ngraph_ir.transformers.gpu.arrays import DeviceArray
from ngraph_ir.transformers.gpu.card import Card
from ngraph_ir.transformers.gpu.code import generate
from ngraph_ir.transformers.gpu.code.checks import STATUS_BYTES, check_call
from ngraph_ir.transformers.gpu.code.routines import Call, Function, Gemm, Routine, Setting
from ngraph_ir.transformers.gpu.driver import NULL, Span
from ngraph_ir.transformers.gpu.pool import padded
from ngraph_ir.transformers.gpu.streams import Command
from ngraph_ir.transformers.loops.instructions import Access, Write
from ngraph_ir.transformers.loops.plan import Check, Launch, Place, Plan, Point

STATUS, EVIDENCE = Place("status", 0), Place("evidence", 0)
_VECTOR_BYTES = 16
# Scratch memory is taken in turn from a ring of so many of the largest, so that users can overlap.
_SCRATCH_SLOTS = 2


class Work(NamedTuple):
    """A launch or a check as calls. If it `must_halt`, it does nothing once a check has failed."""

    calls: Sequence[Call | Gemm]
    operands: Sequence[Place]
    bounds: Sequence[range]
    must_halt: bool


def bytes_of(op: Op) -> int:
    return op.axes.size * op.dtype.itemsize


class Linked:
    """`work` has an entry for the position of each launch and check among the plan's steps."""

    def __init__(
        self, plan: Plan, state: Sequence[DeviceArray], card: Card, options: Setting
    ) -> None:
        self.plan, self.card, self._state = plan, card, state
        self.checks = [step for step in plan.steps if isinstance(step, Check)]
        self.work: dict[int, Work] = {}
        scratch = self._generate(options)
        self._modules, self.functions_compiled = modules.load(card, self.functions())

        evidence = max((bytes_of(check.op.args[2]) for check in self.checks), default=0)
        sizes = {("arena", 0): int(plan.arena_bytes), ("scratch", 0): scratch}
        sizes |= {STATUS[:2]: STATUS_BYTES, EVIDENCE[:2]: evidence}
        for space, ops in (("argument", plan.graph.arguments), ("result", plan.graph.results)):
            sizes |= {(space, number): bytes_of(op) for number, op in enumerate(ops)}
        *offsets, self.workspace_bytes = packed(list(sizes.values()))
        self._offsets = dict(zip(sizes, offsets, strict=True))
        self._constants = [DeviceArray.holding(card, np.asarray(x)) for x in plan.constants]

    def calls(self) -> list[Call | Gemm]:
        return [call for work in self.work.values() for call in work.calls]

    def functions(self) -> list[Function]:
        return list(dict.fromkeys(call.function for call in self.calls() if isinstance(call, Call)))

    def blocks(self, workspace: int) -> dict[tuple[str, int], int]:
        """The address of each block of memory, given that of the workspace."""
        blocks = {block: workspace + offset for block, offset in self._offsets.items()}
        for space, arrays in (("state", self._state), ("constant", self._constants)):
            blocks |= {(space, number): array.address for number, array in enumerate(arrays)}
        return blocks

    def commands(self, work: Work, addresses: Sequence[int], status: int) -> Iterator[Command]:
        driver = self.card.driver
        halt = Span.whole(status, STATUS_BYTES, False) if work.must_halt else NULL
        for call in work.calls:
            spans = [Span.of(u, addresses[u.operand], work.bounds[u.operand]) for u in call.uses]
            if isinstance(call, Gemm):
                yield Command(partial(driver.gemm, call, spans), spans)
            elif call.blocks:
                name, threads, spans = call.function.name, call.function.threads, [halt, *spans]
                launch = partial(self._launch, name, call.blocks, threads, spans, call.numbers)
                yield Command(launch, spans)

    def _launch(
        self,
        name: str,
        blocks: int,
        threads: int,
        spans: list[Span],
        numbers: Sequence[int],
        stream: int,
    ) -> None:
        handle = self._modules[name].handles[name]
        self.card.driver.launch(handle, blocks, threads, spans, numbers, stream)

    def _generate(self, options: Setting) -> int:
        """Fills `work`, and gives the bytes of scratch memory that it needs."""
        # For each pointer, a place in its block that is as well aligned as any that it takes.
        pointers: dict[int, Place] = {}

        def typical(place: Place) -> Place:
            base = pointers[place.number] if place.space == "pointer" else place._replace(offset=0)
            return base._replace(offset=math.gcd(base.offset, place.offset))

        routines: dict[int, tuple[Launch, Routine, bool]] = {}
        checks = 0
        for position, step in enumerate(self.plan.steps):
            if isinstance(step, Point):
                target = typical(step.target)
                pointers[step.number] = target._replace(offset=math.gcd(target.offset, step.stride))
            elif isinstance(step, Check):
                checks += 1
                call = check_call(checks, bytes_of(step.op.args[2]))
                operands = step.flag, step.indices, EVIDENCE, STATUS
                self.work[position] = Work([call], operands, [range(0)] * len(operands), True)
            elif isinstance(step, Launch) and 0 not in step.kernel.outer:
                places = list(map(typical, step.operands))
                must_halt = bool(self.checks) and _could_do_harm(step, places)
                aligned = tuple(place.offset % _VECTOR_BYTES == 0 for place in places)
                setting = options._replace(aligned=aligned, must_halt=must_halt)
                routines[position] = step, generate(step.kernel, setting), must_halt

        needs = [padded(r.scratch_bytes) for _, r, _ in routines.values() if r.scratch_bytes]
        ring, offset = min(sum(needs), _SCRATCH_SLOTS * max(needs, default=0)), 0
        for position, (step, (calls, nbytes), must_halt) in routines.items():
            nbytes = padded(nbytes) if nbytes else 0
            offset = offset if offset + nbytes <= ring else 0
            places = [*step.operands, Place("scratch", 0, offset)]
            self.work[position] = Work(
                calls, places, [*(range(*each) for each in step.bounds), range(nbytes)], must_halt
            )
            offset += nbytes
        return ring


def _could_do_harm(launch: Launch, places: Sequence[Place]) -> bool:
    """Whether, after an index check has failed, it could follow a bad index or change state."""
    return any(
        access.scales or (isinstance(access, Write) and places[access.operand].space == "state")
        for access in launch.kernel.instructions
        if isinstance(access, Access)
    )


def packed(sizes: Sequence[int]) -> list[int]:
    """The offset of each block if they lie in a row, and then the end of the last."""
    return list(accumulate(map(padded, sizes), initial=0))
