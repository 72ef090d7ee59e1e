"""While a function is traced, ops build a graph, and writes that it does not return still count."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Self

from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.control.scope import enclosed_writes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Print, PrintEach
from ngraph_ir.op_graph.ops.state import Assign, DoAll, Sequential
from ngraph_ir.op_graph.origin import active_origin
from ngraph_ir.op_graph.walk import post_order


class Trace:
    """Inside `with Trace() as trace:` nothing is computed."""

    def __init__(self) -> None:
        self._statements: list[Op] = []
        self._is_inside_call = False

    def __enter__(self) -> Self:
        self._token = active_trace.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        active_trace.reset(self._token)

    def call(self, build: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls a public op. What it builds on the way, such as a body, is no statement."""
        if self._is_inside_call:
            return build(*args, **kwargs)
        self._is_inside_call = True
        try:
            built = build(*args, **kwargs)
        finally:
            self._is_inside_call = False
        self._statements += ops_in(built)
        return built

    def effects(self, results: Sequence[Op]) -> list[Op]:
        """No op, or one that runs the writes and prints that `results` do not depend on.

        They happen where Python met them: after the reads made before, and before those made after.
        """
        dropped = self._dropped(results)
        if not dropped:
            return []
        unplaced = [op for op in Op.ordered_ops([*dropped, *results]) if op.args]
        steps = []
        for statement in dropped:
            own = set(Op.ordered_ops(statement))
            written = {op.args[0] for op in own if isinstance(op._primitive, Assign)}
            unplaced = [op for op in unplaced if op not in own]
            earlier = [
                op
                for op in unplaced
                if op._serial < statement._serial
                and (isinstance(op._primitive, Sequential) or not written.isdisjoint(op.args))
            ]
            steps += [Op(DoAll(), *earlier), statement]
        return [Op(Sequential(has_value=False), *steps, Op(DoAll(), *results))]

    def _dropped(self, results: Sequence[Op]) -> list[Op]:
        seen = set(Op.ordered_ops(results))

        def is_new(op: Op) -> bool:
            return op not in seen and op not in enclosed_writes

        dropped = []
        for statement in filter(is_new, reversed(self._statements)):
            new = post_order([statement], lambda op: filter(is_new, op.args))
            seen.update(new)
            if any(isinstance(op._primitive, Assign | Print | PrintEach) for op in new):
                dropped.append(statement)
        return dropped[::-1]


active_trace: ContextVar[Trace | None] = ContextVar("ngraph_ir.trace", default=None)


def is_building_graph() -> bool:
    return active_trace.get() is not None or active_origin.get() is not None


def ops_in(tree: Any) -> list[Op]:
    if isinstance(tree, Op):
        return [tree]
    return [leaf for leaf in trees.flatten(tree)[0] if isinstance(leaf, Op)]
