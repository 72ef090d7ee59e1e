"""Values of a model that are no tensors of the language, and what its user gets for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.importers.nodes import NetNode
from ngraph_ir.op_graph.dtypes import FLOAT16, INT64, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted

# The ops that only move the elements of their first input.
_MOVING = "Identity Reshape Flatten Squeeze Unsqueeze Gather ai.onnx.ml.ArrayFeatureExtractor"
_ONNX_STRING = 8


class StandIn:
    def exposed(self) -> Any:
        """The op that is computed for it."""
        raise NotImplementedError

    def presented(self, computed: Array) -> Any:
        """What a plain call gives for it."""
        return computed


def exposed(value: Any) -> Any:
    return value.exposed() if isinstance(value, StandIn) else rounded(value)


@dataclass(frozen=True)
class Unrounded:
    """A float16 tensor that is still in float32. It has `cast` if a node asked for the type."""

    wide: Op
    cast: Op | None = None

    @cached_property
    def rounded(self) -> Op:
        return converted(self.wide, FLOAT16) if self.cast is None else self.cast

    def changed(self, change: Callable[[Op], Op]) -> Unrounded:
        return Unrounded(change(self.wide), None if self.cast is None else change(self.cast))


def rounded(value: Any) -> Any:
    return value.rounded if isinstance(value, Unrounded) else value


def unrounded(value: Any) -> Any:
    return value.wide if isinstance(value, Unrounded) else value


@dataclass(frozen=True)
class Labels(StandIn):
    """Strings, as positions in a list of `names`."""

    positions: Op
    names: Array

    @classmethod
    def stored(cls, names: Array) -> Labels:
        positions = np.arange(names.size).reshape(names.shape)
        return cls(ps.constant(positions, INT64), names.ravel().astype(str))

    def exposed(self) -> Op:
        return self.positions

    def presented(self, computed: Array) -> Array:
        return self.names[computed]


@dataclass(frozen=True)
class Maps(StandIn):
    """A dict for each row of a matrix, with a key for each column."""

    values: Op
    keys: Sequence[int | str]

    def exposed(self) -> Op:
        return self.values

    def presented(self, computed: Array) -> list[dict[int | str, float]]:
        return [dict(zip(self.keys, row, strict=True)) for row in computed.tolist()]


def passed_through(node: NetNode, inputs: list[Any], build: Callable[[list[Any]], Any]) -> Any:
    """`build(inputs)`. Labels and maps among them may only be on their way to an output."""
    if not any(isinstance(x, Labels | Maps) for x in inputs):
        return build(inputs)
    first, *others = inputs
    is_kept_text = node.op_type == "Cast" and node.attributes.get("to") == _ONNX_STRING
    if node.op_type == "Identity" or is_kept_text:
        return first
    if node.op_type in _MOVING.split() and isinstance(first, Labels):
        return replace(first, positions=build([first.positions, *others]))
    raise UnsupportedError(
        "it computes with strings or maps, which can only be outputs\n"
        "  hint: name the tensors before it in outputs=, or export the model with numbered classes"
    )
