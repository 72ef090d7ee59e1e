"""`ng.export_onnx`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

import ngraph_ir.onnx_export.rules  # noqa: F401
from ngraph_ir.collector import collector_paused
from ngraph_ir.functional.compiled import fixed_numbers
from ngraph_ir.onnx_export.free_axes import FreeAxis, on_free_axes
from ngraph_ir.onnx_export.fusing import fuse
from ngraph_ir.onnx_export.interface import named_results, require_results
from ngraph_ir.onnx_export.layouts import placed
from ngraph_ir.onnx_export.lowering import Lowering
from ngraph_ir.onnx_export.nodes import Scope, Tensor
from ngraph_ir.onnx_export.refusals import require_onnx_forms
from ngraph_ir.onnx_export.shaping import Shaper
from ngraph_ir.onnx_export.shortcuts import find_shortcuts
from ngraph_ir.onnx_export.tied import store_once
from ngraph_ir.op_graph.axes import DerivedAxis
from ngraph_ir.op_graph.dtypes import FLOAT32, INT64, UINT64, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Constant, Storage, persistent_tensor
from ngraph_ir.op_graph.rebuild import rebuilt_as
from ngraph_ir.saving.keys import by_name, named_state
from ngraph_ir.saving.paths import expanded, refuse_other_formats
from ngraph_ir.saving.state import snapshot
from ngraph_ir.saving.storing import understood
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.passes.fed_state import with_fed_state
from ngraph_ir.transformers.passes.graph import Graph, Initial
from ngraph_ir.transformers.passes.purify import purify
from ngraph_ir.transformers.stages.uncounting import without_costly_counts


def export_onnx(
    path: str | os.PathLike[str], graph: Any, transformer: Transformer | None = None
) -> None:
    """Write a graph as an ONNX model, with the values that `transformer` holds as its weights.

    `graph` is what `ng.save` takes. Lengths that are not set become named dimensions. One error
    lists all that ONNX has no form for, such as writes to state.
    """
    # These need the package onnx, without which `from ngraph_ir import *` must still work.
    from ngraph_ir.onnx_export.files import write_model
    from ngraph_ir.onnx_export.protos import Model

    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(
            f"ng.export_onnx takes the path first, then the graph; got {type(path).__name__}"
        )
    path = expanded(path)
    refuse_other_formats(path, ".onnx")
    tree, signature, transformer = understood(graph, transformer)
    require_onnx_forms([*signature.results, *signature.parameters])
    results = named_results(tree)
    require_results(results)
    unvalued = [op for op in signature.results if not op._primitive.has_value]
    with collector_paused():
        roots = [*(op for _, op in results), *unvalued]
        numbers = list(fixed_numbers(graph).values())
        pure, key = _pure_graph(roots, signature.parameters, numbers, transformer)
        names = list(by_name(signature.parameters[: len(pure.arguments)]))
        main = _lowered(pure, key, names, len(results))
        model = Model(main, [name for name, _ in results])
    write_model(path, model)


def _pure_graph(
    results: Sequence[Op],
    parameters: Sequence[Op],
    numbers: Sequence[Array],
    transformer: Transformer | None,
) -> tuple[Graph, Op | None]:
    """A graph in which state is constant, and the op of its random key if it draws.

    The last parameters become the constants `numbers`.
    """
    key = persistent_tensor((), UINT64)
    pure = with_fed_state(purify(results, parameters, lambda: key), parameters)
    graph = without_costly_counts(dataclasses.replace(pure.graph, updates={}), False)
    inputs, fed = dict(zip(pure.tensors, graph.state, strict=True)), set(parameters)
    state = {
        name: x
        for name, x in named_state(Op.ordered_ops(results)).items()
        if x in inputs and x not in fed
    }
    values, _ = snapshot(transformer, state.values())
    count = len(parameters) - len(numbers)
    known = {
        op: rebuilt_as(op, Constant(number, op.axes), ())
        for op, number in zip(graph.arguments[count:], numbers, strict=True)
    }
    for name, tensor in state.items():
        op, storage = inputs[tensor], tensor._primitive
        assert isinstance(storage, Storage)
        primitive = (
            Constant(values[tensor], op.axes) if tensor in values else Initial(storage, op.axes)
        )
        known[op] = rebuilt_as(op, primitive, ())
        known[op]._asked_name = name
    graph = on_free_axes(dataclasses.replace(graph, arguments=graph.arguments[:count]), known)
    return graph, dict(zip(pure.tensors, graph.state, strict=True)).get(key)


def _lowered(graph: Graph, key: Op | None, names: Sequence[str], count: int) -> Scope:
    """The graph's results after the first `count` are those of its assertions."""
    lowering = Lowering(find_shortcuts(graph.ops()))
    b = lowering.b
    for name, op in zip(names, graph.arguments, strict=True):
        x = b.input(op.dtype, op.axes._lengths, name)
        lowering[op] = placed(x, op.axes, op.axes)
        for at, axis in enumerate(op.axes):
            if (
                isinstance(axis, DerivedAxis)
                and axis._sources
                and isinstance(free := axis._sources[0], FreeAxis)
                and free._length == axis._length
            ):
                lowering.read_length(free, x, at)
    if key is not None:
        lowering[key] = placed(_fresh_key(b), (), key.axes)
    outputs = []
    for op in graph.results:
        with op._origin():
            outputs.append(lowering.laid_out(op, op.axes))
    for verdict in outputs[count:]:
        # A runtime may drop what no output needs, so the first one's shape depends on this zero.
        first = outputs[0]
        shape = b.map("Add", b.node("Shape", [first], [len(first.shape)], INT64), verdict)
        outputs[0] = b.node("Reshape", [first, shape], first.shape, allowzero=1)
    b.root.outputs = outputs[:count]
    fuse(b)
    store_once(b.root)
    return b.root


def _fresh_key(b: Shaper) -> Tensor:
    """The runtime draws the generator's key for each run, 16 bits at a time."""
    (draws,) = b.multiple("RandomUniform", [], [(FLOAT32, (4,))], shape=[4], high=65536.0)
    places = b.constant(np.uint64(1) << np.arange(0, 64, 16, dtype=UINT64))
    parts = b.map("Mul", b.cast(b.cast(draws, INT64), UINT64), places)
    key = b.gather(parts, 0, b.scalar(0))
    for at in range(1, 4):
        key = b.map("Add", key, b.gather(parts, 0, b.scalar(at)))
    return key
