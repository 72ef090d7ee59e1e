"""Quicker forms of masked attention, which are right whenever its values are far from overflow.

`nn.MultiHeadAttention` screens each position for NaN and infinity. That is fused here, but in
another runtime it would take as long as the attention itself. So a model computes the quick form,
checks a few sums, and has the exact form in a branch that ordinary runs never take.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ngraph_ir.op_graph.control.body import Region, with_nested
from ngraph_ir.op_graph.dtypes import BOOL, FLOAT32
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ABSOLUTE, ADD, MAXIMUM
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.leaves import filled, scalar_value
from ngraph_ir.op_graph.ops.logic import AND, ISFINITE, ISNAN, LESS, SELECT, select
from ngraph_ir.op_graph.ops.reductions import Reduce
from ngraph_ir.op_graph.ops.softmax import Softmax
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, broadcast_to
from ngraph_ir.op_graph.rebuild import rebuilt

# A magnitude is expected to stay below any bound above this.
_HUGE = 1e15
_MOST_STEPS = 12

# For each op, what the sum of its magnitudes must stay below.
Bounds = dict[Op, float]


class Shortcut(NamedTuple):
    """`quick` has the value of the op that it stands for, in the runs that keep the `bounds`."""

    quick: Op
    bounds: Bounds


def find_shortcuts(ops: Iterable[Op]) -> dict[Op, Shortcut]:
    found: dict[Op, Shortcut] = {}
    # What follows from the screens, up to the ops that get a shortcut.
    hoped: dict[Op, Shortcut] = {}
    for op in with_nested(ops):
        screen = _screened(op)
        if isinstance(op._primitive, Region) or not (screen or hoped.keys() & op.args):
            continue
        bounds = {x: n for arg in op.args if arg in hoped for x, n in hoped[arg].bounds.items()}
        with op._origin():
            if screen:
                for x, bound in screen.items():
                    x = hoped[x].quick if x in hoped else x
                    bounds[x] = min(bound, bounds.get(x, bound))
                hoped[op] = Shortcut(filled(True, BOOL, op.axes), bounds)
                continue
            args = [hoped[arg].quick if arg in hoped else arg for arg in op.args]
            quick = broadcast_to(_simplest(op, args), op.axes)
            if (mixed := _with_added_mask(quick)) is not None:
                found[op] = Shortcut(mixed, bounds | {mixed: math.inf})
            elif op._primitive is SELECT and op.args[0]._primitive is ISNAN and _fill(quick) == 0:
                found[op] = Shortcut(quick, bounds)
            else:
                hoped[op] = Shortcut(quick, bounds)
    return found


def _screened(op: Op) -> Bounds | None:
    """Of `max(abs(x)) < huge`, and of `isfinite(max(abs(x)))`, the bounds under which it holds."""
    bound = scalar_value(op.args[1]) if op._primitive is LESS else None
    bound = math.inf if op._primitive is ISFINITE else bound
    if bound is None or not bound > _HUGE or op.args[0].dtype != FLOAT32:
        return None
    bounds, pending = {}, [op.args[0]]
    for each in pending:
        primitive = each._primitive
        if primitive is MAXIMUM and len(pending) < _MOST_STEPS:
            pending += each.args
        elif (
            isinstance(primitive, Reduce)
            and primitive.kind == "max"
            and each.args[0]._primitive is ABSOLUTE
        ):
            bounds[each.args[0].args[0]] = bound
        else:
            return None
    return bounds


def _fill(op: Op) -> float | None:
    """The one value that it has everywhere."""
    while isinstance(op._primitive, Broadcast | Relabel):
        (op,) = op.args
    return scalar_value(op)


def _simplest(op: Op, args: list[Op]) -> Op:
    primitive, known = op._primitive, _fill(args[0])
    if primitive is SELECT and known is not None:
        return args[1] if known else args[2]
    if primitive is AND and any(map(_fill, args)):
        return args[1] if known else args[0]
    if isinstance(primitive, Reduce) and op.dtype == BOOL and known is not None:
        return filled(known, BOOL)
    if primitive is ISNAN and _is_small(args[0]):
        return filled(False, BOOL)
    return rebuilt(op, args)


def _is_small(op: Op, steps: int = _MOST_STEPS) -> bool:
    """Whether it only picks and adds up constants between -1 and 1."""
    primitive = op._primitive
    if (known := scalar_value(op)) is not None:
        return abs(known) <= 1
    adds = primitive is ADD or (isinstance(primitive, Reduce) and primitive.kind == "sum")
    if not (steps and (adds or primitive is SELECT or isinstance(primitive, Broadcast | Relabel))):
        return False
    return all(_is_small(x, steps - 1) for x in op.args[primitive is SELECT :])


def _with_added_mask(op: Op) -> Op | None:
    """dot(where(seen, softmax(where(seen, x, lowest)), 0), v), with -inf added in place of both
    choices. Where that gives another result, the result is not finite."""
    if not (isinstance(op._primitive, Dot) and op.dtype == FLOAT32):
        return None
    weights, values = op.args
    if weights._primitive is not SELECT or _fill(weights.args[2]) != 0:
        return None
    seen, softmax, _ = weights.args
    if not (isinstance(softmax._primitive, Softmax) and softmax.args[0]._primitive is SELECT):
        return None
    mask, scores, hidden = softmax.args[0].args
    if mask is not seen or _fill(hidden) != np.finfo(FLOAT32).min:
        return None
    masked = broadcast_to(scores + select(seen, filled(0, FLOAT32), -math.inf), weights.axes)
    return broadcast_to(Op(op._primitive, Op(softmax._primitive, masked), values), op.axes)
