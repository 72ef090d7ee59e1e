"""Tells the loop bodies that are a step of ONNX's LSTM, GRU or RNN."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ngraph_ir.onnx_export.affine import unshaped
from ngraph_ir.onnx_export.nodes import Tensor
from ngraph_ir.op_graph.symbolic import product


class Cell(NamedTuple):
    """`gates` are what goes into each activation, in ONNX's order.

    A GRU's last gate has two parts: the second is the one that its reset gate scales.
    """

    op_type: str
    states: list[Tensor]
    gates: list[Tensor]
    attributes: dict[str, Any]


def cells(following: dict[Tensor, Tensor]) -> Iterator[Cell]:
    """The ways to read a body that gives each carry this next value."""
    if len(following) == 2:
        for hidden, memory in itertools.permutations(following):
            yield from _lstm(hidden, memory, following)
    elif len(following) == 1:
        ((hidden, new),) = following.items()
        yield from _gru(hidden, new)
        for activation in ("Tanh", "Relu", "Sigmoid"):
            for (gate,) in _operands(new, activation):
                yield Cell("RNN", [hidden], [gate], {"activations": [activation]})


def _operands(y: Tensor, op_type: str) -> Iterator[Sequence[Tensor]]:
    """Those of such an op, in each order that gives `y`. None of them may be broadcast."""
    y = unshaped(y)
    if y.op_type == op_type and all(product(x.shape) in (1, product(y.shape)) for x in y.inputs):
        operands = list(map(unshaped, y.inputs))
        yield operands
        if op_type in ("Add", "Mul"):
            yield operands[::-1]


def _gated(y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The `gate` and the `x` of sigmoid(gate) * x."""
    for opening, x in _operands(y, "Mul"):
        for (gate,) in _operands(opening, "Sigmoid"):
            yield gate, x


def _lstm(hidden: Tensor, memory: Tensor, following: dict[Tensor, Tensor]) -> Iterator[Cell]:
    new = unshaped(following[memory])
    outputs = [o for o, x in _gated(following[hidden]) if [new] in _operands(x, "Tanh")]
    for o, (kept, added) in itertools.product(outputs, _operands(new, "Add")):
        for (f, old), (i, candidate) in itertools.product(_gated(kept), _gated(added)):
            for (g,) in _operands(candidate, "Tanh") if old is memory else ():
                yield Cell("LSTM", [hidden, memory], [i, o, f, g], {})


def _mixes(hidden: Tensor, new: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The gate of `z`, and `n`, in n + z * (h - n) or (1 - z) * n + z * h."""
    for first, second in _operands(new, "Add"):
        for gate, x in _gated(second):
            if [hidden, first] in _operands(x, "Sub"):
                yield gate, first
            for rest, candidate in _operands(first, "Mul") if x is hidden else ():
                for one, z in _operands(rest, "Sub"):
                    if one.number == 1 and [gate] in _operands(z, "Sigmoid"):
                        yield gate, candidate


def _gru(hidden: Tensor, new: Tensor) -> Iterator[Cell]:
    for z, candidate in _mixes(hidden, new):
        for (total,) in _operands(candidate, "Tanh"):
            for direct, reset in _operands(total, "Add"):
                for r, recalled in _gated(reset):
                    yield Cell(
                        "GRU", [hidden], [z, r, direct, recalled], {"linear_before_reset": 1}
                    )
