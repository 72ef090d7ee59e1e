"""Which tensors a Saver is about, and whether a restore would leave some of them out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.nn.holding import Holder
from ngraph_ir.nn.layer import Layer, listed_layers
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op, serials
from ngraph_ir.op_graph.places import place_of
from ngraph_ir.saving.archive import Member
from ngraph_ir.saving.state import NOT_CALLED_HINT, signature_of


class Selection:
    """`ops` is the given graph, with its `state`. A layer given by `variables` is taken whole."""

    def __init__(self, computation: Any) -> None:
        first_serial = next(serials)
        signature = signature_of(computation)
        if not (callable(computation) or computation is signature):
            # The signature has just made a constant of each number.
            for op in signature.results:
                if isinstance(op, Tensor) or (op.is_constant and op._serial > first_serial):
                    raise GraphError(
                        "Saver stores the state of a transformer, and would leave out the value "
                        f"{op._describe()}\n  hint: ng.save stores ng.tensor values and numbers"
                    )
        self.ops = Op.ordered_ops([*signature.results, *signature.parameters])
        self.state = [op for op in self.ops if op._is_state]
        if not self.state:
            raise GraphError(
                "there is no variable or other state to save or restore\n"
                f"  hint: {NOT_CALLED_HINT}; for trees of ng.tensor values, use ng.save"
            )
        self._layers = _whole_layers({op for op in signature.results if op.is_trainable})
        self._has_gap = all(op._is_state for op in signature.results) and _has_empty_dict(
            signature.tree
        )

    def beyond_the_graph(self) -> list[Op]:
        """What else the whole layers have by now, such as running statistics."""
        given = set(self.ops)
        owned = [tensor for layer in _with_inner(self._layers) for tensor in _lasting(layer)]
        return [op for op in Op.ordered_ops(owned) if op._is_state and op not in given]

    def require_nothing_left(self, path: str, unread: Iterable[Member]) -> None:
        """Refuses if a layer would later start from initial values, though the file has its own."""
        prefixes = tuple(self._paths_of_uncalled_layers())
        for member in unread:
            is_of_uncalled = any(each.startswith(prefixes) for each in member.paths)
            if is_of_uncalled or (self._has_gap and member.is_variable):
                raise GraphError(
                    f"cannot restore from {path!r}; nothing was changed\n  it holds "
                    f"{member.key!r}, but a layer here has not been called yet, so it has no "
                    "variables and would start from initial values\n  hint: call each layer once "
                    "before restoring; to restore a part, pass the ops that this part computes"
                )

    def _paths_of_uncalled_layers(self) -> Iterator[str]:
        for layer in _with_inner(self._layers):
            for steps, inner in layer._held(Layer):
                if not inner._place.routes:
                    part = inner.name or "/".join(steps)
                    yield from (f"{address}/{part}/" for address in layer._place.routes)
                    yield f"{inner}/"


def _whole_layers(given: set[Op]) -> list[Layer]:
    routes = (route for tensor in given for route in place_of(tensor).routes.values())
    layers = map(listed_layers.get, {place for route in routes for _, place in route})
    return [each for each in layers if each is not None and given >= set(each.variables.values())]


def _with_inner(layers: list[Layer]) -> list[Holder]:
    """`layers`, and all that they call or hold, but for references back to their callers."""
    found = list[Holder](layers)
    seen = {
        place for layer in layers for route in layer._place.routes.values() for _, place in route
    }
    for layer in found:
        for _, inner in (*layer._children.values(), *layer._held(Layer)):
            if inner._place not in seen:
                seen.add(inner._place)
                found.append(inner)
    return found


def _lasting(layer: Holder) -> Iterator[Op]:
    """A layer's state, less what one call leaves for the next: that belongs to its batch."""
    carried = {layer._tensors.get(name) for name in layer._carried_names}
    held = (op for _, op in layer._held(Op) if op._is_state)
    return (op for op in (*layer._tensors.values(), *held) if op not in carried)


def _has_empty_dict(tree: Any) -> bool:
    """That is what `variables` gives before a layer's first call."""
    if isinstance(tree, Mapping):
        return not tree or any(map(_has_empty_dict, tree.values()))
    return isinstance(tree, list | tuple) and any(map(_has_empty_dict, tree))
