"""Functions whose derivatives are written by hand."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Unpack

from ngraph_ir.functional.arguments import Parameters
from ngraph_ir.functional.leaves import is_number, with_tensors
from ngraph_ir.functional.stepping import is_recording
from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.functional.tracing import is_building_graph, ops_in
from ngraph_ir.functional.transforming import with_tags
from ngraph_ir.op_graph import dtypes, trees
from ngraph_ir.op_graph.constructor import Tags
from ngraph_ir.op_graph.control.backward import as_gradient_of
from ngraph_ir.op_graph.control.body import Body, Region, outputs, parameter_like
from ngraph_ir.op_graph.control.carries import Tree
from ngraph_ir.op_graph.control.custom_vjp import CustomVjp
from ngraph_ir.op_graph.control.scope import Scope
from ngraph_ir.op_graph.errors import GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.matching import refine
from ngraph_ir.op_graph.op import Op, serials
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.identity import StopGradient
from ngraph_ir.op_graph.ops.leaves import filled, scalar_value
from ngraph_ir.op_graph.ops.operands import operand_as, valued
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.sparse import is_sparse
from ngraph_ir.op_graph.origin import Origin, current_origin
from ngraph_ir.op_graph.primitive import IDENTITY
from ngraph_ir.op_graph.trees import TreeError
from ngraph_ir.op_graph.walk import post_order

# The code of each `backward` that is running.
_running: ContextVar[tuple[object, ...]] = ContextVar("ngraph_ir.custom_vjp", default=())


class _Rule(NamedTuple):
    function: Callable[..., Any]
    backward: Callable[..., Any]
    depth: int


def custom_vjp(
    function: Callable[..., Any], backward: Callable[..., Any], depth: int = 4, **tags: Unpack[Tags]
) -> Callable[..., Any]:
    """`function`, whose derivative is `backward(error, result, *arguments)`.

    That gives the gradient of each positional argument, as a tree like it or as None. It is made of
    ops, and is differentiated in its turn. If it calls this function again, it is followed `depth`
    times, and a derivative of a higher order raises.
    """
    for role, given in (("function", function), ("backward", backward)):
        if not callable(given):
            raise TypeError(f"the {role} of ng.custom_vjp must be a function, not {given!r}")
    rule, parameters = _Rule(function, backward, operator.index(depth)), Parameters(function)

    @functools.wraps(function, updated=())
    def with_rule(*args: Any, **kwargs: Any) -> Any:
        bound = parameters.signature.bind(*args, **kwargs)
        args, kwargs = with_tensors((bound.args, bound.kwargs))
        # Nothing can differentiate a value. But the function may have read a variable.
        is_eager = not (is_building_graph() or is_recording()) and _are_tensors((args, kwargs))
        if is_eager and _are_tensors(result := function(*args, **kwargs)):
            return result
        return _call(lambda: rule, args, kwargs)

    return with_tags("custom_vjp", tags, with_rule)


def _are_tensors(tree: Any) -> bool:
    return all(type(op) is Tensor for op in ops_in(tree))


def _is_float(leaf: Any) -> bool:
    is_dense = isinstance(leaf, Op) and leaf._primitive.has_value and not is_sparse(leaf)
    return is_dense and dtypes.is_float(leaf.dtype)


@intercepted
def _call(get_rule: Callable[[], _Rule], args: Any, kwargs: Any) -> Any:
    rule, outer, given = get_rule(), current_origin(), Tree(args, "arguments")
    origin, first_serial = Origin(outer.line, outer.metadata), next(serials)
    with origin:
        own = [Op(IDENTITY, x) if _is_float(x) else x for x in given.leaves]
    args, independents = given.holding(own), list(filter(_is_float, own))
    returned = Tree(rule.function(*args, **kwargs), "result")
    results = list(filter(_is_float, returned.leaves))
    if not results:
        return returned.holding(returned.leaves)
    errors, values = (list(map(parameter_like, results)) for _ in range(2))
    scope, code = Scope(), getattr(rule.backward, "__code__", type(rule.backward))

    def like_result(floats: Sequence[Op], other: Callable[[Any], Any]) -> Any:
        made = iter(floats)
        return returned.holding([next(made) if _is_float(y) else other(y) for y in returned.leaves])

    found: dict[Op, Any] = {}
    refused = dict.fromkeys(_read_from_outside(results, independents, first_serial), _NO_ARGUMENT)
    if _running.get().count(code) < rule.depth:
        token = _running.set((*_running.get(), code))
        try:
            error, result = like_result(errors, lambda _: None), like_result(values, lambda y: y)
            found = _by_argument(rule.backward(error, result, *args, **kwargs), args)
        finally:
            _running.reset(token)
    else:
        refused |= dict.fromkeys(independents, _TOO_DEEP.format(rule.depth))
    with origin:
        gradients = {x: _checked(dx, x, [*results, *independents]) for x, dx in found.items()}
        gradients |= {x: _refusal(x, errors, values, why) for x, why in refused.items()}
        closed = scope.close([*errors, *values], list(gradients.values()))
        if closed.printed or scope.threaded:
            raise GraphError.at_source(
                "the backward of a custom_vjp cannot write or print",
                hint="to look at a gradient, pass it through ng.callback",
            )
        targets = list(map(scope.capture, gradients))
        parameters = (*errors, *values, *scope.captured)
        places = {parameter: place for place, parameter in enumerate(parameters)}
        body = Body(parameters, tuple(closed.values))
        primitive = CustomVjp(body, len(results), tuple(places[x] for x in targets))
        region = Op(primitive, *results, *results, *scope.captured.values())
        return like_result(outputs(region, range(len(results))), lambda y: y)


_NO_ARGUMENT = (
    "a gradient must pass through a custom_vjp to a value that its function reads from outside; "
    "make that a positional argument, or put ng.stop_gradient around it"
)
_TOO_DEEP = (
    "this derivative follows the backward of a custom_vjp into itself more than {} times; "
    "raise its depth="
)


def _read_from_outside(results: Sequence[Op], own: Sequence[Op], first_serial: int) -> list[Op]:
    """The floats besides its arguments that a gradient could flow to from a function's results."""
    arguments = set(own)

    def is_outside(op: Op) -> bool:
        return op._serial < first_serial or op._storage_kind is not None

    def sources(op: Op) -> list[Op]:
        if op in arguments or is_outside(op) or isinstance(op._primitive, StopGradient):
            return []
        return [x for x in op.args if _is_float(x) or isinstance(x._primitive, Region)]

    reached = post_order(results, sources)
    return [x for x in reached if is_outside(x) and _is_float(x) and scalar_value(x) is None]


