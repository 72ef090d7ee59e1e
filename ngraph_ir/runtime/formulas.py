"""Lengths as plain data: a straight line of integer operations, which native code can run too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Operation(IntEnum):
    """What atoms and formulas are made of. Each takes two integers."""

    SYMBOL = 0  # An input, which takes none.
    ADD = 1
    MULTIPLY = 2
    DIVIDE = 3  # Rounded down. A divisor of 0 counts as 1.
    MAXIMUM = 4
    SCALE = 5  # Times the float64 that has the second operand's bits, rounded down.
    SCALE_IN_FLOAT32 = 6

    def __call__(self, x: int, y: int) -> int:
        match self:
            case Operation.ADD:
                return x + y
            case Operation.MULTIPLY:
                return x * y
            case Operation.DIVIDE:
                return x // (y or 1)
            case Operation.MAXIMUM:
                return max(x, y)
        kind = np.float64 if self is Operation.SCALE else np.float32
        return math.floor(kind(x) * kind(np.int64(y).view(np.float64)))


class Formula(NamedTuple):
    """The registers hold the inputs, the constants, and then the result of each step in turn.

    A step is an operation and two registers. `outputs` are registers too.
    """

    inputs: int
    constants: tuple[int, ...]
    steps: tuple[tuple[Operation, int, int], ...]
    outputs: tuple[int, ...]

    @property
    def registers(self) -> int:
        return self.inputs + len(self.constants) + len(self.steps)

    def __call__(self, inputs: Sequence[int]) -> list[int]:
        registers = [*inputs, *self.constants]
        for operation, x, y in self.steps:
            if operation is Operation.ADD:
                registers.append(registers[x] + registers[y])
            elif operation is Operation.MULTIPLY:
                registers.append(registers[x] * registers[y])
            else:
                registers.append(operation(registers[x], registers[y]))
        return [registers[output] for output in self.outputs]

    def words(self) -> list[int]:
        """As native code reads it, after the counts of its four parts."""
        parts = self.constants, self.steps, self.outputs
        steps = itertools.chain(*self.steps)
        return [self.inputs, *map(len, parts), *self.constants, *steps, *self.outputs]
