"""Finds the lengths that a model's inputs decide, and which of them must be equal."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ngraph_ir.op_graph.axes import Axis, DerivedAxis
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.joining import Concat
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.rebuild import AxisMap, rebuilt, with_count
from ngraph_ir.op_graph.symbolic import Length, symbol
from ngraph_ir.op_graph.symbolic.formulas import atoms_under
from ngraph_ir.transformers.passes.graph import Graph


class FreeAxis(Axis):
    """An input's axis. One file serves every run, so nothing is assumed of it: it may be empty."""

    _is_frozen = True

    def _unset_length(self) -> Length:
        if self._unknown is None:
            self._unknown = symbol(self.name, self, may_be_zero=True)
        return self._unknown


def on_free_axes(graph: Graph, known: dict[Op, Op]) -> Graph:
    """A copy with one `FreeAxis` for each length that a run decides. `known` replaces some ops."""
    deciders = _deciders(graph)
    classes = _equal_lengths(graph, {axis._length for axis in deciders})
    sources: dict[Length, Axis] = {}
    pairs = []
    for axis in deciders:
        length = classes[axis._length]
        made = Axis(length) if isinstance(length, int) else FreeAxis(None, axis.name)
        pairs.append((axis, DerivedAxis(axis, Total(), [sources.setdefault(length, made)])))
    copies: dict[Op, Op] = {}
    axes = AxisMap(lambda axis: with_count(axis, copies), pairs)
    for op in graph.ops():
        copies[op] = rebuilt(known.get(op, op), [copies[arg] for arg in op.args], axes)
    return graph.mapped(copies.__getitem__)


def _deciders(graph: Graph) -> list[Axis]:
    """A derived axis is one only if the inputs do not decide what it follows from."""
    unset = {id(axis): axis for op in graph.arguments for axis in op.axes if not axis._is_set}
    plain = {key for key, axis in unset.items() if not isinstance(axis, DerivedAxis)}

    def follows(axis: Axis) -> bool:
        owners = [atom.owner for atom in atoms_under([axis._length]) if atom.owner]
        return all(id(owner) in plain for owner in owners)

    return [axis for key, axis in unset.items() if key in plain or not follows(axis)]


def _equal_lengths(graph: Graph, free: set[Length]) -> dict[Length, Length]:
    """For each free length, a number or the one that stands for all those that it meets."""
    classes = {length: length for length in free}
    for op in graph.ops():
        for pair in _meeting_axes(op):
            x, y = (classes.get(axis._length, axis._length) for axis in pair)
            x, y = (y, x) if isinstance(y, int) else (x, y)
            if x != y and y in free and (x in free or isinstance(x, int)):
                classes = {length: x if own == y else own for length, own in classes.items()}
    return classes


def _meeting_axes(op: Op) -> Iterator[tuple[Axis, Axis]]:
    primitive = op._primitive
    if isinstance(primitive, Relabel):
        yield from zip(op.args[0].axes, op.axes, strict=True)
    elif isinstance(primitive, Elementwise | Dot | Broadcast | Concat | Scan):
        lists = [x.axes for x in op.args]
        if isinstance(primitive, Broadcast):
            lists.append(primitive.axes)
        elif isinstance(primitive, Concat):
            lists = [axes - primitive.axis for axes in lists]
        elif isinstance(primitive, Scan):
            lists = [lists[at] & primitive.axis for at in primitive.sequence_positions]
        for first, second in itertools.pairwise(lists):
            yield from zip(
                first & second, (second[second.index(a)] for a in first & second), strict=True
            )
