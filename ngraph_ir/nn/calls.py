"""A call of a layer: its path among the calls around it, and what to take back if it fails."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from ngraph_ir import language as ng
from ngraph_ir.functional.leaves import is_array
from ngraph_ir.functional.stepping import stepped
from ngraph_ir.nn.holding import Holder, all_infer, key_of
from ngraph_ir.nn.running import building, computes, is_graph_of_user
from ngraph_ir.nn.state_dicts import Deferred
from ngraph_ir.nn.status import status_of
from ngraph_ir.op_graph import places
from ngraph_ir.op_graph.mode import inference
from ngraph_ir.op_graph.op import serials
from ngraph_ir.op_graph.places import Route

Method = TypeVar("Method", bound=Callable[..., Any])

current_call: ContextVar[Call | None] = ContextVar("ngraph_ir.nn.call", default=None)


@dataclass
class Call:
    """A layer that is being called. `added` lists the entries to take back if the call fails.

    `path` names new ops, and numbers repeats as they come. `address` is the same path without
    those numbers, and so does not depend on the order of calls.
    """

    layer: Holder
    path: str
    address: str
    route: Route
    added: list[tuple[dict[str, Any], str]]
    # The layers that were loaded before this, their first call.
    loaded: dict[int, Holder]
    is_frozen: bool
    first_serial: int = field(default_factory=serials.__next__)
    _held: dict[int, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def outermost(cls, layer: Holder) -> Call:
        name = str(layer)
        return cls(layer, name, name, ((name, layer._place),), [], {}, bool(layer._is_frozen))

    def add(self, table: dict[str, Any], key: str, value: object) -> None:
        if key not in table:
            table[key] = value
            self.added.append((table, key))

    def inner(self, child: Holder) -> Call:
        """A layer goes by its name, or else by where its caller keeps it, or else by its class."""
        if id(child) not in self._held:
            self._held = {id(layer): steps for steps, layer in self.layer._held_layers()}
        steps = (child.name,) if child.name else self._held.get(id(child), (str(child),))
        wanted = key_of(child, steps)
        keys = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(1)))
        children = self.layer._children
        key = next(key for key in keys if key not in children or children[key][1] is child)
        self.add(children, key, (wanted, child))
        if id(child) in self._held:
            self.layer._once_held.add(child._place)
        address, route = "/".join([self.address, *steps]), (*self.route, (wanted, child._place))
        deferred = self.layer._deferred
        if deferred is not None and child._deferred is None and not child._place.routes:
            self.add(vars(child), "_deferred", part := deferred.below(key))
            for name in part.values:
                self.add(deferred.taken, f"{key}/{name}", None)
        is_frozen = self.is_frozen if child._is_frozen is None else child._is_frozen
        path = f"{self.path}/{key}"
        return Call(child, path, address, route, self.added, self.loaded, is_frozen)

    def take_back(self, kept: int) -> None:
        while len(self.added) > kept:
            table, key = self.added.pop()
            if isinstance(made := table.pop(key), ng.Op) and made._serial > self.first_serial:
                status_of(made).is_discarded = True

    def settle_loads(self) -> None:
        for layer in self.loaded.values():
            cast(Deferred, layer._deferred).require_all_taken()
        for layer in self.loaded.values():
            layer._keep_deferred(cast(Deferred, layer._deferred).rest())


def whole(method: Method) -> Method:
    """Marks a method that is compiled as one program when it is called on tensors."""
    vars(method)["is_whole"] = True
    return method


def scoped(method: Method) -> Method:
    """A way to call a layer. On tensors it gives tensors, and on other ops it builds a graph."""

    is_whole = hasattr(method, "is_whole")

    def compiled(layer: Holder, /, *args: Any, **kwargs: Any) -> Any:
        return layer._compiled.call(method, layer, *args, **kwargs)

    def visible(layer: Holder, /, *args: Any, **kwargs: Any) -> Any:
        if is_whole and args and is_array(args[0]):
            raise TypeError(f"{layer} takes a tensor or an op; write ng.tensor(array, axes)")
        # A graph remembers settings by its ops, so a layer that now does nothing leaves one too.
        result = method(layer, *args, **kwargs)
        is_unchanged = args and result is args[0] and type(result) is ng.Op
        if is_unchanged and is_graph_of_user() and not all_infer.get():
            return ng.value_of(result)
        return result

    on_ops = under_path(visible, is_call=True)
    on_tensors = under_path(compiled if is_whole else method, is_call=True)

    @functools.wraps(method, updated=())
    def call(layer: Holder, /, *args: Any, **kwargs: Any) -> Any:
        if computes(args, kwargs):
            return stepped(on_tensors, (layer, *args), kwargs)
        return on_ops(layer, *args, **kwargs)

    return cast(Method, call)


def in_own_mode(method: Method) -> Method:
    """For a layer's other methods, such as `encode`, in which `ng.dropout` must follow `eval`."""

    @functools.wraps(method)
    def call(layer: Holder, /, *args: Any, **kwargs: Any) -> Any:
        if not (layer._infers or inference.get()):
            return method(layer, *args, **kwargs)
        token = inference.set(layer.inference_mode)
        try:
            return method(layer, *args, **kwargs)
        finally:
            inference.reset(token)

    return cast(Method, call)


def under_path(method: Method, is_call: bool = False) -> Method:
    """Runs a layer's method under the layer's path. If it fails, it leaves no variables."""

    @functools.wraps(method)
    def call(layer: Holder, /, *args: Any, **kwargs: Any) -> Any:
        outer = current_call.get()
        if outer is not None and outer.layer is layer:
            return method(layer, *args, **kwargs)
        first = 0 if outer is None else len(outer.added)
        inner = Call.outermost(layer) if outer is None else outer.inner(layer)
        inner.add(layer._place.routes, inner.address, inner.route)
        token, making = current_call.set(inner), places.maker.set(layer._place)
        mode = inference.set(inference.get())
        try:
            with building(inner.path):
                inference.set(layer.inference_mode)
                result = method(layer, *args, **kwargs)
            if is_call and layer._deferred is not None:
                inner.loaded[id(layer)] = layer
            if outer is None:
                inner.settle_loads()
            return result
        except BaseException:
            inner.take_back(first)
            raise
        finally:
            inference.reset(mode)
            current_call.reset(token)
            places.maker.reset(making)

    return cast(Method, call)
