"""`ng.save`."""

from __future__ import annotations

import dataclasses
import os
from operator import attrgetter
from typing import Any

import numpy as np

from ngraph_ir.functional.compiled import fixed_numbers, plain_numbers
from ngraph_ir.op_graph.control.body import bodies_of
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Constant, InitialValue, Storage, fits
from ngraph_ir.op_graph.places import place_of
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.saving.codecs import OPS, UnstorableError
from ngraph_ir.saving.container import write_file
from ngraph_ir.saving.keys import named_state, numbered_paths
from ngraph_ir.saving.loading import LoadedGraph
from ngraph_ir.saving.paths import expanded
from ngraph_ir.saving.records import record_type
from ngraph_ir.saving.results import as_tree, leaves_of, ops_in
from ngraph_ir.saving.state import NOT_CALLED_HINT, signature_of, snapshot
from ngraph_ir.saving.values import VALUE, UnstorableValueError
from ngraph_ir.saving.writer import GraphWriter
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.signature import Signature


def save(
    path: str | os.PathLike[str],
    graph: Any,
    transformer: Transformer | None = None,
    *,
    initial_values: bool = True,
) -> None:
    """Write a graph, with the state that `transformer` holds for it, to one safetensors file.

    `graph` is an op, a tree of ops and plain values, `ng.computation(...)`, a compiled computation
    or a loaded graph; the last two bring their own transformer. With `initial_values=False`, the
    current values of the state take the place of its initial ones, and the file is smaller.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"ng.save takes the path first, then the graph; got {type(path).__name__}")
    path = expanded(path)
    tree, signature, transformer = understood(graph, transformer)
    ops = _in_order_of_making([*signature.results, *signature.parameters])
    state = named_state(ops)
    values, random_key = snapshot(transformer, state.values())

    writer = GraphWriter()
    keys = {
        t: writer.tensor(values[t], f"state/{name}") for name, t in state.items() if t in values
    }
    tensors = [op for op in ops if op._storage_kind]
    primitives = {op: _as_stored(op, values.get(op), initial_values) for op in tensors}
    # A file cannot repeat what Python has worked out from a jit function's numbers.
    numbers, fed = fixed_numbers(graph), plain_numbers(graph)
    primitives |= {op: Constant(numbers[op], op.axes) for op in numbers.keys() - fed}
    parameters = [*(op for op in signature.parameters if op not in numbers), *fed]
    writer.add_ops(ops, primitives)
    try:
        results = VALUE.write(writer, tree)
    except UnstorableValueError as error:
        raise GraphError(
            f"cannot save results{error.path}: {error}\n  hint: convert it to numbers, strings, "
            "arrays, or lists, dicts and dataclasses of them; for a layer, pass what it gives"
        ) from None
    except UnstorableError as error:
        raise GraphError(f"cannot save the structure of the results: {error}") from None
    if not (ops or leaves_of(tree, np.ndarray)):
        raise GraphError(f"there is no op or tensor to save\n  hint: {NOT_CALLED_HINT}")
    document = {
        **writer.lists,
        "results": results,
        "parameters": OPS.write(writer, tuple(parameters)),
        "state": [[writer.op(tensor), key] for tensor, key in keys.items()],
        "places": _places(writer, list(state.values())),
        "random_key": random_key,
    }
    write_file(path, document, writer.tensors)


def understood(
    graph: Any, transformer: Transformer | None
) -> tuple[Any, Signature, Transformer | None]:
    """The tree of results, the signature and the transformer of anything that `save` takes."""
    if isinstance(graph, Signature) or (callable(graph) and not record_type(type(graph))):
        signature = signature_of(graph)
        tree = graph.results if isinstance(graph, LoadedGraph) else signature.tree
        if transformer is None:
            transformer = getattr(graph, "transformer", None)
    else:
        tree = as_tree(graph)
        signature = Signature(ops_in(tree), ["all"])
    return tree, signature, transformer


def _places(writer: GraphWriter, state: list[Op]) -> list[Any]:
    places = [place_of(tensor) for tensor in state]
    entries = zip(state, places, numbered_paths(places), strict=True)
    return [[writer.op(op), place.name, path, list(place.routes)] for op, place, path in entries]


def _in_order_of_making(roots: list[Op]) -> list[Op]:
    """Loaded ops are made in this order too, so repeated names of ops keep their numbers."""
    ops = post_order(roots, _needs)
    return post_order(sorted(ops, key=attrgetter("_serial")), _needs)


def _needs(op: Op) -> list[Op]:
    inner = [each for body in bodies_of(op) for each in (*body.parameters, *body.results)]
    return [*op._predecessors(), *inner]


def _as_stored(tensor: Op, value: Array | None, keeps_initial: bool) -> Primitive:
    """The tensor's primitive, with an initial value that is an array and is not stored twice."""
    storage = tensor._primitive
    assert isinstance(storage, Storage)
    with tensor._origin():
        if value is not None and not fits(value.shape, tensor.axes):
            raise IncompatibleAxesError.at_source(
                f"cannot save: the transformer holds this tensor with the shape {value.shape}",
                [tensor],
                "give its axes the lengths that they had when it was first used",
            )
        if storage.initial is not None and storage.initial._function is not None:
            if None in tensor.axes.lengths:
                raise GraphError.at_source(
                    "cannot save an initial value that is a function of lengths that are not set",
                    [tensor],
                    "set the lengths, or call the computation once before saving",
                )
            storage.first_value(tensor.axes)
    if value is None or (keeps_initial and not _starts_as(storage, value)):
        return storage
    return dataclasses.replace(storage, initial=InitialValue.holding(value))


def _starts_as(storage: Storage, value: Array) -> bool:
    if storage.initial is None:
        return False
    bits = f"u{value.itemsize}"
    return np.array_equal(storage.initial._array.view(bits), value.view(bits))
