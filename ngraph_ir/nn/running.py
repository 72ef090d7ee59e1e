"""Whether a call of a layer or an optimiser builds a graph or computes, and how it does either."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from ngraph_ir import settings
from ngraph_ir.functional.evaluation import is_computable
from ngraph_ir.functional.jit import Jitted
from ngraph_ir.functional.stepping import in_one_step, is_jit_disabled, stepped, with_values
from ngraph_ir.functional.steps import active_steps
from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.functional.tracing import FunctionTrace, active_trace, is_building_graph, ops_in
from ngraph_ir.op_graph import places
from ngraph_ir.op_graph.built_from import GraphReads, in_watched_scope
from ngraph_ir.op_graph.watching import active_reads

Method = Callable[..., Any]


def is_stepping() -> bool:
    """Whether ops compute at once here, even those on variables."""
    return active_steps.get() is not None and not is_building_graph()


def computes(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call with these arguments gives tensors."""
    if is_building_graph():
        return False
    if active_steps.get() is not None:
        return True
    # A part of a layer that builds a graph belongs to that graph, whatever it is given.
    if places.maker.get() is not None or not (ops := ops_in((args, kwargs))):
        return False
    return all(type(op) is Tensor for op in ops) or is_computable(ops)


def is_graph_of_user() -> bool:
    """Whether new ops are for the user to make a computation of."""
    trace = active_trace.get()
    return trace.is_part if isinstance(trace, FunctionTrace) else active_steps.get() is None


@contextmanager
def building(path: str) -> Iterator[None]:
    """New ops lie under `path`. In a user's graph they remember the settings that are read."""
    is_first = active_reads.get() is None and is_graph_of_user()
    with GraphReads().noting() if is_first else nullcontext(), in_watched_scope(path):
        yield


def one_step_on_tensors(function: Method) -> Method:
    """For a function that calls layers in a loop."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not computes(args, kwargs):
            return function(*args, **kwargs)
        return stepped(lambda *a, **k: in_one_step(lambda: function(*a, **k)), args, kwargs)

    return call


class CompiledMethods(dict[Hashable, Jitted]):
    """Those of one layer or optimiser. A copy starts without any."""

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledMethods, ()

    def call(self, method: Method, owner: object, /, *args: Any, **kwargs: Any) -> Any:
        """Runs all of `method` as one program, among steps."""
        steps = active_steps.get()
        assert steps is not None
        if is_jit_disabled.get():
            return in_one_step(lambda: method(owner, *args, **kwargs))
        ops = ops_in((args, kwargs))
        if not all(type(op) is Tensor for op in ops):
            args, kwargs = with_values((args, kwargs))
        device = next((op.device for op in ops if type(op) is Tensor), None)
        key = method, settings.factory, steps.transformer, device
        if key not in self:
            self.setdefault(key, Jitted(types.MethodType(method, owner), steps.transformer))
        own = self[key]._transformer if steps.transformer is None else None
        if own is not None and own._key is not None and own._seed is None:
            # As for any op on tensors, `np.random.seed` must reach the draws.
            own.set(own._key, np.random.randint(2**64, dtype=np.uint64))
        return self[key](*args, **kwargs)
