"""Where tensors live. All that touches a device's buffers goes through `Device`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import DeviceError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.registry import make_transformer

# A device's own storage for one tensor, with the DLPack methods. It is never written again.
Buffer: TypeAlias = Any


class Device(ABC):
    name: str

    @abstractmethod
    def upload(self, array: Array) -> Buffer:
        """A buffer with the array's values. It may share the array's memory."""

    def adopt(self, array: Any, copy: bool) -> Buffer | None:
        """A buffer for another library's tensor, if that is in this device's own memory."""
        return None

    @abstractmethod
    def download(self, buffer: Buffer) -> Array:
        """The values on the host. They may share the buffer's memory."""

    @abstractmethod
    def view(self, op: Op, buffer: Buffer) -> Buffer:
        """The result of a slice or a relabelling, for the buffer's lengths. It may be shared."""

    @abstractmethod
    def compact(self, buffer: Buffer) -> Buffer:
        """The buffer, or a row-major copy of a view: not every reader of DLPack takes strides."""

    @abstractmethod
    def make_transformer(self) -> Transformer: ...

    @abstractmethod
    def launcher(self, computation: Computation) -> Callable[..., Sequence[Buffer]]:
        """The computation as a function from buffers and Python numbers to buffers."""


class Host(Device):
    """Buffers are NumPy arrays, and `set_transformer_factory` chooses what computes on them."""

    name = "cpu"

    def upload(self, array: Array) -> Buffer:
        return array

    def download(self, buffer: Buffer) -> Array:
        return buffer

    def view(self, op: Op, buffer: Buffer) -> Buffer:
        return op._primitive.reference(op, buffer)

    def compact(self, buffer: Buffer) -> Buffer:
        return np.asarray(buffer, order="C")

    def make_transformer(self) -> Transformer:
        return make_transformer()

    def launcher(self, computation: Computation) -> Callable[..., Sequence[Buffer]]:
        return computation.__call__


HOST = Host()


def common_device(devices: Iterable[Device]) -> Device:
    """The one device of some tensors; the host if there are none."""
    first, *others = dict.fromkeys(devices) or [HOST]
    if others:
        raise DeviceError.at_source(
            f"the tensors are on different devices, {first.name!r} and {others[0].name!r}",
            hint="move them to one with ng.to_device",
        )
    return first
