"""Makes an imported model exportable, with the translations that its plain calls would run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ngraph_ir.importers.calling import Calls
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.native_export.models import Exportable, Shape, Traced, UnexportableError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Assumptions
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.signature import Signature


class _Uncompiled:
    """Takes a transformer's place, so that a translation stops at its graph."""

    def computation(self, results: Any, *parameters: Op) -> Signature:
        self.signature = Signature(results, parameters)
        return self.signature


class ImportedModel(Exportable):
    """Dimensions of one name are one length."""

    def __init__(self, model: OpenedModel, transformer: Transformer | None) -> None:
        model.require_supported()
        net, placeholders = model._net, model._placeholders
        needed = model._leaves(placeholders)
        self._model, self.transformer = model, transformer or model.transformer
        self._fed = {name: placeholders[name] for name in placeholders if name in needed}
        self.inputs, self.outputs = list(map(net.label, self._fed)), list(model._outputs)
        for name in (*self._fed, *model._outputs.values()):
            if name in net.narrow:
                raise UnexportableError(f"{net.label(name)!r} has the type {net.narrow[name]}")
        self._declared = [
            [
                f"{net.label(name)}.shape[{at}]" if length is None else length
                for at, length in enumerate(placeholders.dimensions(name, len(x.axes)))
            ]
            for name, x in self._fed.items()
        ]
        self._dimensions = [length for shape in self._declared for length in shape]
        self.lengths = list(dict.fromkeys(n for n in self._dimensions if isinstance(n, str)))

    def shapes(self, lengths: Sequence[int]) -> list[Shape]:
        values = dict(zip(self.lengths, lengths, strict=True))
        return [tuple([values[n] if isinstance(n, str) else n for n in s]) for s in self._declared]

    def length_at(self, dimension: int) -> int | None:
        name = self._dimensions[dimension]
        return self.lengths.index(name) if isinstance(name, str) else None

    def traced(self, shapes: Sequence[Shape]) -> Traced:
        model, uncompiled = self._model, _Uncompiled()
        arrays = {
            name: np.broadcast_to(np.ones((), x.dtype), shape)
            for (name, x), shape in zip(self._fed.items(), shapes, strict=True)
        }
        calls = Calls(model._net, model._weights, model._placeholders, [*model._outputs.values()])
        translated = calls._translate(arrays, {}, cast(Transformer, uncompiled))
        if read := [model._net.label(name) for name in arrays if name not in translated.names]:
            raise UnexportableError(
                f"the values of the input {read[0]!r} decide a shape or a setting",
                "pin it with constants=",
            )
        if translated.guessed:
            node = next(iter(translated.guessed)).node
            raise UnexportableError(f"the data decides the rank of a tensor at node {node!r}")
        results = zip(model._outputs.items(), uncompiled.signature.tree, strict=True)
        for (label, name), result in results:
            if name in translated.presenters or not isinstance(result, Op):
                raise UnexportableError(f"the output {label!r} is not a tensor")
        if not translated.pattern.exact_because:
            deciders = translated.pattern.shapes.deciders
            return Traced(uncompiled.signature, translated.assumptions, deciders)
        exact, given = Assumptions(), [length for shape in shapes for length in shape]
        free = list(map(self._dimensions.index, self.lengths))
        for name, at in zip(self.lengths, free, strict=True):
            int(exact.symbol(name, given[at]))
        return Traced(uncompiled.signature, exact, free)
