"""Cuts the steps of a call into segments, each of which becomes one CUDA graph.

Loops with a known count are unrolled. A segment ends where the host must see a flag to go on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.transformers.gpu.card import Card
from ngraph_ir.transformers.gpu.driver import Span
from ngraph_ir.transformers.gpu.linking import STATUS, Linked
from ngraph_ir.transformers.gpu.streams import Command, ordered
from ngraph_ir.transformers.loops.plan import Count, Jump, Label, Next, Place, Point
from ngraph_ir.transformers.loops.writes import first_write

_MAX_COMMANDS = 4096
# Beyond so many commands in all, segments are not kept, and their kernels are launched singly.
_MAX_KEPT_COMMANDS = 2**17


class Staging(NamedTuple):
    """Pinned bytes: for the arguments and results that are on the host, by their number, for the
    zeros that reset the status, and for the status and the flag that a segment reports."""

    arguments: Mapping[int, Array]
    results: Mapping[int, Array]
    zeros: Array
    status: Array
    flag: Array


class Position(NamedTuple):
    """A step, with the counters of the loops around it and the addresses of their pointers."""

    step: int
    counters: Mapping[Place, int]
    pointers: Mapping[int, int]


class Segment:
    """It goes on at `onward`, or at `otherwise` if there is one and the flag is not set."""

    def __init__(
        self,
        card: Card,
        commands: Sequence[Command],
        onward: Position | None,
        otherwise: Position | None,
        writes_state: bool,
    ) -> None:
        self.onward, self.otherwise, self.writes_state = onward, otherwise, writes_state
        self.size = len(commands)
        self._card, self._calls = card, ordered(commands, card.driver)
        self._has_run = False
        self._graph: Any = None

    def run(self) -> None:
        """The first run is direct: it may be the only one, and lets cuBLAS set itself up."""
        driver = self._card.driver
        if self._graph is None and self._has_run and self.size:
            self._graph = driver.capture(self._enqueue)
            self._card.when_idle(self, partial(driver.destroy, self._graph))
        if self._graph is not None:
            driver.replay(self._graph)
            return
        try:
            self._enqueue()
        except BaseException:
            driver.synchronize_card()  # The other streams have not joined the main one.
            raise
        self._has_run = True

    def _enqueue(self) -> None:
        for call in self._calls:
            call()


class Segments:
    """Those of one program, for one place of its workspace."""

    START = Position(-1, {}, {})

    def __init__(self, linked: Linked, workspace: int, staging: Staging) -> None:
        self._linked, self._steps, self.staging = linked, linked.plan.steps, staging
        self.blocks = linked.blocks(workspace)
        self._labels = {step: at for at, step in enumerate(self._steps) if isinstance(step, Label)}
        self._kept: dict[tuple[int, ...], Segment] = {}
        self._kept_commands = 0
        self._first_write = first_write(linked.plan)

    def at(self, position: Position) -> Segment:
        key = position.step, *position.counters.values()
        if key in self._kept:
            return self._kept[key]
        segment = self._trace(position)
        self._kept_commands += segment.size + 1
        if self._kept_commands <= _MAX_KEPT_COMMANDS:
            self._kept[key] = segment
        return segment

    def _trace(self, start: Position) -> Segment:
        linked, staging, status = self._linked, self.staging, self.blocks[STATUS[:2]]
        at, counters, pointers = max(start.step, 0), dict(start.counters), dict(start.pointers)
        commands = self._uploads() if start is self.START else []

        def address(place: Place) -> int:
            bases: Mapping[Any, int] = pointers if place.space == "pointer" else self.blocks
            base = bases[place.number if place.space == "pointer" else place[:2]]
            return base + int(place.offset)

        otherwise, writes_state = None, False
        while at < len(self._steps) and otherwise is None and len(commands) < _MAX_COMMANDS:
            writes_state |= at >= self._first_write
            if work := linked.work.get(at):
                commands += linked.commands(work, list(map(address, work.operands)), status)
            match self._steps[at]:
                case Jump(label, None):
                    at = self._labels[label]
                case Jump(label, Place() as flag):
                    commands.append(self._download(staging.flag, address(flag)))
                    otherwise = Position(self._labels[label], counters, pointers)
                case Count(counter, first):
                    counters[counter] = int(first)
                case Next(counter, by, stop, label):
                    counters[counter] += by
                    if counters[counter] == stop:
                        del counters[counter]
                    else:
                        at = self._labels[label]
                case Point(number, target, counter, stride):
                    pointers[number] = address(target) + (
                        counters[counter] * int(stride) if counter else 0
                    )
            at += 1
        is_last = at >= len(self._steps) and otherwise is None
        for number, pinned in staging.results.items() if is_last else ():
            commands.append(self._download(pinned, self.blocks["result", number]))
        if linked.checks and (is_last or otherwise):
            commands.append(self._download(staging.status, status))
        onward = None if is_last else Position(at, counters, pointers)
        return Segment(linked.card, commands, onward, otherwise, writes_state)

    def _uploads(self) -> list[Command]:
        targets = {self.blocks["argument", n]: x for n, x in self.staging.arguments.items()}
        if self._linked.checks:
            targets[self.blocks[STATUS[:2]]] = self.staging.zeros
        upload = self._linked.card.driver.upload
        return [
            Command(partial(upload, address, pinned), [Span.whole(address, len(pinned), True)])
            for address, pinned in targets.items()
        ]

    def _download(self, pinned: Array, address: int) -> Command:
        download = partial(self._linked.card.driver.download, pinned, address)
        return Command(download, [Span.whole(address, len(pinned), False)])
