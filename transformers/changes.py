"""Which transformers have changed each tensor, so that none mistakes its initial value for it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from ngraph_ir.op_graph.copying import value_sources
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op


class Store(Protocol):
    """The state of one transformer."""

    def read(self, tensor: Op) -> Array | None: ...

    def uninterrupted(self) -> AbstractContextManager[object]: ...


@dataclass
class Changes:
    """`stores` are in the order of their first changes."""

    stores: list[weakref.ref[Store]] = field(default_factory=list)
    by_jit: bool = False


class Epoch:
    """`now` is replaced whenever state that was fit to read may have become unfit."""

    def __init__(self) -> None:
        self.advance()

    def advance(self) -> None:
        self.now = object()


changed_tensors: weakref.WeakKeyDictionary[Op, Changes] = weakref.WeakKeyDictionary()
epoch = Epoch()
# Gives the values for copies, within `Transformer.as_source`.
chosen_source: ContextVar[Callable[[Op], Array | None]] = ContextVar("ngraph_ir.source")


def note_change(tensor: Op, store: Store, by_jit: bool) -> None:
    changes = changed_tensors.get(tensor) or changed_tensors.setdefault(tensor, Changes())
    if weakref.ref(store) not in changes.stores:
        changes.stores = [*(each for each in changes.stores if each()), weakref.ref(store)]
        epoch.advance()
    if by_jit and not changes.by_jit:
        changes.by_jit = True
        epoch.advance()


def changers(tensor: Op) -> list[Store]:
    """Those that are still alive."""
    references = changed_tensors[tensor].stores if tensor in changed_tensors else []
    return [store for each in references if (store := each())]


def trained_value(tensor: Op, hint: str) -> Array | None:
    """The value where it has been changed, or None if nowhere. `hint` is for a refusal."""
    if tensor not in changed_tensors:
        return None
    label, stores = tensor._primitive.label, changers(tensor)
    if changed_tensors[tensor].stores[-1]() is None:
        problem = f"the transformer that changed this {label} is gone, and its value with it"
        raise GraphError.at_source(problem, [tensor], hint)
    first, *others = [store.read(tensor) for store in stores]
    if not all(_is_same(first, other) for other in others):
        problem = f"{len(stores)} transformers have given this {label} different values"
        raise GraphError.at_source(problem, [tensor], hint)
    return first


def _value_for_copy(tensor: Op) -> Array | None:
    if (source := chosen_source.get(None)) is not None:
        return source(tensor)
    return trained_value(
        tensor,
        "copy or pickle it within `with transformer.as_source():`; for the initial values, "
        "take make_transformer(start_from='initial')",
    )


def _is_same(a: Array | None, b: Array | None) -> bool:
    if a is None or b is None:
        return a is b
    return a.shape == b.shape and a.tobytes() == b.tobytes()


value_sources.append(_value_for_copy)
