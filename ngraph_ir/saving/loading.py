"""`ng.load`, and the graph that it gives."""

from __future__ import annotations

import os
from typing import Any

from cachetools import LRUCache

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage, fits
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.saving.codecs import OPS, expect
from ngraph_ir.saving.container import OpenFile
from ngraph_ir.saving.errors import decoding
from ngraph_ir.saving.keys import by_name, named_state
from ngraph_ir.saving.paths import expanded
from ngraph_ir.saving.reader import GraphReader
from ngraph_ir.saving.results import ops_in, with_values
from ngraph_ir.saving.soundness import require_results
from ngraph_ir.saving.state import install, stored_key
from ngraph_ir.saving.values import VALUE
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.feeding import local_names
from ngraph_ir.transformers.registry import make_transformer
from ngraph_ir.transformers.signature import Signature

# How many choices of named inputs a loaded graph keeps a computation for.
_MAX_COMPUTATIONS = 8


class LoadedGraph:
    """New ops, equal to the saved ones, and a transformer that holds their saved state.

    `results` has the structure that was saved. `inputs` (placeholders and other parameters),
    `variables` (trainable) and `state` (all, the variables included) are dicts of ops by name.
    """

    def __init__(
        self, results: Any, signature: Signature, ops: list[Op], transformer: Transformer
    ) -> None:
        self.transformer = transformer
        self.results = results
        self.parameters = signature.parameters
        placeholders = [op for op in ops if op.is_placeholder]
        self.inputs = by_name(dict.fromkeys([*self.parameters, *placeholders]))
        self.state = named_state(ops)
        self.variables = {name: op for name, op in self.state.items() if op.is_trainable}
        self._signature = signature
        self._named = {**local_names(ops), **self.state, **self.inputs}
        self._computations: LRUCache[frozenset[Op] | None, Computation] = LRUCache(
            _MAX_COMPUTATIONS
        )

    def tensor(self, name: str) -> Op:
        """Any op that was given a name."""
        return _find(self._named, name, "op")

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        """Compute all the results, from one value for each parameter or from inputs by name."""
        if values and named:
            raise GraphError("give the values by position or by name, not both")
        fed = {_find(self.inputs, name, "input"): value for name, value in named.items()}
        results = self._signature.results
        choice = None if values else frozenset(fed)
        if (computation := self._computations.get(choice)) is None:
            made = self.transformer.computation(results, *(self.parameters if values else fed))
            computation = self._computations.setdefault(choice, made)
        got = computation(*values) if values else computation(feed_dict=dict(fed.items()))
        return with_values(self.results, dict(zip(results, got, strict=True)))

    def __repr__(self) -> str:
        return f"<LoadedGraph of {list(self.inputs)} with {len(self.variables)} variables>"


def _find(ops: dict[str, Op], name: str, what: str) -> Op:
    if name not in ops:
        raise GraphError(f"there is no {what} {name!r}\n  hint: {did_you_mean(str(name), ops)}")
    return ops[name]


def load(path: str | os.PathLike[str], transformer: Transformer | None = None) -> LoadedGraph:
    """Read what `ng.save` wrote. The state goes to `transformer`, by default a new one."""
    file = OpenFile(expanded(path))
    reader = GraphReader(file)
    with decoding(file.path, "the graph"):
        results = VALUE.read(reader, file.graph["results"])
        signature = Signature(ops_in(results), OPS.read(reader, file.graph["parameters"]))
        require_results(signature.results)
        values = {reader.op(op): file.tensor(expect(key, str)) for op, key in file.graph["state"]}
        values = {op: value for op, value in values.items() if _needs_setting(op, value)}
        random_key = stored_key(file.graph["random_key"])
    if transformer is None:
        transformer = make_transformer()
    install(transformer, values, random_key)
    # The ops of loop bodies have no value outside them, so they cannot be looked up.
    outer = set(post_order([*signature.results, *signature.parameters], Op._predecessors))
    return LoadedGraph(results, signature, [op for op in reader.ops if op in outer], transformer)


def _needs_setting(tensor: Op, value: Array) -> bool:
    """False if the transformer starts from this very array anyway."""
    if not (tensor._is_state and tensor.dtype == value.dtype and fits(value.shape, tensor.axes)):
        raise ValueError(f"{value.dtype}{list(value.shape)} is not a value for {tensor!r}")
    assert isinstance(tensor._primitive, Storage)
    initial = tensor._primitive.initial
    return initial is None or initial._array is not value or None in tensor.axes.lengths
