"""The ops that move values between devices. Passes insert them; `metadata` says where each is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.primitive import Identity, Primitive

__all__ = [
    "AllReduceOp",
    "CPUMlslBroadcastRecvOp",
    "CPUMlslBroadcastSendOp",
    "CPUMlslGatherRecvOp",
    "CPUMlslGatherSendOp",
    "CPUMlslRecvOp",
    "CPUMlslScatterRecvOp",
    "CPUMlslScatterSendOp",
    "CPUMlslSendOp",
    "RecvOp",
    "SendOp",
]


@dataclass(frozen=True, eq=False)
class Transfer(Identity):
    """One end of a move. It changes no value, so gradients flow and any back end runs it."""

    end: str
    place: str

    @property
    def label(self) -> str:
        return self.end

    def attributes(self) -> dict[str, Any]:
        return {"on": self.place}


class AllReduce(Primitive):
    """The sum of the arguments, of which each device of a group has one."""


class SendOp(Op):
    """Offers a value, from where it is."""

    __slots__ = ()

    def __init__(self, value: Op, place: str) -> None:
        super().__init__(Transfer("send", place), value)


class RecvOp(Op):
    """A value that was sent or all-reduced, where it is used."""

    __slots__ = ()

    def __init__(self, send: Op, place: str) -> None:
        super().__init__(Transfer("receive", place), send)

    def send_node(self) -> Op:
        return self.args[0]


class AllReduceOp(Op):
    """Adds up the partial results of a group. Each of its devices receives the total."""

    __slots__ = ()

    def __init__(self, *parts: Op) -> None:
        super().__init__(AllReduce(), *parts)


class CPUMlslSendOp(SendOp):
    """From one device to another."""


class CPUMlslRecvOp(RecvOp):
    """From one device to another."""


class CPUMlslScatterSendOp(SendOp):
    """From one device to a group, which splits the value along its parallel axis."""


class CPUMlslScatterRecvOp(RecvOp):
    """From one device to a group, which splits the value along its parallel axis."""


class CPUMlslBroadcastSendOp(SendOp):
    """From one device to a group, each of whose devices gets the whole value."""


class CPUMlslBroadcastRecvOp(RecvOp):
    """From one device to a group, each of whose devices gets the whole value."""


class CPUMlslGatherSendOp(SendOp):
    """From a group."""


class CPUMlslGatherRecvOp(RecvOp):
    """From a group."""