def _refusal(x: Op, errors: Sequence[Op], results: Sequence[Op], problem: str) -> Op:
    """A gradient that raises if it is computed. A loop builds those that nobody asks for, too.

    It is linear in the errors and depends on the results, so that its own derivatives, in either
    mode, raise too and are not zero.
    """

    def summed(ops: Sequence[Op]) -> Op:
        return sum((total(op, op.axes) for op in ops), filled(0, ops[0].dtype))

    flow = summed(errors) * summed(results)
    return as_gradient_of(x, required(flow, filled(0, dtypes.BOOL), problem))


def _by_argument(returned: Any, args: tuple[Any, ...]) -> dict[Op, Any]:
    """What `backward` has given for each float among the arguments, unless that is None."""
    is_sequence = isinstance(returned, tuple | list)
    if len(args) == 1 and isinstance(args[0], tuple | list):
        is_sequence = is_sequence and len(returned) == 1 and isinstance(returned[0], tuple | list)
    gradients = list(returned) if is_sequence else [returned]
    lacking = ops_in(args[len(gradients) :])
    if len(gradients) > len(args) or any(map(_is_float, lacking)):
        raise TreeError.at_source(
            f"the backward of a custom_vjp must give one gradient for each of its {len(args)} "
            f"arguments, not {len(gradients)}",
            hint="give None for an argument that has none",
        )
    found: dict[Op, Any] = {}
    for place, (argument, gradient) in enumerate(zip(args, gradients, strict=False)):
        leaves, structure = trees.flatten(argument)
        if gradient is not None and any(map(_is_float, leaves)):
            paired = trees.flatten_like(structure, gradient, f"gradient {place}", "its argument")
            found |= {
                x: dx
                for x, dx in zip(leaves, paired, strict=True)
                if _is_float(x) and dx is not None
            }
    return found


def _checked(given: Any, x: Op, others: Sequence[Op]) -> Op:
    """It is summed over axes that the argument was broadcast along, as any op's gradient is."""
    if not (isinstance(given, Op) or is_number(given)):
        raise TypeError(f"a gradient must be an op, a number or None, not {trees.outline(given)}")
    dx = valued(given) if isinstance(given, Op) else operand_as(given, x.dtype)
    for axis in dx.axes - x.axes:
        if not any(axis in op.axes for op in others):
            raise IncompatibleAxesError.at_source(
                f"the backward of a custom_vjp gives a gradient with the axis {axis}, "
                "which no argument or result has",
                [x, dx],
                "give it the axes of its argument with ng.rename",
            )
    refine(x.axes, dx.axes, "use this as the gradient", [x, dx])
    return as_gradient_of(x, dx)
