"""Encodes a plan as the table of steps that the native runtime reads."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.transformers.cpu.compiler import CompiledKernel
from ngraph_ir.transformers.cpu.entry import Work
from ngraph_ir.transformers.cpu.tables import Opcode
from ngraph_ir.transformers.loops.plan import (
    Check,
    Count,
    Jump,
    Label,
    Launch,
    Next,
    Place,
    Plan,
    Point,
    Step,
)
from ngraph_ir.transformers.loops.writes import first_write

# Less work than this is not worth handing to another thread.
_CYCLES_PER_THREAD = 6000
# Several chunks for each thread let one that is ahead take over from one that is behind.
_MAX_CHUNKS_PER_THREAD, _CYCLES_PER_CHUNK = 4, 50_000
# About a tenth of a second for each thread; kernels beyond all reason stop at so many steps.
_CYCLES_PER_STEP, _MAX_STEPS = 2.5e8, 10_000
# What it takes to read a step.
STEP_CYCLES = 100
# A block of zeros, which stands in for a flag or a counter that a step does without.
ZEROS = Place("zeros", 0)


class StepTable:
    """`slots` numbers the blocks of memory: the arena, the arguments, the results, the rest.

    `code` has the kernel of each launch in turn. `cycles` estimates a whole call, and
    `first_write` is the offset of the first step that changes state, or else of the end.
    """

    def __init__(self, plan: Plan, code: Iterable[CompiledKernel], threads: int) -> None:
        self._code, self._threads, self._constants = iter(code), threads, plan.constants
        self._packed_from: dict[Hashable, Place] = {}
        self.prepacked: list[Array] = []
        blocks = [("arena", 0)]
        blocks += [("argument", number) for number in range(len(plan.graph.arguments))]
        blocks += [("result", number) for number in range(len(plan.graph.results))]
        self.slots = {block: slot for slot, block in enumerate(blocks)}
        self.checks: dict[int, Check] = {}
        self.launches: dict[int, Launch] = {}
        self.is_parallel = False
        words: list[int | Label] = []
        offsets: dict[Label, int] = {}
        self._starts: dict[Place, int] = {}
        self._cycles_at: dict[Label, float] = {}
        self.cycles = 0.0
        boundaries = []
        for step in plan.steps:
            boundaries.append(8 * len(words))
            self._count_cycles(step)
            if isinstance(step, Label):
                offsets[step] = 8 * len(words)
                continue
            for opcode, *fields in (
                self._launch(step) if isinstance(step, Launch) else [self._encoded(step)]
            ):
                if isinstance(step, Check):
                    self.checks[8 * len(words)] = step
                elif isinstance(step, Launch):
                    self.launches[8 * len(words)] = step
                words += [opcode, 8 * (len(fields) + 2), *fields]
        self.words = [offsets[word] if isinstance(word, Label) else word for word in words]
        self.first_write = [*boundaries, 8 * len(words)][first_write(plan)]

    def place(self, place: Place) -> tuple[int, int]:
        return self.slots.setdefault((place.space, place.number), len(self.slots)), place.offset

    def _count_cycles(self, step: Step) -> None:
        """Apart from the work of a launch. Both sides of a branch count."""
        self.cycles += STEP_CYCLES
        match step:
            case Label():
                self._cycles_at[step] = self.cycles
            case Count(counter, start):
                self._starts[counter] = start
            case Jump(label, _) if label in self._cycles_at:
                self.cycles = math.inf
            case Next(counter, by, stop, label) if self.cycles < math.inf:
                trips = (stop - self._starts[counter]) // by
                self.cycles += (self.cycles - self._cycles_at[label]) * (trips - 1)

    def _prepack(self, code: CompiledKernel, operands: Sequence[Place]) -> Place:
        addresses = tuple(
            self._constants[number].ctypes.data + offset if space == "constant" else 0
            for space, number, offset in operands
        )
        if (code, addresses) not in self._packed_from:
            self._packed_from[code, addresses] = Place("prepacked", len(self.prepacked))
            self.prepacked.append(code.prepacked(addresses))
        return self._packed_from[code, addresses]

    def _launch(self, launch: Launch) -> Iterator[list[int | Label]]:
        """A long one becomes several steps, between which a call can be interrupted."""
        code, operands = next(self._code), launch.operands
        if code.work.prepacked_bytes:
            operands = [*operands, self._prepack(code, operands)]
        places = [word for operand in operands for word in self.place(operand)]
        items, cycles = code.work.items, code.work.cycles
        self.cycles += cycles
        count = int(min(min(cycles / _CYCLES_PER_STEP, items) / self._threads, _MAX_STEPS)) or 1
        for first, end in pairwise(items * part // count for part in range(count + 1)):
            work = code.work._replace(items=end - first, cycles=cycles / count)
            chunks = _chunks(work, self._threads)
            self.is_parallel |= chunks > 1
            yield [
                Opcode.LAUNCH,
                code.address,
                first,
                work.items,
                chunks,
                int(min(work.cycles, 2**40)),
                *places,
            ]

    def _encoded(self, step: Step) -> list[int | Label]:
        match step:
            case Check(_, flag, indices):
                self.place(indices)
                return [Opcode.CHECK, *self.place(flag)]
            case Jump(label, unless):
                return [Opcode.JUMP, label, *self.place(unless or ZEROS)]
            case Count(counter, start):
                return [Opcode.COUNT, *self.place(counter), start]
            case Next(counter, by, stop, label):
                return [Opcode.NEXT, *self.place(counter), by, stop, label]
            case Point(number, target, counter, stride):
                slot, _ = self.place(Place("pointer", number))
                moved = *self.place(counter or ZEROS), stride
                return [Opcode.POINT, slot, *self.place(target), *moved]
        raise AssertionError(f"{step} has no encoding")


def _chunks(work: Work, threads: int) -> int:
    used = min(threads, work.items, int(work.cycles / _CYCLES_PER_THREAD))
    if used <= 1:
        return 1
    most = min(work.items // work.grain, int(work.cycles / _CYCLES_PER_CHUNK)) // used
    return used * max(1, min(most, _MAX_CHUNKS_PER_THREAD))
