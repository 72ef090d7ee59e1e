"""Cuts each device's ops into segments, between which it starts and awaits transfers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ngraph_ir.op_graph.axes import NO_AXES, Axes
from ngraph_ir.op_graph.comm_nodes import AllReduceOp, RecvOp, SendOp
from ngraph_ir.op_graph.control.body import Output, Region, with_nested
from ngraph_ir.op_graph.control.while_loop import While
from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import CheckedIndex
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import Slice
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, broadcast_to
from ngraph_ir.op_graph.rebuild import rebuilt, rebuilt_as
from ngraph_ir.op_graph.symbolic import Length, ceil_div, hint
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.runtime.memory import ALIGNMENT
from ngraph_ir.transformers.hetr.images import StorageOrder
from ngraph_ir.transformers.hetr.partitioning import Partitions
from ngraph_ir.transformers.hetr.rounds import Rounds
from ngraph_ir.transformers.hetr.steps import (
    Await,
    Bucket,
    Buffer,
    Commit,
    Feed,
    Message,
    Schedule,
    Segment,
    Start,
)
from ngraph_ir.transformers.passes.graph import Graph, Input
from ngraph_ir.transformers.passes.placement import Device

# An op over this many points is worth starting before a wait, even if that costs a fusion.
_HEAVY_POINTS = 2**16


def make_schedule(partitions: Partitions, bucket_bytes: int) -> Schedule:
    return _Scheduler(partitions, bucket_bytes).schedule


def _is_free(op: Op) -> bool:
    """Leaves and views are made again in each segment that uses them."""
    return not op.args or isinstance(op._primitive, Broadcast | Relabel | Slice | Merge | Split)


def _is_heavy(op: Op) -> bool:
    if _is_free(op) or isinstance(op._primitive, Elementwise | Cast | Output):
        return False
    axes = NO_AXES
    for x in (op, *op.args):
        axes |= x.axes
    return isinstance(op._primitive, Region) or hint(axes._size) >= _HEAVY_POINTS


def _can_fail(op: Op) -> bool:
    """By a bad index, in Python, or by never ending."""
    risky = CheckedIndex | HostCall | While
    return any(isinstance(inner._primitive, risky) for inner in with_nested([op]))


class _Scheduler:
    """An op is computed when something needs it, so that it can fuse with its users; but heavy
    ops are computed before their device waits, so that the devices work side by side."""

    def __init__(self, partitions: Partitions, bucket_bytes: int) -> None:
        self.schedule = Schedule()
        self._partitions, self._sites = partitions, partitions.sites
        self._outputs: dict[Device, list[Op]] = defaultdict(list)
        for table in (partitions.results, partitions.updates):
            for device, outputs in table.items():
                self._outputs[device] += outputs.values()
        ops = Op.ordered_ops(op for outputs in self._outputs.values() for op in outputs)
        self._rounds = Rounds(ops, self._sites, bucket_bytes)
        self._stored = StorageOrder(ops)
        self._picks: dict[Op, list[Op]] = defaultdict(list)
        for op in ops:
            if isinstance(op._primitive, Output):
                self._picks[op.args[0]].append(op)

        self._homes: dict[Op, Segment] = {}
        self._open: dict[Device, Segment] = {}
        self._last: dict[Device, Segment] = {}
        self._fed: dict[Op, Buffer] = {}
        self._kept: dict[tuple[Device, Op, Axes], Buffer] = {}
        self._transfers: dict[Op, Message | Bucket] = {}
        self._slots: dict[tuple[Op, Device], Buffer] = {}
        self._awaited: set[Await] = set()
        ops_by_device = self._ops_by_device(ops)
        self._run_rounds(ops_by_device)
        self._finish(ops_by_device)
        for step in reversed(self.schedule.steps):
            if isinstance(step, Segment):
                self._build(step)
        self.schedule.steps = [
            s for s in self.schedule.steps if not isinstance(s, Segment) or s.graph.outputs
        ]

    def _ops_by_device(self, ops: Sequence[Op]) -> dict[Device, list[Op]]:
        roots = defaultdict(list, {device: [*own] for device, own in self._outputs.items()})
        for op in ops:
            if isinstance(op, SendOp | AllReduceOp):
                for device, value in zip(self._sites[op], op.args, strict=False):
                    roots[device].append(value)
        return {device: self._unfinished(roots[device]) for device in sorted(roots)}

    def _unfinished(self, roots: Iterable[Op]) -> list[Op]:
        homes = self._homes
        return post_order(
            roots, lambda op: () if op in homes or isinstance(op, RecvOp) else op.args
        )

    def _run_rounds(self, ops_by_device: dict[Device, list[Op]]) -> None:
        heavy: dict[tuple[float, Device], list[Op]] = defaultdict(list)
        for device, ops in ops_by_device.items():
            for op in ops:
                if not isinstance(op, RecvOp) and _is_heavy(op):
                    heavy[self._rounds.of[op], device].append(op)
        for number, batches in self._rounds.batches.items():
            for batch in batches:
                self._start(batch)
            for device in ops_by_device:
                self._compute(device, heavy[number, device])

    def _finish(self, ops_by_device: dict[Device, list[Op]]) -> None:
        # Each member of an all-reduce stays to its end, whether or not it needs the total.
        for bucket in self.schedule.buckets:
            for device in bucket.buffers:
                self._add_once(Await(device, bucket))
        if self._partitions.updates:
            for device, ops in ops_by_device.items():
                self._compute(device, [op for op in ops if _can_fail(op)])
                self._await(device, self._unfinished(self._outputs[device]))
            for device in ops_by_device:
                self._add(Commit(device))
        for device in ops_by_device:
            self._last[device] = segment = self._compute(device, self._outputs[device])
            for position, op in self._partitions.results.get(device, {}).items():
                segment.outputs.append((op, _buffer_for(op, device)))
                self.schedule.results[segment.outputs[-1][1]] = position

    def _start(self, batch: Sequence[Op]) -> None:
        values: dict[Device, list[Op]] = defaultdict(list)
        for op in batch:
            for device, value in zip(self._sites[op], op.args, strict=False):
                values[device].append(value)
        segments = {device: self._compute(device, roots) for device, roots in values.items()}
        for op in batch:
            if isinstance(op, SendOp):
                source, target = self._sites[op]
                sent = self._keep(op.args[0], op.axes, segments[source])
                message = Message(sent, _buffer_for(op, target))
                self.schedule.messages.append(message)
                self._transfers[op], self._slots[op, target] = message, message.target
                self._add(Start(source, message))
                continue
            members = self._rounds.buckets[op]
            if op is members[0]:
                self._lay_out(members)
            for device, part in zip(self._sites[op], op.args, strict=True):
                segments[device].outputs.append((part, self._slots[op, device]))
                if op is members[-1]:
                    self._add(Start(device, self._transfers[op]))

    def _lay_out(self, members: Sequence[Op]) -> None:
        devices, dtype = self._sites[members[0]], members[0].dtype
        offsets, line = [], ALIGNMENT // dtype.itemsize
        end: Length = 0
        for op in members:
            start = ceil_div(end, line) * line
            offsets.append(start * dtype.itemsize)
            end = start + op.axes._size
        buffers = {device: Buffer(device, (end,), dtype) for device in devices}
        bucket = Bucket(len(self.schedule.buckets), buffers, len(members))
        self.schedule.buckets.append(bucket)
        for op, offset in zip(members, offsets, strict=True):
            self._transfers[op] = bucket
            for device, buffer in buffers.items():
                self._slots[op, device] = Buffer(device, op.axes._lengths, dtype, buffer, offset)

    def _add(self, step: Start | Await | Commit) -> None:
        self._open.pop(step.device, None)
        self.schedule.steps.append(step)

    def _add_once(self, step: Await) -> None:
        if step not in self._awaited:
            self._awaited.add(step)
            self._add(step)

    def _await(self, device: Device, ops: Iterable[Op]) -> None:
        for op in ops:
            if isinstance(op, RecvOp):
                self._add_once(Await(device, self._transfers[op.send_node()]))

    def _compute(self, device: Device, roots: Sequence[Op]) -> Segment:
        """The segment after which `roots` are known."""
        ops = self._unfinished(roots)
        self._await(device, ops)
        if device not in self._open:
            self._open[device] = Segment(device)
            self.schedule.steps.append(self._open[device])
        segment = self._open[device]
        for op in ops:
            if not (op in self._homes or _is_free(op) or isinstance(op, RecvOp)):
                self._homes.update(dict.fromkeys([op, *self._picks.get(op, ())], segment))
        return segment

    def _keep(self, op: Op, axes: Axes, otherwise: Segment) -> Buffer:
        """The buffer into which the segment that computes `op` stores it, in this axis order."""
        segment = self._homes.get(op, otherwise)
        key = segment.device, op, axes
        if key not in self._kept:
            with op._origin():
                stored = broadcast_to(op, axes)
            self._kept[key] = _buffer_for(stored, segment.device)
            segment.outputs.append((stored, self._kept[key]))
        return self._kept[key]

    def _build(self, segment: Segment) -> None:
        """Its graph. The later segments have already asked for what they need from it."""
        device = segment.device
        is_last = segment is self._last[device]
        updates = self._partitions.updates.get(device, {}) if is_last else {}
        arguments: list[Op] = []
        state: dict[int, Op] = {}

        def is_given(op: Op) -> bool:
            return isinstance(op, RecvOp) or self._homes.get(op, segment) is not segment

        def own_state(position: int, like: Op) -> Op:
            if position not in state:
                state[position] = rebuilt_as(
                    like, Input(len(state), True, like.axes, like.dtype), ()
                )
            return state[position]

        roots = [*(op for op, _ in segment.outputs), *updates.values()]
        done: dict[Op, Op] = {}
        for op in post_order(roots, lambda op: () if is_given(op) else op.args):
            primitive = op._primitive
            if isinstance(primitive, Input) and primitive.is_state:
                done[op] = own_state(primitive.position, op)
            elif isinstance(primitive, Input) or is_given(op):
                axes = self._stored(op.axes) if op in self._homes else op.axes
                arguments.append(rebuilt_as(op, Input(len(arguments), False, axes, op.dtype), ()))
                segment.inputs.append(self._source_of(op, axes, segment))
                with op._origin():
                    done[op] = broadcast_to(arguments[-1], op.axes)
            else:
                done[op] = rebuilt(op, [done[arg] for arg in op.args])
        written = {own_state(position, op): done[op] for position, op in updates.items()}
        segment.state = list(state)
        segment.graph = Graph(
            tuple(arguments),
            tuple(state.values()),
            tuple(done[op] for op, _ in segment.outputs),
            {number: written[op] for number, op in enumerate(state.values()) if op in written},
        )

    def _source_of(self, op: Op, axes: Axes, reader: Segment) -> Buffer:
        if isinstance(op, RecvOp):
            return self._slots[op.send_node(), reader.device]
        if not isinstance(op._primitive, Input):
            return self._keep(op, axes, reader)
        if op not in self._fed:
            self._fed[op] = _buffer_for(op, reader.device)
            corner = self._partitions.corners[op]
            self.schedule.feeds.append(Feed(self._fed[op], op._primitive.position, corner))
        return self._fed[op]


def _buffer_for(op: Op, device: Device) -> Buffer:
    return Buffer(device, op.axes._lengths, op.dtype)
