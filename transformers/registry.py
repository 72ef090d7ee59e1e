"""Transformers by name, from the entry-point group `ngraph_ir.transformers`."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.transformers.base import Transformer

_ENTRY_POINT_GROUP = "ngraph_ir.transformers"
_BUILT_IN = {
    "cpu": "ngraph_ir.transformers.cpu:CPUTransformer",
    "gpu": "ngraph_ir.transformers.gpu:GPUTransformer",
    "hetr": "ngraph_ir.transformers.hetr:HetrTransformer",
    "numpy": "ngraph_ir.transformers.numpy:NumPyTransformer",
}
_DEFAULT = "hetr"

_factory: Callable[[], Transformer] | None = None


class TransformerFactory:
    """Makes a new transformer of one kind, with the same options, each time it is called."""

    def __init__(
        self, name: str, kind: Callable[..., Transformer], options: dict[str, Any]
    ) -> None:
        inspect.signature(kind).bind(**options)
        if isinstance(kind, type) and issubclass(kind, Transformer):
            kind._announce(**options)
        self.name = name
        self._kind = kind
        self._options = options

    def __call__(self) -> Transformer:
        return self._kind(**self._options)

    def __repr__(self) -> str:
        return f"TransformerFactory({self.name!r})"


def _plug_ins() -> dict[str, Callable[[], Any]]:
    """A function that imports each one. Only the one that is asked for is imported."""
    from importlib.metadata import entry_points

    return {point.name: point.load for point in entry_points(group=_ENTRY_POINT_GROUP)}


def transformer_choices() -> list[str]:
    """The names that `make_transformer_factory` takes."""
    return sorted({*_BUILT_IN, *_plug_ins()})


def make_transformer_factory(name: str, **kwargs: Any) -> TransformerFactory:
    """A factory for the transformer of that name, which gets `kwargs`."""
    if name in _BUILT_IN:
        return TransformerFactory(name, pkgutil.resolve_name(_BUILT_IN[name]), kwargs)
    if (load := _plug_ins().get(name)) is None:
        hint = did_you_mean(str(name), transformer_choices())
        raise ValueError(f"there is no transformer {name!r}\n  hint: {hint}")
    return TransformerFactory(name, load(), kwargs)


def set_transformer_factory(factory: Callable[[], Transformer] | None) -> None:
    """Choose what `make_transformer` builds; None restores the default."""
    global _factory
    if not (factory is None or callable(factory)):
        raise TypeError(f"expected a factory from make_transformer_factory, not {factory!r}")
    _factory = factory


def make_transformer() -> Transformer:
    """A new transformer from the chosen factory; by default a `hetr` one."""
    return (_factory or make_transformer_factory(_DEFAULT))()
