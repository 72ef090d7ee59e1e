"""Orders the axes of what a scan passes to its body, to suit the products in that body.

Whatever enters or leaves a body is row-major. A weight that a product reads in the wrong order
would be transposed on every trip, so it is transposed once, before the loop.
"""

from __future__ import annotations

import math

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Output, Parameter, copied
from ngraph_ir.op_graph.control.scan import Loop, Thread
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.indexing import Scatter
from ngraph_ir.op_graph.ops.slicing import Update
from ngraph_ir.op_graph.ops.views import Broadcast, broadcast_to
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.symbolic import hint

_TYPICAL_LANES = 16
# Outside these bounds, a copy of the weights costs more time or memory than it saves.
_MIN_TRIPS, _MAX_BATCH, _MAX_WEIGHT_BYTES = 8, 128, 16 * 2**20


def laid_out(loop: Loop) -> list[Op]:
    """The outputs of `loop`, from a loop whose matrices are in a better order."""
    return _Reordering(loop).outputs


class _Reordering:
    def __init__(self, old: Loop) -> None:
        self._varying = old.varying()
        candidates = old.ops() if hint(old.axis._length) >= _MIN_TRIPS else []
        self._products = {
            op: batch for op in candidates if (batch := _batch_of(op, self._varying)) is not None
        }
        self._batches = set(self._products.values())
        self._in_vectors = {b for op, b in self._products.items() if _suits_vectors(b, op)}
        self._outside = dict(old.shared)
        self._new = new = Loop(old.axis, old.reverse)
        new.shared = dict(old.shared)

        done = {parameter: parameter for parameter in old.shared}
        for item, xs in old.sequences.items():
            reordered = new.sequence(broadcast_to(xs, old.axis + self._order(item)))
            done[item] = broadcast_to(reordered, item.axes)
        carries = {}
        for carry, (_, following) in old.carries.items():
            axes = carry.axes if _is_updated_in_place(following) else self._order(carry)
            carries[carry] = Op(Parameter(axes, carry.dtype))
            done[carry] = broadcast_to(carries[carry], carry.axes)
        self._leaving = {*old.stacked, *(thread.following for thread in old.carries.values())}
        copied([*(t.following for t in old.carries.values()), *old.stacked], done, self._copy)

        for carry, (initial, following) in old.carries.items():
            axes = carries[carry].axes
            new.carries[carries[carry]] = Thread(_as(initial, axes), _as(done[following], axes))
        stacked = {y: _as(done[y], self._order(y)) for y in old.stacked}
        new.stacked = list(stacked.values())
        made = new.build()
        self.outputs = [_as(x, carry.axes) for x, carry in zip(made.finals(), carries, strict=True)]
        self.outputs += [_as(made.stack(stacked[y]), old.axis + y.axes) for y in old.stacked]

    def _order(self, op: Op) -> Axes:
        batch = next((axis for axis in op.axes if axis in self._batches), None)
        if batch is None or len(op.axes) != 2:
            return op.axes
        return (op.axes - batch) + batch if batch in self._in_vectors else batch + (op.axes - batch)

    def _copy(self, op: Op, args: list[Op]) -> Op:
        if op in self._products and self._products[op] not in self._in_vectors:
            side = 1 if op.args[0] in self._varying else 0
            (weight,) = copied([op.args[side]], self._outside)
            axes = (op.args[1 - side].axes - op.axes) + (weight.axes & op.axes)
            args[side] = self._new.share(_as(weight, axes))
        copy = rebuilt(op, args)
        if op in self._leaving and not _is_updated_in_place(op):
            # Its other users read the copy that leaves the body, so that it is stored once.
            copy = _as(copy, self._order(op))
        return broadcast_to(copy, op.axes)


def _as(op: Op, axes: Axes) -> Op:
    """`op` in another order, which may be the one that it had before."""
    is_undone = isinstance(op._primitive, Broadcast) and op.args[0].axes == axes
    with op._origin():
        return op.args[0] if is_undone else broadcast_to(op, axes)


def _is_updated_in_place(op: Op) -> bool:
    return isinstance(op._primitive, Scatter | Update | Output)


def _batch_of(op: Op, varying: set[Op]) -> Axis | None:
    """For a product of a weight and a small batch that varies, the axis of the batch."""
    if not isinstance(op._primitive, Dot) or sum(arg in varying for arg in op.args) != 1:
        return None
    x, weight = op.args if op.args[0] in varying else op.args[::-1]
    kept = x.axes & op.axes
    if len(kept) != 1 or kept[0] in weight.axes or hint(kept._size) >= _MAX_BATCH:
        return None
    return kept[0] if hint(weight.axes._size) * weight.dtype.itemsize <= _MAX_WEIGHT_BYTES else None


def _suits_vectors(batch: Axis, product: Op) -> bool:
    """If so, vectors run along the batch, and otherwise along the weight's own axes."""
    if not isinstance(length := batch._length, int):
        return False
    return _fullness(length) > 1.1 * _fullness(hint((product.axes - batch)._size))


def _fullness(length: int) -> float:
    return length / (_TYPICAL_LANES * max(1, math.ceil(length / _TYPICAL_LANES)))
