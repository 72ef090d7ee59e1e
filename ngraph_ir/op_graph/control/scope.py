"""Closes the ops that a user's function has built into a pure body.

Ops from before the call are captured as arguments. A tensor that is written is threaded through
the body with a mask of the written elements, and assigned once, outside. A draw gets its stream
as an argument, so running the body again, as derivatives do, repeats it.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.control.body import Output, Parameter, escaped, parameter_like
from ngraph_ir.op_graph.control.effects import EffectResolver, Source, from_gradients
from ngraph_ir.op_graph.dtypes import BOOL
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op, serials
from ngraph_ir.op_graph.ops.identity import Print, PrintEach, Reread, Seen
from ngraph_ir.op_graph.ops.leaves import filled, scalar_value
from ngraph_ir.op_graph.ops.logic import OR
from ngraph_ir.op_graph.ops.random import RandomBits, RandomStream, element_of
from ngraph_ir.op_graph.ops.sparse import Addresses
from ngraph_ir.op_graph.ops.state import Assign, AssignWhere, DoAll, Sequential, doall
from ngraph_ir.op_graph.ordering import Version
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.statements import Statements, active_statements, enclosed_writes
from ngraph_ir.op_graph.walk import post_order

# Ops that a body has a copy of. No gradient flows through the originals.
enclosed_ops: weakref.WeakSet[Op] = weakref.WeakSet()


class Closed(NamedTuple):
    """`after` has the last value of each threaded parameter that the body changes.

    `printed` has a mask and a value for each print.
    """

    values: list[Op]
    after: dict[Op, Op]
    printed: list[Op]


class Scope:
    """Made before the function is called. In a loop, `trip` is the parameter that counts trips.

    `captured` and `threaded` map parameters to their arguments.
    """

    def __init__(self, trip: Op | None = None) -> None:
        self.captured: dict[Op, Op] = {}
        self.threaded: dict[Op, Op] = {}
        self._first_serial = next(serials)
        self._trip = trip
        self._stand_ins: dict[Op, Op] = {}
        self._threads: dict[Op, tuple[Op, Op]] = {}
        self._prefixes: list[str | None] = []
        self._statements = active_statements.get() or Statements(is_ordered=False)
        self._bodies: list[list[Op]] = []
        if trip is not None:
            # A loop may call its function again, with wider carries. Only the last call counts.
            self._statements.take(since=trip._serial)

    def end_body(self) -> None:
        """What Python has made so far is the next body to be closed. By default all of it is."""
        self._bodies.append(self._statements.take(since=self._first_serial))

    def close(self, parameters: Sequence[Op], roots: Sequence[Op]) -> Closed:
        if not self._bodies:
            self.end_body()
        closer = _Closer(self, parameters, roots, self._bodies.pop(0))
        self._prefixes += [each.prefix for each in closer.prints]
        return closer.closed

    def threads_after(self, closed: Closed) -> list[Op]:
        return [closed.after.get(parameter, parameter) for parameter in self.threaded]

    def with_effects(self, roots: Sequence[Op], outputs: Sequence[Op]) -> list[Op]:
        """What the caller gets for each root. Computing any of them performs the effects.

        `outputs` are the region's: for the roots with values, the threads, and what is printed.
        """
        remaining = iter(outputs)
        values = [next(remaining) for root in roots if root._primitive.has_value]
        writes = [(tensor, next(remaining), next(remaining)) for tensor in self._threads]
        return self.with_writes(roots, values, writes, list(remaining))

    def with_writes(
        self,
        roots: Sequence[Op],
        values: Sequence[Op],
        writes: Sequence[tuple[Op, Op, Op]],
        printed: Sequence[Op],
    ) -> list[Op]:
        """The same, from the outputs apart. A write is a tensor, its value and the mask."""
        steps = [Op(AssignWhere(()), tensor, mask, value) for tensor, value, mask in writes]
        pairs = zip(self._prefixes, printed[::2], printed[1::2], strict=False)
        steps += [Op(PrintEach(prefix), mask, x) for prefix, mask, x in pairs]
        effects = doall(steps)
        made = (Op(Sequential(True), effects, x) if steps else x for x in values)
        return [next(made) if root._primitive.has_value else effects for root in roots]

    @property
    def written(self) -> Collection[Op]:
        return self._threads.keys()

    def is_outside(self, op: Op) -> bool:
        if not op._primitive.has_value:
            return False  # A write happens where it is listed, wherever it was made.
        if isinstance(op._primitive, Addresses):
            return True
        if isinstance(op._primitive, Output):
            # A derivative may pick a new output of an old region, which is no value to capture.
            return self.is_outside(op.args[0])
        if isinstance(op._primitive, Seen):
            assert op._follows is not None
            return op._follows._serial < self._first_serial
        return op._serial < self._first_serial or (op.is_constant and scalar_value(op) is None)

    def capture(self, op: Op) -> Op:
        if op not in self._stand_ins:
            self._stand_ins[op] = parameter_like(op)
            self._stand_ins[op]._asked_name = op._asked_name
            self.captured[self._stand_ins[op]] = op
        return self._stand_ins[op]

    def thread(self, tensor: Op) -> tuple[Op, Op]:
        """The parameters for a written tensor's value and for its mask."""
        if tensor not in self._threads:
            starts = tensor, filled(0, BOOL, tensor.axes)
            self._threads[tensor] = parameter_like(starts[0]), parameter_like(starts[1])
            self.threaded.update(zip(self._threads[tensor], starts, strict=True))
        return self._threads[tensor]

    def new_stream(self) -> Op:
        stream = self.capture(Op(RandomStream()))
        return stream if self._trip is None else element_of(stream, self._trip)


