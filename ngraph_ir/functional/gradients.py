"""Gradients of functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ngraph_ir.autodiff import deriv
from ngraph_ir.functional.arguments import Parameters
from ngraph_ir.functional.evaluation import computed, is_computable
from ngraph_ir.functional.leaves import is_integer_number, is_number, with_tensors
from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.functional.tracing import FunctionTrace, inlined, is_building_graph, ops_in
from ngraph_ir.op_graph import dtypes, trees
from ngraph_ir.op_graph.errors import GraphError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import as_op, valued
from ngraph_ir.op_graph.primitive import IDENTITY
from ngraph_ir.op_graph.trees import TreeError

Choice: TypeAlias = int | str


def grad(
    function: Callable[..., Any], wrt: Choice | Sequence[Choice] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of a scalar function, as a tree like the argument that `wrt` chooses.

    `wrt` is a position or a name; a list of them gives a tuple of gradients. With `has_aux`,
    `function` gives `(cost, aux)`, and the result is `(gradient, aux)`.
    """
    return _differentiated(
        function, wrt, has_aux, lambda value, found: (found, value[1]) if has_aux else found
    )


def value_and_grad(
    function: Callable[..., Any], wrt: Choice | Sequence[Choice] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but the result is `(what function gives, gradient)`."""
    return _differentiated(function, wrt, has_aux, lambda value, found: (value, found))


def _differentiated(
    function: Callable[..., Any],
    wrt: Choice | Sequence[Choice],
    has_aux: bool,
    pack: Callable[[Any, Any], Any],
) -> Callable[..., Any]:
    parameters = Parameters(function)
    is_single = not isinstance(wrt, Sequence) or isinstance(wrt, str)
    choices: list[Any] = [wrt] if is_single else list(wrt)  # type: ignore[arg-type]
    for choice in choices:
        _check_choice(choice, parameters)

    def build(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = parameters.labelled((args, kwargs))
        names = [_argument_name(choice, list(given), len(args)) for choice in choices]
        chosen = {name: _Independents(given[name], name) for name in names}
        values = [chosen[n].tree if n in chosen else with_tensors(given[n]) for n in given]
        value = function(
            *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
        )
        cost = _cost(value, has_aux)
        found = tuple(chosen[name].gradients(cost) for name in names)
        return pack(value, found[0] if is_single else found)

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        bound = parameters.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if is_building_graph() or not _are_values(ops_in((args, kwargs))):
            return inlined(build, (bound.args, bound.kwargs), {})
        with FunctionTrace() as trace:
            built = build(bound.args, bound.kwargs)
        leaves, structure = trees.flatten(built)
        results = ops_in(leaves)
        if any(op.is_placeholder for op in Op.ordered_ops(results)):
            return trace.as_part(built)
        graph = trace.finished(results)
        values = iter(computed(graph.roots(), trace.first_serial)[len(graph.prints) :])
        return structure.unflatten([next(values) if isinstance(x, Op) else x for x in leaves])

    return differentiated


def _are_values(ops: list[Op]) -> bool:
    return all(type(op) is Tensor for op in ops) or is_computable(ops)


def _check_choice(choice: Any, parameters: Parameters) -> None:
    if isinstance(choice, bool) or not isinstance(choice, int | str):
        raise TypeError(f"an argument is chosen by its position or its name, not by {choice!r}")
    declared = parameters.signature.parameters
    takes_any_name = any(each.kind is each.VAR_KEYWORD for each in declared.values())
    if isinstance(choice, str) and choice not in declared and not takes_any_name:
        raise GraphError.at_source(
            f"the function has no argument {choice!r}", hint=did_you_mean(choice, declared)
        )


def _argument_name(choice: Choice, names: list[str], positional: int) -> str:
    if isinstance(choice, int) and -positional <= choice < positional:
        return names[:positional][choice]
    if isinstance(choice, str) and choice in names:
        return choice
    raise GraphError.at_source(
        f"cannot differentiate by argument {choice!r}: the call's arguments are {names}"
    )


class _Independents:
    """One argument, with an op of its own at each leaf: other uses of that value do not count."""

    def __init__(self, tree: Any, name: str) -> None:
        self._leaves, self._structure = trees.flatten(with_tensors(tree))
        for position, leaf in enumerate(self._leaves):
            if isinstance(leaf, Op) and not dtypes.is_float(leaf.dtype):
                raise self._refusal(name, position, f"its dtype is {leaf.dtype}")
            if isinstance(leaf, Op) or (is_number(leaf) and not is_integer_number(leaf)):
                self._leaves[position] = Op(IDENTITY, valued(leaf))
        if self._leaves and not ops_in(self._leaves):
            kind = "int" if is_integer_number(self._leaves[0]) else type(self._leaves[0]).__name__
            raise self._refusal(name, 0, f"its type is {kind}")
        self.tree = self._structure.unflatten(self._leaves)

    def _refusal(self, name: str, position: int, reason: str) -> TreeError:
        return TreeError.at_source(
            f"cannot differentiate by {trees.paths(self._structure, name)[position]}: {reason}",
            hint="gradients are taken by floats; pass the rest as another argument",
        )

    def gradients(self, cost: Op) -> Any:
        """A whole number has the gradient None, and a setting stays as it is."""
        return self._structure.unflatten(
            deriv(cost, leaf) if isinstance(leaf, Op) else None if is_number(leaf) else leaf
            for leaf in self._leaves
        )


def _cost(value: Any, has_aux: bool) -> Op:
    if has_aux:
        if not (isinstance(value, tuple | list) and len(value) == 2):
            raise TreeError.at_source(
                f"with has_aux the function must give (cost, aux), not {trees.outline(value)}"
            )
        value = value[0]
    if not (isinstance(value, Op) or is_number(value)):
        raise TreeError.at_source(
            f"the function must give a scalar cost, not {trees.outline(value)}",
            hint="with has_aux=True it may give (cost, aux)",
        )
    cost = valued(as_op(value))
    if cost.axes:
        raise GraphError.at_source(
            f"the function must give a scalar cost, but this one has the axes {cost.axes}",
            [cost],
            "reduce it, as in ng.mean(cost, out_axes=())",
        )
    return cost
