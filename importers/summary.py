"""What a model holds, told without running it, even if some of its ops are unsupported."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.net import Input
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.importers.positional import supported
from ngraph_ir.importers.positional.naming import own_name
from ngraph_ir.importers.quantized import Codes, Quantization
from ngraph_ir.op_graph.dtypes import FLOAT32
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
    op_counts: Mapping[str, int]
    trainable: Mapping[str, TensorInfo]
    quantized: Mapping[str, Codes]
    # The trainable tensors that only scale codes, and so have no part in the model's float form.
    scales: Collection[str]
    # The other stored arrays of floats, each with the reason why it is not trained.
    untrained: Mapping[str, tuple[TensorInfo, str]] = field(default_factory=dict)
    # Why the outputs have no shapes, if it is not for an unsupported op or an input of any shape.
    fault: ModelError | None = None

    @property
    def parameter_count(self) -> int:
        floats = (info.size for name, info in self.trainable.items() if name not in self.scales)
        return sum(floats) + sum(codes.values for codes in self.quantized.values())


def input_infos(model: OpenedModel) -> dict[str, TensorInfo]:
    """Unlike `model.inputs`, this covers inputs whose shape or dtype cannot be used."""
    placeholders = model._placeholders
    needed = model._leaves(placeholders)

    def info(name: str) -> TensorInfo:
        declared = model._net.declared(name)
        dtype = None if declared.dtype is None else declared.dtype.name
        if name not in model._given and declared.shape is None:
            return TensorInfo(dtype)
        if is_unusable(declared):
            return TensorInfo(dtype, tuple(model._given.get(name, declared).shape or ()))
        return TensorInfo.of(placeholders[name])

    return {model._net.label(name): info(name) for name in placeholders if name in needed}


def is_unusable(declared: Input) -> bool:
    """Whether no tensor has its dtype."""
    try:
        supported(FLOAT32 if declared.dtype is None else declared.dtype)
    except UnsupportedError:
        return True
    return False


def summarise(model: OpenedModel) -> Summary:
    inputs, label, stored = input_infos(model), model._net.label, model._stored()
    outputs = dict.fromkeys(model._outputs, TensorInfo())
    fault = None
    try:
        if not model.unsupported():
            model.require_supported()
            is_usable = not any(
                map(is_unusable, map(model._net.declared, model._leaves(model._placeholders)))
            )
            if is_usable and all(info.shape is not None for info in inputs.values()):
                outputs = {name: TensorInfo.of(op) for name, op in model.outputs.items()}
    except ModelError as error:
        fault = error
    infos = {
        label(name): TensorInfo(x.value.dtype.name, x.value.shape) for name, x in stored.items()
    }
    trained = (
        name for name, x in stored.items() if model._weights.role(name, x).kind == "variable"
    )
    trainable = {name: infos[name] for name in map(label, trained)}
    found = Quantization(model._nodes, stored, model._net.narrow)
    quantized = {label(name): codes for name, codes in found.codes.items()}
    return Summary(
        model.format,
        inputs,
        outputs,
        dict(model.op_counts().most_common()),
        trainable,
        quantized,
        trainable.keys() & map(label, found.scales),
        {n: (infos[n], reason) for n, reason in model.untrained.items() if n not in quantized},
        fault,
    )