class _Closer(EffectResolver):
    def __init__(
        self, scope: Scope, parameters: Sequence[Op], roots: Sequence[Op], made: Sequence[Op]
    ) -> None:
        """`made` is all that the function built, whether or not `roots` depend on it."""
        self._scope = scope
        self._parameters = set(parameters)
        self._masks: dict[Version, Op] = {}
        self._recomputed: set[Op] = set()
        statements = scope._statements
        made = [op for op in made if op not in enclosed_writes]
        if statements.is_ordered:
            roots = statements.outside.current(roots)
            everything = [*made, *roots]
            self._recomputed = statements.outside.changed_by(self._reached(everything))
            super().__init__(everything, scope._first_serial)
        else:
            self._refuse_dropped(made, roots)
            super().__init__(roots)
        values, final = self._resolve(roots)
        self._build(list(final.values()))
        after: dict[Op, Op] = {}
        for tensor, version in final.items():
            value, mask = self._scope.thread(tensor)
            after |= {value: self._value(version), mask: self._masks[version]}
        printed = [op for each in self.prints for op in (each.mask, each.values)]
        self.closed = Closed(values, after, printed)

    def _is_given(self, op: Op) -> bool:
        is_inside = op in self._parameters or op in self._recomputed
        return not is_inside and self._scope.is_outside(op)

    def _reached(self, roots: Sequence[Op]) -> list[Op]:
        return post_order(roots, lambda op: () if self._is_given(op) else op._predecessors())

    def _refuse_dropped(self, made: Sequence[Op], roots: Sequence[Op]) -> None:
        writes = [op for op in made if isinstance(op._primitive, Assign | DoAll)]
        kept = set(self._reached(roots)) if writes else set()
        dropped = [op for op in self._reached(writes) if op not in kept]
        steps = from_gradients(dropped) if dropped else set()
        for op in dropped:
            if isinstance(op._primitive, Assign) and op.args[0].is_trainable and op in steps:
                raise GraphError.at_source(
                    "this training step would never happen: the function of a loop, a branch or "
                    "a checkpoint makes it, but returns nothing that depends on it",
                    [op, op.args[0]],
                    "return it, as in ng.sequential([step, result]), or build under ng.jit",
                )

    def _axes_of(self, tensor: Op) -> Axes:
        return tensor.axes

    def _copy(self, op: Op, needs: Sequence[Source]) -> Op | None:
        scope, primitive = self._scope, op._primitive
        if op in self._parameters:
            enclosed_ops.add(op)
            return op
        if op in self._order.writes:
            return Op(Reread(), scope.capture(op), scope.thread(op)[0])
        if op._storage_kind is not None or self._is_given(op):
            return scope.capture(op)
        if op not in self._recomputed:
            enclosed_ops.add(op)
        if isinstance(primitive, Parameter):
            raise escaped(op)
        if not primitive.has_value:
            enclosed_writes.add(op)
        if isinstance(primitive, RandomBits | RandomStream):
            drawing = self._recounted(op)._primitive
            assert isinstance(drawing, RandomBits | RandomStream)
            return drawing.drawn(scope.new_stream())
        if isinstance(primitive, Sequential | Assign | Seen | Print):
            return self._values[needs[-1]]
        if not primitive.has_value:
            return None
        return rebuilt(self._recounted(op), [self._value(need) for need in needs])

    def _written(self, version: Version, needs: Sequence[Source]) -> Op:
        assign, tensor = version.write._primitive, version.write.args[0]
        assert isinstance(assign, Assign)
        _, untouched = self._scope.thread(tensor)
        mask = self._masks[version.previous] if version.previous else untouched
        if isinstance(assign, AssignWhere):
            self._masks[version] = OR(mask, self._value(version.write.args[1]))
        else:
            old = mask if assign.is_partial else None
            self._masks[version] = assign.written(tensor.axes, filled(1, BOOL), old)
        return Op(Reread(), self._scope.capture(tensor), super()._written(version, needs))
