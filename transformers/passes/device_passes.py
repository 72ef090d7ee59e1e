"""The two public passes: one fills in where each op runs, and one adds the transfers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, Protocol

from ngraph_ir.op_graph import comm_nodes
from ngraph_ir.op_graph.comm_nodes import RecvOp, SendOp
from ngraph_ir.op_graph.control.body import Output
from ngraph_ir.op_graph.errors import DeviceError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Seen
from ngraph_ir.op_graph.ops.sparse import Addresses
from ngraph_ir.op_graph.ops.state import Assign, DoAll, Sequential
from ngraph_ir.op_graph.origin import Origin
from ngraph_ir.transformers.passes.placement import Placement, assigned, is_group


class Registrar(Protocol):
    def register_transformer(self, name: str) -> None: ...


class DeviceAssignPass:
    """Gives every op a `device`, a `device_id` and a `transformer`, which names its devices."""

    def __init__(self, hetr: Registrar, default_device: str, default_device_id: str | int) -> None:
        self.hetr = hetr
        self.default_device = default_device
        self.default_device_id = default_device_id

    def do_pass(self, ops: Op | Iterable[Op]) -> None:
        """Changes the metadata of everything that is reachable from `ops`."""
        registered: set[str] = set()
        defaults = {"device": self.default_device, "device_id": self.default_device_id}
        for op in Op.ordered_ops(ops):
            tags = op.metadata
            tags.update({key: value for key, value in defaults.items() if tags.get(key) is None})
            names = [str(device) for device in assigned(op).devices]
            if is_group(tags["device_id"]) and len(names) == 1:
                tags["device_id"] = tags["device_id"][0]
            tags["transformer"] = names if names[1:] else names[0]
            for name in names:
                if name not in registered:
                    registered.add(name)
                    with op._origin():
                        self.hetr.register_transformer(name)


class CommunicationPass:
    """Puts a send and a receive op between an op and each argument on other devices."""

    def __init__(self, send_nodes: Any) -> None:
        self.send_nodes = send_nodes

    def do_pass(self, ops: Op | Iterable[Op]) -> None:
        """Changes the arguments of what is reachable from `ops`, after a `DeviceAssignPass`."""
        ordered = Op.ordered_ops(ops)
        written = {op.args[0] for op in ordered if isinstance(op._primitive, Assign)}
        received: dict[Hashable, Op] = {}
        for op in ordered:
            if "transformer" not in op.metadata:
                raise DeviceError(f"{op!r} has no transformer: run a DeviceAssignPass first")
            args = list(op.args)
            for position in _value_positions(op):
                arg = args[position]
                if arg.metadata["transformer"] != op.metadata["transformer"] and _is_sent(arg):
                    target = assigned(op)
                    is_split = target.splits(arg.axes)
                    # What a tensor holds depends on who reads it, if it is also written.
                    key = arg, target.devices, is_split and target.parallel, arg in written and op
                    if key not in received:
                        received[key] = self._transfer(arg, op, is_split)
                    args[position] = received[key]
            op.args = tuple(args)

    def _transfer(self, value: Op, user: Op, is_split: bool) -> RecvOp:
        source, target = assigned(value), assigned(user)
        sending, receiving = _node_types(source, target, is_split)
        with Origin(user._line, value.metadata):
            send = sending(value, str(source))
        self.send_nodes.add(send)
        with user._origin():
            return receiving(send, str(target))


def _value_positions(op: Op) -> range:
    """The arguments whose values `op` uses, as opposed to writing or ordering them."""
    count, primitive = len(op.args), op._primitive
    if isinstance(op, RecvOp) or isinstance(primitive, DoAll | Output | Seen):
        return range(0)
    if isinstance(primitive, Sequential):
        return range(count - 1, count)
    return range(isinstance(primitive, Assign), count)


def _is_sent(op: Op) -> bool:
    """Every device can make a constant, and is given a sparse matrix by the call."""
    primitive = op._primitive
    return primitive.has_value and not (op.is_constant or isinstance(primitive, Addresses))


def _node_types(
    source: Placement, target: Placement, is_split: bool
) -> tuple[type[SendOp], type[RecvOp]]:
    if len(source.devices) > 1:
        return comm_nodes.CPUMlslGatherSendOp, comm_nodes.CPUMlslGatherRecvOp
    if len(target.devices) == 1:
        return comm_nodes.CPUMlslSendOp, comm_nodes.CPUMlslRecvOp
    if is_split:
        return comm_nodes.CPUMlslScatterSendOp, comm_nodes.CPUMlslScatterRecvOp
    return comm_nodes.CPUMlslBroadcastSendOp, comm_nodes.CPUMlslBroadcastRecvOp
