"""Regroups sums of products: many short ones into one, and one long one into parts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.joining import stack
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.reshaping import Split
from ngraph_ir.op_graph.ops.views import Broadcast, broadcast_to
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.symbolic import hint
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.passes.decoding import codes_of
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.rewriting import rule

_MIN_PRODUCTS = 3
_LONG_SUM, _MAX_PARTS = 8192, 32
# The operands are at least this many times as large as all the partial results.
_SMALL_RESULT = 8


@rule(Dot)
def long_sum_in_parts(op: Op) -> Op | None:
    """A small result gives threads little to divide, so they divide a summed axis instead."""
    x, y = op.args
    over = x.axes - op.axes
    known = [axis for axis in over if isinstance(axis._length, int) and axis._length > 1]
    if hint(over._size) < _LONG_SUM or x.axes & y.axes & op.axes or dtypes.is_half(op.dtype):
        return None
    if not known or any(codes_of(arg) is not None for arg in op.args):
        return None
    whole = known[0]
    most = min(_MAX_PARTS, hint(x.axes._size + y.axes._size) // hint(_SMALL_RESULT * op.axes._size))
    counts = [count for count in range(2, most + 1) if whole._extent % count == 0]
    if not counts:
        return None
    part, within = Axis(counts[-1]), Axis(whole._extent // counts[-1])
    split = [Op(Split(whole, part + within), arg) for arg in op.args]
    return total(broadcast_to(Op(Dot(within + (over - whole)), *split), part + op.axes), Axes(part))


def merge_summed_products(graph: Graph) -> Graph:
    """One product for many that are only added up, as a shared weight's gradients are."""
    ops = graph.ops()
    if sum(map(_is_mostly_result, ops)) < _MIN_PRODUCTS:
        return graph
    uses = Counter([*graph.outputs, *(arg for op in ops for arg in op.args)])
    inner = {x for op in ops for x in _summands(op) if uses[x] == 1}
    copies: dict[Op, Op] = {}
    for op in ops:
        args = tuple([copies[arg] for arg in op.args])
        copies[op] = op if args == op.args else rebuilt(op, args)
        if _summands(op) and op not in inner:
            alike: dict[Hashable, list[Op]] = defaultdict(list)
            for term in _terms(op, inner):
                is_free = term in inner and _is_mostly_result(term)
                alike[_shape_of(term) if is_free else object()].append(copies[term])
            if any(len(terms) >= _MIN_PRODUCTS for terms in alike.values()):
                with op._origin():
                    copies[op] = broadcast_to(reduce(ADD, map(_total, alike.values())), op.axes)
    return (
        graph
        if all(op is copy for op, copy in copies.items())
        else graph.mapped(copies.__getitem__)
    )


def _summands(op: Op) -> Sequence[Op]:
    return op.args if op._primitive is ADD or isinstance(op._primitive, Broadcast) else ()


def _terms(root: Op, inner: set[Op]) -> list[Op]:
    """What `root` adds up, with repeats. Only it and the ops in `inner` are taken apart."""

    def parts(op: Op) -> Sequence[Op]:
        return _summands(op) if op is root or op in inner else ()

    return [x for op in post_order([root], parts) for x in parts(op) if not parts(x)]


def _is_mostly_result(op: Op) -> bool:
    """Then copying the operands side by side costs less than writing each product out."""
    is_product = isinstance(op._primitive, Dot) and not dtypes.is_half(op.dtype)
    return is_product and sum(hint(x.axes._size) for x in op.args) < hint(op.axes._size)


def _shape_of(product: Op) -> Hashable:
    operands = (frozenset(zip(x.axes._keys, x.axes._lengths, strict=True)) for x in product.args)
    return frozenset(product.axes._keys), *operands


def _total(terms: list[Op]) -> Op:
    if len(terms) < _MIN_PRODUCTS:
        return reduce(ADD, terms)
    first, along = terms[0], Axis(len(terms))
    stacks = [stack([term.args[side] for term in terms], along) for side in (0, 1)]
    return Op(Dot(Axes(along) + (first.args[0].axes - first.axes)), *stacks)
