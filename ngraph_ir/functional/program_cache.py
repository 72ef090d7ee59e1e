"""Programs for graphs without state, cached by the graph and not by its data or its lengths."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from cachetools import LRUCache

from ngraph_ir import settings
from ngraph_ir.forking import make_lock
from ngraph_ir.functional.devices import Buffer, Device
from ngraph_ir.functional.free_lengths import on_axes
from ngraph_ir.functional.graph_keys import GraphKey
from ngraph_ir.functional.state import shared_transformer
from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import BOOL, UINT64, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import StopGradient
from ngraph_ir.op_graph.ops.leaves import Constant, Storage
from ngraph_ir.op_graph.ops.slicing import Slice
from ngraph_ir.op_graph.ops.views import Relabel
from ngraph_ir.op_graph.primitive import Identity
from ngraph_ir.op_graph.symbolic import Length
from ngraph_ir.settings import fault_tests
from ngraph_ir.transformers.base import Transformer

Launch: TypeAlias = Callable[..., Sequence[Buffer]]

MAX_PROGRAMS = 1024
_MAX_CALLS = 4096
_VIEWS = (Identity, Relabel, Slice, StopGradient)
# Literals that the simplifier has a use for. Any other is a parameter, so that it can vary.
_COMPILED_LITERALS = (-1, 0, 1, 2, 3)


class _RecentPrograms(LRUCache[Hashable, Launch]):
    """`calls` leads from the arguments of a call straight to a program, and so holds on to it."""

    def __init__(self) -> None:
        super().__init__(MAX_PROGRAMS)
        self.calls: dict[Hashable, Any] = {}

    def popitem(self) -> tuple[Hashable, Launch]:
        self.calls.clear()
        return super().popitem()


class ProgramCache:
    """What has been compiled since the transformer factory was last chosen."""

    def __init__(self) -> None:
        self.factory = settings.factory
        self._programs = _RecentPrograms()
        self.calls = self._programs.calls
        self._transformers: dict[Device, tuple[Transformer, bool]] = {}
        self._state_holders: dict[Device, Transformer] = {}
        self._lock = make_lock()

    def state_holder(self, device: Device) -> Transformer:
        """Reads and writes the state that `jit` functions share."""
        if device not in self._state_holders:
            self._state_holders[device] = shared_transformer(device)
        return self._state_holders[device]

    def remember(self, call: Hashable, shortcut: Any) -> None:
        if len(self.calls) >= _MAX_CALLS:
            self.calls.clear()
        self.calls[call] = shortcut

    def launcher(
        self,
        results: Sequence[Op],
        inputs: Sequence[Op],
        device: Device,
        resolved: Callable[[Length], Length] = lambda length: length,
    ) -> tuple[Launch, list[Buffer], list[Any]]:
        """A function, the buffers of the constants, and the lengths that no buffer has.

        It takes the buffers of `inputs`, those of the constants, and a `carrier` of each length.
        """
        ops = Op.ordered_ops([*inputs, *results])
        constants = [op for op in ops if _is_data(op)]
        buffers = [_buffer_of(op, device) for op in constants]
        parameters = [*inputs, *constants]
        if len(results) == len(parameters) == 1 and ops[0] is parameters[0]:
            views = ops[1:]
            if all(type(op._primitive) in _VIEWS for op in views):
                return _viewer(views, device), buffers, []
        graph = GraphKey(parameters, results, resolved)
        key, carried = (device, len(inputs), graph.key), graph.carried
        with self._lock:
            # A cached program knows only the lines that it was first compiled for.
            launch = None if fault_tests.get() else self._programs.get(key)
        if launch is None:
            unset = graph.unset_axes()
            fed = {op: stand_in(op, Axes(map(unset, op.axes))) for op in parameters}
            carriers = [Op(Storage("placeholder", Axes(unset(axis)), BOOL)) for axis in carried]
            launch = self._compile(on_axes(results, unset, fed), [*fed.values(), *carriers], device)
            with self._lock:
                self._programs[key] = launch
        return launch, buffers, [axis._length for axis in carried]

    def _compile(self, results: list[Op], parameters: list[Op], device: Device) -> Launch:
        with self._lock:
            if device not in self._transformers:
                made = device.make_transformer()
                self._transformers[device] = made, made._seed is not None
                # Whether a call had to compile must not show in what `np.random` gives next.
                made._seed = made._seed or 0
        transformer, is_seeded = self._transformers[device]
        computation = transformer.computation(results, *parameters)
        computation._settings = None  # It serves every graph with its key, however that was built.
        launch = device.launcher(computation)
        if is_seeded or not computation._pure.tensors:
            return launch

        def draw(*buffers: Buffer) -> Sequence[Buffer]:
            # This transformer outlives any one experiment, so `np.random.seed` must reach it.
            with transformer._turns.writing():
                transformer.set(transformer._random_key(), np.random.randint(2**64, dtype=UINT64))
                return launch(*buffers)

        return draw


_current = ProgramCache()


def current_cache() -> ProgramCache:
    global _current
    if _current.factory is not settings.factory:
        _current = ProgramCache()
    return _current


def stand_in(op: Op, axes: Axes) -> Op:
    """A placeholder that errors describe as they would `op`."""
    with op._origin():
        made = Op(Storage("placeholder", axes, op.dtype))
    made._asked_name = op._asked_name
    return made


def carrier(length: int) -> Array:
    """An argument that only brings a length into a call."""
    return np.empty(length, BOOL)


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
