"""What all layers share: variables that are made once, paths, and the inference mode."""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias, TypeVar, cast

from ngraph_ir import language as ng
from ngraph_ir.nn.initializers import for_weight
from ngraph_ir.nn.precision import like_input, storage_dtype
from ngraph_ir.op_graph import places
from ngraph_ir.op_graph.axes import AxesLike, made_up_axis
from ngraph_ir.op_graph.mode import inference
from ngraph_ir.op_graph.places import Place, Route
from ngraph_ir.op_graph.source import in_scope

# Anything that `initial_value=` takes, or a tensor to use in place of a new variable.
Init: TypeAlias = Any
Method = TypeVar("Method", bound=Callable[..., Any])
T = TypeVar("T")

_current_call: ContextVar[_Call | None] = ContextVar("ngraph_ir.nn.call", default=None)


# How far layers are looked for in lists of lists and the like.
_MAX_HELD_DEPTH = 4
# The layers that have given out their `variables`, by place, so that Saver can take them whole.
listed_layers: weakref.WeakValueDictionary[Place, Layer] = weakref.WeakValueDictionary()


@dataclass
class _Call:
    """A layer that is being called. `added` lists the entries to take back if the call fails.

    `path` names new ops, and numbers repeats as they come. `address` is the same path without
    those numbers, and so does not depend on the order of calls.
    """

    layer: Layer
    path: str
    address: str
    route: Route
    added: list[tuple[dict[str, Any], str]]
    _held: dict[int, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def outermost(cls, layer: Layer) -> _Call:
        return cls(layer, str(layer), str(layer), ((str(layer), layer._place),), [])

    def add(self, table: dict[str, Any], key: str, value: object) -> None:
        if key not in table:
            table[key] = value
            self.added.append((table, key))

    def inner(self, child: Layer) -> _Call:
        """A layer goes by its name, or else by where its caller keeps it, or else by its class."""
        if id(child) not in self._held:
            held = sorted(self.layer._held(Layer), key=lambda pair: len(pair[0]) <= 2)
            self._held = {id(layer): steps for steps, layer in held}
        steps = (child.name,) if child.name else self._held.get(id(child), (str(child),))
        wanted = "/".join(steps) if len(steps) <= 2 else str(child)
        keys = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(1)))
        children = self.layer._children
        key = next(key for key in keys if key not in children or children[key][1] is child)
        self.add(children, key, (wanted, child))
        address, route = "/".join([self.address, *steps]), (*self.route, (wanted, child._place))
        return _Call(child, f"{self.path}/{key}", address, route, self.added)


def _found(kind: type[T], steps: tuple[str, ...], held: Any) -> Iterator[tuple[tuple[str, ...], T]]:
    if isinstance(held, kind):
        yield steps, held
    elif isinstance(held, list | tuple | dict) and len(steps) <= _MAX_HELD_DEPTH:
        for key, item in held.items() if isinstance(held, dict) else enumerate(held):
            if isinstance(item, (kind, list, tuple, dict)):
                yield from _found(kind, (*steps, f"{key}"), item)


