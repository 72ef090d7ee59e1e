"""Where ops run: the meaning of their tags."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.errors import DeviceError
from ngraph_ir.op_graph.op import Op

_REDUCE_FUNCS = (None, "sum", "mean")


class Device(NamedTuple):
    """`kind` names the transformer that compiles for it."""

    kind: str
    number: int

    def __str__(self) -> str:
        return f"{self.kind}{self.number}"


class Placement(NamedTuple):
    """One device, or a group with the key of the axis that it splits, if any."""

    devices: tuple[Device, ...]
    parallel: Hashable | None = None

    def __str__(self) -> str:
        return "+".join(map(str, self.devices))

    def splits(self, axes: Axes) -> bool:
        return self.parallel in axes._keys

    def tags(self) -> dict[str, Any]:
        ids = tuple(str(device.number) for device in self.devices)
        return {"device": self.devices[0].kind, "device_id": ids, "parallel": _axis(self.parallel)}


def _axis(key: Any) -> Axis | None:
    """An axis that has this key."""
    if isinstance(key, tuple):
        return Axes([_axis(part) for part in key]).flatten()
    return None if key is None else Axis(name=key)


def has_placement(op: Op) -> bool:
    return op.metadata.get("device") is not None or op.metadata.get("device_id") is not None


def placement_of(op: Op, default: Device) -> Placement:
    """What the tags of `op` say, with `default` for what they leave out."""
    try:
        return _parsed(op.metadata, default)
    except ValueError as fault:
        with op._origin():
            raise DeviceError.at_source(f"cannot place this op: {fault}") from None


def assigned(op: Op) -> Placement:
    """The placement of an op whose tags are filled in."""
    return placement_of(op, Device("cpu", 0))


def _parsed(tags: Mapping[str, Any], default: Device) -> Placement:
    kind, ids, parallel = (tags.get(key) for key in ("device", "device_id", "parallel"))
    kind = default.kind if kind is None else kind
    if not isinstance(kind, str):
        raise ValueError(f"device is a name such as 'cpu', not {kind!r}")
    numbers = [default.number] if ids is None else _numbers(ids)
    if isinstance(parallel, Axes) and len(parallel) == 1:
        parallel = parallel[0]
    if not (parallel is None or isinstance(parallel, Axis | str)):
        raise ValueError(f"parallel is one Axis or its name, not {parallel!r}")
    if tags.get("reduce_func") not in _REDUCE_FUNCS:
        raise ValueError(f"reduce_func is 'sum' or 'mean', not {tags['reduce_func']!r}")
    key = parallel._key if isinstance(parallel, Axis) else parallel
    return Placement(tuple([Device(kind, n) for n in numbers]), key if numbers[1:] else None)


def is_group(ids: Any) -> bool:
    return isinstance(ids, Sequence) and not isinstance(ids, str | bytes)


def _numbers(ids: Any) -> list[int]:
    listed = list(ids) if is_group(ids) else [ids]
    if not (listed and all(isinstance(i, str | Integral) and str(i).isdecimal() for i in listed)):
        raise ValueError(f"device_id is a number such as '1', or a sequence of them, not {ids!r}")
    numbers = [int(i) for i in listed]
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"device_id {ids!r} lists a device twice")
    return numbers
