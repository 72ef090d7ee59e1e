"""Encodes a plan as an executable."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.dtypes import INT64, DType
from ngraph_ir.op_graph.lengths import ENDLESS
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import CheckedIndex
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.origin import Origin
from ngraph_ir.op_graph.source import SourceLine
from ngraph_ir.op_graph.symbolic import Length, Symbolic, formula_of, product
from ngraph_ir.op_graph.symbolic.atoms import Atom
from ngraph_ir.runtime.executable import Executable, Tensor
from ngraph_ir.runtime.memory import MAX_BYTES
from ngraph_ir.runtime.tables import STEP_CYCLES, ZEROS, Header, Opcode, Site
from ngraph_ir.transformers.cpu.host_functions import HostFunction
from ngraph_ir.transformers.cpu.kernel_cache import CompiledKernel, kernel_of
from ngraph_ir.transformers.cpu.recipes import Recipe, packable
from ngraph_ir.transformers.cpu.targets import Target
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
from ngraph_ir.transformers.loops.writes import first_write
from ngraph_ir.transformers.memory import described, out_of_memory

_ZEROS = Place(ZEROS, 0)


class SiteRecord(NamedTuple):
    """`word` is where it begins in the table. `constants` has the number and the byte offset of
    the constant that each packable operand is."""

    word: int
    kernel: CompiledKernel
    constants: tuple[tuple[int, int, int], ...]

    def constants_among(self, operands: Container[int]) -> set[int]:
        return {number for operand, number, _ in self.constants if operand in operands}


class IndexCheck(NamedTuple):
    """The error of a check that has failed. The axis of `guard` has only a name."""

    guard: CheckedIndex
    dtype: DType
    line: SourceLine

    def fail(self, indices: bytes, length: int) -> NoReturn:
        guard = self.guard.with_axes(lambda axis: Axis(length, axis.name))
        with Origin(self.line, {}):
            guard.check(filled(0, INT64), np.frombuffer(indices, self.dtype))
        raise AssertionError("a native index check failed on valid indices")


class Encoded(NamedTuple):
    """An executable, with what it takes to compile its kernels and to explain it to people.

    `plain_constants` are those that some step uses as they are, whatever is packed. `checks`,
    `functions` and `launches` are by the offsets of their steps. `largest` is the largest tensor in
    the arena.
    """

    executable: Executable
    sites: tuple[SiteRecord, ...]
    plain_constants: frozenset[int]
    checks: dict[int, IndexCheck]
    functions: dict[int, HostFunction]
    largest: Tensor | None
    symbols: Sequence[Atom]
    launches: dict[int, Launch]


def encode(plan: Plan, target: Target) -> Encoded:
    return _Encoder(plan, target).encoded()


def _repeats(steps: Sequence[Step]) -> list[Length]:
    """How often a call takes each step. Both sides of a branch count."""
    trips: dict[Label, Length] = {}
    starts: dict[Place, Length] = {}
    for step in steps:
        if isinstance(step, Count):
            starts[step.counter] = step.start
        elif isinstance(step, Next):
            trips[step.label] = (step.stop - starts[step.counter]) * step.step
    counts: list[Length] = []
    nest: list[Length] = [1]
    for step in steps:
        if isinstance(step, Label) and step in trips:
            nest.append(nest[-1] * trips[step])
        counts.append(nest.pop() if isinstance(step, Next) else nest[-1])
    return counts


def _bounded(estimate: Length) -> Length:
    return min(estimate, ENDLESS) if isinstance(estimate, int) else estimate


class _Encoder:
    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan, self._target = plan, target
        blocks = [("arena", 0)]
        blocks += [("argument", number) for number in range(len(plan.graph.arguments))]
        blocks += [("result", number) for number in range(len(plan.graph.results))]
        self._slots = {block: slot for slot, block in enumerate(blocks)}
        self._kernels: dict[Hashable, tuple[CompiledKernel, list[Length]]] = {}
        self._sites: dict[Hashable, SiteRecord] = {}
        self._words: list[Length] = [0] * len(Header)
        self._words[Header.ARRAYS] = len(blocks) - 1
        self._checks: dict[int, IndexCheck] = {}
        self._hosted: dict[int, Op] = {}
        self._launches: dict[int, Launch] = {}
        self._plain_constants: set[int] = set()

    def encoded(self) -> Encoded:
        plan, words = self._plan, self._words
        steps, boundaries = self._steps()
        words[Header.STEPS], words[Header.STEP_BYTES] = 8 * len(words), 8 * len(steps)
        words[Header.SLOTS], words[Header.ARENA_BYTES] = (
            8 * (len(words) + len(steps)),
            plan.arena_bytes,
        )
        words += [*steps, *[0] * len(self._slots)]
        results = tuple(map(self._tensor, plan.graph.results))
        host_calls = {
            at: tuple(map(self._tensor, (op, *op.args))) for at, op in self._hosted.items()
        }
        largest = None if plan.largest is None else self._tensor(plan.largest)
        words[Header.REGISTERS] = 8 * len(words)

        free = {at: word for at, word in enumerate(words) if isinstance(word, Symbolic)}
        judge = next((word.judge for word in free.values()), None)
        symbols = judge.symbols if judge else []
        formula = formula_of(symbols, free.values())
        known = [word if isinstance(word, int) else 0 for word in words]
        if max(map(abs, [*known, *formula.constants])) >= MAX_BYTES + 2**61:
            raise out_of_memory(plan.graph.outputs[0] if plan.largest is None else plan.largest)
        executable = Executable(
            np.array(known + [0] * formula.registers, INT64),
            formula,
            tuple(free),
            dict(enumerate(plan.constants)),
            {
                block: slot
                for block, slot in self._slots.items()
                if block[0] in ("constant", "state", ZEROS)
            },
            results,
            {offset: check.dtype.itemsize for offset, check in self._checks.items()},
            host_calls,
            boundaries[first_write(plan)],
        )
        sites, plain = tuple(self._sites.values()), frozenset(self._plain_constants)
        functions = {at: HostFunction.of(op) for at, op in self._hosted.items()}
        return Encoded(
            executable, sites, plain, self._checks, functions, largest, symbols, self._launches
        )

    def _steps(self) -> tuple[list[Length], list[int]]:
        """Their words, and the offset of each and of the end."""
        steps, repeats = self._plan.steps, _repeats(self._plan.steps)
        words: list[Length | Label] = []
        offsets: dict[Label, int] = {}
        boundaries, is_endless = [], False
        for step, count in zip(steps, repeats, strict=True):
            boundaries.append(offset := 8 * len(words))
            if isinstance(step, Label):
                offsets[step] = offset
                continue
            is_endless |= isinstance(step, Jump) and step.label in offsets
            opcode, *fields = self._fields(step, offset, count)
            words += [opcode, 8 * (len(fields) + 2), *fields]
        self._words[Header.CYCLES] = ENDLESS if is_endless else _bounded(STEP_CYCLES * sum(repeats))
        resolved = [offsets[word] if isinstance(word, Label) else word for word in words]
        return resolved, [*boundaries, 8 * len(words)]

    def _fields(self, step: Step, offset: int, repeats: Length) -> list[Length | Label]:
        match step:
            case Launch(_, operands):
                self._launches[offset] = step
                site = self._site(step, constants := packable(step))
                self._words[site + Site.REPEATS] = _bounded(
                    self._words[site + Site.REPEATS] + repeats
                )
                pairs = (self._place(each, n in constants) for n, each in enumerate(operands))
                return [Opcode.LAUNCH, 8 * site, *(word for pair in pairs for word in pair)]
            case Check(op, flag, indices):
                guard, given = op._primitive, op.args[2]
                assert isinstance(guard, CheckedIndex)
                named = guard.with_axes(lambda axis: Axis(name=axis.name))
                self._checks[offset] = IndexCheck(named, given.dtype, op._line)
                places = *self._place(flag), *self._place(indices)
                return [Opcode.CHECK, *places, given.axes._size, guard.axis._length]
            case Host(operands, (op,)):
                self._hosted[offset] = op
                return [Opcode.HOST, *(word for each in operands for word in self._place(each))]
            case Jump(label, unless):
                return [Opcode.JUMP, label, *self._place(unless or _ZEROS)]
            case Count(counter, start):
                return [Opcode.COUNT, *self._place(counter), start]
            case Next(counter, by, stop, label):
                return [Opcode.NEXT, *self._place(counter), by, stop, label]
            case Point(number, target, counter, stride):
                slot, _ = self._place(Place("pointer", number))
                moved = *self._place(counter or _ZEROS), stride
                return [Opcode.POINT, slot, *self._place(target), *moved]
        raise AssertionError(f"{step} has no encoding")

    def _place(self, place: Place, is_packable: bool = False) -> tuple[int, Length]:
        if place.space == "constant" and not is_packable:
            self._plain_constants.add(place.number)
        return self._slots.setdefault((place.space, place.number), len(self._slots)), place.offset

    def _site(self, launch: Launch, constants: frozenset[int]) -> int:
        if (found := self._kernels.get((launch.kernel, constants))) is None:
            recipe, lengths = Recipe.of(launch.kernel, self._target, constants)
            found = self._kernels[launch.kernel, constants] = kernel_of(recipe), lengths
        kernel, lengths = found
        places = ((operand, launch.operands[operand]) for operand in sorted(constants))
        sources = tuple([(operand, place.number, int(place.offset)) for operand, place in places])
        key = kernel, sources, *lengths
        if key not in self._sites:
            self._sites[key] = SiteRecord(len(self._words), kernel, sources)
            site: list[Length] = [*[0] * Site.LENGTHS, *lengths]
            site[Site.BYTES], site[Site.POINTS] = (
                8 * len(site),
                _bounded(product(launch.kernel.outer)),
            )
            self._words += site
        return self._sites[key].word

    def _tensor(self, op: Op) -> Tensor:
        start = len(self._words)
        self._words += op.axes._lengths
        return Tensor(slice(start, len(self._words)), op.dtype, described(op))
