"""The gradients that an optimiser follows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ngraph_ir import language as ng
from ngraph_ir.autodiff import is_absent
from ngraph_ir.functional.leaves import is_number
from ngraph_ir.nn.precision import in_dtype, storage_dtype, widened
from ngraph_ir.nn.status import status_of
from ngraph_ir.op_graph.dtypes import is_float
from ngraph_ir.op_graph.emptiness import has_empty_input
from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.op_graph.trees import TreeError, outline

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
        raise ng.GraphError.at_source(
            "there is no variable to train",
            [cost],
            "a layer that is called on an ng.tensor gives a value; in a graph, use ng.constant",
        )
    for each in weights:
        if not isinstance(each, ng.Op):
            raise TypeError(f"an optimiser trains variables and tensors, not {each!r}")
    return weights


def is_frozen(w: ng.Op) -> bool:
    return w._is_state and status_of(w).is_frozen


def paired(gradients: Any, variables: Variables) -> dict[ng.Op, Any]:
    """Given gradients by variable. Without `variables`, they are that already."""
    if variables is None:
        if not (isinstance(gradients, Mapping) and all(isinstance(w, ng.Op) for w in gradients)):
            raise TypeError(
                "the gradients are a dict by variable; for a list, or a dict by path, "
                "also pass the variables, as in apply_gradients(gradients, model.variables)"
            )
        return dict(gradients)
    if isinstance(variables, ng.Op):
        return {variables: gradients}
    if isinstance(variables, Mapping) and isinstance(gradients, Mapping):
        for key in gradients:
            if key not in variables:
                raise ng.GraphError.at_source(
                    f"there is a gradient for {key!r}, but no such variable",
                    hint=did_you_mean(str(key), map(str, variables)),
                )
        return {w: gradients.get(key) for key, w in variables.items()}
    weights = list(variables.values() if isinstance(variables, Mapping) else variables)
    if isinstance(gradients, Mapping | ng.Op) or len(gradients := list(gradients)) != len(weights):
        raise ng.GraphError.at_source(f"{len(weights)} variables take a list of so many gradients")
    if len(set(weights)) < len(weights):
        raise ng.GraphError.at_source("a variable is listed twice", hint="add up its gradients")
    return dict(zip(weights, gradients, strict=True))


def checked_gradient(g: Any, w: ng.Op, label: str) -> ng.Op:
    """`g` in the type that steps of `w` are computed in."""
    if not (isinstance(g, ng.Op) or is_number(g)):
        raise TreeError.at_source(f"{label} is {outline(g)}, and not a tensor")
    g = ng.cast(g, storage_dtype(w.dtype))
    if not g.axes.is_equal_set(w.axes) or any(
        axis._differs(w.axes[w.axes.index(axis)]) for axis in g.axes
    ):
        raise ng.IncompatibleAxesError.at_source(
            f"{label} has the axes {g.axes}, but it is for a weight with {w.axes}", [w]
        )
    return g


def gradients_of(cost: ng.Op, weights: list[ng.Op]) -> Gradients:
    """Of the cost for each sample, by those of `weights` that a gradient reaches."""
    objective = ng.sum(widened(cost), out_axes=())
    if cost.axes.batch_axis() is not None:
        objective = objective / ng.batch_size(cost)
    floats = [w for w in weights if is_float(w.dtype) and not is_frozen(w)]
    if not floats and any(map(is_frozen, weights)):
        raise ng.GraphError.at_source("there is no variable to train: all are frozen", [cost])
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
    if limit is None or not gradients:
        return gradients
    first, *others = (_squared_norm(w, g) for w, g in gradients.items())
    scale = limit / ng.maximum(ng.sqrt(sum(others, first)), limit)
    return {w: in_dtype(scale, g.dtype) * g for w, g in gradients.items()}


def _squared_norm(w: ng.Op, g: ng.Op) -> ng.Op:
    """Computed where the variable is, so that only a number has to travel."""
    return ng.squared_L2(g, out_axes=(), metadata={**w.metadata, "reduce_func": None})
