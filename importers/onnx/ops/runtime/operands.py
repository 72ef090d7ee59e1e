"""What these entries do to their operands: optional biases, layouts, and refusals."""

from __future__ import annotations

from collections.abc import Callable

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.op_graph.op import Op


def plus(x: Op, *terms: Op | None) -> Op:
    for term in terms:
        if term is not None:
            x = ps.elementwise(ng.add, x, term)
    return x


def with_channels_first(function: Callable[[Op], Op], x: Op, channels_last: int) -> Op:
    """`function` takes and gives `[batch, channels, ...]`, whichever layout `x` has."""
    return ps.move(function(ps.move(x, -1, 1)), 1, -1) if channels_last else function(x)


def refuse_inputs(**inputs: Op | None) -> None:
    for name, given in inputs.items():
        if given is not None:
            raise UnsupportedError(f"the input {name!r} is not supported")


def require_default(attribute: str, value: object, default: object = 0) -> None:
    if value != default:
        raise UnsupportedError(f"{attribute}={value!r} is not supported; only {default!r} is")
