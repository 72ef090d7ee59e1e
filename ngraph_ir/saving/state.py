"""The state of a graph: its names in a file, and its way out of and into a transformer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import UINT64, Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.changes import changed_tensors
from ngraph_ir.transformers.signature import Signature

NOT_CALLED_HINT = "a layer has no variables until it has been called, so call it once first"


def signature_of(graph: Any) -> Signature:
    """Of results, of `ng.computation(...)`, or of a callable that was made from either."""
    if isinstance(graph, Signature):
        return graph
    if not callable(graph):
        return Signature(graph, ["all"])
    signature = getattr(getattr(graph, "computation", graph), "_signature", None)
    if not isinstance(signature, Signature):
        raise TypeError(
            f"expected ops or a computation, not {type(graph).__name__}\n  hint: for a layer, pass "
            "what it gives; for an ng.jit function, pass function.compile(*arguments)"
        )
    return signature


def snapshot(
    transformer: Transformer | None, tensors: Iterable[Op]
) -> tuple[dict[Op, Array], int | None]:
    """The tensors' values and the random key, all between the same two calls.

    A tensor whose lengths no call has decided yet has no value, and is left out.
    """
    tensors = list(tensors)
    if transformer is None:
        for tensor in tensors:
            if tensor in changed_tensors:
                raise GraphError(
                    f"a transformer has changed the {tensor._primitive.label} "
                    f"{tensor._describe()}, but its initial value would be saved\n"
                    "  hint: pass transformer=, such as computation.transformer"
                )
        return _first_values(tensors), None
    with transformer._uninterrupted():
        transformer._require_current(tensors)
        held = {t: transformer.get(t) for t in tensors if held_shape(transformer, t) is not None}
        key = transformer._seed
        if transformer._key is not None:
            key = int(transformer.get(transformer._key))
    return {**_first_values(t for t in tensors if t not in held), **held}, key


def held_shape(transformer: Transformer, tensor: Op) -> tuple[int, ...] | None:
    array = transformer._state.existing(tensor)
    return None if array is None else array.shape


def _first_values(tensors: Iterable[Op]) -> dict[Op, Array]:
    values = {}
    for tensor in tensors:
        assert isinstance(tensor._primitive, Storage)
        if None not in tensor.axes.lengths:
            with tensor._origin():
                values[tensor] = tensor._primitive.first_value(tensor.axes)
    return values


def install(transformer: Transformer, values: Mapping[Op, Array], key: int | None) -> None:
    """Overwrite state with values that fit it. Memory is found for all before any is changed."""
    with transformer._uninterrupted(list(values)):
        for tensor, value in values.items():
            axes = Axes(map(Axis, value.shape, tensor.axes.names))
            transformer._state.array(tensor, Op(Storage("temporary", axes, tensor.dtype)))
        for tensor, value in values.items():
            transformer.set(tensor, value)
        if key is not None and transformer._key is None:
            transformer._seed = key
        elif key is not None:
            transformer.set(transformer._random_key(), np.array(key, UINT64))


def stored_key(stored: Any) -> int | None:
    if stored is not None and not (type(stored) is int and 0 <= stored < 2**64):
        raise ValueError(f"{stored!r:.40} is not a random key")
    return stored
