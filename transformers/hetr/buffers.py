"""The arrays of a call: its feeds and results, and what devices pass between their steps."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.op_graph.symbolic import Length, formula_of
from ngraph_ir.op_graph.symbolic.atoms import Atom
from ngraph_ir.transformers.hetr.steps import Await, Bucket, Buffer, Schedule, Segment, Step
from ngraph_ir.transformers.loops.arena import Lifetime, lay_out
from ngraph_ir.transformers.passes.placement import Device
from ngraph_ir.transformers.state import Held

_BYTE = np.dtype(np.uint8)

Shape = tuple[int, ...]


class Block:
    """A device's memory for all the programs of a transformer, which take turns. It may move."""

    def __init__(self, allocate: Callable[[Op], Held]) -> None:
        self._allocate = allocate
        self._bytes: Any = np.empty(0, _BYTE)
        self._views: weakref.WeakKeyDictionary[Arena, dict[Buffer, Array]] = (
            weakref.WeakKeyDictionary()
        )

    def reserve(self, nbytes: int, device: Device) -> None:
        if nbytes > self._bytes.nbytes:
            try:
                self._bytes = self._allocate(Op(Storage("buffer", Axes(Axis(nbytes)), _BYTE)))
            except MemoryError:
                size = f"{nbytes / 2**30:,.1f} GiB"
                raise MemoryError(f"cannot allocate {size} of buffers on {device}") from None
            self._views.clear()

    def views(self, arena: Arena) -> dict[Buffer, Array]:
        views = self._views.get(arena)
        if views is None:
            views = {each: self._part(each, start, shape) for each, start, shape in arena.buffers}
            self._views[arena] = views
        return views

    def _part(self, buffer: Buffer, start: int, shape: Shape) -> Any:
        if type(self._bytes) is np.ndarray:
            return np.ndarray(shape, buffer.dtype, self._bytes, start)
        return self._bytes.part(start, shape, buffer.dtype)


class Arena:
    """Where one device's buffers lie in its block: each with its start and its shape."""

    def __init__(self, block: Block, nbytes: int, buffers: list[tuple[Buffer, int, Shape]]) -> None:
        self.block, self.nbytes, self.buffers = block, nbytes, buffers


class Sizes(NamedTuple):
    """The arrays of a call in numbers. A feed has its argument's position, and its part of that."""

    feeds: list[tuple[Buffer, int, Shape, tuple[slice, ...]]]
    results: list[tuple[Buffer, Shape]]
    arenas: list[Arena]
    bytes_moved: int


class MemoryPlan:
    """The arrays of the devices that have `blocks`, in terms of `symbols`."""

    def __init__(
        self, schedule: Schedule, blocks: Mapping[Device, Block], symbols: Sequence[Atom]
    ) -> None:
        self._feeds = [feed for feed in schedule.feeds if feed.buffer.device in blocks]
        results = [buffer for buffer in schedule.results if buffer.device in blocks]
        self._results = sorted(results, key=schedule.results.__getitem__)
        self._arenas: list[tuple[Device, Block, list[Buffer]]] = []
        # `at` takes the rows in the same order.
        rows: list[Sequence[Length]] = [[schedule.bytes_moved]]
        rows += [row for buffer, _, corner in self._feeds for row in (buffer.shape, corner)]
        rows += [buffer.shape for buffer in self._results]
        for device, block in blocks.items():
            starts, nbytes = _arranged(schedule, device)
            self._arenas.append((device, block, list(starts)))
            rows += [[nbytes], list(starts.values()), *(buffer.shape for buffer in starts)]
        self._formula = formula_of(symbols, itertools.chain(*rows))
        ends = itertools.accumulate(map(len, rows), initial=0)
        self._rows = list(itertools.starmap(slice, itertools.pairwise(ends)))

    def at(self, lengths: Sequence[int]) -> Sizes:
        """Also makes room in the blocks."""
        rows = map(tuple(self._formula(lengths)).__getitem__, self._rows)
        (bytes_moved,) = next(rows)
        feeds = []
        for buffer, position, _ in self._feeds:
            shape, corner = next(rows), next(rows)
            part = tuple([slice(at, at + n) for at, n in zip(corner, shape, strict=True)])
            feeds.append((buffer, position, shape, part))
        results = list(zip(self._results, rows, strict=False))
        arenas = []
        for device, block, buffers in self._arenas:
            (nbytes,), starts = next(rows), next(rows)
            block.reserve(nbytes, device)
            arenas.append(Arena(block, nbytes, list(zip(buffers, starts, rows, strict=False))))
        return Sizes(feeds, results, arenas, bytes_moved)


def _arranged(schedule: Schedule, device: Device) -> tuple[dict[Buffer, Length], Length]:
    """The start of each buffer, and the whole size. Those that are dead make room for others."""
    outside = {*schedule.results, *(feed.buffer for feed in schedule.feeds)}
    # A message may arrive at any time, and its receiver may read it until the call ends.
    uses = [[each.target for each in schedule.messages if each.target.device == device]]
    uses += [_used_by(step) for step in schedule.steps if step.device == device]
    uses += [[each.source for each in schedule.messages if each.source.device == device]]
    uses = [[buffer for buffer in used if buffer not in outside] for used in uses]
    lives: dict[Buffer, Lifetime] = {}
    for time, used in enumerate(uses):
        for owner in (buffer.within or buffer for buffer in used):
            lives[owner] = Lifetime(
                owner.nbytes, lives[owner].first if owner in lives else time, time
            )
    offsets, nbytes = lay_out(list(lives.values()))
    starts = dict(zip(lives, offsets, strict=True))
    parts = {x: starts[x.within] + x.offset for x in itertools.chain(*uses) if x.within}
    return starts | parts, nbytes


def _used_by(step: Step) -> list[Buffer]:
    if isinstance(step, Segment):
        return [*step.inputs, *(buffer for _, buffer in step.outputs)]
    if isinstance(step, Await) and isinstance(step.transfer, Bucket):
        return [step.transfer.buffers[step.device]]
    return []
