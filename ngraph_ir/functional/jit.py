"""Functions of trees, traced and compiled once for each signature."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import types
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, Literal, TypeAlias, overload

from cachetools import Cache, LRUCache

from ngraph_ir.forking import make_lock
from ngraph_ir.functional.arguments import Arguments, Call, Parameters
from ngraph_ir.functional.compiled import Compiled
from ngraph_ir.functional.devices import HOST, Device, common_device
from ngraph_ir.functional.jit_stats import JitStats
from ngraph_ir.functional.leaves import with_tensors
from ngraph_ir.functional.nesting import nested
from ngraph_ir.functional.programs import History, TracedProgram
from ngraph_ir.functional.state import shared_transformer
from ngraph_ir.functional.stepping import is_jit_disabled, stepped
from ngraph_ir.functional.steps import steps_paused
from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.functional.tracing import (
    FunctionTrace,
    active_trace,
    inlined,
    is_building_graph,
    ops_in,
)
from ngraph_ir.functional.value_types import Lengths
from ngraph_ir.op_graph.axes import Axis, AxisPick
from ngraph_ir.op_graph.errors import AxisError, GraphError, did_you_mean
from ngraph_ir.op_graph.mode import inference
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.watching import Key
from ngraph_ir.transformers.base import Transformer

MAX_SIGNATURES = 64
# For one signature: traces that differ in a length, or in a number that Python code looked at.
MAX_VARIANTS = 64
_ALWAYS_FREE = ("N", "REC")

Free: TypeAlias = "AxisPick | Iterable[AxisPick] | Literal[False]"
# A program, the numbers that its tape has replayed, and the lengths of its results.
_Found: TypeAlias = tuple[TracedProgram, list[Any], list[Lengths]]


class Jitted:
    """What `ng.jit` makes of a function."""

    def __init__(
        self, function: Callable[..., Any], transformer: Transformer | None, free: Free = ()
    ) -> None:
        if not (transformer is None or isinstance(transformer, Transformer)):
            raise TypeError(f"expected a transformer, not {transformer!r}")
        self._parameters = Parameters(function)
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._transformer = self._given_transformer = transformer
        self._programs: LRUCache[Hashable, list[TracedProgram]] = LRUCache(MAX_SIGNATURES)
        self._latest: tuple[Hashable, list[TracedProgram]] = None, []
        self._history = History()
        self._free = _names(free)
        self._stats = JitStats()
        # Calls that are ready need only the second, which is never held for long.
        self._lock, self._programs_lock = make_lock(), make_lock()

    @property
    def transformer(self) -> Transformer:
        """Holds the state of the layers and optimisers that the function uses."""
        return self._transformer_on(HOST)

    @property
    def stats(self) -> JitStats:
        """How often it has been traced and compiled, and why."""
        with self._lock:
            self._count_compiles()
            return self._stats

    def _count_compiles(self) -> None:
        # As a plain Cache, so that looking does not count as use.
        with self._programs_lock:
            known = [Cache.__getitem__(self._programs, signature) for signature in self._programs]
        for program in itertools.chain(*known):
            self._stats = self._stats.with_compiles(*program.new_compiles())

    def _transformer_on(self, device: Device) -> Transformer:
        with self._lock:
            if self._transformer is None:
                self._transformer = shared_transformer(device)
            return self._transformer

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_building_graph():
            return self._inlined(args, kwargs)
        if is_jit_disabled.get():
            return self._stepped(args, kwargs)
        call = self._parameters.normalised(args, kwargs) if kwargs else (args, kwargs)
        arguments = Arguments(call, self._parameters)
        found = self._find(arguments)
        if found is None:
            if _has_placeholder(arguments.leaves):
                return self._inlined(args, kwargs)
            found = self._trace(call, arguments)
        return found[0].run(arguments.buffers, found[1], found[2])

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function goes by its name. A copy of any other traces afresh."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        settings = self._function, self._given_transformer, self._free
        return name if found is self else (Jitted, settings)

    def compile(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """The function for the signature of these arguments alone. Nothing is run."""
        call = self._parameters.normalised(args, kwargs)
        arguments = Arguments(call, self._parameters)
        program, numbers, _ = self._trace(call, arguments, is_final=True)
        program.compile([buffer.shape for buffer in arguments.buffers])
        return Compiled(program, self._parameters, call, numbers)

    def _inlined(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs, trace = with_tensors(args), with_tensors(kwargs), active_trace.get()
        if isinstance(trace, FunctionTrace) and not trace.is_part:
            return nested(trace, self._function, args, kwargs, self._given_transformer)
        return inlined(self._function, args, kwargs)

    def _stepped(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _has_placeholder(ops_in((args, kwargs))):
            return self._inlined(args, kwargs)
        args, kwargs = with_tensors((args, kwargs))
        return with_tensors(stepped(self._function, args, kwargs, self._given_transformer))

    def _find(self, arguments: Arguments, is_final: bool = False) -> _Found | None:
        """A program that `is_final` has every setting compiled in, and so can be saved."""
        signature = _signature(arguments)
        latest, variants = self._latest
        if signature != latest:
            with self._programs_lock:
                variants = self._programs.get(signature, [])
                if variants:
                    self._latest = signature, variants
        for program in variants:
            if program.call.settings.changed() or (is_final and program.call.has_varying_settings):
                continue
            lengths = program.result_lengths(arguments.lengths)
            numbers = None if lengths is None else program.tape.replay(arguments.numbers)
            if lengths is not None and numbers is not None:
                return program, numbers, lengths
        return None

    def _trace(self, call: Call, arguments: Arguments, is_final: bool = False) -> _Found:
        # Layers make their variables on the first call, so two threads must not both trace.
        with self._lock, steps_paused():
            if found := self._find(arguments, is_final):
                return found
            signature = _signature(arguments)
            with self._programs_lock:
                earlier = self._programs.get(signature, [])
            nearest, varying = earlier or self._latest[1], self._history.varying
            changed = nearest[0].call.settings.changed() if nearest else []
            varying.update(read.attribute.key for read in changed if not read.is_own)
            if is_final and earlier and earlier[0].call.has_varying_settings:
                reason: str | None = "compile() fixes the settings that have been changing"
            else:
                reason = nearest[0].call.objection(arguments) if nearest else None
            program = self._traced(call, arguments, () if is_final else varying)
            self._count_compiles()
            self._stats = self._stats.with_trace(reason)
            with self._programs_lock:
                variants = self._programs[signature] = [program, *earlier][:MAX_VARIANTS]
                self._latest = signature, variants
            lengths = program.result_lengths(arguments.lengths)
            assert lengths is not None
            return program, program.tape.values, lengths

    def _traced(self, call: Call, arguments: Arguments, varying: Collection[Key]) -> TracedProgram:
        tensors = [leaf for leaf in arguments.leaves if isinstance(leaf, Tensor)]
        device = common_device(x._type.device for x in tensors)
        paths, transformer = self._parameters.paths(call), self._transformer_on(device)

        def with_free(names: Collection[str]) -> TracedProgram:
            return TracedProgram(
                self._function, arguments, paths, names, self._history, device, transformer, varying
            )

        if names := self._free_names(tensors):
            # With exact lengths an error has numbers, and `ng.evaluate` of an axis has a value.
            with contextlib.suppress(GraphError):
                return with_free(names)
        return with_free(())

    def _free_names(self, tensors: list[Tensor]) -> set[str]:
        if self._free is False:
            return set()
        given = dict.fromkeys(name for x in tensors for name in x._type.unset_axes.names)
        for name in self._free:
            if name not in given:
                raise AxisError.at_source(
                    f"cannot leave {name!r} free: no argument has an axis of that name",
                    hint=did_you_mean(name, given),
                )
        return given.keys() & {*_ALWAYS_FREE, *self._free}


def _names(free: Free) -> tuple[str, ...] | Literal[False]:
    if free is False:
        return False
    picks = list(free) if isinstance(free, Iterable) and not isinstance(free, str) else [free]
    for pick in picks:
        if not isinstance(pick, str | Axis):
            raise TypeError(f"free takes the names of axes, or False for none, not {pick!r}")
    return tuple([pick if isinstance(pick, str) else pick.name for pick in picks])


def _has_placeholder(leaves: Iterable[Any]) -> bool:
    return any(type(leaf) is Op and leaf.placeholders() for leaf in leaves)


def _signature(arguments: Arguments) -> Hashable:
    return tuple(arguments.kinds), arguments.structure, inference.get()


@overload
def jit(
    function: Callable[..., Any], *, transformer: Transformer | None = None, free: Free = ()
) -> Jitted: ...
@overload
def jit(
    *, transformer: Transformer | None = None, free: Free = ()
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None,
    *,
    transformer: Transformer | None = None,
    free: Free = (),
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Compile a function of trees of tensors, once for each signature; also a decorator.

    The signature is the trees' structure, each tensor's axes, dtype and device, each number's
    type, and the value of every other leaf. The lengths of N, REC and the axes named in `free` are
    not part of it, unless `free` is False. Without `transformer`, state is shared with every other
    function that has none.
    """
    if function is None:
        return functools.partial(Jitted, transformer=transformer, free=free)
    return Jitted(function, transformer, free)
