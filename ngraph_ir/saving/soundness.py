"""What kernels take on trust from the constructors, and a file need not honour: valid addresses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from ngraph_ir.op_graph.axes import Axis, DerivedAxis
from ngraph_ir.op_graph.control.body import Body, Output, Parameter, Region
from ngraph_ir.op_graph.control.cond import Cond
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.control.while_loop import While
from ngraph_ir.op_graph.dtypes import BOOL, INT64
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import NoDerivative
from ngraph_ir.op_graph.ops.identity import Reread
from ngraph_ir.op_graph.ops.indexing import CheckedIndex, Gather, Scatter
from ngraph_ir.op_graph.ops.resizing import Clamped
from ngraph_ir.op_graph.ops.sorting import ArgSort
from ngraph_ir.op_graph.ops.sparse import Addresses, SparseDot
from ngraph_ir.op_graph.ops.state import Sequential
from ngraph_ir.op_graph.primitive import Identity, Primitive


class Soundness:
    """Is shown the ops of a graph, dependencies first."""

    def __init__(self) -> None:
        # Keyed by id, since axes compare by name; holding the axis keeps its id unique.
        self._classes: dict[int, tuple[Axis, int]] = {}
        self._definitions: dict[Hashable, int] = {}
        self._matrices_expected: defaultdict[Op, set[Hashable]] = defaultdict(set)

    def guarded(self, primitive: Primitive, args: tuple[Op, ...]) -> tuple[Op, ...]:
        """`args`, with a check at run time on indices that do not plainly lie within their axis."""
        if not isinstance(primitive, Gather | Scatter):
            return args
        x, indices, *rest = args
        axis, source = x.axes[x.axes.index(primitive.axis)], indices._primitive
        bound = None
        if isinstance(source, CheckedIndex | Clamped) and indices.dtype == INT64:
            bound = source.axis
        elif isinstance(source, ArgSort):
            bound = indices.axes[indices.axes.index(source.axis)]
        if bound is not None and self._length_class(bound) == self._length_class(axis):
            return args
        return x, Op(CheckedIndex(axis, wraps=False), indices), *rest

    def check(self, op: Op) -> None:
        primitive = op._primitive
        if fault := primitive.argument_fault(op):
            raise ValueError(fault)
        _require_values(op)
        if isinstance(primitive, Identity) and not isinstance(primitive, NoDerivative):
            count = 2 if isinstance(primitive, Reread) else 1
            if len(op.args) != count:
                raise ValueError(f"{primitive.label} has {len(op.args)} arguments, not {count}")
        if isinstance(primitive, Output) and primitive.position < 0:
            raise ValueError(f"a region has no output {primitive.position}")
        if isinstance(primitive, Cond | While) and (op.args[0].axes or op.args[0].dtype != BOOL):
            raise ValueError(f"the condition of a {primitive.label} is not one bool")
        if isinstance(primitive, Scan | While) and not _is_counted_right(primitive, op.args):
            raise ValueError(f"the arguments and results of a {primitive.label} do not add up")
        if isinstance(primitive, SparseDot):
            matrix = (*map(self._length_class, primitive.axes), primitive.stored)
            self._require_matrix(op.args[0], matrix)
        if isinstance(primitive, Region):
            if len({len(body.parameters) for body in primitive.bodies.values()}) > 1:
                raise ValueError(f"the bodies of a {primitive.label} take different parameters")
            for body in primitive.bodies.values():
                _require_closed(body)
                given = op.args[len(op.args) - len(body.parameters) :]
                for position, parameter in enumerate(body.parameters):
                    for expected in list(self._matrices_expected.get(parameter, ())):
                        if position < primitive.carried:
                            raise ValueError("a sparse product reads addresses that a loop changes")
                        self._require_matrix(given[position], expected)

    def _require_matrix(self, addresses: Op, expected: Hashable) -> None:
        """They must be those of such a matrix, or a parameter that every use gives those."""
        while isinstance(addresses._primitive, Identity) and len(addresses.args) == 1:
            (addresses,) = addresses.args
        if isinstance(addresses._primitive, Parameter) and addresses.axes.lengths == (3,):
            self._matrices_expected[addresses].add(expected)
            return
        if isinstance(addresses._primitive, Addresses):
            (matrix,) = addresses.args
            if (*map(self._length_class, matrix.axes), matrix.dtype) == expected:
                return
        raise ValueError("a sparse product does not read a sparse placeholder of its own type")

    def _length_class(self, axis: Axis) -> int:
        """The same number for axes that are equally long, however lengths are set or bound."""
        pending = [axis]
        while pending:
            top = pending.pop()
            if id(top) in self._classes:
                continue
            sources = top._sources if isinstance(top, DerivedAxis) else ()
            if missing := [source for source in sources if id(source) not in self._classes]:
                pending += [top, *missing]
                continue
            classes = [self._classes[id(source)][1] for source in sources]
            definition = (top._rule, *classes) if isinstance(top, DerivedAxis) else (id(top),)
            is_renaming = definition[0] == Total() and len(classes) == 1
            number = self._definitions.setdefault(definition, len(self._definitions))
            self._classes[id(top)] = top, classes[0] if is_renaming else number
        return self._classes[id(axis)][1]


def require_results(results: Iterable[Op]) -> None:
    for op in results:
        if isinstance(op._primitive, Region):
            raise ValueError(f"a result is a whole {op._primitive.label}, not one of its outputs")


def _is_counted_right(loop: Scan | While, args: tuple[Op, ...]) -> bool:
    results = len(loop.body.results)
    if len(args) != len(loop.body.parameters) or not 0 <= loop.carries <= len(args):
        return False
    if isinstance(loop, While):
        return 0 < loop.carries == results
    along = [position for position, x in enumerate(args) if loop.axis in x.axes]
    is_in_range = loop.sequences >= 0 and 0 <= loop.sums <= results - loop.carries
    return is_in_range and along == list(loop.sequence_positions)


def _is_value(op: Op) -> bool:
    return op._primitive.has_value and not isinstance(op._primitive, Region)


def _require_values(op: Op) -> None:
    primitive = op._primitive
    if isinstance(primitive, Sequential):
        needed = op.args[-1:] if primitive.has_value else ()
    else:
        needed = (
            () if isinstance(primitive, Addresses) or primitive.arguments(op) is None else op.args
        )
    if not all(map(_is_value, needed)):
        raise ValueError(f"an argument of {primitive.label} has no value")


def _require_closed(body: Body) -> None:
    if not all(map(_is_value, body.results)):
        raise ValueError("a result of a body has no value")
    if any(isinstance(op._primitive, Parameter) for op in {*body.ops} - {*body.parameters}):
        raise ValueError("a body uses a parameter of another")
    for op in body.ops:
        if op._storage_kind:
            raise ValueError(f"a body uses a {op._storage_kind} directly, not as a parameter")
