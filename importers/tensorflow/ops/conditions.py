"""`If`, `Case`, and the `Switch` and `Merge` conditions of TensorFlow 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers import ragged
from ngraph_ir.importers.computed import note_source
from ngraph_ir.importers.errors import ModelError, NeedsValues
from ngraph_ir.importers.evaluation import known_or_none
from ngraph_ir.importers.nodes import Subnet
from ngraph_ir.importers.tensorflow.complexes import Complex
from ngraph_ir.importers.tensorflow.ops.lists import TensorList, op_within, with_each_op
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.control.body import Parameter
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length, differ, hint, is_at_most


def as_tensor(value: Any) -> Op:
    return value.stacked() if isinstance(value, TensorList | Complex) else value


def from_tensor(x: Op, model: Any) -> Any:
    """The inverse of `as_tensor` for a value like `model`."""
    return model.holding(x) if isinstance(model, TensorList | Complex) else x


def tensor_like(value: Any, model: Op) -> Op:
    """As `as_tensor`. A list without items takes their shape from `model`."""
    return value.stacked(ps.shape(model)[1:]) if isinstance(value, TensorList) else as_tensor(value)


def may_change(old: Length, new: Length) -> bool:
    """For a loop, which is faster and has a gradient if its lengths stay. Two free ones, such as
    the batches of two inputs, are taken to be equal unless the call or their formulas tell."""
    if old == new or ps.is_counted(old) or ps.is_counted(new):
        return old != new
    is_ordered = is_at_most(old, new) or is_at_most(new, old)
    return (is_ordered and hint(old) != hint(new)) or differ(old, new)


def keeps_shape(old: Op, new: Op) -> bool:
    return ps.rank(old) == ps.rank(new) and not any(map(may_change, ps.shape(old), ps.shape(new)))


def is_unshaped(value: Any) -> bool:
    return isinstance(value, TensorList) and value.items is None


def in_order(results: Sequence[Any], inputs: Sequence[Any], node: Call) -> list[Any]:
    """Results whose reads and writes come after the writes that their node follows."""
    if not node.after:
        return list(results)
    values = map(op_within, (*inputs, *node.after))
    before = ng.doall([x for x in values if x is not None])
    return [with_each_op(x, lambda op: ng.sequential([before, op])) for x in results]


@tf_op("Case", outputs=["output"])
def case(selector: Op, *, branches: list[Subnet], by_truth: bool, node: Call) -> list[Any]:
    """With `by_truth` there are two branches, false first. Else a bad index means the last."""
    if by_truth:
        selector = ng.cast(ps.reshape(selector, []), bool)
    if (index := known_or_none(selector)) is not None:
        chosen = branches[int(index) if 0 <= index < len(branches) else -1]
        return in_order(node.run(chosen), [], node)
    try:
        return in_order(_at_run_time(selector, branches, node), [selector], node)
    except ModelError as error:
        # A call can read a fed selector, and then needs only one branch to fit.
        fed = selector.placeholders()
        if not fed or any(each.axes for each in fed):
            raise
        need = NeedsValues(fed)
        need.args = (f"{error}, so {need}",)
        raise need from error


def _is_in_loop(x: Op) -> bool:
    return any(isinstance(op._primitive, Parameter) for op in Op.ordered_ops([x]))


def _from_branch(value: Any, model: Any) -> Op:
    """A list that no branch gives an item leaves as a vector of its length."""
    if is_unshaped(model):
        return ps.full([value.length], False)
    x = tensor_like(value, first := as_tensor(model))
    is_presumed = ps.shape(x) != ps.shape(first) and any(map(_is_in_loop, (x, first)))
    return ps.like(x, first) if is_presumed and keeps_shape(first, x) else x


def _at_run_time(selector: Op, branches: Sequence[Subnet], node: Call) -> list[Any]:
    # The results of the first branch, which those of the others must be like.
    models: list[Any] = []

    def results(branch: Subnet) -> list[Op]:
        values = node.run(branch)
        if not models:
            models.extend(values)
            for other in branches[1:] if any(map(is_unshaped, values)) else ():
                pairs = zip(models, node.run(other), strict=True)
                models[:] = [new if is_unshaped(old) else old for old, new in pairs]
        return [_from_branch(x, model) for x, model in zip(values, models, strict=True)]

    index = ng.cast(selector, "int32")
    index = ng.where(index < 0, len(branches), index)

    def among(first: int, end: int) -> list[Op]:
        middle = (first + end) // 2
        if middle == first:
            return results(branches[first])
        return ragged.cond(index < middle, lambda: among(first, middle), lambda: among(middle, end))

    chosen = among(0, len(branches))
    if any(x.axes._counts for x in chosen):
        note_source(selector)
    return [
        replace(model, length=ps.shape(x)[0]) if is_unshaped(model) else from_tensor(x, model)
        for x, model in zip(chosen, models, strict=True)
    ]
