"""From lengths to a formula that gives them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ngraph_ir.op_graph.symbolic.atoms import Atom
from ngraph_ir.op_graph.symbolic.length import Length, Symbolic
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.runtime.formulas import Formula, Operation


def formula_of(symbols: Sequence[Atom], lengths: Iterable[Length]) -> Formula:
    return _Writer(symbols).formula(list(lengths))


def atoms_under(lengths: Iterable[Length]) -> list[Atom]:
    """Each comes after those that it is made of."""

    def within(operands: Iterable[Length]) -> list[Atom]:
        return [atom for n in operands if isinstance(n, Symbolic) for atom in n.atoms()]

    return post_order(within(lengths), lambda atom: within(atom.operands))


# Until the constants are counted, a register is a section and a position in that.
_Register = tuple[int, int]
_INPUT, _CONSTANT, _STEP = range(3)


class _Writer:
    def __init__(self, symbols: Sequence[Atom]) -> None:
        self._inputs = len(symbols)
        self._atoms = {atom: (_INPUT, position) for position, atom in enumerate(symbols)}
        self._constants: dict[int, int] = {}
        self._steps: dict[tuple[Operation, _Register, _Register], int] = {}

    def formula(self, lengths: list[Length]) -> Formula:
        distinct = list(dict.fromkeys(lengths))
        for atom in atoms_under(distinct):
            if atom.operation is not Operation.SYMBOL:
                self._atoms[atom] = self._step(atom.operation, *map(self._length, atom.operands))
        registers = {length: self._length(length) for length in distinct}
        starts = 0, self._inputs, self._inputs + len(self._constants)

        def number(register: _Register) -> int:
            return starts[register[0]] + register[1]

        steps = tuple([(operation, number(x), number(y)) for operation, x, y in self._steps])
        outputs = tuple([number(registers[length]) for length in lengths])
        return Formula(self._inputs, tuple(self._constants), steps, outputs)

    def _length(self, length: Length) -> _Register:
        if not isinstance(length, Symbolic):
            return _CONSTANT, self._constants.setdefault(length, len(self._constants))
        terms = []
        for monomial, factor in reversed(length.terms):
            factors = [self._atoms[atom] for atom in monomial]
            factors += [] if factor == 1 else [self._length(factor)]
            terms.append(self._chain(Operation.MULTIPLY, factors))
        terms += [self._length(length.constant)] if length.constant else []
        return self._chain(Operation.ADD, terms)

    def _chain(self, operation: Operation, registers: list[_Register]) -> _Register:
        result = registers[0]
        for register in registers[1:]:
            result = self._step(operation, result, register)
        return result

    def _step(self, operation: Operation, x: _Register, y: _Register) -> _Register:
        return _STEP, self._steps.setdefault((operation, x, y), len(self._steps))
