"""What a model's file holds, told without running it, even if some of its ops are unsupported."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class TensorInfo:
    """None stands for what the file leaves open. A free dimension may have a name instead."""

    dtype: str | None = None
    shape: tuple[int | str | None, ...] | None = None

    @property
    def size(self) -> int | None:
        if self.shape is None:
            return None
        lengths = [length for length in self.shape if isinstance(length, int)]
        return math.prod(lengths) if len(lengths) == len(self.shape) else None


@dataclass(frozen=True)
class Summary:
    format: str
    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    # The tensors that the file gives a value.
    parameters: Mapping[str, TensorInfo]
    op_counts: Mapping[str, int]
    # The names of the nodes of each op that cannot be imported.
    unsupported: Mapping[str, Sequence[str]]
