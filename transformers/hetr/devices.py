"""The devices of a `hetr` transformer: their own transformers, their memory and their state."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.errors import DeviceError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.hetr.state import Spread
from ngraph_ir.transformers.hetr.transport import Transport
from ngraph_ir.transformers.memory import allocate as on_host
from ngraph_ir.transformers.passes.placement import Device, Placement, has_placement, placement_of
from ngraph_ir.transformers.registry import make_transformer_factory, transformer_choices
from ngraph_ir.transformers.state import Held, StateStore

if TYPE_CHECKING:
    from ngraph_ir.transformers.hetr.buffers import Block

_MAX_COUNTS = 2**16


class Devices:
    """`options` has the keywords for the transformer of each kind of device."""

    def __init__(self, default: str, options: dict[str, dict[str, Any]], comm: Any) -> None:
        self.default = Device(default, 0)
        self.comm = comm
        self._blocks: dict[Device, Block] = {}
        self._options = options
        self._transformers: dict[Device, Transformer] = {}
        self.of(self.default)

    @cached_property
    def transport(self) -> Transport:
        if self.comm is None:
            with no_fork:
                from ngraph_ir.transformers.hetr.threads import Threads

            return Threads()
        from ngraph_ir.transformers.hetr.mpi import Ranks

        return Ranks(self.comm)

    def of(self, device: Device) -> Transformer:
        """The device's transformer. Those of one kind share one, except for cards."""
        kind, options = device.kind, self._options.get(device.kind, {})
        # A rank has the first card that it can see.
        key = device if kind == "gpu" and self.comm is None else Device(kind, 0)
        if key not in self._transformers:
            if kind != "cpu" and kind not in (choices := set(transformer_choices()) - {"hetr"}):
                hint = did_you_mean(str(kind), sorted(choices))
                raise DeviceError.at_source(f"there is no device {kind!r}", hint=hint)
            options = {"device_id": key.number} if kind == "gpu" else options
            try:
                self._transformers[key] = make_transformer_factory(kind, **options)()
            except DeviceError as error:
                cause, _, hint = str(error).partition("\n  hint: ")
                problem = f"the device {kind!r} is absent: {cause}"
                raise DeviceError.at_source(problem, hint=hint) from None
        return self._transformers[key]

    def block(self, device: Device) -> Block:
        """Memory for what the device passes between steps. MPI takes it from the host."""
        from ngraph_ir.transformers.hetr.buffers import Block

        if device not in self._blocks:
            # A block must not refer to this object, or dropping it would free nothing.
            allocate = self.of(device)._state._allocate if self.comm is None else on_host
            self._blocks[device] = Block(allocate)
        return self._blocks[device]

    def allocate(self, device: Device, like: Op) -> Held:
        """Room for state, in the device's own memory."""
        return self.of(device)._state._allocate(like)

    def require(self, placement: Placement) -> None:
        for device in placement.devices:
            self.of(device)
            self.transport.require(device)

    def close(self) -> None:
        for transformer in self._transformers.values():
            transformer.close()
        if "transport" in vars(self):
            self.transport.close()


def _is_counter(tensor: Op) -> bool:
    return not tensor.axes or (tensor.dtype.kind in "iu" and tensor.axes.size <= _MAX_COUNTS)


class PlacedStore(StateStore):
    """A tensor stays where its tags said when it was first needed."""

    def __init__(self, devices: Devices) -> None:
        super().__init__()
        self._devices = devices
        self.kind = devices.default, None if devices.comm is None else id(devices.comm)

    def _room_for(self, tensor: Op, bound: Op) -> Held:
        devices = self._devices
        placement = home = Placement((devices.default,))
        if has_placement(tensor):
            devices.require(placement := placement_of(tensor, devices.default))
        elif devices.comm is not None and _is_counter(bound):
            # Counters and the random key cost less to keep on every rank than to send.
            placement = devices.transport.everywhere(devices.default.kind) or home
        if placement == home and devices.comm is None:
            return devices.allocate(devices.default, bound)
        return Spread(tensor, bound, placement, devices.transport, devices.allocate)
