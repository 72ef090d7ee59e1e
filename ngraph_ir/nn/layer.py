"""What all layers share: variables that are made once, paths, and the inference mode."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

import ngraph_ir as ng
from ngraph_ir.nn.initializers import for_weight
from ngraph_ir.nn.precision import like_input, storage_dtype
from ngraph_ir.op_graph.axes import AxesLike
from ngraph_ir.op_graph.source import in_scope

# Anything that `initial_value=` takes, or a tensor to use in place of a new variable.
Init: TypeAlias = Any
Method = TypeVar("Method", bound=Callable[..., Any])

_inference: ContextVar[bool] = ContextVar("ngraph_ir.nn.inference", default=False)
_current_call: ContextVar[_Call | None] = ContextVar("ngraph_ir.nn.call", default=None)


@dataclass
class _Call:
    """A layer that is being called. `added` lists the entries to take back if the call fails."""

    layer: Layer
    path: str
    added: list[tuple[dict[str, Any], str]]
    _places: dict[int, str] = field(default_factory=dict)

    def add(self, table: dict[str, Any], key: str, value: object) -> None:
        table[key] = value
        self.added.append((table, key))

    def inner(self, child: Layer) -> _Call:
        """A layer goes by its name, or else by where its caller keeps it, or else by its class."""
        if id(child) not in self._places:
            self._places = dict(_held_layers(vars(self.layer)))
        wanted = child.name or self._places.get(id(child), str(child))
        keys = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(1)))
        children = self.layer._children
        key = next(key for key in keys if children.get(key, child) is child)
        if key not in children:
            self.add(children, key, child)
        return _Call(child, f"{self.path}/{key}", self.added)


def _held_layers(attributes: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    for attribute, held in attributes.items():
        if isinstance(held, Layer):
            yield id(held), attribute.lstrip("_")
        elif isinstance(held, list | tuple | dict) and attribute != "_children":
            for key, item in held.items() if isinstance(held, dict) else enumerate(held):
                if isinstance(item, Layer):
                    yield id(item), f"{attribute.lstrip('_')}/{key}"


def scoped(method: Method) -> Method:
    """Runs a layer's method under the layer's path. If it fails, it leaves no variables."""

    @functools.wraps(method)
    def call(layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
        outer = _current_call.get()
        if outer is not None and outer.layer is layer:
            return method(layer, *args, **kwargs)
        first = 0 if outer is None else len(outer.added)
        inner = _Call(layer, str(layer), []) if outer is None else outer.inner(layer)
        token = _current_call.set(inner)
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

    return cast(Method, call)


class _InferenceMode:
    def __get__(self, layer: Layer | None, owner: type) -> bool:
        return _inference.get()


class Layer:
    """A function of ops that owns variables. A subclass defines `__call__`."""

    name: str | None = None
    inference_mode = _InferenceMode()
    # Even as a dataclass it is never copied, which would part it from its variables.
    _is_tree_leaf = True

    def __init__(self, *, name: str | None = None) -> None:
        self.name = name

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
        token = _inference.set(True)
        try:
            yield
        finally:
            _inference.reset(token)

    @property
    def variables(self) -> dict[str, ng.Op]:
        """The trainable variables of this layer and of those that it has called, by path."""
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
            made = init if is_shared(init) else make(axes, storage_dtype(dtype), first, name=path)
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
        return self.variable(name, axes, dtype=x.dtype, trainable=False)

    def _fresh_axis(self, length: int) -> ng.Axis:
        """A uniquely named axis, the same in every call."""
        return self._fresh_axes.setdefault(length, ng.make_axis(length))

    def _walk(self, visited: set[int]) -> Iterator[tuple[str, ng.Op]]:
        visited.add(id(self))
        yield from self._tensors.items()
        for key, child in self._children.items():
            if id(child) not in visited:
                yield from ((f"{key}/{path}", op) for path, op in child._walk(visited))

    # These are made on first use, so that a subclass need not call `__init__`.
    @functools.cached_property
    def _tensors(self) -> dict[str, ng.Op]:
        return {}

    @functools.cached_property
    def _children(self) -> dict[str, Layer]:
        return {}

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
    return held.is_equal_set(wanted) and all(
        axis.length is None or wanted[wanted.index(axis)].length in (None, axis.length)
        for axis in held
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
