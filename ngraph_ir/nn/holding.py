"""The structure of a model: what each layer holds, and the paths that lead there."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from ngraph_ir import language as ng
from ngraph_ir.nn.running import CompiledMethods
from ngraph_ir.nn.state_dicts import Deferred
from ngraph_ir.op_graph import places
from ngraph_ir.op_graph.mode import inference
from ngraph_ir.op_graph.places import Place
from ngraph_ir.op_graph.watching import Watched

T = TypeVar("T")

# Whether `inference_mode_on` holds, which no layer's own mode overrides.
all_infer: ContextVar[bool] = ContextVar("ngraph_ir.nn.all_infer", default=False)

# How far layers are looked for in lists of lists and the like.
_MAX_HELD_DEPTH = 4
_BOOKKEEPING = frozenset(
    {"name", "_place", "_tensors", "_children", "_carried_names", "_fresh_axes", "_compiled"}
    | {"_is_frozen", "_deferred", "_once_held"}
)


def key_of(child: Holder, steps: tuple[str, ...]) -> str:
    return child.name or ("/".join(steps) if len(steps) <= 2 else str(child))


def _found(kind: type[T], steps: tuple[str, ...], held: Any) -> Iterator[tuple[tuple[str, ...], T]]:
    if isinstance(held, kind):
        yield steps, held
    elif isinstance(held, list | tuple | dict) and len(steps) <= _MAX_HELD_DEPTH:
        for key, item in held.items() if isinstance(held, dict) else enumerate(held):
            if isinstance(item, (kind, list, tuple, dict)):
                yield from _found(kind, (*steps, f"{key}"), item)


class _InferenceMode:
    def __get__(self, layer: Holder | None, owner: type) -> bool:
        if layer is None or all_infer.get():
            return inference.get()
        return layer._infers or (inference.get() and not layer._trains)

    def __set__(self, layer: Holder, infers: bool) -> None:
        for _, each in layer._tree():
            each._infers, each._trains = bool(infers), not infers


class Holder(Watched):
    """A layer, as a part of a model: its tensors, its inner layers and its modes."""

    name: str | None = None
    inference_mode = _InferenceMode()
    # A layer that has been told neither has the mode of the layer that calls it.
    _infers = _trains = False
    # With None, its new variables are frozen if those of that layer are.
    _is_frozen: bool | None = None
    _deferred: Deferred | None = None
    _unwatched = _BOOKKEEPING
    # Even as a dataclass it is never copied, which would part it from its variables.
    _is_tree_leaf = True
    _place: Place

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)
        vars(layer)["_place"] = places.new_place()
        return layer

    def __copy__(self) -> Self:
        """The copy counts as made now. It shares whatever variables there are already."""
        copy = Holder.__new__(type(self))
        attributes: Any = object.__getstate__(self)
        if isinstance(attributes, tuple):
            attributes, slots = attributes
            for name, value in slots.items():
                object.__setattr__(copy, name, value)
        vars(copy).update(attributes, _place=copy._place, _compiled=CompiledMethods())
        return copy

    def __str__(self) -> str:
        return self.name or type(self).__name__

    def _setting_label(self, name: str) -> str:
        shown = "inference_mode" if name in ("_infers", "_trains") else name
        return f"{self}.{shown}"

    def _keep_deferred(self, deferred: Deferred | None) -> None:
        vars(self).pop("_deferred", None)
        if deferred is not None:
            self._deferred = deferred

    def _walk(self, visited: set[int]) -> Iterator[tuple[str, ng.Op]]:
        visited.add(id(self))
        yield from self._tensors.items()
        for key, child in self._numbered_children():
            if id(child) not in visited:
                yield from ((f"{key}/{path}", op) for path, op in child._walk(visited))

    def _numbered_children(self) -> Iterator[tuple[str, Holder]]:
        """The layers that this one has called. Of those with one name, the older comes first."""
        namesakes: dict[str, list[Holder]] = {}
        for wanted, child in sorted(self._children.values(), key=lambda each: each[1]._place.order):
            namesakes.setdefault(wanted, []).append(child)
        for key, (wanted, _) in self._children.items():
            yield key, namesakes[wanted].pop(0)

    def _tree(
        self, prefix: str = "", outer: frozenset[Place] | None = None
    ) -> Iterator[tuple[str, Holder]]:
        """This layer, and all that it calls or holds, under each of their paths."""
        if outer is None:  # An attribute may refer back to a caller.
            outer = frozenset(place for route in self._place.routes.values() for _, place in route)
        outer |= {self._place}
        yield prefix, self
        called = {id(child): (wanted, child) for wanted, child in self._children.values()}
        held = {id(child): (key_of(child, steps), child) for steps, child in self._held_layers()}
        # One that an attribute held, and no longer does, has been replaced.
        unheld = {key: x for key, x in called.items() if x[1]._place not in self._once_held}
        inner = [pair for pair in (unheld | held).values() if pair[1]._place not in outer]
        counts: dict[str, int] = {}
        for wanted, child in sorted(inner, key=lambda pair: pair[1]._place.order):
            number = counts[wanted] = counts.get(wanted, -1) + 1
            key = f"{wanted}_{number}" if number else wanted
            yield from child._tree(f"{prefix}{key}/", outer)

    def _lasting(self) -> dict[str, ng.Op]:
        """Its own state, less what one call leaves for the next: that belongs to its batch."""
        state = {name: op for name, op in self._tensors.items() if op._is_state}
        # The attributes of the library's layers hold only inits, and what is listed already.
        if not type(self).__module__.startswith("ngraph_ir."):
            own, held = set(state.values()), self._held(ng.Op)
            state |= {"/".join(at): op for at, op in held if op._is_state and op not in own}
        return {name: op for name, op in state.items() if name not in self._carried_names}

    def _held_layers(self) -> list[tuple[tuple[str, ...], Holder]]:
        """Of several ways to one layer, the last has its name."""
        return sorted(self._held(Holder), key=lambda pair: len(pair[0]) <= 2)

    def _held(self, kind: type[T]) -> Iterator[tuple[tuple[str, ...], T]]:
        """What the attributes hold of `kind`, each with the steps that lead to it."""
        for attribute, held in vars(self).items():
            if attribute not in ("_children", "_tensors", "_compiled"):
                yield from _found(kind, (attribute.lstrip("_"),), held)

    # These are made on first use, so that a subclass need not call `__init__`.
    @functools.cached_property
    def _tensors(self) -> dict[str, ng.Op]:
        return {}

    @functools.cached_property
    def _children(self) -> dict[str, tuple[str, Holder]]:
        return {}

    @functools.cached_property
    def _once_held(self) -> set[Place]:
        return set()

    @functools.cached_property
    def _compiled(self) -> CompiledMethods:
        return CompiledMethods()

    @functools.cached_property
    def _carried_names(self) -> set[str]:
        return set()
