"""Proves that a tensor is finite, as those of a small net on images of bytes are."""

from __future__ import annotations

import math

import numpy as np

from ngraph_ir.onnx_export.nodes import Tensor
from ngraph_ir.onnx_export.shaping import RESHAPES
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64

_KEEPING = (*RESHAPES, "Transpose", "Relu", "MaxPool", "AveragePool", "Cast")
# Far enough below overflow for any rounding, and for a runtime that regroups the sums.
_SAFE = 1e30
_MOST_STEPS = 64


def is_surely_finite(x: Tensor) -> bool:
    return _magnitude(x, {}) < _SAFE


def _magnitude(x: Tensor, known: dict[Tensor, float]) -> float:
    """No element is larger. It is infinite where there is no telling."""
    if x not in known:
        known[x] = math.inf
        if len(known) < _MOST_STEPS and (found := _by_op(x, known)) < _SAFE:
            known[x] = found
    return known[x]


def _by_op(x: Tensor, known: dict[Tensor, float]) -> float:
    if x.value is not None:
        return float(abs(x.value.astype(FLOAT64)).max(initial=0))
    if not dtypes.is_float(x.dtype):
        return 2.0 ** (8 * x.dtype.itemsize)
    if x.dtype != FLOAT32 or x.op_type not in (*_KEEPING, "Add", "Sub", "Mul", "Div", "Conv"):
        return math.inf
    first = _magnitude(x.inputs[0], known)
    if x.op_type in _KEEPING:
        return first
    other = x.inputs[1]
    if x.op_type == "Div":
        least = 0 if other.value is None else float(np.abs(other.value).min(initial=math.inf))
        return first / least if least else math.inf
    if x.op_type in ("Add", "Sub"):
        return first + _magnitude(other, known)
    terms = math.prod(map(int, other.shape[1:])) if x.op_type == "Conv" else 1
    return first * _magnitude(other, known) * terms
