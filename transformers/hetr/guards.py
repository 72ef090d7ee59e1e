"""The free lengths of a graph on several devices: pinning them, and sharing their guards."""

from __future__ import annotations

import itertools

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis, FlattenedAxis
from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.windows import sized
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.symbolic import Assumptions, Length, Symbolic, greatest, scaled
from ngraph_ir.runtime.formulas import Operation
from ngraph_ir.transformers.passes.graph import Graph


def assumptions_of(graph: Graph) -> Assumptions | None:
    """Those that its free lengths belong to, if it has any."""
    for op in with_nested(graph.ops()):
        # The axes of a sparse matrix may appear in primitives alone.
        for axes in op.axes, *vars(op._primitive).values():
            for length in Axes(axes)._lengths if isinstance(axes, Axis | Axes) else ():
                if isinstance(length, Symbolic) and isinstance(length.judge, Assumptions):
                    return length.judge
    return None


def pinned(graph: Graph) -> Graph:
    """A copy that serves the lengths of the call at hand alone."""

    def exact(axis: Axis) -> Axis:
        if isinstance(axis, FlattenedAxis):
            return FlattenedAxis(map(exact, axis.axes))
        return sized(axis, axis._extent)

    copies: dict[Op, Op] = {}
    for op in graph.ops():
        copies[op] = rebuilt(op, [copies[arg] for arg in op.args], exact)
    return graph.mapped(copies.__getitem__)


def guard_words(assumptions: Assumptions) -> Array:
    """The formula of its guards, for another process that has the same symbols."""
    formula = assumptions.formula(assumptions.guards())
    counts = len(formula.constants), len(formula.steps)
    steps = itertools.chain(*formula.steps)
    return np.array([*counts, *formula.constants, *steps, *formula.outputs], INT64)


def take_guards(assumptions: Assumptions, words: Array) -> None:
    """Adds the guards that `guard_words` gave, by running their formula on the symbols."""
    rest = iter(words.tolist())
    constants, steps = next(rest), next(rest)
    registers = [*assumptions.lengths(), *itertools.islice(rest, constants)]
    for _ in range(steps):
        operation, x, y = itertools.islice(rest, 3)
        registers.append(_applied(Operation(operation), registers[x], registers[y]))
    for output in rest:
        assumptions.assume_not_negative(registers[output])


def _applied(operation: Operation, x: Length, y: Length) -> Length:
    match operation:
        case Operation.ADD:
            return x + y
        case Operation.MULTIPLY:
            return x * y
        case Operation.DIVIDE:
            return x // (y or 1)
        case Operation.MAXIMUM:
            return greatest(x, y)
    factor = float(np.int64(int(y)).view(np.float64))
    return scaled(x, factor, operation is Operation.SCALE_IN_FLOAT32)
