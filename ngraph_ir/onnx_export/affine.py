"""Tells whether a tensor is a sum of products with constant matrices, however that is spelt."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ngraph_ir.onnx_export.nodes import Shape, Tensor
from ngraph_ir.onnx_export.shaping import RESHAPES, Shaper
from ngraph_ir.op_graph.dtypes import FLOAT32, Array
from ngraph_ir.op_graph.symbolic import product

_MOST_STEPS = 24


class Affine(NamedTuple):
    """Each row is `bias`, plus the same row of each source times its matrix.

    A row is the last dimensions of a tensor, as many as make up the width.
    """

    matrices: dict[Tensor, Array]
    bias: Array

    def columns(self, pick: Callable[[Array], Array]) -> Affine:
        return Affine({x: pick(matrix) for x, matrix in self.matrices.items()}, pick(self.bias))


def affine(b: Shaper, y: Tensor, steps: int = _MOST_STEPS) -> Affine | None:
    """A source that a loop reads one position of stands for itself at that position."""
    if y.op_type == "MatMul":
        x, matrix = y.inputs
        if matrix.value is None or matrix.value.ndim != 2:
            return None
        return Affine({unshaped(x): matrix.value}, np.zeros(matrix.value.shape[1], FLOAT32))
    if y.op_type == "Add" and steps:
        return _sum(b, y, steps - 1)
    if y.op_type not in (*RESHAPES, "Transpose", "Gather", "Slice") or not steps:
        return None
    x = y.inputs[0]
    if not (inner := affine(b, x, steps - 1)) or (at := _row_start(x.shape, inner)) is None:
        return None
    if y.op_type in RESHAPES:
        return inner
    if y.op_type == "Transpose":
        order = y.attributes["perm"]
        if order[at:] != list(range(at, len(order))):
            return None
        moved = {
            b.transpose(b.reshape(source, [*x.shape[:at], len(matrix)]), [*order[:at], at]): matrix
            for source, matrix in inner.matrices.items()
        }
        return Affine({unshaped(source): matrix for source, matrix in moved.items()}, inner.bias)
    return _part(b, y, inner, at)


def unshaped(x: Tensor) -> Tensor:
    while x.op_type in RESHAPES:
        x = x.inputs[0]
    return x


def _row_start(shape: Shape, form: Affine) -> int | None:
    places = range(len(shape), -1, -1)
    return next((at for at in places if product(shape[at:]) == len(form.bias)), None)


def _sum(b: Shaper, y: Tensor, steps: int) -> Affine | None:
    x, other = sorted(y.inputs, key=lambda each: each.value is not None)
    first = affine(b, x, steps) if product(x.shape) == product(y.shape) else None
    if not first or (at := _row_start(y.shape, first)) is None:
        return None
    if other.value is not None:
        leading = other.shape[: max(0, len(other.shape) - len(y.shape[at:]))]
        if product(leading) != 1:
            return None
        row = np.broadcast_to(
            other.value.reshape(other.shape[len(leading) :]), [*map(int, y.shape[at:])]
        )
        return Affine(first.matrices, first.bias + row.ravel())
    second = affine(b, other, steps) if product(other.shape) == product(y.shape) else None
    if not second or len(second.bias) != len(first.bias) or first.matrices.keys() & second.matrices:
        return None
    return Affine(first.matrices | second.matrices, first.bias + second.bias)


def _part(b: Shaper, y: Tensor, whole: Affine, at: int) -> Affine | None:
    """A slice or a look-up takes either some columns, or one position of the first dimension."""
    x, *bounds = y.inputs
    if y.op_type == "Gather" and y.attributes["axis"] == 0 < at and not bounds[0].shape:
        picked = {
            b.gather(b.reshape(source, [*x.shape[:at], len(matrix)]), 0, bounds[0]): matrix
            for source, matrix in whole.matrices.items()
        }
        return Affine(picked, whole.bias)
    if any(each.value is None for each in bounds):
        return None
    if y.op_type == "Gather":
        along, item = y.attributes["axis"], bounds[0].value
    else:
        start, stop, along, *step = (each.number for each in bounds)
        item = slice(start, stop, *step)
    if along < at:
        return None
    numbers = np.arange(len(whole.bias)).reshape(x.shape[at:])
    chosen = numbers[(slice(None),) * (along - at) + (item,)].ravel()
    return whole.columns(lambda array: array[..., chosen])
