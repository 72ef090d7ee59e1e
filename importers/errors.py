"""What can be wrong with a model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ngraph_ir.op_graph.op import Op

_NODES_SHOWN = 3


class ModelError(ValueError):
    """A model is damaged, contradicts itself, or does not fit its inputs."""


class ModelFileError(ModelError):
    """A file is not a model, or is damaged."""


class UnsupportedError(ModelError):
    """A valid model uses what cannot be imported. `ops` lists node names by op type."""

    def __init__(self, message: str, ops: Mapping[str, list[str]] | None = None) -> None:
        super().__init__(message)
        self.ops = dict(ops or {})

    @classmethod
    def listing(cls, format: str, ops: Mapping[str, list[str]]) -> UnsupportedError:
        lines = [f"the model uses {format} ops that are not supported:"]
        for kind, nodes in sorted(ops.items()):
            shown = ", ".join(map(repr, nodes[:_NODES_SHOWN]))
            more = ", ..." if nodes[_NODES_SHOWN:] else ""
            lines.append(f"{kind} ({len(nodes)} node{'s' * (len(nodes) != 1)}): {shown}{more}")
        lines.append("hint: register the op, or ask only for outputs that do not need it")
        return cls("\n  ".join(lines), ops)


class NeedsLengths(UnsupportedError):
    """The graph to build depends on lengths that are free."""

    def __init__(self, question: str) -> None:
        super().__init__(
            f"{question} depends on free lengths\n"
            "  hint: fix them with inputs={name: shape}; plain calls of a model need no such help"
        )


class NeedsState(Exception):
    """A node writes a weight, which a plain call has made a constant."""


class NeedsValues(UnsupportedError):
    """The graph to build depends on the values of `inputs`, or of none that could be read."""

    def __init__(self, inputs: Iterable[Op]) -> None:
        self.inputs = list(inputs)
        names = ", ".join(repr(op._asked_name) for op in self.inputs)
        source = f"the values of {names}" if names else "values that are computed as the model runs"
        super().__init__(f"a shape or a setting depends on {source}")
