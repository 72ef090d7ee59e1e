"""Where state stands in a model, whatever the order in which the model's parts were first called.

A layer makes its variables when it is first called, so their own order and names depend on the
calls. Saved files go by places instead.
"""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from ngraph_ir.op_graph.op import Op, serials

# The layers through which a call came, outermost first, each with its part of the path.
Route: TypeAlias = "tuple[tuple[str, Place], ...]"


class _Now:
    """Copied or unpickled, it becomes a new serial number, the same one throughout that copy."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _next_serial, ()


def _next_serial() -> int:
    return next(serials)


_NOW = _Now()


@dataclass(eq=False)
class Place:
    """Of a layer, an optimiser or a tensor. Sorting by `order` gives the order of making.

    `routes` are the ways in which a layer has been called, by path. Its tensors share that dict,
    and add their own `name` to each path. A deep copy comes after all that exists by then.
    """

    order: tuple[int, ...]
    routes: dict[str, Route] = field(default_factory=dict, repr=False)
    name: str = ""
    # What the op was called when it got this place. A name that it is given later wins.
    op_name: str | None = None

    @property
    def paths(self) -> list[str]:
        return [f"{path}/{self.name}" for path in self.routes] or [self.name]

    def __getstate__(self) -> tuple[Any, ...]:
        return _NOW, vars(self)

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        now, fields = state
        vars(self).update(fields, order=(now, *fields["order"]))


# The place of the layer that is being called. What it makes meanwhile counts as made with it.
maker: ContextVar[Place | None] = ContextVar("ngraph_ir.maker", default=None)
_places: weakref.WeakKeyDictionary[Op, Place] = weakref.WeakKeyDictionary()


def new_place() -> Place:
    outer = maker.get()
    return Place((*(outer.order if outer else ()), next(serials)))


def stem(tensor: Op) -> str:
    """The name that was asked for; a generated one would differ from one process to the next."""
    return tensor._asked_name or tensor._primitive.label


def place_of(tensor: Op) -> Place:
    place = _places.get(tensor) or Place((tensor._serial,))
    is_current = place.name and place.op_name == tensor._asked_name
    return place if is_current else Place(place.order, name=stem(tensor))


def set_place(tensor: Op, place: Place) -> None:
    place.op_name = tensor._asked_name
    _places[tensor] = place


def made_here(tensor: Op) -> Op:
    """Gives `tensor` back. State that a layer makes as it is called is ordered with that layer."""
    if tensor._is_state and maker.get() is not None:
        set_place(tensor, new_place())
    return tensor


def owned_by(owner: Place, tensor: Op, name: str) -> None:
    """`tensor` is the state `name` of a layer or an optimiser."""
    set_place(tensor, Place((*owner.order, tensor._serial), owner.routes, name))


def kept_by(keeper: Place, tensor: Op, variable: Op, role: str) -> None:
    """`tensor` is what an optimiser keeps for `variable`."""
    place = place_of(variable)
    order = (*place.order, *keeper.order)
    set_place(tensor, replace(place, order=order, name=f"{place.name}/{role}"))
