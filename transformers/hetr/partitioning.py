"""From a placed graph to the ops of each device, on its own shards, joined by messages."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ngraph_ir.op_graph.comm_nodes import AllReduceOp, RecvOp, SendOp
from ngraph_ir.op_graph.control.body import Output
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM, MINIMUM, MULTIPLY
from ngraph_ir.op_graph.ops.joining import Concat
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.rebuild import rebuilt_as
from ngraph_ir.op_graph.symbolic import Length
from ngraph_ir.transformers.hetr.choosing import choose
from ngraph_ir.transformers.hetr.layouts import (
    SUMMANDS,
    Cut,
    Layout,
    Partial,
    Stretch,
    even_cut,
    shrunk,
    sliced,
    stretch_of,
)
from ngraph_ir.transformers.passes.graph import Graph, Input
from ngraph_ir.transformers.passes.placement import Device, Placement, assigned

_COMBINERS = {"max": MAXIMUM, "min": MINIMUM, "prod": MULTIPLY}


@dataclass
class Partitions:
    """One graph of local ops, in which only a receive op has an argument on another device.

    `results` and `updates` are keyed by position. `sites` has the devices of each communication
    op, and `corners` says where in an argument each of its local inputs begins.
    """

    results: dict[Device, dict[int, Op]] = field(default_factory=dict)
    updates: dict[Device, dict[int, Op]] = field(default_factory=dict)
    sites: dict[Op, tuple[Device, ...]] = field(default_factory=dict)
    corners: dict[Op, tuple[Length, ...]] = field(default_factory=dict)


class _Held(NamedTuple):
    """A value, with the local op that each device of `placement` has for it."""

    placement: Placement
    layout: Layout
    parts: list[Op]


def partition(graph: Graph) -> Partitions:
    return _Partitioner(graph).partitions


class _Partitioner:
    def __init__(self, graph: Graph) -> None:
        self.partitions = made = Partitions()
        self._held: dict[Op, _Held] = {}
        self._fetched: dict[tuple[Op, Device, Stretch | None], Op] = {}
        ops, outputs = Op.ordered_ops(graph.outputs), set(graph.outputs)
        self._uses = Counter(arg for op in ops for arg in op.args)
        for op in ops:
            if not (op in outputs or op.is_constant or isinstance(op, SendOp | RecvOp)):
                with op._origin():
                    is_input = isinstance(op._primitive, Input)
                    self._held[op] = self._input(op) if is_input else self._computed(op)
        self._deliver(dict(enumerate(graph.results)), made.results)
        self._deliver(graph.updates, made.updates)

    def _deliver(self, outputs: dict[int, Op], into: dict[Device, dict[int, Op]]) -> None:
        for position, op in outputs.items():
            placement = assigned(op)
            cut = even_cut(op.axes, placement)
            for member, device in enumerate(placement.devices):
                with op._origin():
                    local = self._fetch(op.args[0], device, stretch_of(cut, member))
                into.setdefault(device, {})[position] = local

    def _input(self, op: Op) -> _Held:
        source, placement = op._primitive, assigned(op)
        assert isinstance(source, Input)
        cut, parts = even_cut(op.axes, placement), []
        for member in range(len(placement.devices)):
            stretch = stretch_of(cut, member)
            local = Input(source.position, source.is_state, shrunk(op.axes, stretch), op.dtype)
            parts.append(rebuilt_as(op, local, ()))
            self.partitions.corners[parts[-1]] = tuple(
                stretch.start if stretch and key == stretch.key else 0 for key in op.axes._keys
            )
        return _Held(placement, cut, parts)

    def _computed(self, op: Op) -> _Held:
        is_output = isinstance(op._primitive, Output)
        placement = self._held[op.args[0]].placement if is_output else assigned(op)
        choice = choose(op, [self._layout_for(arg, placement) for arg in op.args], placement)
        parts = []
        for member, device in enumerate(placement.devices):
            args = [
                self._held[arg].parts[member]
                if is_output or need == SUMMANDS
                else self._fetch(arg, device, stretch_of(need, member))
                for arg, need in zip(op.args, choice.needs, strict=True)
            ]
            parts.append(choice.local(member, args))
        return _Held(placement, choice.gives, parts)

    def _layout_for(self, arg: Op, placement: Placement) -> Layout:
        """The layout in which a user with that placement gets `arg` most cheaply."""
        held = self._held.get(arg)
        if held is None or held.placement.devices != placement.devices:
            return even_cut(arg.axes, placement)
        if isinstance(held.layout, Partial):
            return held.layout if self._uses[arg] == 1 else None
        is_recut = isinstance(held.layout, Cut) and held.placement != placement
        return even_cut(arg.axes, placement) if is_recut else held.layout

    def _fetch(self, op: Op, device: Device, stretch: Stretch | None) -> Op:
        """A local op on `device` with the value of `op`, or with a stretch of it."""
        if isinstance(op, RecvOp):
            (op,) = op.send_node().args
        if op.is_constant:
            return sliced(op, stretch)
        key = op, device, stretch
        if key not in self._fetched:
            whole = self._fetched.get((op, device, None))
            placement, layout, _ = self._held[op]
            devices = placement.devices
            is_own = device in devices and stretch == stretch_of(layout, devices.index(device))
            self._fetched[key] = (
                self._assembled(*key) if whole is None or is_own else sliced(whole, stretch)
            )
        return self._fetched[key]

    def _assembled(self, op: Op, device: Device, stretch: Stretch | None) -> Op:
        held = self._held[op]
        if isinstance(held.layout, Partial):
            held = self._held[op] = held._replace(layout=None, parts=self._combined(op, held))
        holders, cut = held.placement.devices, held.layout
        if not isinstance(cut, Cut):
            # Different readers ask different holders, to spread the load.
            member = holders.index(device) if device in holders else device.number % len(holders)
            return self._moved(sliced(held.parts[member], stretch), holders[member], device)
        if stretch in (shards := [cut[member] for member in range(len(holders))]):
            member = shards.index(stretch)
            return self._moved(held.parts[member], holders[member], device)
        pieces = []
        for shard, holder, part in zip(shards, holders, held.parts, strict=True):
            within = stretch.within(shard) if stretch and stretch.key == cut.key else stretch
            piece = sliced(part, within)
            # A piece of a free length is kept, though some calls leave it empty.
            if piece.axes._size != 0:
                pieces.append(self._moved(piece, holder, device))
        if not pieces:
            return filled(0, op.dtype, shrunk(op.axes, stretch))
        axis = op.axes[op.axes._keys.index(cut.key)]
        return Op(Concat(axis), *pieces) if pieces[1:] else pieces[0]

    def _combined(self, op: Op, held: _Held) -> list[Op]:
        """The whole value on each device, from their partial results."""
        assert isinstance(held.layout, Partial)
        devices, totals = held.placement.devices, []
        with op._origin():
            if held.layout == SUMMANDS:
                self.partitions.sites[reduction := AllReduceOp(*held.parts)] = devices
                totals = [self._received(reduction, device) for device in devices]
            else:
                # MPI's own maximum and minimum may drop a NaN.
                combine = functools.partial(Op, _COMBINERS[held.layout.kind])
                for device in devices:
                    parts = map(self._moved, held.parts, devices, [device] * len(devices))
                    totals.append(functools.reduce(combine, parts))
            return [converted(total, op.dtype) for total in totals]

    def _moved(self, value: Op, source: Device, target: Device) -> Op:
        if source == target:
            return value
        if value.axes._size == 0:
            return filled(0, value.dtype, value.axes)
        self.partitions.sites[send := SendOp(value, str(source))] = (source, target)
        return self._received(send, target)

    def _received(self, origin: Op, device: Device) -> Op:
        self.partitions.sites[arrival := RecvOp(origin, str(device))] = (device,)
        return arrival
