"""A model as each format's reader gives it: nodes that compute named tensors, each once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ngraph_ir.importers.nodes import NetNode, Weight
from ngraph_ir.importers.registry import Operators
from ngraph_ir.op_graph.dtypes import DType


@dataclass(frozen=True)
class Input:
    """In `shape`, None is a free length, and a string one that inputs share. None is any rank.

    A shape that `is_guess` serves for the placeholder, but is not required of arrays.
    """

    dtype: DType | None = None
    shape: Sequence[int | str | None] | None = None
    is_guess: bool = False


def _unknown(name: str) -> None:
    return None


@dataclass(eq=False)
class Net:
    """Nodes may come in any order.

    `resolve` turns a user's name for a tensor into the one that the nodes use. The keys of
    `inputs` and `weights` are such resolved names, and `label` turns them back.
    """

    operators: Operators
    nodes: Sequence[NetNode]
    inputs: Mapping[str, Input]
    outputs: Sequence[str]
    weights: Mapping[str, Weight] = field(default_factory=dict)
    resolve: Callable[[str], str] = str
    label: Callable[[str], str] = str
    hint_for_missing: str = ""
    # The dtype of an inner tensor, where the file tells it.
    inner_dtype: Callable[[str], DType | None] = _unknown
    # The file's types of the tensors, such as 4-bit ones, whose values a wider type carries.
    narrow: Mapping[str, DType] = field(default_factory=dict)

    def declared(self, name: str) -> Input:
        """What the file says of a tensor that is fed."""
        return self.inputs.get(name) or Input(self.inner_dtype(name))
