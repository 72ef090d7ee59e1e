"""What is exported: named inputs and outputs, free lengths, and a graph for each set of those."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.symbolic import Assumptions
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.signature import Signature

Shape = tuple[int, ...]


class UnexportableError(GraphError):
    """The graph is valid, but an exported model could not run it."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(f"cannot export: {cause}" + f"\n  hint: {hint}" * bool(hint))


class Traced(NamedTuple):
    """A graph, and the `assumptions` that were made in building it. `dimensions` says which of all
    the inputs' dimensions each of their symbols is."""

    signature: Signature
    assumptions: Assumptions
    dimensions: Sequence[int]


class Exportable(ABC):
    """`lengths`, `inputs` and `outputs` are names. `transformer` holds the state.

    The graph's parameters are the inputs, and then one for each of the scalars `numbers`.
    """

    lengths: list[str]
    inputs: list[str]
    outputs: list[str]
    transformer: Transformer | None
    numbers: Sequence[Array] = ()

    @abstractmethod
    def shapes(self, lengths: Sequence[int]) -> list[Shape]:
        """Of the parameters."""

    @abstractmethod
    def length_at(self, dimension: int) -> int | None:
        """Which length one of all the inputs' dimensions is, if it is one."""

    @abstractmethod
    def traced(self, shapes: Sequence[Shape]) -> Traced:
        """The graph for inputs of these shapes."""

    def known_lengths(self) -> dict[int, int]:
        """By their positions, values that are more likely to be valid than a guess is."""
        return {}

    def axis_names(self) -> list[str]:
        """The name of each length's axis, which several may share."""
        return self.lengths

    def merge_lengths(self, equals: Sequence[int | None]) -> list[int]:
        """Told which other length each had to equal in one call, it may make one of them.

        Gives the old position of each length that is left.
        """
        return list(range(len(equals)))
