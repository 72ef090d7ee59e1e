"""While a function is traced, ops build a graph, and what it does is recorded in Python's order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Self

from ngraph_ir.functional.flattening import Flattened, in_graph_order, in_program_order
from ngraph_ir.op_graph import rebuild, trees
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op, serials
from ngraph_ir.op_graph.ops.identity import Print
from ngraph_ir.op_graph.ops.state import DoAll, Sequential
from ngraph_ir.op_graph.origin import active_origin
from ngraph_ir.op_graph.primitive import IDENTITY
from ngraph_ir.op_graph.program_order import is_effect
from ngraph_ir.op_graph.statements import Statements, active_statements, enclosed_writes
from ngraph_ir.transformers.base import Transformer

Build = Callable[..., Any]

DERIVATIVES = "ngraph_ir.autodiff"


class Trace:
    """Inside `with Trace():` nothing is computed, and the rules of graphs hold."""

    def __init__(self, statements: Statements | None = None) -> None:
        self.statements = statements or Statements(is_ordered=False)

    def __enter__(self) -> Self:
        self._tokens = active_trace.set(self), active_statements.set(self.statements)
        return self

    def __exit__(self, *exception: object) -> None:
        active_trace.reset(self._tokens[0])
        active_statements.reset(self._tokens[1])

    def call(self, build: Build, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls a public op. Of those that another op calls, only effects are statements."""
        is_inner, first_serial = active_origin.get() is not None, next(serials)
        try:
            built = build(*args, **kwargs) if is_inner else self._build(build, args, kwargs)
        except BaseException:
            self.statements.take(first_serial)
            raise
        for op in ops_in(built):
            if not (is_inner and op._primitive.has_value) or isinstance(op._primitive, Print):
                self.statements.add(op)
        return built

    def _build(self, build: Build, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return build(*args, **kwargs)


class FunctionTrace(Trace):
    """Everything that the function does takes effect, in Python's order.

    One that `is_part` of a larger graph leaves the ops from before it to the rules of that graph.
    """

    def __init__(self, is_part: bool = False, transformer: Transformer | None = None) -> None:
        self.is_part, self.transformer = is_part, transformer
        super().__init__(Statements(is_ordered=True, rereads_outside=not is_part))
        self.first_serial = self.statements.first_serial

    def finished(self, results: Sequence[Op], is_part: bool = False) -> Flattened:
        """The graph of the function, in which no order is left to settle."""
        results = self.statements.outside.current(results)
        made = [op for op in self.statements.take(self.first_serial) if op not in enclosed_writes]
        return in_program_order(results, made, self.first_serial, is_part)

    def as_part(self, built: Any) -> Any:
        """What the function has returned, as ops of the graph around it."""
        return _as_one_step(built, self.finished(ops_in(built), is_part=True))

    def _build(self, build: Build, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outside = self.statements.outside
        if build.__module__ == DERIVATIVES and len(args) > 1 and isinstance(args[0], Op):
            (dependent,) = outside.current(args[:1])
            independent = _mapped(args[1], lambda op: outside.as_used_by(dependent, op))
            return build(dependent, independent, *args[2:], **kwargs)

        def current(op: Op) -> Op:
            return outside.current([op])[0] if outside.is_outside(op) else op

        if build.__module__ == rebuild.__name__:
            # A graph that is copied into the function keeps its own order, and is one step of it.
            own = range(self.first_serial, next(serials))
            if not any(map(is_effect, Op.ordered_ops(ops_in(kwargs.get("results", args[:1]))))):
                args, kwargs = _mapped((args, kwargs), current)
            built = build(*args, **kwargs)
            return _as_one_step(built, in_graph_order(ops_in(built), own))
        return build(*_mapped(args, current), **_mapped(kwargs, current))


def _as_one_step(built: Any, graph: Flattened) -> Any:
    """`built` with the values of `graph`. To compute any of them has all of its effects."""
    if not (effects := [*graph.writes, *graph.prints]):
        return built
    if not graph.values:
        raise GraphError.at_source(
            "the function's writes and prints would never happen: in a graph they are part of "
            "its results, and it returns no op",
            effects[:1],
            "return the write or the optimiser's step, or call the function on tensors",
        )
    values = list(map(snapshot, graph.values))
    everything = Op(DoAll(), *graph.prints, *values, *graph.writes)
    if (statements := active_statements.get()) is not None:
        statements.add(everything)
    results = {
        op: rebuild.rebuilt_as(op, Sequential(op._primitive.has_value), [everything, value])
        for op, value in zip(ops_in(built), values, strict=True)
    }
    leaves, structure = trees.flatten(built)
    return structure.unflatten([results[x] if isinstance(x, Op) else x for x in leaves])


active_trace: ContextVar[Trace | None] = ContextVar("ngraph_ir.trace", default=None)


def is_building_graph() -> bool:
    return active_trace.get() is not None or active_origin.get() is not None


def inlined(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Builds a function into the graph of its caller, as one step."""
    trace = active_trace.get()
    if not isinstance(trace, FunctionTrace):
        with FunctionTrace(is_part=True) as trace:
            built = function(*args, **kwargs)
        return trace.as_part(built)
    # Its arguments are computed before the call, and its results by the end of it.
    given = [op for op in ops_in((args, kwargs)) if op._primitive.has_value]
    trace.statements.add(Op(DoAll(), *(op for op in given if op._serial > trace.first_serial)))
    leaves, structure = trees.flatten(built := function(*args, **kwargs))
    outside = trace.statements.outside
    if not any(op._storage_kind or outside.is_outside(op) for op in ops_in(leaves)):
        return built
    return structure.unflatten(
        [snapshot(outside.current([x])[0]) if isinstance(x, Op) else x for x in leaves]
    )


def snapshot(op: Op) -> Op:
    """`op`, or the value that it has now if it is a tensor that can be written."""
    return op if op._storage_kind is None else Op(IDENTITY, op)


def ops_in(tree: Any) -> list[Op]:
    if isinstance(tree, Op):
        return [tree]
    return [leaf for leaf in trees.flatten(tree)[0] if isinstance(leaf, Op)]


def _mapped(arg: Any, change: Callable[[Op], Op]) -> Any:
    if isinstance(arg, Op):
        return change(arg)
    if type(arg) is slice:
        return slice(*_mapped((arg.start, arg.stop, arg.step), change))
    if type(arg) is dict:
        return {_mapped(key, change): _mapped(item, change) for key, item in arg.items()}
    if type(arg) in (list, tuple):
        return type(arg)([_mapped(item, change) for item in arg])
    return arg
