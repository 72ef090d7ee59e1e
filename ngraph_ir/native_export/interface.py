"""What an exported model's header declares, and its functions are written for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ngraph_ir.native_export.programs import TensorForm

FUNCTIONS = "create", "shapes", "run", "destroy"


@dataclass(frozen=True)
class Interface:
    """`prefix` begins each name in C. `tensors` are the inputs and then the outputs.

    In a table, the slots of so many `numbers` lie between those of the two.
    """

    prefix: str
    lengths: Sequence[str]
    inputs: Sequence[str]
    outputs: Sequence[str]
    tensors: Sequence[TensorForm]
    numbers: int
    max_rank: int
    writes_state: bool

    def symbol(self, function: str) -> str:
        return f"{self.prefix}_{function}"