def scoped(method: Method) -> Method:
    """Runs a layer's method under the layer's path. If it fails, it leaves no variables."""

    @functools.wraps(method)
    def call(layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
        outer = _current_call.get()
        if outer is not None and outer.layer is layer:
            return method(layer, *args, **kwargs)
        first = 0 if outer is None else len(outer.added)
        inner = _Call.outermost(layer) if outer is None else outer.inner(layer)
        inner.add(layer._place.routes, inner.address, inner.route)
        token, making = _current_call.set(inner), places.maker.set(layer._place)
        try:
            with in_scope(inner.path):
                return method(layer, *args, **kwargs)
        except BaseException:
            while len(inner.added) > first:
                table, key = inner.added.pop()
                del table[key]
            raise
        finally:
            _current_call.reset(token)
            places.maker.reset(making)

    return cast(Method, call)


class _InferenceMode:
    def __get__(self, layer: Layer | None, owner: type) -> bool:
        return inference.get()


class Layer:
    """A function of ops that owns variables. A subclass defines `__call__`."""

    name: str | None = None
    inference_mode = _InferenceMode()
    # Even as a dataclass it is never copied, which would part it from its variables.
    _is_tree_leaf = True
    _place: Place

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)
        vars(layer)["_place"] = places.new_place()
        return layer

    def __init__(self, *, name: str | None = None) -> None:
        self.name = name

    def __copy__(self) -> Self:
        """The copy counts as made now. It shares whatever variables there are already."""
        copy = Layer.__new__(type(self))
        attributes: Any = object.__getstate__(self)
        if isinstance(attributes, tuple):
            attributes, slots = attributes
            for name, value in slots.items():
                object.__setattr__(copy, name, value)
        vars(copy).update(attributes, _place=copy._place)
        return copy

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__call__" in vars(cls):
            cls.__call__ = scoped(vars(cls)["__call__"])  # type: ignore[method-assign]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__")

    def __str__(self) -> str:
        return self.name or type(self).__name__

    @staticmethod
    @contextlib.contextmanager
    def inference_mode_on() -> Iterator[None]:
        """Graphs built inside behave as they should after training."""
        token = inference.set(True)
        try:
            yield
        finally:
            inference.reset(token)

    @property
    def variables(self) -> dict[str, ng.Op]:
        """The trainable variables of this layer and of those that it has called, by path."""
        listed_layers[self._place] = self
        paths: dict[ng.Op, str] = {}
        for path, tensor in self._walk(set()):
            for variable in tensor.variables():
                paths.setdefault(variable, path)
        return {path: variable for variable, path in paths.items()}

    @scoped
    def variable(
        self,
        name: str,
        axes: AxesLike,
        init: Init = None,
        *,
        outputs: AxesLike | None = None,
        dtype: Any = None,
        trainable: bool = True,
    ) -> ng.Op:
        """This layer's variable `name`, which the first call makes.

        `outputs` tells initializers which of `axes` are the outputs. A 16-bit `dtype` is
        stored as float32. If `init` is an op but not a constant, the layer shares that op.
        """
        axes = ng.make_axes(axes)
        if name not in self._tensors:
            call = cast(_Call, _current_call.get())
            make = ng.variable if trainable else ng.persistent_tensor
            first = for_weight(init, axes, outputs)
            path = f"{call.path}/{name}"
            made = init
            if not is_shared(init):
                made = make(axes, storage_dtype(dtype), first, name=path)
                places.owned_by(self._place, made, name)
            call.add(self._tensors, name, made)
        tensor = self._tensors[name]
        if is_shared(init):
            tensor = _matched(tensor, axes)
        if not _agree(tensor.axes, axes):
            raise ng.IncompatibleAxesError.at_source(
                f"{self} has a {name} with the axes {tensor.axes}, but this call needs {axes}",
                [self._tensors[name]],
                "a layer keeps its variables; rename the input's axes, or use another layer",
            )
        return tensor

    def _weight(
        self, name: str, axes: AxesLike, init: Init, x: ng.Op, outputs: AxesLike | None = None
    ) -> ng.Op:
        """A variable to combine with `x`, so that 16-bit inputs give 16-bit results."""
        weight = self.variable(name, axes, init, outputs=outputs, dtype=x.dtype)
        return like_input(weight, x)

    def _carried(self, name: str, axes: ng.Axes, x: ng.Op) -> ng.Op:
        """State that one call leaves for the next, zeros at first. Each batch size has its own."""
        held = self._tensors.get(name)
        if held is not None and not _agree(held.axes.batch_axes(), axes.batch_axes()):
            name = f"{name}_{axes.batch_axes().size}"
        self._carried_names.add(name)
        return self.variable(name, axes, dtype=x.dtype, trainable=False)

    def _fresh_axis(self, length: int) -> ng.Axis:
        """A uniquely named axis, the same in every call."""
        return self._fresh_axes.setdefault(length, made_up_axis(length))

    def _walk(self, visited: set[int]) -> Iterator[tuple[str, ng.Op]]:
        visited.add(id(self))
        yield from self._tensors.items()
        for key, child in self._numbered_children():
            if id(child) not in visited:
                yield from ((f"{key}/{path}", op) for path, op in child._walk(visited))

    def _numbered_children(self) -> Iterator[tuple[str, Layer]]:
        """The layers that this one has called. Of those with one name, the older comes first."""
        namesakes: dict[str, list[Layer]] = {}
        for wanted, child in sorted(self._children.values(), key=lambda each: each[1]._place.order):
            namesakes.setdefault(wanted, []).append(child)
        for key, (wanted, _) in self._children.items():
            yield key, namesakes[wanted].pop(0)

    def _held(self, kind: type[T]) -> Iterator[tuple[tuple[str, ...], T]]:
        """What the attributes hold of `kind`, each with the steps that lead to it."""
        for attribute, held in vars(self).items():
            if attribute not in ("_children", "_tensors"):
                yield from _found(kind, (attribute.lstrip("_"),), held)

    # These are made on first use, so that a subclass need not call `__init__`.
    @functools.cached_property
    def _tensors(self) -> dict[str, ng.Op]:
        return {}

    @functools.cached_property
    def _children(self) -> dict[str, tuple[str, Layer]]:
        return {}

    @functools.cached_property
    def _carried_names(self) -> set[str]:
        return set()

    @functools.cached_property
    def _fresh_axes(self) -> dict[int, ng.Axis]:
        return {}


def is_shared(init: Init) -> bool:
    return isinstance(init, ng.Op) and not init.is_constant


def _matched(tensor: ng.Op, axes: ng.Axes) -> ng.Op:
    """`tensor` with the names of `axes`. Those that it lacks are matched in order."""
    old, new = tensor.axes - axes, axes - tensor.axes
    if not old or len(old) != len(new):
        return tensor
    return ng.map_roles(tensor, dict(zip(old, new, strict=True)))


def _agree(held: ng.Axes, wanted: ng.Axes) -> bool:
    return held.is_equal_set(wanted) and not any(
        axis._differs(wanted[wanted.index(axis)]) for axis in held
    )


class Owned:
    """An attribute that shows the layer's tensor of the same name; None before the first call."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Layer | None, owner: type) -> Any:
        return self if layer is None else layer._tensors.get(self._name)

    def __set__(self, layer: Layer, value: object) -> None:
        raise AttributeError(
            f"{layer} makes its own {self._name}; to share a tensor, pass it as the init"
        )


class Forwarded:
    """An attribute that is kept by inner layers, as in `Forwarded("linear.init")`."""

    def __init__(self, *targets: str) -> None:
        self._targets = [target.split(".") for target in targets]

    def __get__(self, layer: Layer | None, owner: type) -> Any:
        inner, attribute = self._targets[0]
        return self if layer is None else getattr(getattr(layer, inner), attribute)

    def __set__(self, layer: Layer, value: Any) -> None:
        for inner, attribute in self._targets:
            setattr(getattr(layer, inner), attribute, value)
