"""A choice between two bodies, of which only one runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.constructor import Tags
from ngraph_ir.op_graph.control.backward import pullback, zero_gradient
from ngraph_ir.op_graph.control.body import Body, Region, outputs_for
from ngraph_ir.op_graph.control.carries import (
    Tree,
    as_predicate,
    is_number,
    named,
    number_beside,
    tagging,
)
from ngraph_ir.op_graph.control.ragged import RaggedResults
from ngraph_ir.op_graph.control.scope import Scope
from ngraph_ir.op_graph.counts import Under
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError, UnmatchedAxesError
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.matching import joint_axes, refine
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.state import doall
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class Cond(Region):
    """Of (a bool, the arguments of both bodies)."""

    if_true: Body
    if_false: Body

    saved_as = SavedForm("cond", if_true=Body, if_false=Body)

    def check(self, args: Sequence[Op]) -> None:
        super().check(args)
        for x, y in zip(self.if_true.results, self.if_false.results, strict=True):
            assert (x.axes, x.dtype) == (y.axes, y.dtype)
            refine(x.axes, y.axes, "choose between the branches", [x, y])

    def run(self, op: Op, values: Sequence[Array]) -> list[Array]:
        return (self.if_true if values[0] else self.if_false).evaluate(values[1:])

    def pull_back(self, op: Op, args: Sequence[Op], dys: dict[int, Op]) -> list[Op | None]:
        """The same choice, between the derivatives of the bodies."""
        branches = [pullback(body, dys) for body in (self.if_true, self.if_false)]
        either = [y if x is None else x for x, y in zip(*(b[1] for b in branches), strict=True)]
        bodies = []
        for parameters, gradients in branches:
            pairs = [
                (dx, like) for dx, like in zip(gradients, either, strict=True) if like is not None
            ]
            results = [zero_gradient(like) if dx is None else dx for dx, like in pairs]
            bodies.append(Body(parameters, tuple(results)))
        return [None, *outputs_for(Op(type(self)(*bodies), *args, *dys.values()), either)]


@dataclass(frozen=True, eq=False)
class RaggedCond(Cond):
    """Its branches may give different lengths, and only the one that runs must fit its operands."""

    saved_as = SavedForm("ragged_cond", if_true=Body, if_false=Body)

    @property
    def changes_lengths(self) -> bool:
        return True


@intercepted
def cond(
    pred: Operand,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    *operands: Any,
    **tags: Unpack[Tags],
) -> Any:
    """`true_fn(*operands)` if the scalar `pred` is not zero, and otherwise `false_fn(*operands)`.

    Only the chosen branch runs: the other one writes, prints and checks nothing. Both give an op,
    or equally nested tuples, lists and dicts of them. Opposite a write, a branch may give None.
    """
    origin = tagging(cond, tags)
    chosen = as_predicate(pred, "the predicate of cond")
    scope = Scope()
    returned = []
    for function in (true_fn, false_fn):
        returned.append(function(*operands))
        scope.end_body()
    with origin:
        if any(isinstance(x, Op) and not x._primitive.has_value for x in returned):
            returned = [doall([]) if x is None else x for x in returned]
        tree = Tree(returned[0], "result")
        others = tree.leaves_of(returned[1], "false_fn()", "true_fn()")
        pairs = [_agreed(tree, position, other) for position, other in enumerate(others)]
        branches = [scope.close([], [pair[side] for pair in pairs]) for side in (0, 1)]
        arguments = scope.captured | scope.threaded
        alternatives = []
        for branch in branches:
            results = [*branch.values, *scope.threads_after(branch)]
            for each in branches:
                results += [
                    x if each is branch else filled(0, x.dtype, x.axes) for x in each.printed
                ]
            alternatives.append(results)
        ragged = RaggedResults(alternatives, Under(arguments))
        bodies = [
            Body(tuple(arguments), (*results, *ragged.sizes(side)))
            for side, results in enumerate(alternatives)
        ]
        # A branch is often there to keep an op away from a count of 0.
        is_counted = any(op.axes._counts for body in bodies for op in body.ops)
        region = Op(
            (RaggedCond if ragged or is_counted else Cond)(*bodies), chosen, *arguments.values()
        )
        made = ragged.outputs(region)
        leaves = scope.with_effects([pair[0] for pair in pairs], made)
    return tree.holding(named(leaves, tags))


def _agreed(tree: Tree, position: int, other: Any) -> tuple[Op, Op]:
    """One leaf of each branch, with the axes and the dtype that `where` would give them."""
    own = tree.leaves[position]
    x, y = tree.op(position, own), tree.op(position, other)
    if x._primitive.has_value != y._primitive.has_value:
        raise GraphError.at_source(
            f"only one branch of cond gives a value for {tree.path(position)}",
            [x, y],
            "to give a value after a write, use ng.sequential([write, value])",
        )
    if not x._primitive.has_value:
        return x, y
    if is_number(own) != is_number(other):
        x, y = (number_beside(own, y), y) if is_number(own) else (x, number_beside(other, x))
    if x.axes - y.axes and y.axes - x.axes:
        raise UnmatchedAxesError.at_source(
            f"the branches of cond give {tree.path(position)} different axes",
            [x, y],
            "give them the same axes with ng.broadcast or ng.rename",
        )
    axes = joint_axes("choose between the branches", [y, x])
    dtype = dtypes.promote(x.dtype, y.dtype)

    def agreed(own: Op) -> Op:
        kept = {axis: axis for axis in own.axes} if x.axes._counts or y.axes._counts else {}
        return broadcast_to(converted(own, dtype), Axes(kept.get(axis, axis) for axis in axes))

    return agreed(x), agreed(y)
