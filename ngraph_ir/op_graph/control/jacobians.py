"""Whole Jacobians: one derivative, mapped over the unit vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis, renamed_axis
from ngraph_ir.op_graph.control.body import Body, Parameter, parameter_like
from ngraph_ir.op_graph.control.mapping import mapped
from ngraph_ir.op_graph.control.scan import dependents, names_in, unused_name
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.lengths import Product
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Iota, filled
from ngraph_ir.op_graph.ops.logic import EQUAL
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.reductions import flat_positions
from ngraph_ir.op_graph.ops.reshaping import Split
from ngraph_ir.op_graph.ops.views import along, broadcast_to, with_names
from ngraph_ir.op_graph.rebuild import Recounter, rebuilt
from ngraph_ir.op_graph.walk import post_order


def second_copies(axes: Axes, first: Axes) -> Axes:
    """`axes`, of which each that `first` has too is primed until its name is new."""
    taken, copies = {*first.names, *axes.names}, []
    for axis in axes:
        copies.append(renamed_axis(axis, unused_name(axis.name, taken)) if axis in first else axis)
        taken.add(copies[-1].name)
    return Axes(copies)


def on_unit_vectors(
    linear: Callable[[Op], Sequence[Op]], axes: Axes, dtype: DType
) -> Callable[[int, Axes, Axes], Op]:
    """Applies `linear` to every unit vector over `axes`.

    Gives a function of (the position of a result, the names for its axes, those for `axes`).
    """
    if not axes:
        values = linear(filled(1, dtype))
        return lambda position, own, _: with_names(values[position], own)
    direction = Op(Parameter(axes, dtype))
    body, shared = _closed(direction, linear(direction))
    name = unused_name("direction", names_in(body.ops))
    directions = DerivedAxis(Axis(name=name), Product(), axes)
    units = converted(EQUAL(Op(Iota(directions)), flat_positions(axes)), dtype)
    results = mapped(body, [broadcast_to(units, directions + axes), *shared], directions)

    def named(position: int, own: Axes, others: Axes) -> Op:
        stack = with_names(along(directions, results[position]), [directions, *own])
        if len(others) == 1:
            return with_names(stack, [*others, *own])
        return Op(Split(directions, others), stack)

    return named


def _closed(parameter: Op, results: Sequence[Op]) -> tuple[Body, list[Op]]:
    """What follows from `parameter` as a body, and the arguments for its other parameters."""
    ops = post_order(results, lambda op: op._inputs if op._serial > parameter._serial else ())
    varying = dependents(ops, [parameter])
    needed = [*results, *(x for op in ops if op in varying for x in op.args)]
    shared = {x: parameter_like(x) for x in needed if x not in varying}
    copies = {parameter: parameter}
    recounted = Recounter(copies)
    for op in ops:
        if op in varying and op is not parameter:
            args = [copies[x] if x in varying else shared[x] for x in op.args]
            copies[op] = rebuilt(recounted(op), args)
    returned = tuple(copies[y] if y in varying else shared[y] for y in results)
    return Body((parameter, *shared.values()), returned), list(shared)
