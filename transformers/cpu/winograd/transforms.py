"""The three transforms, which evaluate and interpolate polynomials at five points and infinity."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from ngraph_ir.op_graph.dtypes import FLOAT32, Array
from ngraph_ir.transformers.cpu.elementwise import multiply_add
from ngraph_ir.transformers.cpu.values import Position, Value

# Both take a row and a column.
Read = Callable[[int, Position], Value]
Write = Callable[[Position, int, Value], None]

TAPS, PATCH, SIDE = 3, 4, 6
# These round much less than the usual 0, ±1 and ±2, and their powers are exact in float32.
_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])
_VANISHING = [polyfromroots(np.delete(_POINTS, number)) for number in range(len(_POINTS))]


def _evaluation(terms: int) -> Array:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


OF_INPUT = np.array([*([*row, 0] for row in _VANISHING), polyfromroots(_POINTS)])
OF_FILTER = _evaluation(TAPS) / np.c_[[*map(polyval, _POINTS, _VANISHING), 1]]
TO_RESULT = _evaluation(PATCH).T


def transform(matrix: Array, read: Read, write: Write, spare: Value, lanes: int) -> None:
    """Applies `matrix` down the columns of a square of vectors, and then along its rows."""
    fn, (outputs, inputs) = spare.fn, matrix.shape

    def between(row: Position, column: Position) -> Value:
        return spare.offset((row * inputs + column) * lanes * FLOAT32.itemsize)

    with fn.loop(0, inputs) as column:
        values = [read(row, column).spread(lanes) for row in range(inputs)]
        for number, factors in enumerate(matrix):
            fn.store(between(number, column), _combined(factors.tolist(), values))
    with fn.loop(0, outputs) as row:
        values = [fn.load(between(row, number), FLOAT32, lanes) for number in range(inputs)]
        for number, factors in enumerate(matrix):
            write(row, number, _combined(factors.tolist(), values))


def _combined(factors: Sequence[float], values: Sequence[Value]) -> Value:
    pairs = [(factor, value) for factor, value in zip(factors, values, strict=True) if factor]
    (factor, total), *rest = sorted(pairs, key=lambda pair: pair[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        total = total + value if factor == 1 else multiply_add(value, value.like(factor), total)
    return total
