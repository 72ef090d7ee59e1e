"""What `grad`, `jacobian` and `vmap` share: on values they compute, and otherwise they build."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from ngraph_ir.functional.evaluation import computed, is_computable
from ngraph_ir.functional.stepping import is_jit_disabled, stepped
from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.functional.tracing import FunctionTrace, inlined, is_building_graph, ops_in
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.constructor import Tags, require_keywords
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import value_of
from ngraph_ir.op_graph.origin import metadata

Builder: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def transformed(build: Builder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if is_building_graph() or not _are_values(ops_in((args, kwargs))):
        return inlined(build, (args, kwargs), {})
    if is_jit_disabled.get():
        return stepped(build, (args, kwargs), {})
    with FunctionTrace() as trace:
        built = build(args, kwargs)
    leaves, structure = trees.flatten(built)
    results = ops_in(leaves)
    if any(op.is_placeholder for op in Op.ordered_ops(results)):
        return trace.as_part(built)
    graph = trace.finished(results)
    values = iter(computed(graph.roots(), trace.first_serial)[len(graph.prints) :])
    return structure.unflatten([next(values) if isinstance(x, Op) else x for x in leaves])


def with_tags(owner: str, tags: Tags, function: Callable[..., Any]) -> Callable[..., Any]:
    """`metadata=` goes to all that a call builds, and `name=` to its first result."""
    require_keywords(owner, tags, Tags.__annotations__)

    @functools.wraps(function, updated=())
    def tagged(*args: Any, **kwargs: Any) -> Any:
        with metadata(**(tags.get("metadata") or {})):
            leaves, structure = trees.flatten(function(*args, **kwargs))
            results = ops_in(leaves)
            own = {op: value_of(op, name=tags.get("name")) for op in results[:1]}
        return structure.unflatten([own.get(x, x) if isinstance(x, Op) else x for x in leaves])

    return tagged if tags else function


def _are_values(ops: list[Op]) -> bool:
    return all(type(op) is Tensor for op in ops) or is_computable(ops)
