"""Writes a loop as an LSTM, a GRU or an RNN, which runtimes run much faster."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ngraph_ir.onnx_export.affine import Affine, affine, unshaped
from ngraph_ir.onnx_export.cells import Cell, cells
from ngraph_ir.onnx_export.nodes import Scope, Tensor
from ngraph_ir.onnx_export.shaping import Shaper
from ngraph_ir.op_graph.dtypes import FLOAT32, Array
from ngraph_ir.op_graph.symbolic import Length, greatest, product


class Trips(NamedTuple):
    """A loop, and the position along its sequences that its body reads."""

    body: Scope
    starts: Sequence[Tensor]
    length: Length
    place: Tensor
    is_reversed: bool


def as_recurrent(b: Shaper, loop: Trips) -> list[Tensor] | None:
    """The last carries and then the stacks, in the order of time, if one such op gives them."""
    carries, results = loop.body.inputs[2:], loop.body.outputs[1:]
    if loop.length == 0 or any(x.dtype != FLOAT32 or 0 in x.shape for x in carries):
        return None
    following = dict(zip(carries, results, strict=False))
    for cell in cells(following):
        hidden, stacked = cell.states[0], results[len(carries) :]
        if any(unshaped(x) is not unshaped(following[hidden]) for x in stacked):
            continue
        with b.within(loop.body):
            forms = [affine(b, gate) for gate in cell.gates]
        if all(forms) and (found := _weights(cell, list(filter(None, forms)), loop)):
            starts = dict(zip(carries, loop.starts, strict=True))
            history, *finals = _run(b, cell, *found, [starts[x] for x in cell.states], loop)
            by_state = dict(zip(cell.states, finals, strict=True))
            return [b.reshape(by_state[x], x.shape) for x in carries] + [
                b.reshape(history, [loop.length, *x.shape]) for x in stacked
            ]
    return None


def _weights(cell: Cell, forms: list[Affine], loop: Trips) -> tuple[Tensor, list[Array]] | None:
    """The input sequence, and ONNX's W, R and B, if the gates read only it and the hidden state."""
    hidden = cell.states[0]
    sources = {x for form in forms for x in form.matrices} - {hidden}
    if len(sources) != 1 or (step := sources.pop()).op_type != "Gather":
        return None
    sequence, place = step.inputs
    if place is not loop.place or step.attributes["axis"] or sequence.scope is loop.body:
        return None
    expected = [{step, hidden}] * len(forms)
    if cell.op_type == "GRU":
        expected[2:] = {step}, {hidden}
    if [set(form.matrices) for form in forms] != expected:
        return None
    inputs, recurrent = ([f.matrices[x] for f in forms if x in f.matrices] for x in (step, hidden))
    features, size = inputs[0].shape
    shapes = {each.shape for each in inputs}, {each.shape for each in recurrent}
    if shapes != ({(features, size)}, {(size, size)}) or not features:
        return None
    if any(product(x.shape) * features != product(step.shape) * size for x in cell.states):
        return None
    biases, zero = [form.bias for form in forms], np.zeros(size, FLOAT32)
    biases = (
        [*biases[:3], zero, zero, biases[3]]
        if cell.op_type == "GRU"
        else biases + [zero] * len(biases)
    )
    return sequence, [
        np.hstack(inputs).T[None],
        np.hstack(recurrent).T[None],
        np.hstack(biases)[None],
    ]


def _run(
    b: Shaper, cell: Cell, sequence: Tensor, weights: list[Array], starts: list[Tensor], loop: Trips
) -> list[Tensor]:
    features, size = weights[0].shape[2], weights[1].shape[2]
    steps, batch = loop.length, product(starts[0].shape) // size
    x = b.reshape(sequence, [steps, batch, features])
    starts = [b.reshape(start, [1, batch, size]) for start in starts]
    # ONNX Runtime aborts on an empty batch, and forgets the first state if there is no step.
    some_steps, some_rows, zero = greatest(steps, 1), greatest(batch, 1), b.constant(0, FLOAT32)
    rows = [(0, some_rows - batch), (0, 0)]
    inputs = [b.pad(x, [(0, some_steps - steps), *rows], zero), *map(b.constant, weights), None]
    inputs += [b.pad(start, [(0, 0), *rows], zero) for start in starts]
    shapes = [(some_steps, 1, some_rows, size)] + [(1, some_rows, size)] * len(starts)
    history, *finals = b.multiple(
        cell.op_type,
        inputs,
        [(FLOAT32, shape) for shape in shapes],
        hidden_size=size,
        direction="reverse" if loop.is_reversed else "forward",
        **cell.attributes,
    )
    history, finals = (
        b.block(history, [steps, 1, batch, size]),
        [b.block(final, [1, batch, size]) for final in finals],
    )
    # ONNX Runtime's gates turn NaN into numbers, so it is added again from the step that has it.
    marks, first = (
        _zero_or_nan(b, x),
        [_zero_or_nan(b, start) for start in starts if not start.is_weight],
    )
    so_far = b.node("CumSum", [marks, b.scalar(0)], marks.shape, reverse=int(loop.is_reversed))
    so_far, ever = (
        functools.reduce(functools.partial(b.map, "Add"), first, each)
        for each in (so_far, b.reduce("ReduceL1", marks, [0]))
    )
    history = b.map("Add", history, b.reshape(so_far, [steps, 1, batch, 1]))
    finals = [b.map("Add", final, ever) for final in finals]
    if some_steps != steps:
        is_idle = b.map("Equal", b.scalar(steps), 0)
        finals = [b.map("Where", is_idle, *pair) for pair in zip(starts, finals, strict=True)]
    return [history, *finals]


def _zero_or_nan(b: Shaper, x: Tensor) -> Tensor:
    """For each row, NaN if it has one."""
    return b.map("Relu", b.map("Neg", b.node("ReduceL1", [x, b.integers(2)], [*x.shape[:2], 1])))
