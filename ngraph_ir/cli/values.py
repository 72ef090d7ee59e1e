"""Makes up the values of inputs whose lengths have been chosen."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ngraph_ir.cli.kinds import Kind
from ngraph_ir.cli.lengths import Lengths
from ngraph_ir.cli.roles import Port, Role, has_cache, is_of_encoder, words
from ngraph_ir.importers.limits import MAX_DECIDING_ELEMENTS
from ngraph_ir.op_graph.dtypes import Array, is_float

_SAMPLE_RATE = 16000


class MadeUp(NamedTuple):
    array: Array
    description: str


class Maker:
    """With a `fill`, all integers but masks have that value, whatever they seem to be for."""

    def __init__(self, ports: Mapping[str, Port], lengths: Lengths, fill: int | None) -> None:
        self._ports, self._lengths, self._fill = ports, lengths, fill
        self._past, self._new = self._decoded() if has_cache(ports) else (0, 0)

    def made_up(self, name: str, will_run: bool) -> MadeUp:
        """Unless it `will_run`, an array that no translation reads takes no memory."""
        port, shape = self._ports[name], self._shape(name)
        if not will_run and math.prod(shape) > MAX_DECIDING_ELEMENTS:
            return MadeUp(np.broadcast_to(np.zeros((), port.dtype), shape), "")
        if port.role in (Role.MASK, Role.FACTORS):
            return _filled(port, shape, 1)
        if is_float(port.dtype):
            values = np.random.default_rng(0).random(shape, np.float32)
            if port.role is Role.EMBEDDING:
                return MadeUp(np.asarray((values - 0.5) / 5, port.dtype), "random in [-0.1, 0.1)")
            return MadeUp(np.asarray(values, port.dtype), "random in [0, 1)")
        if self._fill is not None:
            return _filled(port, shape, self._fill)
        # With one new token, a vector of positions has one for each row of the batch.
        if port.role is Role.POSITIONS and shape and shape[-1] > 1 and self._new != 1:
            counted = np.broadcast_to(self._past + np.arange(shape[-1]), shape)
            return MadeUp(counted.astype(port.dtype), f"{self._past} to {counted.max(initial=0)}")
        return _filled(port, shape, self._number(name))

    def _number(self, name: str) -> int:
        match self._ports[name].role:
            case Role.POSITIONS | Role.PAST_LENGTH:
                return self._past
            case Role.LENGTHS:
                return self._whole_length(name)
            case Role.LAST_POSITIONS:
                return self._whole_length(name) - 1
            case Role.SAMPLE_RATE:
                return _SAMPLE_RATE
            case role:
                return int(role is not Role.ZEROS)

    def _shape(self, name: str) -> tuple[int, ...]:
        return tuple(each.length for each in self._lengths[name])

    def _decoded(self) -> tuple[int, int]:
        """How many tokens a decoder has seen, and how many are new."""
        ports = {name: port for name, port in self._ports.items() if not is_of_encoder(name)}
        by_role = {port.role: name for name, port in reversed(ports.items()) if port.shape[1:]}
        new = self._shape(by_role[Role.DATA])[1] if Role.DATA in by_role else 1
        if Role.MASK in by_role:
            return max(self._shape(by_role[Role.MASK])[-1] - new, 0), new
        own, cache = self._lengths[by_role[Role.CACHE]], self._ports[by_role[Role.CACHE]]
        free = [each.length for each in own if each.kind is Kind.PAST]
        # A cache of a fixed length is a buffer, whose end the new tokens fill.
        is_buffer = isinstance(cache.declared[-2], int)
        return free[0] if free else max(own[-2].length - new * is_buffer, 0), new

    def _whole_length(self, name: str) -> int:
        """That of the sequence whose name is most like this one."""
        if self._new and not is_of_encoder(name):
            return self._past + self._new
        found = {other: n for other in self._ports if (n := self._sequence_length(other))}
        own = set(words(name).split())
        return found[max(found, key=lambda x: len(own & {*words(x).split()}))] if found else 1

    def _sequence_length(self, name: str) -> int | None:
        """The last length that the file leaves free, or else the length of rows of tokens."""
        port, lengths = self._ports[name], self._lengths[name]
        if port.role not in (Role.DATA, Role.SIGNAL):
            return None
        made_up = [x.length for x in lengths if x.kind in (Kind.SAMPLES, Kind.SEQUENCE)]
        pairs = list(zip(lengths, port.declared, strict=True))[1:]
        given = [x.length for x, n in pairs if x.kind is None and not isinstance(n, int)]
        tokens = [x.length for x, _ in pairs if len(pairs) == 1 and not is_float(port.dtype)]
        return (made_up or given or tokens or [0])[-1]


def _filled(port: Port, shape: tuple[int, ...], number: int) -> MadeUp:
    value = np.array(number).astype(port.dtype)
    text = str(value).lower() if port.dtype == bool else str(int(value))
    return MadeUp(np.full(shape, value), text if math.prod(shape) == 1 else f"all {text}")
