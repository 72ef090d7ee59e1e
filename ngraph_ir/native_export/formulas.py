"""Joins formulas to each other, and evaluates one for many sets of lengths at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT64, Array
from ngraph_ir.op_graph.lengths import ENDLESS
from ngraph_ir.runtime.formulas import Formula, Operation

_Step = tuple[Operation, int, int]


class Splicer:
    """Builds formulas of `inputs` from others. Each value has a number, and equal ones share it."""

    def __init__(self, inputs: int) -> None:
        self.inputs = list(range(inputs))
        self._numbers: dict[int | _Step, int] = {}

    def constant(self, value: int) -> int:
        return self._numbered(value)

    def applied(self, formula: Formula, arguments: Sequence[int]) -> list[int]:
        values = [*arguments[: formula.inputs], *map(self.constant, formula.constants)]
        for operation, x, y in formula.steps:
            values.append(self._numbered((operation, values[x], values[y])))
        return [values[output] for output in formula.outputs]

    def formula(self, outputs: Iterable[int]) -> Formula:
        """With only the steps that they need."""
        outputs = list(outputs)
        needed = set(outputs)
        for value, number in reversed(self._numbers.items()):
            if number in needed and isinstance(value, tuple):
                needed.update(value[1:])
        kept = {number: value for value, number in self._numbers.items() if number in needed}
        constants = {number: value for number, value in kept.items() if isinstance(value, int)}
        steps = {number: value for number, value in kept.items() if isinstance(value, tuple)}
        place = {number: at for at, number in enumerate([*self.inputs, *constants, *steps])}
        return Formula(
            len(self.inputs),
            tuple(constants.values()),
            tuple([(operation, place[x], place[y]) for operation, x, y in steps.values()]),
            tuple([place[output] for output in outputs]),
        )

    def _numbered(self, value: int | _Step) -> int:
        return self._numbers.setdefault(value, len(self.inputs) + len(self._numbers))


def evaluated(formula: Formula, points: Array) -> tuple[Array, Array]:
    """A row for each output, and whether native code could work it out. Each column of `points`
    is a set of lengths."""
    fits = np.ones(points.shape[1], bool)
    values = [*points[: formula.inputs], *(np.array([n], INT64) for n in formula.constants)]
    for operation, left, right in formula.steps:
        x, y = values[left], values[right]
        match operation:
            case Operation.ADD:
                value = x + y
            case Operation.MULTIPLY:
                value = x * y
                fits &= abs(x.astype(FLOAT64) * y) < 4.0 * ENDLESS
            case Operation.DIVIDE:
                value = x // np.maximum(y, 1)
            case Operation.MAXIMUM:
                value = np.maximum(x, y)
            case _:
                dtype = FLOAT64 if operation is Operation.SCALE else FLOAT32
                scaled = x.astype(dtype) * y.view(FLOAT64).astype(dtype)
                value = scaled.clip(-ENDLESS, ENDLESS).astype(INT64)
        values.append(value)
    outputs = np.empty((len(formula.outputs), len(fits)), INT64)
    for row, register in zip(outputs, formula.outputs, strict=True):
        row[:] = values[register]
    return outputs, fits
