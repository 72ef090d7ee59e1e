"""`doall` and `sequential` of writes that have happened already, since Python ran them at once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ngraph_ir.functional.steps import Steps, Write
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.walk import post_order


def made_together(steps: Steps, writes: Sequence[Write]) -> list[Op]:
    """Writes to make in their place, if one of a `doall` has seen another. Otherwise none."""
    firsts = {w.op.args[0]: w for w in sorted(writes, key=lambda w: -w.op._serial)}
    start = min(write.op._serial for write in writes)
    values = [write.op.args[1] for write in writes]
    copies: dict[Op, Op] = {}
    for op in post_order(values, lambda op: op.args if op._serial > start else ()):
        first = firsts.get(op.args[0]) if op in steps.values else None
        if first is not None and op._serial > first.op._serial:
            copies[op] = first.before
        elif not copies.keys().isdisjoint(op.args):
            args = [copies.get(arg, arg) for arg in op.args]
            copies[op] = args[0] if op in steps.values else rebuilt(op, args)
    if not copies:
        return []
    steps.write({tensor: first.before for tensor, first in firsts.items()})
    return [rebuilt(w.op, [w.op.args[0], copies.get(w.op.args[1], w.op.args[1])]) for w in writes]


def require_listed_as_made(steps: Steps, elements: Sequence[Op]) -> None:
    """Refuses a `sequential` that would move a read or a write past a write to its tensor."""
    for first, second in itertools.combinations(elements, 2):
        if second._serial > first._serial or not (first in steps.done or second in steps.done):
            continue
        (written, reads), (other_written, other_reads) = (_uses(steps, x) for x in (first, second))
        # What the first is computed from stays before it.
        read, other_read = ({op.args[0] for op in ops} for ops in (reads, other_reads - reads))
        if clash := (written & (other_read | other_written)) or read & other_written:
            raise too_late(next(iter(clash)), "a sequential lists it in another order")


def _uses(steps: Steps, element: Op) -> tuple[set[Op], set[Op]]:
    """The tensors that it has written, and the nodes of its reads."""
    writes = [write.op for write in steps.done.get(element, ())]
    ops = Op.ordered_ops([steps.graph_of(element), *(write.args[1] for write in writes)])
    reads = {op for op in ops if op in steps.values and op.args[0]._storage_kind}
    return {write.args[0] for write in writes}, reads


def too_late(tensor: Op, reason: str) -> GraphError:
    return GraphError.at_source(
        f"a write to this {tensor._primitive.label} has happened where Python made it, since the "
        f"code runs on tensors, but {reason}",
        [tensor],
        "make each write and each read where it is meant to happen, or run this under ng.jit",
    )
