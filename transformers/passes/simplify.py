"""Rewrites that keep every value, NaN, infinity and signed zero included."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ngraph_ir import progress
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import CheckedIndex
from ngraph_ir.op_graph.ops.leaves import Constant, filled, scalar_value
from ngraph_ir.op_graph.ops.logic import SELECT
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.ops.reductions import Reduce, total
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import Slice, Update
from ngraph_ir.op_graph.ops.transcendental import POWER
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, broadcast_to
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.op_graph.symbolic import hint, is_at_most
from ngraph_ir.transformers.machine import TYPICAL_CPU, Machine
from ngraph_ir.transformers.passes.decoding import codes_first, codes_of, is_narrow_constant
from ngraph_ir.transformers.passes.factoring import sum_of_product_in_pairs
from ngraph_ir.transformers.passes.folding import fold_constants
from ngraph_ir.transformers.passes.graph import Graph, Input
from ngraph_ir.transformers.passes.integer_products import as_integer_product
from ngraph_ir.transformers.passes.picking import pick_as_sum, spread_as_selection
from ngraph_ir.transformers.passes.product_sums import long_sum_in_parts, merge_summed_products
from ngraph_ir.transformers.passes.regions import rewrite_with_regions
from ngraph_ir.transformers.passes.repeated_heads import product_with_repeated_heads
from ngraph_ir.transformers.passes.rewriting import Rule, Rules, rule
from ngraph_ir.transformers.passes.scatters import long_scatter_in_float64
from ngraph_ir.transformers.passes.selection import top_of_best_groups
from ngraph_ir.transformers.passes.verify import verified

# With fewer elements, fusing a product with its operands saves more than its own kernel would.
_MIN_STREAMED = 2**16

# They are tried in the order in which they stand in this file.
RULES = Rules()


def _unbroadcast(op: Op) -> Op:
    return op.args[0] if isinstance(op._primitive, Broadcast) else op


def _fill_value(op: Op) -> Any:
    return scalar_value(_unbroadcast(op))


@RULES.add(Primitive)
def empty_result(op: Op) -> Op | None:
    """A tensor without elements needs no work."""
    is_settled = isinstance(op._primitive, Input) or _fill_value(op) is not None
    return filled(0, op.dtype) if 0 in op.axes._lengths and not is_settled else None


@RULES.add(Constant)
def fill_as_broadcast(op: Op) -> Op | None:
    """A constant with one value -> a broadcast scalar, which other rules see through."""
    assert isinstance(op._primitive, Constant)
    value = op._primitive.value
    return Op(Constant(value.reshape(()), op.axes[:0])) if op.axes and value.size == 1 else None


@RULES.add(Broadcast, Relabel)
def needless_view(op: Op) -> Op | None:
    """A view that changes nothing goes, and so does the first of two of a kind."""
    (x,) = op.args
    if x.axes == op.axes:
        return x
    return Op(op._primitive, x.args[0]) if type(x._primitive) is type(op._primitive) else None


@RULES.add(Slice, Update)
def whole_slice(op: Op) -> Op | None:
    """x[:] -> x, and x with all of it replaced by y -> y."""
    assert isinstance(op._primitive, Slice | Update)
    for item, length in zip(op._primitive.items, op.args[0].axes._lengths, strict=True):
        if (
            isinstance(item, int)
            or item(length) != length
            or (length != 1 and (item.step or 1) < 0)
        ):
            return None
    return op.args[-1]


@RULES.add(Slice, Relabel, Merge, Split)
def view_of_fill(op: Op) -> Op | None:
    """Any view of one repeated value is that value."""
    source = _unbroadcast(op.args[0])
    return None if source.axes else source


RULES.append(top_of_best_groups)
RULES.extend([pick_as_sum, spread_as_selection])


@RULES.add(Elementwise, Cast)
def broadcast_last(op: Op) -> Op | None:
    """f(broadcast(x), y) -> broadcast(f(x, y)), so that each value is computed once."""
    args = tuple([_unbroadcast(arg) for arg in op.args])
    return None if args == op.args else Op(op._primitive, *args)


@RULES.add(CheckedIndex)
def check_once(op: Op) -> Op | None:
    """Indices that are repeated along an axis of known length are checked before that."""
    given = op.args[0]
    source = _unbroadcast(given)
    if source is given or type(op._primitive) is not CheckedIndex:
        return None
    repeated = [axis for axis in given.axes - source.axes if is_at_most(1, axis._length)]
    return Op(op._primitive, broadcast_to(source, given.axes - repeated)) if repeated else None


RULES.extend([codes_first, fold_constants])


@RULES.add(Cast)
def cast_twice(op: Op) -> Op | None:
    """cast(cast(x, a), b) -> cast(x, b), if `a` holds every value of x and so changes nothing."""
    (middle,) = op.args
    if not isinstance(middle._primitive, Cast):
        return None
    (x,) = middle.args
    same_kind = dtypes.is_float(x.dtype) == dtypes.is_float(middle.dtype)
    is_lossless = same_kind and dtypes.promote(x.dtype, middle.dtype) == middle.dtype
    return converted(x, op.dtype) if is_lossless or x.dtype == dtypes.BOOL else None


@RULES.add(ADD, SUBTRACT)
def add_zero(op: Op) -> Op | None:
    """x + -0.0 -> x and x - 0.0 -> x. Not x + 0.0, which turns -0.0 into 0.0."""
    adds = op._primitive is ADD
    for x, y in (op.args, op.args[::-1]) if adds else (op.args,):
        zero = scalar_value(y)
        if zero == 0 and (not dtypes.is_float(op.dtype) or (math.copysign(1, zero) < 0) == adds):
            return x
    return None


@RULES.add(MULTIPLY)
def times_constant(op: Op) -> Op | None:
    """x * 1 -> x and x * -1 -> -x. x * 0 -> 0 for integers only: NaN * 0 is NaN."""
    for x, y in (op.args, op.args[::-1]):
        factor = scalar_value(y)
        if factor in (1, -1):
            return x if factor == 1 else -x
        if factor == 0 and not dtypes.is_float(op.dtype):
            return y
    return None


@RULES.add(DIVIDE)
def divide_by_power_of_two(op: Op) -> Op | None:
    """x / c -> x * (1 / c), where 1 / c is exact in every float type."""
    divisor = scalar_value(op.args[1])
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or not 2**-14 <= abs(divisor) <= 2**14:
        return None
    return op.args[0] * (1 / divisor)


@RULES.add(NEGATIVE)
def negate_twice(op: Op) -> Op | None:
    """-(-x) -> x."""
    return op.args[0].args[0] if op.args[0]._primitive is NEGATIVE else None


@RULES.add(POWER)
def small_power(op: Op) -> Op | None:
    """x ** 0, 1, 2, 3 or -1 -> products. Not x ** 0.5: sqrt differs at -0.0 and -inf."""
    x, exponent = op.args[0], scalar_value(op.args[1])
    if exponent not in (-1, 0, 1, 2, 3):
        return None
    wide = converted(x, dtypes.widened(x.dtype))
    factors = [1 / wide] if exponent == -1 else [wide] * int(exponent)
    return converted(math.prod(factors, start=filled(1, wide.dtype)), x.dtype)


@RULES.add(SELECT)
def known_selection(op: Op) -> Op | None:
    """select(True, x, y) -> x, select(False, x, y) -> y and select(c, x, x) -> x."""
    condition, x, y = op.args
    known = scalar_value(condition)
    return x if known or x is y else None if known is None else y


@RULES.add(Reduce)
def trivial_reduction(op: Op) -> Op | None:
    """Over no axes it is x. Over an empty axis a sum is 0, and a product 1."""
    assert isinstance(op._primitive, Reduce)
    (x,) = op.args
    if 0 in x.axes._lengths:
        return filled(op._primitive.kind == "prod", op.dtype)
    return x if len(x.axes) == len(op.axes) else None


RULES.append(sum_of_product_in_pairs)


@RULES.add(Dot)
def dot_of_repeated_rows(op: Op) -> Op | None:
    """dot(broadcast(x), y) -> broadcast(dot(x, y)), along the axes that y does not have."""
    x, y = op.args
    args = [
        broadcast_to(source, own.axes & (source.axes | other.axes)) if source is not own else own
        for own, source, other in ((x, _unbroadcast(x), y), (y, _unbroadcast(y), x))
    ]
    is_smaller = len(args[0].axes) + len(args[1].axes) < len(x.axes) + len(y.axes)
    return Op(op._primitive, *args) if is_smaller else None


def _are_weights(op: Op, may_stream: bool) -> bool:
    if is_narrow_constant(op) or (op.is_constant and op.dtype.itemsize < 4):
        return True
    if not may_stream or hint(op.axes._size) < _MIN_STREAMED:
        return False
    stored = codes if (codes := codes_of(op)) is not None else op
    while isinstance(stored._primitive, Relabel | Slice | Merge | Split):
        (stored,) = stored.args
    return not stored.args


def _product_rule(machine: Machine) -> Rule:
    @rule(Dot)
    def product_for_machine(op: Op) -> Op | None:
        """A product that is not matrix by matrix -> sum(x * y), which fuses with its operands.
        But weights are best read by a product's own kernel, and bytes are summed as integers."""
        x, y = op.args
        over, own = x.axes - op.axes, [(x.axes - y.axes)._size, (y.axes - x.axes)._size]
        is_matrix = [size not in (0, 1) for size in own]
        may_stream = machine.streams_matrices and not x.axes & y.axes & op.axes
        has_weights = any(
            has_columns and _are_weights(arg, may_stream)
            for arg, has_columns in zip(op.args, is_matrix, strict=True)
        )
        if over._size not in (0, 1) and (all(is_matrix) or has_weights):
            return as_integer_product(op, machine.byte_operands)
        wide = dtypes.widened(op.dtype)
        return converted(total(converted(x, wide) * converted(y, wide), over), op.dtype)

    return product_for_machine


# This stays last, so that other rules see a composed op before it is taken apart.
@RULES.add(Primitive)
def expand(op: Op) -> Op | None:
    """An op that back ends do not implement -> its definition."""
    return op._primitive.expand(*op.args)


@progress.stage("simplifying the graph")
def simplify(graph: Graph, machine: Machine = TYPICAL_CPU, own_rules: Sequence[Rule] = ()) -> Graph:
    """Simplify, fold constants, expand composed ops and merge common subexpressions."""
    graph = verified(merge_summed_products(graph), "merging summed products")
    for_products = product_with_repeated_heads, _product_rule(machine), long_sum_in_parts
    rules = *RULES, *for_products, long_scatter_in_float64, *own_rules
    return rewrite_with_regions(graph, rules)
