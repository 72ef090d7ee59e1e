"""A digest of a placed graph, by which ranks tell whether they have built the same one."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Body
from ngraph_ir.op_graph.lengths import Span
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Symbolic
from ngraph_ir.transformers.hetr.steps import Schedule
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.placement import assigned

_PLAIN = str | int | float | np.dtype | np.generic


def fingerprint(graph: Graph, schedule: Schedule) -> str:
    """Names and source lines do not count, since generated ones may differ from rank to rank."""
    digest = hashlib.blake2b(digest_size=6)
    axis_numbers: dict[Hashable, int] = {}

    def described(value: Any) -> Any:
        if isinstance(value, Axis):
            return axis_numbers.setdefault(value._key, len(axis_numbers)), described(value._length)
        if isinstance(value, Symbolic):
            return "free", value.value
        if isinstance(value, Span):
            return described([value.start, value.stop, value.step])
        if isinstance(value, Axes | tuple | list):
            return [described(each) for each in value]
        if isinstance(value, np.ndarray):
            return hashlib.blake2b(value.tobytes()).digest()
        if isinstance(value, Body):
            return add(value.ops, value.results)
        return repr(value) if isinstance(value, _PLAIN) else None

    def add(ops: Sequence[Op], outputs: Sequence[Op]) -> list[int]:
        numbers = {op: number for number, op in enumerate(ops)}
        for op in ops:
            placement, primitive = assigned(op), op._primitive
            parts = [primitive.label, op.dtype, op.axes, *vars(primitive).values()]
            parts += [numbers[arg] for arg in op.args]
            parts += [placement.devices, [axis._key == placement.parallel for axis in op.axes]]
            digest.update(repr(described([*parts, op.metadata.get("reduce_func")])).encode())
        return [numbers[op] for op in outputs]

    outputs = add(graph.ops(), graph.outputs)
    sizes = described([transfer.nbytes for transfer in schedule.buckets])
    digest.update(repr((outputs, list(graph.updates), sizes)).encode())
    return digest.hexdigest()
