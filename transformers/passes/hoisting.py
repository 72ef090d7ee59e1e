"""Moves contractions out of a scan, where those of all the trips become one.

What does not depend on the carry goes before the loop. What the carry does not depend on, such
as the gradient of a weight, goes after it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.batching import batched, can_batch
from ngraph_ir.op_graph.control.body import copied, parameter_like
from ngraph_ir.op_graph.control.scan import Loop, Thread
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.correlation import Correlation
from ngraph_ir.op_graph.ops.indexing import CheckedIndex, Scatter
from ngraph_ir.op_graph.ops.joining import Concat, Window
from ngraph_ir.op_graph.ops.leaves import filled, length_value
from ngraph_ir.op_graph.ops.logic import SELECT
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.ops.reductions import Reduce, total
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import Slice, Update
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, along, broadcast_to
from ngraph_ir.op_graph.rebuild import rebuilt, rebuilt_as
from ngraph_ir.op_graph.summing import total_dtype
from ngraph_ir.op_graph.symbolic import Length, is_at_most
from ngraph_ir.op_graph.walk import post_order

Contraction = Dot | Correlation

# A loop may be there to save memory. So a value is kept for all the trips only if that takes
# this little, or at most this multiple of the largest tensor that the loop already reads or stacks.
_SMALL_BYTES, _GROWTH = 64 * 2**20, 8


def hoisted(loop: Loop) -> list[Op]:
    """The outputs of `loop`, from a loop that has no sums and fewer contractions."""
    if loop.axis._is_below(1):
        finals = [thread.initial for thread in loop.carries.values()]
        stacks = [filled(0, y.dtype, loop.axis + y.axes) for y in loop.stacked]
        return [*finals, *stacks, *(filled(0, y.dtype, y.axes) for y in loop.summed)]
    room = _Room(loop)
    _move_before(loop, room)
    return _After(loop, room).outputs


class _Room:
    def __init__(self, loop: Loop) -> None:
        self._sizes = list(dict.fromkeys(map(_nbytes, [*loop.sequences, *loop.stacked])))
        self._trips = loop.axis._length

    def holds(self, *ops: Op) -> bool:
        return all(map(self._holds, map(_nbytes, ops)))

    def _holds(self, nbytes: Length) -> bool:
        """It is a promise about memory, and so takes a proof or a guard, not a hint."""
        if any(is_at_most(nbytes, _GROWTH * size) for size in self._sizes):
            return True
        return nbytes * self._trips <= _SMALL_BYTES or any(
            nbytes <= _GROWTH * size for size in self._sizes
        )


def _nbytes(op: Op) -> Length:
    return op.axes._size * op.dtype.itemsize


class _Outside:
    """The values of a body as ops outside it. Those that vary have the loop's axis first."""

    def __init__(self, loop: Loop) -> None:
        self._axis = loop.axis
        self.known = {item: along(loop.axis, x) for item, x in loop.sequences.items()} | loop.shared

    def __call__(self, op: Op) -> Op:
        return copied([op], self.known, self._copy)[0]

    def _copy(self, op: Op, args: list[Op]) -> Op:
        varies = any(self._axis in arg.axes for arg in args)
        return batched(op, args, self._axis) if varies else rebuilt(op, args)


def _move_before(loop: Loop, room: _Room) -> None:
    """Makes sequences of the contractions and the index checks that need no carry."""
    varying, stuck = loop.varying(), set(loop.carries)
    wanted = []
    for op in loop.ops():
        if op in varying and op.args:
            if not (stuck.isdisjoint(op.args) and can_batch(op) and room.holds(op)):
                stuck.add(op)
            elif isinstance(op._primitive, Contraction | CheckedIndex):
                wanted.append(op)
    # A contraction that is only summed over the trips is better done as part of that sum.
    following = [thread.following for thread in loop.carries.values()]
    per_trip = set(Op.ordered_ops([*following, *loop.stacked]))
    moved = Op.ordered_ops(
        op for op in wanted if op in per_trip or isinstance(op._primitive, CheckedIndex)
    )
    outside = _Outside(loop)
    done = {op: op for op in (*loop.carries, *loop.sequences, *loop.shared)}
    done |= {op: loop.sequence(outside(op)) for op in moved if op in varying and op.args}
    for parameter, (initial, last) in loop.carries.items():
        loop.carries[parameter] = Thread(initial, *copied([last], done))
    loop.stacked, loop.summed = copied(loop.stacked, done), copied(loop.summed, done)


