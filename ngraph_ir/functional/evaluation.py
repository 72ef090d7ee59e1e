"""Computes, at once, graphs that were built on tensors."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from ngraph_ir.functional.counted_results import CountedResults
from ngraph_ir.functional.devices import common_device
from ngraph_ir.functional.free_lengths import traced_lengths
from ngraph_ir.functional.program_cache import carrier, current_cache
from ngraph_ir.functional.state import shared_transformer
from ngraph_ir.functional.tensors import Tensor, holding
from ngraph_ir.functional.value_types import with_lengths
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.copying import carry_along
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.random import RandomBits, RandomStream
from ngraph_ir.op_graph.rebuild import substitute
from ngraph_ir.op_graph.walk import post_order

# Ops that depend on a placeholder or on state. Walks stop at them, so a long graph is walked once.
_open_ops: weakref.WeakSet[Op] = weakref.WeakSet()
# What each random op that has met a tensor drew. It is one draw, however often it is used.
_draws: weakref.WeakKeyDictionary[Op, Tensor] = weakref.WeakKeyDictionary()
carry_along(__name__, "_draws")


def is_computable(results: Sequence[Op]) -> bool:
    """Whether `results` depend on a tensor, and on nothing that a transformer must supply."""
    ops = post_order(results, lambda op: () if op in _open_ops else op._predecessors())
    for op in ops:
        if isinstance(op, Tensor):
            continue
        if op._storage_kind or any(earlier in _open_ops for earlier in op._predecessors()):
            _open_ops.add(op)
    return _open_ops.isdisjoint(results) and any(isinstance(op, Tensor) for op in ops)


def computed(tree: Any, first_serial: int) -> Any:
    """`tree` with tensors for its ops. Those from `first_serial` on were built for this call."""
    leaves, structure = trees.flatten(tree)
    roots = [leaf for leaf in leaves if isinstance(leaf, Op)]
    older = [
        op
        for op in Op.ordered_ops(roots)
        if op._serial < first_serial and not isinstance(op, Tensor)
    ]
    if draws := {
        op: _draw(op) for op in older if isinstance(op._primitive, RandomBits | RandomStream)
    }:
        roots = substitute(roots, draws)
    values = iter(_run(roots))
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, Op):
            leaves[position] = value = next(values)
            if value is not None and leaf._asked_name and leaf._serial > first_serial:
                value.name = leaf._asked_name
    return structure.unflatten(leaves)


def _draw(bits: Op) -> Tensor:
    if bits not in _draws:
        (drawn,) = _run([bits])
        assert drawn is not None
        return _draws.setdefault(bits, drawn)
    return _draws[bits]


def _run(results: Sequence[Op]) -> list[Tensor | None]:
    counted = CountedResults(results)
    roots = [*results, *counted.sizes]
    ops = Op.ordered_ops(results)
    device = common_device(op._type.device for op in ops if isinstance(op, Tensor))
    if any(op._storage_kind for op in ops if not isinstance(op, Tensor)):
        # The cache would keep the variables alive, so such a program serves one call.
        buffers = device.launcher(shared_transformer(device).computation(roots))()
    else:
        launch, constants, lengths = current_cache().launcher(roots, (), device)
        buffers = launch(*constants, *map(carrier, lengths))
    all_axes = [op.axes for op in results]
    if counted:
        traced: list[Any] = [traced_lengths(axes) for axes in all_axes]
        found = map(iter, counted.completed(traced, buffers, device))
        all_axes = [
            Axes([with_lengths(axis, own) for axis in axes])
            for axes, own in zip(all_axes, found, strict=True)
        ]
    return [
        None if buffer is None else holding(buffer, axes, op.dtype, device)
        for op, axes, buffer in zip(results, all_axes, buffers, strict=False)
    ]
