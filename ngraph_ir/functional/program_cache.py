"""Programs for graphs without state, cached by the shape of the graph and not by its data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from cachetools import LRUCache

from ngraph_ir.forking import make_lock
from ngraph_ir.functional.devices import Buffer, Device
from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.functional.value_types import axis_key
from ngraph_ir.op_graph.control.body import Body, Region
from ngraph_ir.op_graph.dtypes import UINT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Identity, StopGradient
from ngraph_ir.op_graph.ops.leaves import Constant, Storage
from ngraph_ir.op_graph.ops.slicing import Slice
from ngraph_ir.op_graph.ops.views import Relabel
from ngraph_ir.op_graph.rebuild import substitute
from ngraph_ir.transformers import registry
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.debugging import fault_tests

Launch: TypeAlias = Callable[..., Sequence[Buffer]]

# A program counts as its arena, or as the least size, so at most 1024 are kept.
_CACHE_BYTES = 2**29
_LEAST_BYTES = 2**19
_MAX_CALLS = 4096
_VIEWS = (Identity, Relabel, Slice, StopGradient)
# Literals that the simplifier has a use for. Any other is a parameter, so that it can vary.
_COMPILED_LITERALS = (-1, 0, 1, 2, 3)


class _Program(NamedTuple):
    launch: Launch
    size: int


class _RecentPrograms(LRUCache[Hashable, _Program]):
    """`calls` leads from the arguments of a call straight to a program, and so holds on to it."""

    def __init__(self) -> None:
        super().__init__(_CACHE_BYTES, lambda program: program.size)
        self.calls: dict[Hashable, Any] = {}

    def popitem(self) -> tuple[Hashable, _Program]:
        self.calls.clear()
        return super().popitem()


class ProgramCache:
    """What has been compiled since the transformer factory was last chosen."""

    def __init__(self) -> None:
        self.factory = registry._factory
        self._programs = _RecentPrograms()
        self.calls = self._programs.calls
        self._transformers: dict[Device, tuple[Transformer, bool]] = {}
        self._lock = make_lock()

    def remember(self, call: Hashable, shortcut: Any) -> None:
        if len(self.calls) >= _MAX_CALLS:
            self.calls.clear()
        self.calls[call] = shortcut

    def launcher(
        self, results: Sequence[Op], inputs: Sequence[Op], device: Device
    ) -> tuple[Launch, list[Buffer]]:
        """A function of the buffers of `inputs` and then of the constants, and those buffers."""
        ops = Op.ordered_ops([*inputs, *results])
        constants = [op for op in ops if _is_data(op)]
        buffers = [_buffer_of(op, device) for op in constants]
        parameters = [*inputs, *constants]
        if len(results) == len(parameters) == 1 and ops[0] is parameters[0]:
            views = ops[1:]
            if all(type(op._primitive) in _VIEWS for op in views):
                return _viewer(views, device), buffers
        key = device, len(inputs), _structure(parameters, results)
        with self._lock:
            # A cached program knows only the lines that it was first compiled for.
            program = None if fault_tests.get() else self._programs.get(key)
            if program is None:
                stand_ins = {op: stand_in(op) for op in constants}
                program = self._programs[key] = self._compile(
                    substitute(list(results), stand_ins), [*inputs, *stand_ins.values()], device
                )
        return program.launch, buffers

    def _compile(self, results: list[Op], parameters: list[Op], device: Device) -> _Program:
        if device not in self._transformers:
            made = device.make_transformer()
            self._transformers[device] = made, made._seed is not None
            # Whether a call had to compile must not show in what `np.random` gives next.
            made._seed = made._seed or 0
        transformer, is_seeded = self._transformers[device]
        computation = transformer.computation(results, *parameters)
        launch = device.launcher(computation)
        size = min(max(computation.stats.arena_bytes, _LEAST_BYTES), _CACHE_BYTES // 2)
        if is_seeded or not computation._pure.tensors:
            return _Program(launch, size)

        def draw(*buffers: Buffer) -> Sequence[Buffer]:
            # This transformer outlives any one experiment, so `np.random.seed` must reach it.
            with transformer._lock:
                transformer.set(transformer._random_key(), np.random.randint(2**64, dtype=UINT64))
                return launch(*buffers)

        return _Program(draw, size)


_current = ProgramCache()


def current_cache() -> ProgramCache:
    global _current
    if _current.factory is not registry._factory:
        _current = ProgramCache()
    return _current


def stand_in(op: Op) -> Op:
    """A placeholder that errors describe as they would `op`."""
    with op._origin():
        made = Op(Storage("placeholder", op.axes, op.dtype))
    made._asked_name = op._asked_name
    return made


def _viewer(views: list[Op], device: Device) -> Launch:
    return lambda buffer: [reduce(lambda base, op: device.view(op, base), views, buffer)]


def _is_data(op: Op) -> bool:
    if isinstance(op, Tensor):
        return True
    if not isinstance(op._primitive, Constant):
        return False
    value = op._primitive.value
    return bool(value.ndim) or not (op.axes or value.item() in _COMPILED_LITERALS)


def _buffer_of(constant: Op, device: Device) -> Buffer:
    if isinstance(constant, Tensor):
        return constant._buffer
    return device.upload(constant._primitive.reference(constant))


def _structure(parameters: Sequence[Op], results: Sequence[Op]) -> Hashable:
    """Equal for graphs that compute the same function of their parameters."""
    numbers = {op: number for number, op in enumerate(parameters)}
    parts: list[Hashable] = [(op.dtype, *map(axis_key, op.axes)) for op in parameters]
    for op in Op.ordered_ops(results):
        if op not in numbers:
            numbers[op] = len(numbers)
            parts.append((_primitive_key(op), *[numbers[arg] for arg in op.args]))
    return len(parameters), tuple(parts), *[numbers[op] for op in results]


def _primitive_key(op: Op) -> Hashable:
    key = op._primitive.key()
    if not (isinstance(op._primitive, Region) and isinstance(key, tuple)):
        return key
    return tuple(
        _structure(part.parameters, part.results) if isinstance(part, Body) else part
        for part in key
    )
