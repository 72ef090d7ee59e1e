"""The message of an error that comes up while a node is translated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ngraph_ir.importers.positional import shape
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.source import SourceLine

_INPUTS_SHOWN = 8


def blamed(node: SourceLine, error: Exception) -> str:
    """An op's own error has the node on its second line, which need not be said twice."""
    return f"{node}: " + "\n".join(x for x in str(error).split("\n") if x != f"  {node}")


def blamed_with_inputs(node: SourceLine, error: AxisError, inputs: Mapping[str, Any]) -> str:
    """The error's own operands and hint are about the importer's ops, which no file shows."""
    rows = [
        f"input {name!r}: {x.dtype.name}{list(shape(x))}"
        for name, x in inputs.items()
        if isinstance(x, Op) and x._primitive.has_value
    ]
    rest = [f"and {len(rows) - _INPUTS_SHOWN} more"] if rows[_INPUTS_SHOWN:] else []
    cause = str(error).partition("\n")[0]
    return "\n  ".join([f"{node}: {cause}", *rows[:_INPUTS_SHOWN], *rest])
