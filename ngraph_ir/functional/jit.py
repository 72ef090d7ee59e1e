"""Functions of trees, traced and compiled once for each signature."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any, overload

from cachetools import LRUCache

from ngraph_ir.forking import make_lock
from ngraph_ir.functional.arguments import Arguments, Call, Parameters
from ngraph_ir.functional.compiled import Compiled
from ngraph_ir.functional.devices import HOST, Device, common_device
from ngraph_ir.functional.leaves import with_tensors
from ngraph_ir.functional.nesting import nested
from ngraph_ir.functional.programs import History, TracedProgram
from ngraph_ir.functional.state import shared_transformer
from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.functional.tracing import FunctionTrace, active_trace, inlined, is_building_graph
from ngraph_ir.op_graph.mode import inference
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.base import Transformer

MAX_SIGNATURES = 64
# For one signature: traces that differ in the value of a number that Python code looked at.
MAX_VARIANTS = 32


class Jitted:
    """What `ng.jit` makes of a function."""

    def __init__(self, function: Callable[..., Any], transformer: Transformer | None) -> None:
        if not (transformer is None or isinstance(transformer, Transformer)):
            raise TypeError(f"expected a transformer, not {transformer!r}")
        self._parameters = Parameters(function)
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._transformer = self._given_transformer = transformer
        self._programs: LRUCache[Hashable, list[TracedProgram]] = LRUCache(MAX_SIGNATURES)
        self._latest: tuple[Hashable, list[TracedProgram]] = None, []
        self._history = History()
        self._lock = make_lock()

    @property
    def transformer(self) -> Transformer:
        """Holds the state of the layers and optimisers that the function uses."""
        return self._transformer_on(HOST)

    def _transformer_on(self, device: Device) -> Transformer:
        with self._lock:
            if self._transformer is None:
                self._transformer = shared_transformer(device)
            return self._transformer

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_building_graph():
            return self._inlined(args, kwargs)
        call = self._parameters.normalised(args, kwargs) if kwargs else (args, kwargs)
        arguments = Arguments(call, self._parameters)
        found = self._find(arguments)
        if found is None:
            if any(isinstance(leaf, Op) and leaf.placeholders() for leaf in arguments.leaves):
                return self._inlined(args, kwargs)
            found = self._trace(call, arguments)
        return found[0].run(arguments.buffers, found[1])

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function goes by its name. A copy of any other traces afresh."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Jitted, (self._function, self._given_transformer))

    def compile(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """The function for the signature of these arguments alone. Nothing is run."""
        call = self._parameters.normalised(args, kwargs)
        arguments = Arguments(call, self._parameters)
        program, _ = self._find(arguments) or self._trace(call, arguments)
        return Compiled(program, self._parameters, call, arguments)

    def _inlined(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs, trace = with_tensors(args), with_tensors(kwargs), active_trace.get()
        if isinstance(trace, FunctionTrace) and not trace.is_part:
            return nested(trace, self._function, args, kwargs, self._given_transformer)
        return inlined(self._function, args, kwargs)

    def _find(self, arguments: Arguments) -> tuple[TracedProgram, list[Any]] | None:
        signature = _signature(arguments)
        latest, variants = self._latest
        if signature != latest:
            with self._lock:
                variants = self._programs.get(signature, [])
                if variants:
                    self._latest = signature, variants
        for program in variants:
            if (numbers := program.tape.replay(arguments.numbers)) is not None:
                return program, numbers
        return None

    def _trace(self, call: Call, arguments: Arguments) -> tuple[TracedProgram, list[Any]]:
        # Layers make their variables on the first call, so two threads must not both trace.
        with self._lock:
            if found := self._find(arguments):
                return found
            tensors = [leaf for leaf in arguments.leaves if isinstance(leaf, Tensor)]
            device = common_device(x._type.device for x in tensors)
            program = TracedProgram(
                self._function,
                arguments,
                self._parameters.paths(call),
                self._history,
                device,
                self._transformer_on(device),
            )
            signature = _signature(arguments)
            variants = [program, *self._programs.get(signature, [])][:MAX_VARIANTS]
            self._programs[signature] = variants
            self._latest = signature, variants
            return program, program.tape.values


def _signature(arguments: Arguments) -> Hashable:
    return tuple(arguments.kinds), arguments.structure, inference.get()


@overload
def jit(function: Callable[..., Any], *, transformer: Transformer | None = None) -> Jitted: ...
@overload
def jit(*, transformer: Transformer | None = None) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None, *, transformer: Transformer | None = None
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Compile a function of trees of tensors, once for each signature; also a decorator.

    The signature is the trees' structure, each tensor's axes, dtype and device, each number's
    type, and the value of every other leaf. Without `transformer`, state is shared with every
    other function that has none.
    """
    if function is None:
        return functools.partial(Jitted, transformer=transformer)
    return Jitted(function, transformer)
