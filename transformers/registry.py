"""Transformers by name, from the entry-point group `ngraph_ir.transformers`."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from ngraph_ir import settings
from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.constructor import require_keywords
from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.state import StartFrom

_ENTRY_POINT_GROUP = "ngraph_ir.transformers"
_BUILT_IN = {
    "cpu": "ngraph_ir.transformers.cpu:CPUTransformer",
    "gpu": "ngraph_ir.transformers.gpu:GPUTransformer",
    "hetr": "ngraph_ir.transformers.hetr:HetrTransformer",
    "numpy": "ngraph_ir.transformers.numpy:NumPyTransformer",
}
_DEFAULT = "hetr"


class TransformerFactory:
    """Makes a new transformer of one kind, with the same options, each time it is called."""

    def __init__(
        self, name: str, kind: Callable[..., Transformer], options: dict[str, Any]
    ) -> None:
        self.name = name
        self.start_from = _checked(options.get("start_from"))
        self._kind = kind
        self._options = {key: value for key, value in options.items() if key != "start_from"}
        if not (isinstance(kind, type) and issubclass(kind, Transformer)):
            inspect.signature(kind).bind(**self._options)
            return
        if options and (known := kind._option_names()) is not None:
            require_keywords(name, options, [*known, "start_from"])
        inspect.signature(kind.__init__).bind(None, **self._options)
        kind._announce(**self._options)

    def __call__(self) -> Transformer:
        made = self._kind(**self._options)
        made._start_from = self.start_from
        return made

    def __repr__(self) -> str:
        return f"TransformerFactory({self.name!r})"


def _checked(start_from: Any) -> StartFrom:
    if start_from not in (None, "trained", "initial"):
        raise ValueError(f"start_from is 'trained' or 'initial', not {start_from!r}")
    return start_from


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
        with no_fork:
            kind = pkgutil.resolve_name(_BUILT_IN[name])
        return TransformerFactory(name, kind, kwargs)
    if (load := _plug_ins().get(name)) is None:
        hint = did_you_mean(str(name), transformer_choices())
        raise ValueError(f"there is no transformer {name!r}\n  hint: {hint}")
    return TransformerFactory(name, load(), kwargs)


def factory_like(transformer: Transformer) -> TransformerFactory:
    """For new ones of the same kind, with the same options. It can be copied and pickled."""
    options = {**transformer._given_options, "start_from": transformer._start_from}
    kind = type(transformer)
    return TransformerFactory(getattr(kind, "transformer_name", kind.__name__), kind, options)


def set_transformer_factory(factory: Callable[[], Transformer] | None) -> None:
    """Choose what `make_transformer` builds; None restores the default."""
    if not (factory is None or callable(factory)):
        raise TypeError(f"expected a factory from make_transformer_factory, not {factory!r}")
    settings.factory = factory


def make_transformer(*, start_from: StartFrom = None) -> Transformer:
    """A new transformer from the chosen factory; by default a `hetr` one.

    It refuses variables that `ng.jit` has trained, unless `start_from` is "trained", for a copy
    of their values, or "initial".
    """
    made = (settings.factory or make_transformer_factory(_DEFAULT))()
    if start_from is not None:
        made._start_from = _checked(start_from)
    return made
