"""Computes, at once, graphs that were built on tensors."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from ngraph_ir.functional.counted_results import CountedResults
from ngraph_ir.functional.devices import Device
from ngraph_ir.functional.free_lengths import traced_lengths
from ngraph_ir.functional.program_cache import carrier, current_cache
from ngraph_ir.functional.steps import Steps, active_steps, steps_paused, with_replaced
from ngraph_ir.functional.tensors import Tensor, holding, on_device
from ngraph_ir.functional.value_types import with_lengths
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.copying import carry_along
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.random import RandomBits, RandomStream
from ngraph_ir.op_graph.ops.state import Assign, DoAll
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
    """`tree` with tensors for its ops. Those from `first_serial` on were built for this call.

    Any order of reads and writes has been settled, as in `Flattened.roots`. The writes happen.
    """
    leaves, structure = trees.flatten(tree)
    steps = active_steps.get() or Steps()
    with steps_paused():
        values = iter(_values([x for x in leaves if isinstance(x, Op)], first_serial, steps))
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, Op):
            leaves[position] = value = next(values)
            if value is not None and leaf._asked_name and leaf._serial > first_serial:
                value.name = leaf._asked_name
    return structure.unflatten(leaves)


def _values(roots: list[Op], first_serial: int, steps: Steps) -> list[Tensor | None]:
    """State is passed in and out as data, so that the program holds none and can be cached."""
    groups = [root for root in roots if _is_group_of_writes(root)]
    finals = {
        write.args[0]: write._primitive.written(write.args[0].axes, write.args[1])
        for group in groups
        for write in group.args
        if isinstance(write._primitive, Assign)
    }
    wanted = [*(Op(DoAll()) if root in groups else root for root in roots), *finals.values()]
    ops = post_order(wanted, lambda op: () if op in steps.values else op._inputs)
    known = {op: steps.values[op] for op in ops if op in steps.values}
    tensors = [op for op in ops if isinstance(op, Tensor)]
    device = steps.device_of([*tensors, *known.values()])
    given = {op: steps.read(op, device) for op in ops if op._storage_kind}
    is_recorded = steps.records_all or any(map(steps.is_recorded, [*tensors, *given]))
    for op in ops:
        is_kept = op._serial < first_serial or is_recorded
        if is_kept and not isinstance(op, Tensor) and _is_draw(op):
            given[op] = on_device(_draw(op, device), device)
    values = _run(with_replaced(wanted, known | given) if known or given else wanted, device)
    results = {op: value for op, value in zip(wanted, values, strict=True) if value is not None}
    if is_recorded:
        steps.record(results, ops, given)
    steps.write({tensor: results[final] for tensor, final in finals.items()})
    return [results.get(op) for op in wanted[: len(roots)]]


def _is_group_of_writes(op: Op) -> bool:
    is_group = not isinstance(op, Tensor) and isinstance(op._primitive, DoAll)
    return is_group and any(isinstance(each._primitive, Assign) for each in op.args)


def _is_draw(op: Op) -> bool:
    return isinstance(op._primitive, RandomBits | RandomStream)


def _draw(bits: Op, device: Device) -> Tensor:
    if bits not in _draws:
        (drawn,) = _run([bits], device)
        assert drawn is not None
        return _draws.setdefault(bits, drawn)
    return _draws[bits]


def _run(results: Sequence[Op], device: Device) -> list[Tensor | None]:
    counted = CountedResults(results)
    launch, constants, lengths = current_cache().launcher([*results, *counted.sizes], (), device)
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
