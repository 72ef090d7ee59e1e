"""State that lives on other devices than the default one: split among them, or a copy on each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.transformers.hetr.layouts import even_cut, shrunk, stretch_of
from ngraph_ir.transformers.hetr.transport import Transport
from ngraph_ir.transformers.passes.placement import Device, Placement
from ngraph_ir.transformers.state import Held


class Spread:
    """Stands in for a state's array. `shards` has those of the devices in this process.

    Under MPI every rank must make the same reads and writes, and a write takes rank 0's value.
    """

    def __init__(
        self,
        tensor: Op,
        bound: Op,
        placement: Placement,
        transport: Transport,
        allocate: Callable[[Device, Op], Held],
    ) -> None:
        self.shape, self.dtype = bound.axes._extents, bound.dtype
        self._devices, self._transport = placement.devices, transport
        cut = even_cut(bound.axes, placement)
        self._dimension = None if cut is None else bound.axes._keys.index(cut.key)
        name = f" {tensor._asked_name!r}" if tensor._asked_name else ""
        split = "" if cut is None else f", split in dimension {self._dimension}"
        self._label = f"state{name} {self.dtype}{list(self.shape)} on {placement}{split}"
        self._parts: dict[Device, tuple[Any, ...]] = {}
        self.shards: dict[Device, Held] = {}
        for member, device in enumerate(self._devices):
            stretch = stretch_of(cut, member)
            self._parts[device] = stretch.index(bound.axes) if stretch else (...,)
            if transport.is_local(device):
                axes = shrunk(bound.axes, stretch)
                self.shards[device] = allocate(device, Op(Storage("state", axes, self.dtype)))

    def placement(self, op: Op) -> Placement:
        """Where it is, in terms of the axes of an op that stands for it."""
        key = None if self._dimension is None else op.axes[self._dimension]._key
        return Placement(self._devices, key)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        whole, everyone = np.empty(self.shape, self.dtype), self._transport.everywhere("")
        is_at_hand = everyone is None or len(everyone.devices) == len(self._devices)
        if self._dimension is None and is_at_hand:
            return np.array(next(iter(self.shards.values())))
        for device in self._devices[: 1 if self._dimension is None else None]:
            part = self._parts[device]
            own = np.asarray(self.shards.get(device, whole[part]))
            whole[part] = self._transport.broadcast(own, device, f"reading {self._label}")
        return whole

    def __setitem__(self, everything: object, value: Array) -> None:
        given = np.broadcast_to(value, self.shape)
        whole = self._transport.broadcast(given, Device("", 0), f"writing {self._label}")
        for device, shard in self.shards.items():
            shard[...] = whole[self._parts[device]]
