"""Which of the user's lines, or of a model's nodes, each kernel computes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from ngraph_ir.op_graph.control.body import Output, Region
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.correlation import Correlation
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.joining import Concat, Window
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import Slice
from ngraph_ir.op_graph.ops.sparse import SparseDot
from ngraph_ir.op_graph.ops.strided import Mosaic, Strided
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.primitive import Identity
from ngraph_ir.op_graph.source import SourceLine
from ngraph_ir.op_graph.symbolic import hint
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.loops.plan import Plan
from ngraph_ir.transformers.passes.tiles.primitives import Tiled, TiledResult

_VIEWS = (Broadcast, Identity, Merge, Relabel, Slice, Split, Strided, TiledResult, Window)
_PRODUCTS = (Correlation, Dot, SparseDot)


def sources(plan: Plan) -> list[tuple[SourceLine, ...]]:
    """For each of `plan.work()`, the origins of the ops that it computes, the costliest first.

    Those that only change layout are left out, unless the kernel does nothing else.
    """
    return [_ranked(computed) for _, computed in computed_by(plan)]


def computed_by(plan: Plan) -> list[tuple[list[Op], list[Op]]]:
    """For each of `plan.work()`, the ops that it writes, and those with all that it inlines."""
    written = [[_computed_for(op) for op in launch.ops] for launch in plan.work()]
    stored = {op for launch in plan.work() for op in launch.ops}

    def inlined(op: Op) -> list[Op]:
        args = [] if _leaves_region(op) else op.args
        return [x for x in args if x.args and x not in stored and not _leaves_region(x)]

    return [(ops, post_order(ops, inlined)) for ops in written]


def only_changes_layout(op: Op) -> bool:
    return isinstance(op._primitive, (*_VIEWS, Concat, Mosaic))


def _computed_for(op: Op) -> Op:
    """A kernel that fills a loop's carry computes the carry's initial value."""
    if isinstance(op._primitive, Output) and isinstance(loop := op.args[0]._primitive, Region):
        position = op._primitive.position
        return op.args[0].args[position] if position < loop.carried else op
    return op


def _leaves_region(op: Op) -> bool:
    return isinstance(op._primitive, Output | Region)


def _ranked(ops: Sequence[Op]) -> tuple[SourceLine, ...]:
    opened = [inner for op in ops for inner in _opened(op)]
    costs, first = Counter[SourceLine](), dict[str, SourceLine]()
    computed = [op for op in opened if op.args and not only_changes_layout(op)]
    for op in computed or opened:
        # The backward ops of a line have one title, whichever forward ops they derive from.
        costs[first.setdefault(op._line.title, op._line)] += _cost(op)
    return tuple(line for line, _ in costs.most_common())


def _opened(op: Op) -> Iterable[Op]:
    return Op.ordered_ops(op._primitive.body.results) if isinstance(op._primitive, Tiled) else [op]


def _cost(op: Op) -> int:
    """Only for ranking. A product's is far above that of the ops that finish its result."""
    sizes = [hint(each.axes._size) for each in (op, *op.args)]
    if isinstance(op._primitive, _PRODUCTS):
        return sizes[0] * max(sizes[1:])
    if isinstance(op._primitive, Gather | Elementwise | Cast):
        return sizes[0]
    return 2 * max(sizes)  # A pool or a sum outranks the function that feeds it.
