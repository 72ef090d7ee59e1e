"""What a model holds, told without running it, even if some of its ops are unsupported."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.net import Input
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.importers.positional.naming import own_name
from ngraph_ir.op_graph.op import Op


@dataclass(frozen=True)
class TensorInfo:
    """None stands for what the file leaves open. A free dimension may have a name instead."""

    dtype: str | None = None
    shape: tuple[int | str | None, ...] | None = None

    @classmethod
    def of(cls, op: object) -> TensorInfo:
        if not isinstance(op, Op) or not op._primitive.has_value:
            return cls()
        lengths = (own_name(axis) if axis.length is None else axis.length for axis in op.axes)
        return cls(op.dtype.name, tuple(lengths))

    @property
    def size(self) -> int:
        """Free lengths count as 1."""
        return math.prod(length for length in self.shape or () if isinstance(length, int))


@dataclass(frozen=True)
class Summary:
    format: str
    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    # The trainable weights.
    parameters: Mapping[str, TensorInfo]
    op_counts: Mapping[str, int]
    # The names of the nodes of each op that cannot be imported.
    unsupported: Mapping[str, Sequence[str]]
    # Why the outputs have no shapes, if it is not for an unsupported op or an input of any shape.
    fault: ModelError | None = None
    # The other stored arrays of floats, each with the reason why it is not trained.
    untrained: Mapping[str, tuple[TensorInfo, str]] = field(default_factory=dict)


def input_infos(model: OpenedModel) -> dict[str, TensorInfo]:
    """Unlike `model.inputs`, this covers inputs whose shape is not known."""
    placeholders = model._placeholders
    needed = model._leaves(placeholders)

    def info(name: str) -> TensorInfo:
        declared = model._net.inputs.get(name, Input())
        if name in model._given or declared.shape is not None:
            return TensorInfo.of(placeholders[name])
        return TensorInfo(None if declared.dtype is None else declared.dtype.name)

    return {model._net.label(name): info(name) for name in placeholders if name in needed}


def summarise(model: OpenedModel) -> Summary:
    inputs, unsupported = input_infos(model), model.unsupported()
    outputs = dict.fromkeys(model._outputs, TensorInfo())
    fault = None
    try:
        model.require_supported()
        if all(info.shape is not None for info in inputs.values()):
            outputs = {name: TensorInfo.of(op) for name, op in model.outputs.items()}
    except ModelError as error:
        fault = None if unsupported and isinstance(error, UnsupportedError) else error
    parameters = {name: TensorInfo.of(op) for name, op in model.variables.items()}
    counts = dict(model.op_counts().most_common())
    arrays = {model._net.label(name): each.value for name, each in model._stored().items()}
    untrained = {
        name: (TensorInfo(arrays[name].dtype.name, arrays[name].shape), reason)
        for name, reason in model.untrained.items()
    }
    return Summary(model.format, inputs, outputs, parameters, counts, unsupported, fault, untrained)
