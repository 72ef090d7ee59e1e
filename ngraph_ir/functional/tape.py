"""Python numbers among the arguments of a traced function.

Python's own arithmetic on them is recorded on a tape, and replayed at each call. Where one is an
operand of an op it becomes a parameter, so a new learning rate needs no new trace. Where Python
needs the value itself, as `if` and `range` do, the trace serves only calls that give the same.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.op_graph.ops.operands import LateNumber, operand_as

_PLAIN = int | float | np.integer | np.floating | np.bool_


class _Step(NamedTuple):
    function: Callable[..., Any]
    # Positions on the tape.
    operands: tuple[int, ...]
    # What the trace relies on: the result's type, or all of its text.
    expected: type | str


class Tape:
    """The numbers of a call: its arguments, and then the result of each step."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.values = list(arguments)
        self.parameters: dict[tuple[int, DType], Op] = {}
        self.is_recording = True
        self._arguments = len(arguments)
        self._steps: list[_Step] = []

    def number(self, position: int) -> TracedNumber:
        is_whole = not isinstance(self.values[position], float | np.floating)
        return (_TracedInteger if is_whole else TracedNumber)(self, position)

    def record(self, function: Callable[..., Any], operands: Sequence[Any], pin: bool) -> Any:
        """`function` of numbers: its plain value if `pin`, and otherwise a traced one."""
        if not self.is_recording:
            return function(*map(_plain, operands))
        positions = tuple(map(self._position, operands))
        value = function(*[self.values[position] for position in positions])
        pin = pin or not isinstance(value, _PLAIN)
        self._steps.append(_Step(function, positions, repr(value) if pin else type(value)))
        self.values.append(value)
        return value if pin else self.number(len(self.values) - 1)

    def _position(self, operand: Any) -> int:
        if isinstance(operand, TracedNumber) and operand.tape is self:
            return operand.position
        value = _plain(operand)
        self.record(lambda: value, (), pin=False)
        return len(self.values) - 1

    def replay(self, arguments: Sequence[Any]) -> list[Any] | None:
        """The numbers of another call, or None if the trace does not hold for them."""
        values = list(arguments)
        for function, operands, expected in self._steps:
            value = function(*[values[position] for position in operands])
            if type(value) is not expected and repr(value) != expected:
                return None
            values.append(value)
        return values

    def plain_parameters(self) -> list[Op]:
        """One for each argument, if all reach ops as they are and nothing else. Otherwise none."""
        sources = {position: position for position in range(self._arguments)}
        for position, step in enumerate(self._steps, self._arguments):
            if sources.keys().isdisjoint(step.operands) or step.function is _is_within:
                continue
            if step.function is not _as_operand:
                return []
            sources[position] = sources[step.operands[0]]
        found = [(sources[at], op) for (at, _), op in self.parameters.items() if at in sources]
        found.sort(key=operator.itemgetter(0))
        is_one_each = [argument for argument, _ in found] == list(range(self._arguments))
        return [op for _, op in found] if is_one_each else []


def _is_within(number: Any, low: Any, high: Any) -> bool:
    return bool(low <= number <= high)


def _as_operand(number: Any) -> float:
    return float(number)


def _plain(number: Any) -> Any:
    return number.pinned() if isinstance(number, TracedNumber) else number


def _are_numbers(operands: Sequence[Any]) -> bool:
    return all(isinstance(operand, _PLAIN | TracedNumber) for operand in operands)


def _traced(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: TracedNumber, *others: Any) -> Any:
        if not _are_numbers(others):
            # An op takes the traced number as an operand; a list or an array needs its value.
            if isinstance(others[0], Op):
                return NotImplemented
            value = self.pinned()
            return function(*others, value) if reflected else function(value, *others)
        operands = (*others, self) if reflected else (self, *others)
        return self.tape.record(function, operands, pin=False)

    return method


def _pinning(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda self: self.tape.record(function, [self], pin=True)


class TracedNumber(LateNumber):
    """Behaves as the number that it stands for."""

    def __init__(self, tape: Tape, position: int) -> None:
        self.tape = tape
        self.position = position
        self.is_float = isinstance(tape.values[position], float | np.floating)

    def pinned(self) -> Any:
        if self.tape.is_recording:
            self.tape.record(_same, [self], pin=True)
        return self.tape.values[self.position]

    def as_op(self, dtype: DType) -> Op:
        is_refused = not (
            self.is_float
            or dtypes.is_float(dtype)
            or self.tape.record(_is_within, [self, *dtypes.extremes(dtype)], pin=True)
        )
        if is_refused or not self.tape.is_recording:
            return operand_as(self.pinned() + 0, dtype)
        if dtypes.is_float(dtype) and not self.is_float:
            # As a literal, an int may round; a fed one may not.
            return self.tape.record(_as_operand, [self], pin=False).as_op(dtype)
        parameters = self.tape.parameters
        if (self.position, dtype) not in parameters:
            parameters[self.position, dtype] = Op(Storage("placeholder", NO_AXES, dtype))
        return parameters[self.position, dtype]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or not _are_numbers(operands):
            return getattr(ufunc, method)(*map(_plain, operands), **options)
        return self.tape.record(ufunc, operands, pin=False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.pinned(), name)

    def __format__(self, spec: str) -> str:
        return format(self.pinned(), spec)

    __bool__, __int__, __float__ = _pinning(bool), _pinning(int), _pinning(float)
    __hash__, __repr__, __str__ = _pinning(hash), _pinning(repr), _pinning(str)


class _TracedInteger(TracedNumber):
    __index__ = _pinning(operator.index)


def _same(number: Any) -> Any:
    return number


_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
for _name in _ARITHMETIC.split():
    _function = getattr(operator, f"__{_name}__")
    setattr(TracedNumber, f"__{_name}__", _traced(_function))
    setattr(TracedNumber, f"__r{_name}__", _traced(_function, reflected=True))
for _name in ("neg", "pos", "abs", "invert", "lt", "le", "eq", "ne", "gt", "ge"):
    setattr(TracedNumber, f"__{_name}__", _traced(getattr(operator, _name)))
for _function in (round, divmod, math.floor, math.ceil, math.trunc):
    setattr(TracedNumber, f"__{_function.__name__}__", _traced(_function))

Real.register(TracedNumber)
Integral.register(_TracedInteger)
