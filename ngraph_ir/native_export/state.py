"""The values that an exported model's variables, persistent tensors and random key start from."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ngraph_ir.native_export.models import UnexportableError
from ngraph_ir.op_graph.dtypes import UINT64, Array
from ngraph_ir.op_graph.errors import IncompatibleAxesError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage, persistent_tensor
from ngraph_ir.saving.state import snapshot
from ngraph_ir.transformers.base import Transformer


class State:
    """All of a model's programs share it. Lengths that are guessed must not decide its shapes."""

    def __init__(self, transformer: Transformer | None, are_lengths_guessed: bool) -> None:
        self.values: dict[Op, Array] = {}
        self.random_key = persistent_tensor((), UINT64)
        self._transformer, self._are_lengths_guessed = transformer, are_lengths_guessed

    def take(self, tensors: Sequence[Op], bound: Sequence[Op]) -> None:
        """`bound` has the axes of each, with the lengths that a program gives them."""
        if new := [tensor for tensor in tensors if tensor not in self.values]:
            values, key = snapshot(self._transformer, [t for t in new if t is not self.random_key])
            self.values |= values
            if self.random_key in new:
                drawn = np.random.randint(2**64, dtype=UINT64) if key is None else key
                self.values[self.random_key] = np.array(drawn, UINT64)
        for tensor, op in zip(tensors, bound, strict=True):
            if tensor not in self.values:
                self.values[tensor] = self._first_value(tensor, op)
            if (shape := self.values[tensor].shape) != op.axes._extents:
                raise IncompatibleAxesError(
                    f"the {tensor._primitive.label} {tensor._describe()} has the shape {shape}, "
                    f"but these lengths give it the axes {op.axes}"
                )

    def _first_value(self, tensor: Op, bound: Op) -> Array:
        assert isinstance(tensor._primitive, Storage)
        if self._are_lengths_guessed:
            raise UnexportableError(
                f"no call has decided the shape of the {tensor._primitive.label} "
                f"{tensor._describe()}",
                "set its lengths, call the computation once, or give lengths=",
            )
        with tensor._origin():
            return tensor._primitive.first_value(bound.axes)
