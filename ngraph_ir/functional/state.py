"""The state of layers and optimisers that functions use, when no transformer is given."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ngraph_ir.functional.devices import Device
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.state import changed_tensors

# The store holds variables weakly, so their values go when their layer does.
_first_of_kind: dict[Hashable, Transformer] = {}


def shared_transformer(device: Device) -> Transformer:
    """A transformer with its own random stream, whose variables all such transformers share.

    So a function that evaluates a layer sees what another function has trained.
    """
    transformer = device.make_transformer()
    kind = device, type(transformer), transformer._state.kind
    first = _first_of_kind.setdefault(kind, transformer)
    transformer._state, transformer._lock = first._state, first._lock
    return transformer


def require_current(ops: Iterable[Op], transformer: Transformer) -> None:
    """Refuses to start from the initial value of state that was trained somewhere else."""
    for op in ops:
        if op in changed_tensors and transformer._state.existing(op) is None:
            raise GraphError.at_source(
                f"another transformer has changed this {op._primitive.label}, "
                "but the function would see its initial value",
                [op],
                "pass that transformer, as in ng.jit(function, transformer=...); "
                "for the initial values, pass a new one",
            )
