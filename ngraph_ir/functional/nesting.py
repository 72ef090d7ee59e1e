"""A `jit` function that another one calls, which must give what it would give alone."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ngraph_ir.functional.lost_writes import lost_write
from ngraph_ir.functional.tracing import FunctionTrace, inlined, ops_in, snapshot
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.control.effects import from_gradients
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op, serials
from ngraph_ir.op_graph.ops.state import Assign, assign
from ngraph_ir.op_graph.primitive import IDENTITY
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.base import Transformer

# The values that functions have returned of the arguments that they wrote.
_written_results: weakref.WeakSet[Op] = weakref.WeakSet()


def nested(
    trace: FunctionTrace,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    transformer: Transformer | None,
) -> Any:
    """The caller's arguments get their values back afterwards. `transformer` is the callee's."""
    before = {op: snapshot(op) for op in ops_in((args, kwargs)) if op.is_placeholder}
    first_serial = next(serials)

    def writable(leaf: Any) -> Any:
        """The result of an earlier step goes back into its argument, to take another."""
        argument = leaf.args[0] if isinstance(leaf, Op) and leaf in _written_results else None
        if argument is None or argument in before:
            return leaf
        before[argument] = snapshot(argument)
        assign(argument, leaf)
        return argument

    leaves, structure = trees.flatten((args, kwargs))
    call: Any = structure.unflatten(map(writable, leaves))
    called = next(serials)
    built = inlined(function, *call)
    if not (before or transformer):
        return built
    roots = [*trace.statements.made(since=first_serial), *ops_in(built)]
    ops = post_order(roots, lambda op: op._inputs if op._serial > first_serial else ())
    if transformer is not None:
        _require_same_state(ops, transformer, trace.transformer)
    writes = [
        op
        for op in ops
        if isinstance(op._primitive, Assign) and op._serial > first_serial and op.args[0] in before
    ]
    returned = {arg for op in ops_in(built) for arg in op.args[:1]}
    trained = from_gradients([write for write in writes if write._serial > called])
    for write in writes:
        if write in trained and write.args[0] not in returned:
            raise lost_write(write, is_step=True)
    written = dict.fromkeys(write.args[0] for write in writes)
    _written_results.update(
        op for op in ops_in(built) if op._primitive is IDENTITY and op.args[0] in written
    )
    for argument in written:
        assign(argument, before[argument])
    return built


def _require_same_state(ops: list[Op], own: Transformer, outer: Transformer | None) -> None:
    """An `outer` of None stands for the state that functions share."""
    if own._state.is_shared if outer is None else own._state is outer._state:
        return
    for op in ops:
        if op._is_state and own._state.existing(op) is not None:
            raise GraphError.at_source(
                f"this jit function keeps its {op._primitive.label} on a transformer of its own, "
                "but inside another function it would use that one's value",
                [op],
                "give both functions one transformer; for frozen weights, use copy.deepcopy(layer)",
            )
