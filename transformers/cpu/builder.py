"""Writes LLVM functions as text, already in SSA form, so that no optimisation pass is needed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT64, UINT64, DType
from ngraph_ir.op_graph.lengths import ENDLESS
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
)
from ngraph_ir.op_graph.symbolic.atoms import Atom
from ngraph_ir.runtime.formulas import Operation
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.values import POINTER, Position, Value, literal, type_text


class Variable:
    """A value that may be replaced inside loops and branches."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join([*map(str, self.functions.values()), *self.declarations.values()])


class Function:
    """`parameters` gives the dtype and the lanes of each of `args`."""

    def __init__(
        self, module: Module, name: str, parameters: Sequence[tuple[DType, int]], private: bool
    ) -> None:
        module.functions[name] = self
        self.module = module
        self.target = module.target
        self.args = [Value(self, *kind, f"%arg{n}") for n, kind in enumerate(parameters)]
        self.result: Value | None = None
        self._head = "define internal" if private else "define"
        self._name = name
        self._numbers = itertools.count()
        self._prologue: list[str] = []
        # The values of symbols, and of the lengths that have been worked out from them.
        self._atoms: dict[Atom, Value] = {}
        self._lengths: dict[Symbolic, Value] = {}
        self._lines: list[str] = []
        self._block = "entry"
        self._variables: list[Variable] = []

    def __str__(self) -> str:
        returned = self.result.type if self.result else "void"
        parameters = ", ".join(map(str, self.args))
        head = f"{self._head} {returned} @{self._name}({parameters}) nounwind {{\nentry:"
        tail = f"  ret {self.result or 'void'}\n}}\n"
        return "\n".join([head, *self._prologue, *self._lines, tail])

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def emit(self, dtype: DType, lanes: int, instruction: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {instruction}")
        return Value(self, dtype, lanes, name)

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value:
        text = literal(number, dtype)
        text = text if lanes == 1 else f"splat ({type_text(dtype)} {text})"
        return Value(self, dtype, lanes, text, number)

    def vector(self, numbers: Sequence[int], dtype: DType) -> Value:
        element = type_text(dtype)
        text = ", ".join([f"{element} {number:d}" for number in numbers])
        return Value(self, dtype, len(numbers), f"<{text}>")

    def index(self, position: Position) -> Value:
        if isinstance(position, int):
            return self.constant(position, INT64)
        if isinstance(position, Value):
            return position
        if position not in self._lengths:
            with self._in_prologue():
                self._lengths[position] = position.evaluated(self._atom)
        return self._lengths[position]

    def read_symbols(self, symbols: Sequence[Atom], table: Value, first: int) -> None:
        with self._in_prologue():
            self._atoms = {atom: self.word(table, n) for n, atom in enumerate(symbols, first)}

    def know(self, symbols: Mapping[Atom, Value]) -> None:
        self._atoms |= symbols

    def name_length(self, name: Value, length: Length) -> None:
        """Defines a value that the code so far has already used."""
        self._prologue.append(f"  {name.text} = add {self.index(length)}, 0")

    def _atom(self, atom: Atom) -> Value:
        if atom not in self._atoms:
            self._atoms[atom] = operate(atom.operation, *map(self.index, atom.operands))
        return self._atoms[atom]

    @contextmanager
    def _in_prologue(self) -> Iterator[None]:
        """Lengths are worked out once, since no LLVM pass would move them out of loops."""
        lines, self._lines = self._lines, self._prologue
        yield
        self._lines = lines

    def call(self, name: str, dtype: DType, lanes: int, *args: Value) -> Value:
        return self.emit(dtype, lanes, self._call_text(name, type_text(dtype, lanes), args))

    def invoke(self, name: str, *args: Value) -> None:
        """Call a function for its effect."""
        self.do(self._call_text(name, "void", args))

    def _call_text(self, name: str, returned: str, args: Sequence[Value]) -> str:
        if name not in self.module.functions:
            types = ", ".join([arg.type for arg in args])
            self.module.declarations[name] = f"declare {returned} @{name}({types})"
        return f"call {returned} @{name}({', '.join(map(str, args))})"

    def leave(self, result: Value) -> None:
        """Return early. The code that follows, up to the end of the branch, is never reached."""
        self.do(f"ret {result}")
        self._begin(self._label())

    def load(self, pointer: Value, dtype: DType, lanes: int = 1) -> Value:
        # Users' arrays may have any alignment.
        return self.emit(dtype, lanes, f"load {type_text(dtype, lanes)}, {pointer}, align 1")

    def store(self, pointer: Value, value: Value) -> None:
        self.do(f"store {value}, {pointer}, align 1")

    def word(self, table: Value, number: Position, dtype: DType = INT64) -> Value:
        """An entry of a table of 64-bit integers or pointers."""
        return self.load(table.offset(number * 8), dtype)

    def stack_slot(self, nbytes: int) -> Value:
        name = f"%v{next(self._numbers)}"
        self._prologue.append(f"  {name} = alloca [{nbytes} x i8], align 16")
        return Value(self, POINTER, 1, name)

    def variable(self, initial: Position) -> Variable:
        """It lasts until the end of the enclosing loop or branch."""
        self._variables.append(Variable(self.index(initial)))
        return self._variables[-1]

    def finish(self, variable: Variable) -> Value:
        """The last value of a variable, which later loops then need not carry."""
        self._variables.remove(variable)
        return variable.value

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        if condition is True:
            yield
            return
        taken, after = self._label(), self._label()
        skipped, before = self._block, [variable.value for variable in self._variables]
        self.do(f"br {condition or 'i1 false'}, label %{taken}, label %{after}")
        self._begin(taken)
        yield
        del self._variables[len(before) :]
        last = self._block
        self.do(f"br label %{after}")
        self._begin(after)
        for variable, old in zip(self._variables, before, strict=True):
            if variable.value is not old:
                merge = _phi(old, skipped, variable.value, last)
                variable.value = self.emit(old.dtype, old.lanes, merge)

    @contextmanager
    def repeat(self) -> Iterator[list[Value]]:
        """Runs the body, and again while the condition that it appends to the list holds."""
        entry, top, after = self._block, self._label(), self._label()
        before = [variable.value for variable in self._variables]
        self.do(f"br label %{top}")
        self._begin(top)
        first_line = len(self._lines)
        for variable, old in zip(self._variables, before, strict=True):
            variable.value = self.emit(old.dtype, old.lanes, "")
        again: list[Value] = []
        yield again
        del self._variables[len(before) :]
        for number, (variable, old) in enumerate(zip(self._variables, before, strict=True)):
            self._lines[first_line + number] += _phi(old, entry, variable.value, self._block)
        self.do(f"br {again[0]}, label %{top}, label %{after}")
        self._begin(after)

    @contextmanager
    def loop(self, start: Position, stop: Position, step: Length = 1) -> Iterator[Position]:
        start, stop = (self.index(x) if isinstance(x, Symbolic) else x for x in (start, stop))
        is_known = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
        if is_known and start < stop <= start + step:
            yield start
            return
        with self.when(start < stop):
            counter = self.variable(start)
            with self.repeat() as again:
                yield counter.value
                counter.value += step
                again.append(counter.value < stop)

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _begin(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block


def operate(operation: Operation, x: Value, y: Value) -> Value:
    """An operation on lengths. What is divided or scaled is not negative."""
    match operation:
        case Operation.ADD:
            return x + y
        case Operation.MULTIPLY:
            return x * y
        case Operation.DIVIDE if y.known:
            return (x.view(UINT64) / y.view(UINT64)).view(INT64)
        case Operation.DIVIDE:
            # What follows from an unsigned quotient, LLVM would work out again inside each loop.
            return x / y.at_least(1)
        case Operation.MAXIMUM:
            return x.at_least(y)
        case Operation.SCALE:
            scaled = x.changed("sitofp", FLOAT64) * y.view(FLOAT64)
        case _:
            scaled = x.changed("sitofp", FLOAT32) * y.view(FLOAT64).changed("fptrunc", FLOAT32)
    return scaled.at_most(float(ENDLESS)).changed("fptosi", INT64)


def _phi(old: Value, old_block: str, new: Value, new_block: str) -> str:
    assert old.type == new.type, f"{old} became {new}"
    return f"phi {old.type} [{old.text}, %{old_block}], [{new.text}, %{new_block}]"
