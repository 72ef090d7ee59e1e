"""Gradients of functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, Unpack

from ngraph_ir.autodiff import deriv, jacobians
from ngraph_ir.functional.arguments import Parameters
from ngraph_ir.functional.leaves import is_data, is_integer_number, is_number, with_tensors
from ngraph_ir.functional.stepping import on_records
from ngraph_ir.functional.tracing import ops_in
from ngraph_ir.functional.transforming import transformed, with_tags
from ngraph_ir.op_graph import dtypes, trees
from ngraph_ir.op_graph.constructor import Tags
from ngraph_ir.op_graph.control.carries import Tree
from ngraph_ir.op_graph.errors import GraphError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import value_of
from ngraph_ir.op_graph.ops.operands import as_op, valued
from ngraph_ir.op_graph.trees import TreeError

Choice: TypeAlias = int | str


def grad(
    function: Callable[..., Any], wrt: Choice | Sequence[Choice] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of a scalar function, as a tree like the argument that `wrt` chooses.

    `wrt` is a position or a name; a list of them gives a tuple of gradients. With `has_aux`,
    `function` gives `(cost, aux)`, and the result is `(gradient, aux)`.
    """

    def finish(value: Any, chosen: _Independents) -> Any:
        found = chosen.gradients(_cost(value, has_aux))
        return (found, value[1]) if has_aux else found

    return _differentiated(function, wrt, finish)


def value_and_grad(
    function: Callable[..., Any], wrt: Choice | Sequence[Choice] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but the result is `(what function gives, gradient)`."""
    return _differentiated(
        function, wrt, lambda value, chosen: (value, chosen.gradients(_cost(value, has_aux)))
    )


def jacobian(
    function: Callable[..., Any] | Op, wrt: Any = 0, has_aux: bool = False, **tags: Unpack[Tags]
) -> Any:
    """The derivative of each element of the result by each element of the argument `wrt`.

    It has the result's axes and then the argument's. Where both have a name, the second is primed:
    `["i", "i'"]`. For trees, it is a tree like the result, of trees like the argument.
    In a graph, `jacobian(dependent, independent)` takes ops, as `deriv` does.
    """
    if isinstance(function, Op):
        return with_tags("jacobian", tags, _jacobian_of_op)(function, wrt)

    def finish(value: Any, chosen: _Independents) -> Any:
        result = Tree(_main(value, has_aux, "result"), "result")
        found = result.holding(
            [
                chosen.holding(jacobians(result.op(place, y), chosen.ops)) if is_data(y) else y
                for place, y in enumerate(result.leaves)
            ]
        )
        return (found, value[1]) if has_aux else found

    return with_tags("jacobian", tags, _differentiated(function, wrt, finish))


def hessian(
    function: Callable[..., Any] | Op, wrt: Any = 0, has_aux: bool = False, **tags: Unpack[Tags]
) -> Any:
    """The Jacobian of the gradient of a scalar: for an argument with `i`, it has `i` and `i'`."""
    if isinstance(function, Op):
        return with_tags("hessian", tags, _hessian_of_op)(function, wrt)
    return with_tags("hessian", tags, jacobian(grad(function, wrt, has_aux), wrt, has_aux))


def _jacobian_of_op(dependent: Op, independent: Op | Iterable[Op]) -> Any:
    if isinstance(independent, Op) or not isinstance(independent, Iterable):
        return jacobians(dependent, [independent])[0]
    return jacobians(dependent, list(independent))


def _hessian_of_op(dependent: Op, independent: Op | Sequence[Op]) -> Any:
    gradient = deriv(dependent, independent)
    if isinstance(gradient, Op):
        return _jacobian_of_op(gradient, independent)
    return [_jacobian_of_op(each, independent) for each in gradient]


def _differentiated(
    function: Callable[..., Any],
    wrt: Choice | Sequence[Choice],
    finish: Callable[[Any, _Independents], Any],
) -> Callable[..., Any]:
    parameters = Parameters(function)
    is_single = not isinstance(wrt, Sequence) or isinstance(wrt, str)
    choices: list[Any] = [wrt] if is_single else list(wrt)  # type: ignore[arg-type]
    for choice in choices:
        _check_choice(choice, parameters)

    def build(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = parameters.labelled((args, kwargs))
        names = [_argument_name(choice, list(given), len(args)) for choice in choices]
        chosen = {name: _own(given[name], name) for name in names}
        values = [chosen[n] if n in chosen else with_tensors(given[n]) for n in given]
        value = function(
            *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
        )
        all_chosen = tuple(chosen[name] for name in names)
        tree = all_chosen[0] if is_single else all_chosen
        return on_records(lambda y, x: finish(y, _Independents(x)), value, tree)

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        bound = parameters.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return transformed(build, bound.args, bound.kwargs)

    return differentiated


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


def _own(tree: Any, name: str) -> Any:
    """An argument with an op of its own at each leaf: other uses of that value do not count."""
    leaves, structure = trees.flatten(with_tensors(tree))

    def refusal(position: int, reason: str) -> TreeError:
        return TreeError.at_source(
            f"cannot differentiate by {trees.paths(structure, name)[position]}: {reason}",
            hint="gradients are taken by floats; pass the rest as another argument",
        )

    for position, leaf in enumerate(leaves):
        if isinstance(leaf, Op) and not dtypes.is_float(leaf.dtype):
            raise refusal(position, f"its dtype is {leaf.dtype}")
        if isinstance(leaf, Op) or (is_number(leaf) and not is_integer_number(leaf)):
            leaves[position] = value_of(leaf)
    if leaves and not ops_in(leaves):
        kind = "int" if is_integer_number(leaves[0]) else type(leaves[0]).__name__
        raise refusal(0, f"its type is {kind}")
    return structure.unflatten(leaves)


class _Independents:
    """The tree that a function is differentiated by."""

    def __init__(self, tree: Any) -> None:
        self._leaves, self._structure = trees.flatten(tree)
        self.ops = ops_in(self._leaves)

    def holding(self, derivatives: Iterable[Op]) -> Any:
        """A whole number has the derivative None, and a setting stays as it is."""
        made = iter(derivatives)
        return self._structure.unflatten(
            next(made) if isinstance(leaf, Op) else None if is_number(leaf) else leaf
            for leaf in self._leaves
        )

    def gradients(self, cost: Op) -> Any:
        return self.holding(deriv(cost, self.ops))


def _main(value: Any, has_aux: bool, role: str) -> Any:
    if has_aux and not (isinstance(value, tuple | list) and len(value) == 2):
        raise TreeError.at_source(
            f"with has_aux the function must give ({role}, aux), not {trees.outline(value)}"
        )
    return value[0] if has_aux else value


def _cost(value: Any, has_aux: bool) -> Op:
    value = _main(value, has_aux, "cost")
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
