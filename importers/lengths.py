"""Axes for lengths, which may be free. Such an axis follows from the axes of the inputs."""

from __future__ import annotations

import numpy as np

from ngraph_ir.op_graph.axes import Axis, DerivedAxis, renamed_axis
from ngraph_ir.op_graph.lengths import Least, LengthRule, Product, Quotient, Remainder, Total
from ngraph_ir.op_graph.ops.resizing import Scaled, ScaledInFloat32
from ngraph_ir.op_graph.symbolic import Length, Symbolic
from ngraph_ir.op_graph.symbolic.atoms import Atom
from ngraph_ir.runtime.formulas import Operation

_PART = "length"


def free_axis(length: Length) -> Axis | None:
    """The axis of an input whose free length this is."""
    if isinstance(length, Symbolic) and not length.constant:
        match length.terms:
            case [((atom,), 1)]:
                return atom.owner
    return None


def axis_of(length: Length, name: str) -> Axis:
    """An axis of that length and name."""
    if not isinstance(length, Symbolic):
        return Axis(length, name)
    # Ops share these axes, since each pass pays for every distinct one.
    made = length.terms[0][0][-1].axes
    if (axis := made.get((length, name))) is None or axis.name != name:
        axis = _built(length) if name == _PART else free_axis(length) or axis_of(length, _PART)
        axis = made[length, name] = axis if axis.name == name else renamed_axis(axis, name)
    return axis


def _derived(rule: LengthRule, *sources: Axis) -> Axis:
    return DerivedAxis(Axis(name=_PART), rule, sources)


def _built(length: Symbolic) -> Axis:
    added, taken = _sides(length)
    return added if taken._length == 0 else _derived(Remainder(), added, taken)


def _sides(length: Symbolic) -> tuple[Axis, Axis]:
    """Two axes, of which the first is longer by `length`."""
    added, taken = list[Axis](), list[Axis]()
    for monomial, n in length.terms:
        factors = [*map(_of_atom, monomial), *[Axis(abs(n), _PART)] * (abs(n) != 1)]
        (added if n > 0 else taken).append(
            _derived(Product(), *factors) if factors[1:] else factors[0]
        )
    return (
        _derived(Total(max(length.constant, 0)), *added),
        _derived(Total(max(-length.constant, 0)), *taken),
    )


def _of_atom(atom: Atom) -> Axis:
    if atom.operation is Operation.SYMBOL:
        return atom.owner
    if atom not in atom.axes:
        atom.axes[atom] = _applied(atom.operation, *atom.operands)
    return atom.axes[atom]


def _applied(operation: Operation, x: Symbolic, y: int) -> Axis:
    if operation is Operation.MAXIMUM:
        added, taken = _sides(x)
        return _derived(Remainder(), added, _derived(Least(), added, taken))
    if operation is Operation.DIVIDE:
        return _derived(Quotient(), axis_of(x, _PART), axis_of(y, _PART))
    rule = Scaled if operation is Operation.SCALE else ScaledInFloat32
    return _derived(rule(float(np.int64(y).view(np.float64))), axis_of(x, _PART))
