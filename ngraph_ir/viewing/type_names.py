"""Types as a drawing prints them: free lengths by name, with their values in the latest call."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.dtypes import short_name
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length, Symbolic, formula_of, symbol
from ngraph_ir.op_graph.symbolic.atoms import Atom
from ngraph_ir.op_graph.symbolic.formulas import atoms_under
from ngraph_ir.runtime.formulas import Operation

# Axes that importers and the compiler make up. Their names mean nothing to a user.
_MADE_UP = ("POS_", "tile.")
_SYMBOL = re.compile(r"\bPOS_\w+'*")
_LONGEST_FORMULA = 40


class FreeLength(NamedTuple):
    name: str
    value: int | None = None


def name_of_dimension(parameter: Op, position: int) -> str:
    """An imported model's input has the file's name for it as its length."""
    axis = parameter.axes[position]
    names = str(axis._length) if isinstance(axis._length, Symbolic) else axis.name, axis.name
    fallback = f"{parameter._asked_name or 'input'}.shape[{position}]"
    return next((name for name in names if not name.startswith(_MADE_UP)), fallback)


def unset_lengths(dimensions: Iterable[tuple[Axis, FreeLength]]) -> dict[Atom, FreeLength]:
    """The symbols of those axes that are free on their own account."""
    found: dict[Atom, FreeLength] = {}
    for axis, free in dimensions:
        match axis._length:
            case Symbolic(terms=[((atom,), 1)], constant=0) if atom.operation is Operation.SYMBOL:
                found.setdefault(atom, free)
    return found


class TypeNames:
    def __init__(self, free: Mapping[Atom, FreeLength]) -> None:
        self._named = {atom: symbol(each.name) for atom, each in free.items()}
        self._values = {atom: each.value for atom, each in free.items() if each.value is not None}
        self._renamed = {atom.name: each.name for atom, each in free.items() if atom.judge}
        self._known: dict[Length, tuple[str, str]] = {}

    def of(self, op: Op) -> str:
        if not op._primitive.has_value:
            return ""
        return f"{short_name(op.dtype)}[{', '.join(map(self._axis, op.axes))}]"

    def in_code(self, code: str) -> str:
        return _SYMBOL.sub(lambda match: self._renamed.get(match[0], match[0]), code)

    def _axis(self, axis: Axis) -> str:
        length = axis._length
        if length not in self._known:
            self._known[length] = self._formula(length), self._value(length)
        formula, value = self._known[length]
        if axis.name.startswith(_MADE_UP):
            return "=".join(filter(None, (formula, value))) or "?"
        return f"{axis.name}={value or (formula if formula not in ('', axis.name) else '?')}"

    def _formula(self, length: Length) -> str:
        """Empty for a number, and for what would be hard to read."""
        if not isinstance(length, Symbolic) or not self._named.keys() >= set(length.atoms()):
            return ""
        text = str(length.evaluated(self._named.__getitem__))
        return text if len(text) <= _LONGEST_FORMULA else ""

    def _value(self, length: Length) -> str:
        """Empty if no call has decided it. Evaluating it does not pin it."""
        symbols = [atom for atom in atoms_under([length]) if atom.operation is Operation.SYMBOL]
        if not self._values.keys() >= set(symbols):
            return ""
        return str(formula_of(symbols, [length])([self._values[atom] for atom in symbols])[0])
