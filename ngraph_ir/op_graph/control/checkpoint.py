"""A function whose derivative computes its inner values again, so that they need not be kept."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from ngraph_ir.op_graph.constructor import Tags
from ngraph_ir.op_graph.control.backward import pullback
from ngraph_ir.op_graph.control.body import Body, Region, outputs
from ngraph_ir.op_graph.control.carries import Tree, named, tagging
from ngraph_ir.op_graph.control.ragged import RaggedResults
from ngraph_ir.op_graph.control.scope import Scope
from ngraph_ir.op_graph.counts import Under
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import Scatter
from ngraph_ir.op_graph.ops.leaves import scalar_value
from ngraph_ir.op_graph.ops.slicing import Update
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class Checkpoint(Region):
    """Runs the body once. One that `recomputes` shares no work with the ops around it."""

    body: Body
    recomputes: bool

    saved_as = SavedForm("checkpoint", body=Body, recomputes=bool)

    def run(self, op: Op, values: Sequence[Array]) -> list[Array]:
        return self.body.evaluate(values)

    def pull_back(self, op: Op, args: Sequence[Op], dys: dict[int, Op]) -> list[Op | None]:
        parameters, gradients = pullback(self.body, dys)
        inside = Under(parameters)

        def is_sparse(dx: Op) -> bool:
            if not _is_sparse(dx):
                return False
            # The op is rebuilt outside, where the body's own counts have no value.
            return not (any(map(inside.holds, dx._counts)) or any(map(inside.sizes, dx.args)))

        parts = [() if dx is None else dx.args[1:] if is_sparse(dx) else (dx,) for dx in gradients]
        body = Body(parameters, tuple(op for each in parts for op in each))
        region = Op(Checkpoint(body, recomputes=True), *args, *dys.values())
        made = iter(outputs(region, range(len(body.results))))

        def assembled(dx: Op, given: Sequence[Op]) -> Op:
            return rebuilt(dx, [dx.args[0], *given]) if is_sparse(dx) else given[0]

        return [
            None if dx is None else assembled(dx, [next(made) for _ in each])
            for dx, each in zip(gradients, parts, strict=True)
        ]


def _is_sparse(gradient: Op) -> bool:
    """Whether it is that of one slice or look-up. Only its part then leaves the body."""
    is_change = isinstance(gradient._primitive, Update | Scatter)
    return is_change and scalar_value(gradient.args[0]) == 0


def checkpoint(function: Callable[..., Any], *args: Any, **tags: Unpack[Tags]) -> Any:
    """`function`, except that derivatives compute its inner values again instead of keeping them.

    Its random draws are repeated, and its writes and prints are not. With `args`, it is called
    at once.
    """
    if not callable(function):
        raise TypeError(f"ng.checkpoint takes a function that builds ops, not {function!r}")

    @functools.wraps(function, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        return _call(function, args, kwargs, tags)

    return checkpointed(*args) if args else checkpointed


@intercepted
def _call(function: Callable[..., Any], args: Any, kwargs: Any, tags: Tags) -> Any:
    origin, scope = tagging(checkpoint, tags), Scope()
    tree = Tree(function(*args, **kwargs), "result")
    with origin:
        roots = [leaf for leaf in tree.leaves if isinstance(leaf, Op)]
        closed = scope.close([], roots)
        arguments = scope.captured | scope.threaded
        values = (*closed.values, *scope.threads_after(closed), *closed.printed)
        ragged = RaggedResults([values], Under(arguments))
        body = Body(tuple(arguments), (*values, *ragged.sizes(0)))
        region = Op(Checkpoint(body, recomputes=False), *arguments.values())
        results = scope.with_effects(roots, ragged.outputs(region))
    made = iter(named(results, tags))
    return tree.holding([next(made) if isinstance(leaf, Op) else leaf for leaf in tree.leaves])
