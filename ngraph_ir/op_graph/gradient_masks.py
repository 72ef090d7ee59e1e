"""Where a gradient is zero because a choice went the other way.

Such a zero must stay zero however steep the ops before the choice are, yet 0 * inf is NaN. So the
choice's condition follows the gradient back through elementwise ops, and selects each one's term.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from ngraph_ir.op_graph.dtypes import BOOL, FLOAT32
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, DIVIDE, MAXIMUM, MINIMUM, MULTIPLY, SQRT, SQUARE
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.leaves import scalar_value
from ngraph_ir.op_graph.ops.logic import AND, GREATER_EQUAL, NOT, NOT_EQUAL, OR, SELECT, select
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.ops.reductions import Reduce, Variance, total
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import WHOLE, Update
from ngraph_ir.op_graph.ops.special import Polygamma
from ngraph_ir.op_graph.ops.transcendental import POWER
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, broadcast_to
from ngraph_ir.op_graph.primitive import IDENTITY
from ngraph_ir.op_graph.walk import post_order

# How many ops a sum of squares may be spread over, for its root to count as a norm.
_LARGEST_NORM = 32


class GradientMasks:
    """For gradients of one backward pass, a bool that is false only where they are cut off."""

    def __init__(self) -> None:
        self._masks: dict[Op, Op | None] = {}

    def guarded(self, user: Op, args: Sequence[Op], position: int, dy: Op, term: Op) -> Op:
        """`term`, which `dy` gives `args[position]`, with zeros where `dy` is cut off."""
        if term is dy or not isinstance(user._primitive, Elementwise | Polygamma):
            return term
        mask = self._mask(dy) if self._masks else None
        if (taken := _taken(user, args, position)) is not None:
            # A choice has already selected its term.
            self._masks[term] = taken if mask is None else AND(mask, taken)
            return term
        if _is_norm(user):
            is_away = NOT_EQUAL(user, 0)  # The slope at zero is taken to be 0, as for `absolute`.
            mask = is_away if mask is None else AND(mask, is_away)
        if mask is not None:
            term = select(mask, term, 0)
            self._masks[term] = mask
        return term

    def _mask(self, gradient: Op) -> Op | None:
        def unknown_sources(op: Op) -> Sequence[Op]:
            return () if op in self._masks else _sources(op)

        for op in post_order([gradient], unknown_sources):
            if op not in self._masks:
                found = [self._masks[source] for source in _sources(op)]
                known = [mask for mask in found if mask is not None]
                self._masks[op] = _carried(op, known) if 0 < len(known) == len(found) else None
        return self._masks[gradient]


def _taken(user: Op, args: Sequence[Op], position: int) -> Op | None:
    """Where `user` chooses this argument, if it is a choice."""
    if user._primitive is SELECT:
        return args[0] if position == 1 else NOT(args[0])
    if user._primitive in (MAXIMUM, MINIMUM):
        larger = position if user._primitive is MAXIMUM else 1 - position
        return GREATER_EQUAL(args[larger], args[1 - larger])
    return None


def _sources(gradient: Op) -> Sequence[Op]:
    """The gradients that this one only moves or adds up."""
    primitive = gradient._primitive
    if isinstance(primitive, Update):
        # The gradient of dropping an axis of length 1, as positional broadcasting does.
        whole, part = gradient.args
        pairs = zip(primitive.items, whole.axes._lengths, strict=True)
        is_squeeze = all(n == 1 if isinstance(item, int) else item == WHOLE for item, n in pairs)
        return [part] if is_squeeze else ()
    is_move = isinstance(primitive, Cast | Broadcast | Relabel | Merge | Split)
    return gradient.args if is_move or primitive in (ADD, IDENTITY) or _is_sum(gradient) else ()


def _carried(gradient: Op, masks: Sequence[Op]) -> Op | None:
    """The mask of a gradient, from those of its sources."""
    primitive, mask = gradient._primitive, masks[0]
    if primitive is ADD:
        other = masks[1]
        if any(a._primitive is NOT and a.args[0] is b for a, b in ((mask, other), (other, mask))):
            return None
        return mask if mask is other else OR(mask, other)
    if isinstance(primitive, Reduce):
        # A count, since a maximum is not defined over an empty axis.
        over = mask.axes & primitive.over
        return converted(total(converted(mask, FLOAT32), over), BOOL) if over else mask
    if isinstance(primitive, Relabel | Merge | Split):
        return Op(primitive, broadcast_to(mask, gradient.args[0].axes))
    return mask


def _is_sum(op: Op) -> bool:
    return isinstance(op._primitive, Reduce) and op._primitive.kind == "sum"


def _is_norm(op: Op) -> bool:
    """Whether this is the root of a sum of squares, or of higher powers, perhaps with weights."""
    exponent = 0.5 if op._primitive is SQRT else _exponent(op)
    if not 0 < exponent < 1:
        return False
    # A third, rounded, is still the inverse of a cube.
    return _power_in(op.args[0], iter(range(_LARGEST_NORM))) * exponent > 0.999


def _exponent(op: Op) -> float:
    return (op._primitive is POWER and scalar_value(op.args[1])) or 0


def _power_in(op: Op, budget: Iterator[int]) -> float:
    """The lowest power in a sum of powers, or 0 for anything else."""
    primitive = op._primitive
    if next(budget, None) is None:
        return 0
    if scalar_value(op) == 0:
        return math.inf
    if primitive is SQUARE or isinstance(primitive, Variance):
        return 2
    if primitive is DIVIDE:
        return _power_in(op.args[0], budget)
    if primitive is MULTIPLY or isinstance(primitive, Dot):
        factors = [
            x for arg in op.args for x in (arg.args if arg._primitive is MULTIPLY else [arg])
        ]
        if any(_are_alike(a, b) for a, b in (op.args, *itertools.combinations(factors, 2))):
            return 2
        return max(_power_in(arg, budget) if scalar_value(arg) is None else 0 for arg in op.args)
    sources = () if isinstance(primitive, Update) else _sources(op)
    return min((_power_in(source, budget) for source in sources), default=_exponent(op))


def _are_alike(a: Op, b: Op, depth: int = 3) -> bool:
    """Whether they are one expression that was written twice, such as `x - y`."""
    if a is b or (scalar_value(a) is not None and scalar_value(a) == scalar_value(b)):
        return True
    is_same_op = a._primitive is b._primitive and isinstance(a._primitive, Elementwise)
    pairs = zip(a.args, b.args, strict=True)
    return is_same_op and depth > 0 and all(_are_alike(x, y, depth - 1) for x, y in pairs)
