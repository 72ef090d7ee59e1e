"""Refuses the writes of a `jit` function that would not outlast the call, or the trace."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ngraph_ir.functional.flattening import Flattened
from ngraph_ir.op_graph.control.effects import from_gradients
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Reread
from ngraph_ir.op_graph.ops.state import Sequential
from ngraph_ir.op_graph.primitive import Identity
from ngraph_ir.op_graph.walk import post_order


def require_arguments_kept(arguments: Sequence[Op], graph: Flattened) -> None:
    """The caller's tensors never change. So a trained one must be returned, and any other read."""
    given = set(arguments)
    writes = [write for write in graph.writes if write.args[0] in given]
    if not writes:
        return
    lasting = [write for write in graph.writes if write.args[0]._is_state]
    used = set(post_order([*graph.values, *graph.prints, *lasting], _inputs))
    returned = {each for value in graph.values for each in _passed_on(value)}
    trained = from_gradients(writes)
    for write in writes:
        argument = write.args[0]
        is_put_back = _passed_on(write.args[-1])[-1] is argument
        if not (is_put_back or graph.finals[argument] in (returned if write in trained else used)):
            raise lost_write(write, write in trained)


def lost_write(write: Op, is_step: bool) -> GraphError:
    name, what = write.args[0]._asked_name, "training step on" if is_step else "write to"
    return GraphError.at_source(
        f"the {what} {name} would be lost: it is an argument of a jit function, "
        "and the caller's tensor never changes",
        [write, write.args[0]],
        f"return {name} itself and pass that to the next call, or keep it in an ng.variable",
    )


def _passed_on(op: Op) -> list[Op]:
    chain = [op]
    while isinstance(chain[-1]._primitive, Identity | Sequential):
        chain.append(chain[-1].args[-1])
    return chain


class OwnState:
    """The state that a function's traces have made. Equal keys mean the same part in each."""

    def __init__(self) -> None:
        self._made: set[Hashable] = set()
        self._written: set[Hashable] = set()
        self._needed: set[Hashable] = set()

    def repeated(self, made: Sequence[Op], graph: Flattened) -> list[Op]:
        """Those of `made` that an earlier trace made too, and whose changes bear on results."""
        own = set(made)
        others = [write for write in graph.writes if write.args[0] not in own]
        read = set(post_order([*graph.values, *graph.prints, *others], _inputs)) if own else ()
        self._written.update(_key(op) for op in made if op in graph.finals)
        self._needed.update(_key(op) for op in made if op in read or op.is_trainable)
        keys = self._made & self._written & self._needed
        return [op for op in made if _key(op) in keys]

    def add(self, made: Sequence[Op]) -> None:
        self._made.update(map(_key, made))


def _inputs(op: Op) -> Sequence[Op]:
    return op.args[-1:] if isinstance(op._primitive, Reread | Sequential) else op._inputs


def _key(tensor: Op) -> Hashable:
    return tensor._asked_name or (tensor._line.path, tensor._line.number)


def made_afresh(tensor: Op) -> GraphError:
    return GraphError.at_source(
        "these arguments need a new trace, which would not share the state of the earlier one: "
        f"the function makes a new {tensor._primitive.label} each time that Python runs it",
        [tensor],
        "make layers, optimisers and variables once, outside the function",
    )
