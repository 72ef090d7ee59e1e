"""Reads and replaces the values of state without naming a transformer."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import IncompatibleAxesError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import InitialValue, Storage
from ngraph_ir.transformers.changes import (
    changed_tensors,
    changers,
    chosen_source,
    epoch,
    trained_value,
)
from ngraph_ir.transformers.state import stores


def current_values(tensors: Sequence[Op]) -> dict[Op, Array]:
    """As trained, wherever that was, or else the initial ones. Unset lengths leave a tensor out."""
    hint = "say whose values you mean with transformer="
    source = chosen_source.get(lambda tensor: trained_value(tensor, hint))
    values = {}
    with ExitStack() as turns:
        for store in sorted({each for op in tensors for each in changers(op)}, key=id):
            turns.enter_context(store.uninterrupted())
        for tensor in tensors:
            assert isinstance(tensor._primitive, Storage)
            if (value := source(tensor)) is not None:
                values[tensor] = value
            elif tensor.axes._are_set:
                values[tensor] = tensor._primitive.first_value(tensor.axes)
    return values


def restart(values: Mapping[Op, Array]) -> None:
    """The tensors start again, on every transformer, with these as their initial values."""
    holders = [store for store in list(stores) if any(store.holds(op) for op in values)]
    with ExitStack() as turns:
        for store in sorted(holders, key=id):
            turns.enter_context(store.uninterrupted(list(values)))
        arrays = [(op, store.existing(op)) for store in holders for op in values]
        held = [(op, array) for op, array in arrays if array is not None]
        for tensor, array in held:
            if array.shape != values[tensor].shape:
                raise IncompatibleAxesError.at_source(
                    f"a transformer holds this {tensor._primitive.label} with shape "
                    f"{array.shape}, so it cannot take the shape {values[tensor].shape}",
                    [tensor],
                )
        for tensor, array in held:
            array[...] = values[tensor]
        for tensor, value in values.items():
            assert isinstance(tensor._primitive, Storage)
            initial = InitialValue.holding(value)
            tensor._primitive = dataclasses.replace(tensor._primitive, initial=initial)
            changed_tensors.pop(tensor, None)
        for store in holders:
            store.note_whole(values)
        epoch.advance()
