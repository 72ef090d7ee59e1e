"""Runs Python code on tensors one op at a time, with variables and writes taking part.

That is how a layer runs when it is called on tensors, and a function under `disable_jit`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ngraph_ir.functional.devices import HOST
from ngraph_ir.functional.evaluation import computed
from ngraph_ir.functional.regrouping import made_together, require_listed_as_made, too_late
from ngraph_ir.functional.steps import Steps, Write, active_steps
from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.functional.tracing import (
    DERIVATIVES,
    Build,
    FunctionTrace,
    Trace,
    is_building_graph,
    ops_in,
)
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops import random, slicing, state
from ngraph_ir.op_graph.ops.state import Assign, DoAll, Sequential
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.statements import enclosed_writes
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.base import Transformer

is_jit_disabled: ContextVar[bool] = ContextVar("ngraph_ir.jit_disabled", default=False)


@contextmanager
def disable_jit(disable: bool = True) -> Iterator[None]:
    """Within it, `jit` functions run their Python in each call, on tensors that show values."""
    token = is_jit_disabled.set(disable)
    try:
        yield
    finally:
        is_jit_disabled.reset(token)


def stepped(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    transformer: Transformer | None = None,
) -> Any:
    """Calls `function`. The ops of its result become tensors, and in the end its writes None."""
    outer = active_steps.get()
    is_continued = outer is not None and (outer.records_all or not is_jit_disabled.get())
    if outer is not None and is_continued:
        steps = outer
    else:
        devices = (op._type.device for op in ops_in((args, kwargs)) if type(op) is Tensor)
        steps = Steps(next(devices, HOST), is_jit_disabled.get())
    with steps.on(transformer or (outer.transformer if outer else None)):
        result = function(*args, **kwargs)
        return result if type(result) is Tensor else with_values(result, is_continued)


def with_values(tree: Any, keeps_writes: bool = True) -> Any:
    """`tree` with a tensor for each op. A write becomes None, unless a group may still list it."""
    leaves, structure = trees.flatten(tree)
    if not (pending := [op for op in ops_in(leaves) if type(op) is not Tensor]):
        return tree
    steps = active_steps.get()
    assert steps is not None
    values: dict[Op, Op | None] = {}
    if waiting := [op for op in pending if op not in steps.done]:
        values.update(zip(waiting, in_one_step(lambda: waiting), strict=True))
    values |= {op: None for op in pending if not (keeps_writes or op._primitive.has_value)}
    return structure.unflatten(values.get(x, x) if isinstance(x, Op) else x for x in leaves)


def is_recording() -> bool:
    """Whether ops compute at once here, and their results can be differentiated."""
    steps = active_steps.get()
    return steps is not None and steps.records_all and not is_building_graph()


def on_records(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function that differentiates its arguments, as one step if they are recorded."""
    if is_recording():
        return in_one_step(lambda: function(*_with_records(args)))
    return function(*args)


def _with_records(tree: Any) -> Any:
    """`tree` with the graph of each tensor that has a record of its making."""
    steps = active_steps.get()
    assert steps is not None
    leaves, structure = trees.flatten(tree)
    return structure.unflatten(steps.graph_of(x) if isinstance(x, Op) else x for x in leaves)


def in_one_step(build: Callable[[], Any]) -> Any:
    """Builds a graph as a `jit` function would, and computes it with all of its effects."""
    with FunctionTrace() as trace:
        built = build()
    return _performed(trace, built)


def step_op(steps: Steps, build: Build, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls a public op. One that meets neither a tensor nor state stays an op, as elsewhere."""
    target = steps.windows.get(args[0], args[0]) if args and isinstance(args[0], Op) else None
    if build.__module__ == DERIVATIVES:
        args, kwargs = _with_records((args, kwargs))
    elif target is not None and build.__module__ == state.__name__:
        args = target, *args[1:]
    value = _step_op(steps, build, args, kwargs)
    is_slice = target is not None and build.__module__ == slicing.__name__
    if is_slice and (args[0]._storage_kind or args[0] in steps.windows):
        with Trace():
            steps.windows[value] = build(target, *args[1:], **kwargs)
    return value


def _step_op(steps: Steps, build: Build, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with FunctionTrace() as trace:
        built = trace.call(build, args, kwargs)
    for group, writes in steps.done.items():
        if writes and group in enclosed_writes:
            raise too_late(writes[0].op.args[0], "a loop or a branch returns it")
    ops = _under([*trace.statements.made(), *ops_in(built)], steps)
    has_values = any(type(op) is Tensor or op in steps.values or op in steps.done for op in ops)
    has_state = any(op._storage_kind and not op.is_placeholder for op in ops)
    is_draw = build.__module__ == random.__name__ and built.axes._are_set
    if not (has_values or has_state or is_draw):
        return built
    primitive = built._primitive if type(built) is Op else None
    if isinstance(primitive, Assign):
        return _written(steps, built)
    if isinstance(primitive, Sequential):
        require_listed_as_made(steps, built.args)
    if not isinstance(primitive, DoAll):
        return _performed(trace, built)
    writes = [write for each in built.args for write in steps.done.get(each, ())]
    if writes and (again := made_together(steps, writes)):
        in_one_step(lambda: Op(DoAll(), *again))
    steps.done[done := _performed(trace, built)] = writes
    return done


def _written(steps: Steps, write: Op) -> Op:
    """Performs one `assign`, and keeps what a `doall` needs to perform it again."""
    target, value = write.args[0], in_one_step(lambda: write.args[1])
    before = steps.read(target, value._type.device)
    again = rebuilt(write, [target, steps.graph_of(value)])
    done: Op = in_one_step(lambda: rebuilt(write, [target, value]))
    steps.done[done] = [Write(again, before)]
    return done


def _performed(trace: FunctionTrace, built: Any) -> Any:
    """For a write it gives an op that does nothing, which groups can still list."""
    leaves, structure = trees.flatten(built)
    graph = trace.finished(ops_in(leaves))
    roots = graph.roots()
    for op in _under(roots, active_steps.get() or Steps()):
        if op.is_placeholder:
            raise GraphError.at_source(
                "this code runs on tensors, and computes at once, but a placeholder has no value",
                [op],
                "pass a tensor in its place; to build a graph, call the layer on an ng.constant",
            )
    values = iter(computed(roots, trace.first_serial)[len(graph.prints) :])
    found = [next(values) if isinstance(leaf, Op) else leaf for leaf in leaves]
    return structure.unflatten(Op(DoAll()) if x is None else x for x in found)


def _under(roots: list[Op], steps: Steps) -> list[Op]:
    return post_order(roots, lambda op: () if op in steps.values else op._inputs)


def with_variables_read(steps: Steps, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The operands of a pure op, with the value of each variable that needs no record."""
    if not any(type(x) is Op and x.is_trainable for x in args):
        return args
    device = steps.device_of(args)
    return tuple(
        steps.read(x, device) if type(x) is Op and not steps.is_recorded(x) and x._is_state else x
        for x in args
    )
