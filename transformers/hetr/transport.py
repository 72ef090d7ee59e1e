"""What carries values between devices: threads in this process, or the ranks of an MPI job."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.symbolic import Assumptions
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.placement import Device, Placement

if TYPE_CHECKING:
    from ngraph_ir.transformers.hetr.steps import Buffer, Schedule, Segment

Arrays: TypeAlias = "Mapping[Buffer, Array]"
Compute: TypeAlias = "Callable[[Segment, Arrays], None]"
# Its last argument has the values of the free lengths.
Runner: TypeAlias = Callable[[Compute, Arrays, Sequence[int]], None]


class Transport(ABC):
    @abstractmethod
    def require(self, device: Device) -> None:
        """Raises if nothing can stand for the device."""

    @abstractmethod
    def is_local(self, device: Device) -> bool:
        """Whether this process computes for the device, and holds its state."""

    @abstractmethod
    def everywhere(self, kind: str) -> Placement | None:
        """One device of each process, or None if this is the only process."""

    @abstractmethod
    def share_of(self, whole: Transformer, device: Device, busy: list[Device]) -> Transformer:
        """The part of a transformer's cores that a device gets, while `busy` run side by side."""

    @abstractmethod
    def connect(self, graph: Graph, schedule: Schedule) -> Runner:
        """A function that takes the local devices' steps, and returns when they are done."""

    @abstractmethod
    def share_guards(self, assumptions: Assumptions) -> None:
        """Adds those of the other processes, so that all compile again at the same calls."""

    @abstractmethod
    def broadcast(self, array: Array, holder: Device, purpose: str) -> Array:
        """The `array` of the process that has `holder`. All give one of the same type."""

    @abstractmethod
    def close(self) -> None:
        """Release what is idle. It is taken up again on demand."""


def blame(error: BaseException, device: Device) -> None:
    """Makes the error name the device. It keeps its type, as on a single device."""
    if len(error.args) == 1 and str(error) == error.args[0]:
        error.args = (f"on device {device}: {error}",)
    else:
        error.add_note(f"on device {device}")