class _After:
    """Finishes the stacks and the sums after the loop, from values that it stacks or adds up."""

    def __init__(self, loop: Loop, room: _Room) -> None:
        self._loop, self._room = loop, room
        self._varying = loop.varying()
        carries, stacked, summed = len(loop.carries), loop.stacked, loop.summed
        following = [thread.following for thread in loop.carries.values()]
        self._inside = set(Op.ordered_ops(following))
        terms = post_order(summed, self._summands)
        wanted = [*stacked, *(x for term in terms for x in self._stacked_operands(term))]
        moved = self._movable(wanted)
        reached = post_order(wanted, lambda op: op.args if op in moved else ())
        self._at_hand = {*reached, *loop.sequences}
        loop.stacked = [
            op
            for op in reached
            if op in self._varying and op not in moved and op not in loop.sequences
        ]
        loop.summed = []
        accumulated = [term for term in terms if self._is_accumulated(term)]
        for term in accumulated:
            self._accumulate(term)

        made = loop.build()
        self._outside = _Outside(loop)
        self._outside.known |= {op: made.stack(op) for op in loop.stacked}
        finals = made.finals()
        self._sums = dict(zip(accumulated, finals[carries:], strict=True))
        self._combined = set(post_order(self._arithmetic_operands(terms), self._summands))
        for term in terms:
            with term._origin():
                self._sums[term] = _widened(broadcast_to(self._sum(term), term.axes), term)
        sums = [converted(self._sums[term], term.dtype) for term in summed]
        stacks = [along(loop.axis, self._outside(y)) for y in stacked]
        self.outputs = [*finals[:carries], *stacks, *sums]

    def _movable(self, wanted: Sequence[Op]) -> set[Op]:
        """The contractions that nothing left in the loop needs, and what follows from them."""
        ops = [op for op in Op.ordered_ops(wanted) if op in self._varying]
        fixed = [
            op for op in ops if not (can_batch(op) and self._room.holds(op, *self._moving(op.args)))
        ]
        inside = self._inside.union(Op.ordered_ops(fixed))
        moved: set[Op] = set()
        for op in ops:
            is_worth_it = isinstance(op._primitive, Contraction) or not moved.isdisjoint(op.args)
            if is_worth_it and op not in inside:
                moved.add(op)
        return moved

    def _moving(self, ops: Iterable[Op]) -> list[Op]:
        return [op for op in ops if op in self._varying]

    def _summands(self, op: Op) -> Sequence[Op]:
        """The arguments that `op` is linear in, so that its sum is `op` of their sums."""
        primitive, moving = op._primitive, self._moving(op.args)
        if op in self._inside or not moving:
            return ()
        if primitive in (ADD, SUBTRACT, NEGATIVE) or isinstance(primitive, _REARRANGING):
            return op.args
        if isinstance(primitive, Cast) and dtypes.is_float(op.args[0].dtype):
            return op.args
        if isinstance(primitive, Scatter) and primitive.adds:
            return op.args[:1]
        if primitive is SELECT and op.args[0] not in self._varying:
            return op.args[1:]
        is_product = primitive is MULTIPLY or isinstance(primitive, Contraction)
        is_scaled = is_product or (primitive is DIVIDE and moving[0] is op.args[0])
        return moving if is_scaled and len(moving) == 1 else ()

    def _arithmetic_operands(self, terms: Iterable[Op]) -> Iterator[Op]:
        """Those whose sums are then scaled or combined, and so may exceed the result by far."""
        for op in terms:
            if not isinstance(op._primitive, Cast | _REARRANGING):
                yield from self._summands(op)

    def _stacked_operands(self, op: Op) -> Sequence[Op]:
        """The arguments from whose stacks one op gives the sum of `op`."""
        primitive = op._primitive
        if op in self._inside or op not in self._varying:
            return ()
        if isinstance(primitive, Scatter) and primitive.adds:
            return op.args[1:]
        is_outer = primitive is MULTIPLY and all(x.axes._size != op.axes._size for x in op.args)
        is_product = is_outer or isinstance(primitive, Contraction)
        both_vary = len(self._moving(op.args)) == 2
        return op.args if is_product and both_vary and self._room.holds(*op.args) else ()

    def _stack_to_reduce(self, op: Op) -> Op | None:
        """A value that is stacked anyway, and whose total is the sum of `op`."""
        if op in self._at_hand:
            return op
        is_total = isinstance(op._primitive, Reduce) and op._primitive.kind == "sum"
        return op.args[0] if is_total and op.args[0] in self._at_hand else None

    def _is_accumulated(self, op: Op) -> bool:
        is_derived = self._summands(op) or self._stacked_operands(op)
        return op in self._varying and not is_derived and self._stack_to_reduce(op) is None

    def _accumulate(self, op: Op) -> None:
        with op._origin():
            zeros = filled(0, total_dtype(op.dtype, self._loop.axis._length), op.axes)
            running = parameter_like(zeros)
            self._loop.carries[running] = Thread(zeros, running + converted(op, zeros.dtype))

    def _sum(self, op: Op) -> Op:
        axis, primitive, outside = self._loop.axis, op._primitive, self._outside
        summands, operands = self._summands(op), self._stacked_operands(op)
        wide = dtypes.widened(op.dtype)
        if op in self._sums:
            return self._sums[op]
        if op not in self._varying:
            return converted(outside(op), wide) * converted(length_value(axis._length), wide)
        if operands:
            stacks = [along(axis, outside(x)) for x in operands]
            if isinstance(primitive, Scatter):
                return rebuilt(op, [self._sums[op.args[0]], stacks[0], _widened(stacks[1], op)])
            if op in self._combined:
                stacks = [_widened(x, op) for x in stacks]
            product = primitive if isinstance(primitive, Contraction) else Dot(Axes())
            return rebuilt_as(op, dataclasses.replace(product, over=product.over + axis), stacks)
        if summands and isinstance(primitive, Cast):
            return self._sums[summands[0]]
        if summands:
            args = [self._sums[x] if x in summands else outside(x) for x in op.args]
            return rebuilt(op, [_widened(x, op) if x.dtype == op.dtype else x for x in args])
        stack = self._stack_to_reduce(op)
        assert stack is not None
        return total(converted(outside(stack), wide), axis + (stack.axes - op.axes))


def _widened(x: Op, term: Op) -> Op:
    """`x` in the type of the sum of `term`, which 16 bits may not hold though each trip's fits."""
    return converted(x, dtypes.widened(term.dtype))


_REARRANGING = Broadcast | Relabel | Slice | Update | Concat | Window | Merge | Split
