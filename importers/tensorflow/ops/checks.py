"""Assertions, and the places that a derivative must not pass."""

from __future__ import annotations

from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers.tensorflow.complexes import Complex
from ngraph_ir.importers.tensorflow.ops.lists import op_within
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.dtypes import is_float
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import NoDerivative, assertion


@tf_op("Assert")
def check(condition: Op, *, message: str, node: Call) -> Op:
    problem = f"the assertion {node.name!r} failed" + (f": {message}" if message else "")
    return ng.doall([assertion(ng.cast(condition, bool), problem), *node.after])


@tf_op("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: Op, *, message: str = "", node: Call) -> Op:
    problem = f"{node.name!r} found a NaN or an infinity: {message}"
    return ng.sequential([ng.doall([x, assertion(ng.isfinite(x), problem)]), x])


@tf_op("_Computed")
def computed(x: Any) -> Op:
    """Listing it runs the assertions that `x` follows."""
    value = op_within(x)
    return ng.doall([value] if isinstance(value, Op) else [])


@tf_op("PreventGradient")
def prevent_gradient(x: Op, *, message: str = "", node: Call) -> Op:
    return Op(NoDerivative(f"the model forbids a derivative through {node.name!r}: {message}"), x)


@tf_op("_OwnGradient")
def own_gradient(x: Any, *sources: Any, gradient: str, node: Call) -> Any:
    sources = tuple(each.stacked() if isinstance(each, Complex) else each for each in sources)
    if isinstance(x, Complex):
        return x.each(lambda part: own_gradient(part, *sources, gradient=gradient, node=node))
    if not (isinstance(x, Op) and is_float(x.dtype)):
        return x
    problem = (
        f"cannot differentiate through {node.name!r}: the model replaces its gradient with "
        f"{gradient!r}, which cannot be imported\n"
        "  hint: train only the variables that come after it, or export the model without that"
    )
    return Op(NoDerivative(problem), *(each for each in sources if isinstance(each, Op)), x)
