"""Activation functions."""

from __future__ import annotations

import math
from typing import Unpack

import numpy as np

from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import as_float, as_number
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.identity import as_seen_by
from ngraph_ir.op_graph.ops.logic import GREATER, select
from ngraph_ir.op_graph.ops.operands import in_float32_at_least, valued
from ngraph_ir.op_graph.ops.transcendental import ERF, EXP, LOG1P, TANH


class _Sigmoid(Elementwise):
    def stable_log(self, op: Op, of_complement: bool = False) -> Op:
        logits = as_seen_by(op, op.args[0])
        return -SOFTPLUS(logits if of_complement else -logits)


SIGMOID = _Sigmoid(
    "sigmoid",
    lambda x: np.exp(-np.logaddexp(0, -x.astype(float))),
    (lambda dy, out, x: dy * (out * (1 - out)),),
    as_float,
)
# The derivative reads the result, so the input need not be kept.
RELU = Elementwise(
    "relu",
    lambda x: np.maximum(x, 0),
    (lambda dy, out, x: select(GREATER(out, 0), dy, 0),),
    as_number,
    composition=lambda x: MAXIMUM(x, 0),
)
SOFTPLUS = Elementwise(
    "softplus",
    lambda x: np.logaddexp(0, x),
    (lambda dy, out, x: dy * SIGMOID(x),),
    as_float,
    composition=lambda x: MAXIMUM(x, 0) + LOG1P(EXP(-abs(x))),
)


@constructor
def sigmoid(x: Operand, **_: Unpack[Tags]) -> Op:
    """`1 / (1 + exp(-x))`."""
    return SIGMOID(x)


@constructor
def relu(x: Operand, **_: Unpack[Tags]) -> Op:
    """`max(x, 0)`; its derivative at 0 is 0."""
    return RELU(x)


@constructor
def softplus(x: Operand, **_: Unpack[Tags]) -> Op:
    """`log(1 + exp(x))`, without overflow."""
    return SOFTPLUS(x)


@constructor
def silu(x: Operand, **_: Unpack[Tags]) -> Op:
    """`x * sigmoid(x)`."""
    return in_float32_at_least(valued(x), lambda x: x * SIGMOID(x))


@constructor
def gelu(x: Operand, approximate: bool = False, **_: Unpack[Tags]) -> Op:
    """`x` times the normal distribution function at `x`, or its tanh approximation."""

    def compute(x: Op) -> Op:
        if approximate:
            odd = TANH(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))
        else:
            odd = ERF(x * math.sqrt(0.5))
        return x * (0.5 * (1 + odd))

    return in_float32_at_least(valued(x), compute)
