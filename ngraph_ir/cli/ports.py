"""A model's inputs, with all that is known of each before any is made up."""

from __future__ import annotations

from collections.abc import Mapping

from ngraph_ir.cli.roles import Port, Readers, Shape
from ngraph_ir.importers.inputs import require_fit
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.importers.rehearsal import ANY_SHAPE
from ngraph_ir.importers.summary import TensorInfo, input_infos, is_unusable
from ngraph_ir.op_graph.dtypes import FLOAT32
from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.op_graph.op import Op


def of_model(model: OpenedModel, given: Mapping[str, Shape]) -> dict[str, Port]:
    """`given` has the shapes of the user's arrays. One is guessed for an input that has none."""
    for label, shape in given.items():
        if (name := model._resolve(label)) not in model._given:
            require_fit(label, shape, model._net.declared(name))
    ports, readers = {}, Readers(model._nodes, model._outputs.values())
    for label, info in input_infos(model).items():
        name = model._resolve(label)
        in_file = model._net.declared(name)
        if label in given or info.shape is None:
            shape = given.get(label, ANY_SHAPE)
        else:
            shape = model._placeholders.dimensions(name, len(info.shape))
        names = in_file.shape if in_file.shape and len(in_file.shape) == len(shape) else shape
        declared = tuple(x if isinstance(n, int) else n for n, x in zip(shape, names, strict=True))
        dtype = FLOAT32 if in_file.dtype is None or is_unusable(in_file) else in_file.dtype
        ports[label] = Port(dtype, shape, declared, readers.role(label, name, dtype, declared))
    return ports


def of_graph(inputs: Mapping[str, Op], given: Mapping[str, Shape]) -> dict[str, Port]:
    if unknown := [name for name in given if name not in inputs]:
        hint = did_you_mean(unknown[0], inputs)
        raise ValueError(f"there is no input {unknown[0]!r}\n  hint: {hint}")
    ports, readers = {}, Readers()
    for name, op in inputs.items():
        declared = TensorInfo.of(op).shape or ()
        shape = given[name] if name in given and len(given[name]) == len(declared) else declared
        ports[name] = Port(op.dtype, shape, declared, readers.role(name, name, op.dtype, declared))
    return ports
