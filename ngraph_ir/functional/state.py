"""The state of layers and optimisers that functions use, when no transformer is given."""

from __future__ import annotations

from collections.abc import Hashable

from ngraph_ir import settings
from ngraph_ir.functional.devices import Device
from ngraph_ir.transformers import registry
from ngraph_ir.transformers.base import Transformer

# The store holds variables weakly, so their values go when their layer does.
_first_of_kind: dict[Hashable, Transformer] = {}


def shared_transformer(device: Device) -> Transformer:
    """A transformer with its own random stream, whose variables all such transformers share.

    So a function that evaluates a layer sees what another function has trained.
    """
    transformer = device.make_transformer()
    kind = device, type(transformer), transformer._state.kind
    first = _first_of_kind.setdefault(kind, transformer)
    transformer._state = first._state
    transformer._state.is_shared = True
    if isinstance(settings.factory, registry.TransformerFactory):
        transformer._start_from = settings.factory.start_from
    return transformer
