"""The gradients that an optimiser follows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ngraph_ir import language as ng
from ngraph_ir.autodiff import is_absent
from ngraph_ir.nn.precision import in_dtype, widened
from ngraph_ir.op_graph.dtypes import is_float
from ngraph_ir.op_graph.emptiness import has_empty_input

Variables: TypeAlias = "ng.Op | Iterable[ng.Op] | Mapping[Any, ng.Op] | None"
Gradients: TypeAlias = "dict[ng.Op, ng.Op]"


def listed(cost: ng.Op, variables: Variables) -> list[ng.Op]:
    if variables is None:
        variables = cost.variables()
    elif isinstance(variables, ng.Op):
        variables = [variables]
    elif isinstance(variables, Mapping):
        variables = variables.values()
    if not (weights := list(ng.OrderedSet(variables))):
        raise ng.GraphError.at_source("there is no variable to train", [cost])
    for each in weights:
        if not isinstance(each, ng.Op):
            raise TypeError(f"an optimiser trains variables and tensors, not {each!r}")
    return weights


def gradients_of(cost: ng.Op, weights: list[ng.Op]) -> Gradients:
    """Of the cost for each sample, by those of `weights` that a gradient reaches."""
    objective = ng.sum(widened(cost), out_axes=())
    if cost.axes.batch_axis() is not None:
        objective = objective / ng.batch_size(cost)
    floats = [w for w in weights if is_float(w.dtype)]
    pairs = zip(floats, ng.deriv(objective, floats), strict=True)
    gradients = {w: widened(g) for w, g in pairs if not is_absent(g)}
    if not gradients:
        raise ng.GraphError.at_source(
            "there is no variable to train: no gradient of the cost reaches one",
            [cost, *weights[:3]],
            "gradients end at stop_gradient, comparisons, indices, argmax and integers",
        )
    if (is_empty := has_empty_input(cost)) is None:
        return gradients
    # A mean of no samples is NaN, and so is the gradient of whatever it multiplies.
    return {w: ng.where(is_empty, ng.where(ng.isfinite(g), g, 0), g) for w, g in gradients.items()}


def within_norm(gradients: Gradients, limit: float | None) -> Gradients:
    if limit is None:
        return gradients
    first, *others = (_squared_norm(w, g) for w, g in gradients.items())
    scale = limit / ng.maximum(ng.sqrt(sum(others, first)), limit)
    return {w: in_dtype(scale, g.dtype) * g for w, g in gradients.items()}


def _squared_norm(w: ng.Op, g: ng.Op) -> ng.Op:
    """Computed where the variable is, so that only a number has to travel."""
    return ng.squared_L2(g, out_axes=(), metadata={**w.metadata, "reduce_func": None})
