"""Computes a step on a table only in the rows that its gradient touches.

The gradient of look-ups is zero in all other rows. If a new value of a table is the old one there,
the expression is computed on a small table that has a slot for each touched row, and the slots are
written back. Totals over the gradient, such as its norm, are taken from the slots too.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Body, Output, Parameter, parameter_like
from ngraph_ir.op_graph.control.cond import Cond
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, MAXIMUM, MINIMUM
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import Gather, Scatter
from ngraph_ir.op_graph.ops.joining import Concat
from ngraph_ir.op_graph.ops.leaves import Iota, filled, length_value, scalar_value
from ngraph_ir.op_graph.ops.logic import EQUAL, GREATER, GREATER_EQUAL, NOT_EQUAL, OR, select
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.ops.recurrence import Recurrence
from ngraph_ir.op_graph.ops.reductions import Reduce, total
from ngraph_ir.op_graph.ops.sorting import ArgSort
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, broadcast_to
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.symbolic import Length, hint, least
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.passes.graph import Input
from ngraph_ir.transformers.passes.scatters import Lookup
from ngraph_ir.transformers.passes.untouched_rows import UntouchedRows, View, rows_added_to

# In elements of a pass over the table: what the further kernels cost, what sorting costs for each
# index, and what each element of a touched row costs.
_FIXED_COST, _INDEX_COST, _ELEMENT_COST = 2**15, 256, 4
# A free count of indices is taken to be at most this, however many free lengths it has.
_TYPICAL_INDICES = 512
_COMBINERS = {"sum": ADD, "max": MAXIMUM, "min": MINIMUM}


def with_row_updates(roots: Sequence[Op]) -> Sequence[Op]:
    ops = Op.ordered_ops(roots)
    if not any(map(_touches_few_rows, ops)):
        return roots
    # A value is needed as a whole table where anything but a step on each row uses it.
    needed = {*roots, *(arg for op in ops if not _is_by_element(op) for arg in op.args)}
    for op in reversed(ops):
        if op in needed and isinstance(op._primitive, Broadcast):
            needed.add(op.args[0])
    rewriter, copies = _Rewriter(), dict[Op, Op]()
    for op in ops:
        args = tuple([copies[arg] for arg in op.args])
        with op._origin():
            copies[op] = rewriter.visit(op if args == op.args else rebuilt(op, args), op in needed)
        copies[op]._asked_name = copies[op]._asked_name or op._asked_name
    return [copies[root] for root in roots]


def _is_by_element(op: Op) -> bool:
    return isinstance(op._primitive, Elementwise | Cast | Broadcast | Relabel)


def _touches_few_rows(op: Op) -> bool:
    rows = rows_added_to(op)
    return rows is not None and _is_worth_it(op.axes, rows, op.args[1].axes._size)


def _is_worth_it(axes: Axes, rows: Axis, indices: Length) -> bool:
    count = indices if isinstance(indices, int) else min(hint(indices), _TYPICAL_INDICES)
    cost = _FIXED_COST + count * (_INDEX_COST + _ELEMENT_COST * hint((axes - rows)._size))
    return isinstance(axes._size, int) and cost <= axes._size


class _Slots:
    """A slot for each row that some indices name. The slots that are left over come first, and
    stand for row 0 without a gradient. So if that row is touched, its own slot is written later.
    """

    def __init__(self, indices: Sequence[Op], rows: Axis) -> None:
        (line,) = indices[0].axes
        joined = Op(Concat(line), *indices) if indices[1:] else indices[0]
        (line,) = joined.axes
        self.axis = Axis(least(line._length, rows._length) + 1)
        order, at = Op(ArgSort(line, False), joined), Op(Iota(line))
        ordered = Op(Gather(line), joined, order)
        is_new = OR(EQUAL(at, 0), NOT_EQUAL(ordered, Op(Gather(line), ordered, MAXIMUM(at - 1, 0))))
        news = converted(is_new, INT64)
        self.touched = total(news, Axes(line))
        spare = length_value(self.axis._length) - self.touched
        numbers = Op(Recurrence(line), news, filled(1, INT64)) + (spare - 1)
        self.is_used = GREATER_EQUAL(Op(Iota(self.axis)), spare)
        self.rows = Op(
            Scatter(self.axis, False), filled(0, INT64, Axes(self.axis)), numbers, ordered
        )
        slots = Op(Scatter(line, False), filled(0, INT64, Axes(line)), order, numbers)
        # For each of `indices`, its slots.
        self.of: list[Op] = []
        start: Length = 0
        for each in indices:
            self.of.append(Op(Gather(line), slots, Op(Iota(each.axes[0])) + length_value(start)))
            start += each.axes._size


class _Rewriter:
    def __init__(self) -> None:
        self._untouched = UntouchedRows()
        # For each op that follows row by row from a gradient of few rows, the axis of those.
        self._rows: dict[Op, Axis] = {}
        self._updated: set[Op] = set()
        self._slots: dict[Hashable, _Slots] = {}
        self._line = Axis()

    def visit(self, op: Op, is_needed: bool) -> Op:
        """What replaces `op`, whose arguments have been visited."""
        if (rows := rows_added_to(op)) is not None:
            if _touches_few_rows(op):
                self._rows[op] = rows
            return op
        source = next((arg for arg in op.args if arg in self._rows), None)
        if source is None:
            return op
        primitive, rows = op._primitive, self._rows[source]
        if isinstance(primitive, Dot) and op.args[0] is op.args[1] and not dtypes.is_half(op.dtype):
            squares = total(self.visit(source * source, False), source.axes - op.axes)
            return op if (found := self.visit(squares, is_needed)) is squares else found
        if isinstance(primitive, Reduce) and rows not in op.axes:
            return self._reduced(op, primitive, View(source, source.axes, rows))
        if not (_is_by_element(op) or isinstance(primitive, Reduce)):
            return op
        rows = op.axes[source.axes.index(rows)] if isinstance(primitive, Relabel) else rows
        self._rows[op] = rows
        return self._update(View(op, op.axes, rows)) if is_needed else op

    def _update(self, root: View) -> Op:
        rest = self._untouched.rest(root)
        if rest is None or rest.table is None or not self._is_held(table := rest.table.op):
            return root.op
        if not rest.table.axes.is_equal_set(root.axes) or table.dtype != root.op.dtype:
            return root.op
        if (found := self._in_slots(root)) is None:
            return root.op
        slots, values = found
        start = rest.table.named(table)
        if rest.condition is not None:
            start = self._with_other_rows(root, rest.table, rest.condition)
        self._updated.add(updated := Op(Scatter(root.rows, False), start, slots.rows, values))
        return broadcast_to(updated, root.axes)

    def _is_held(self, table: Op) -> bool:
        """Whether it can be changed in place: state, a loop's carry, or either after a step."""
        is_state = isinstance(table._primitive, Input) and table._primitive.is_state
        return is_state or isinstance(table._primitive, Parameter) or table in self._updated

    def _reduced(self, op: Op, reduction: Reduce, root: View) -> Op:
        rest = self._untouched.rest(root)
        if rest is None or rest.value is None or rest.condition is not None:
            return op
        if reduction.kind not in _COMBINERS or dtypes.is_half(op.dtype):
            return op
        if (found := self._in_slots(root)) is None:
            return op
        slots, values = found
        kind, others = reduction.kind, root.axes - op.axes - root.rows
        neutral = filled(0 if kind == "sum" else dtypes.extremes(op.dtype)[kind == "min"], op.dtype)
        used = select(slots.is_used, values, neutral)
        touched = Op(Reduce(kind, slots.axis + others), used)
        row = Op(Reduce(kind, others), broadcast_to(rest.value, root.axes - root.rows))
        count = length_value(root.rows._length) - slots.touched
        row = row * converted(count, op.dtype) if kind == "sum" else row
        both = Op(_COMBINERS[kind], touched, select(GREATER(count, 0), row, neutral))
        return broadcast_to(both, op.axes)

    def _in_slots(self, root: View) -> tuple[_Slots, Op] | None:
        """The value of `root` in the touched rows, unless there are too many of them."""
        views, rows = post_order([root], self._untouched.sources), root.rows
        lookups = {x: Lookup.of(x.op, x.axes, self._line) for x in views if x.is_lookup}
        given = [view.op.args[1] for view in lookups]
        count = sum(each.axes._size for each in given)
        if not lookups or not _is_worth_it(next(iter(lookups)).axes, rows, count):
            return None
        if (key := (*given, rows._length)) not in self._slots:
            self._slots[key] = _Slots([each.indices for each in lookups.values()], rows)
        slots = self._slots[key]
        places = dict(zip(lookups, slots.of, strict=True))
        values: dict[View, Op] = {}
        for view in views:
            args = [values[each] for each in self._untouched.sources(view)]
            if view in lookups:
                start = broadcast_to(args[0], slots.axis + (view.axes - rows))
                adding = Scatter(slots.axis, True)
                values[view] = Op(adding, start, places[view], lookups[view].values)
            elif args:
                values[view] = view.applied(args, Axes(slots.axis))
            elif rows not in view.axes:
                values[view] = view.named(view.op)
            elif (fill := scalar_value(view.op)) is not None:
                values[view] = filled(fill, view.op.dtype)
            else:
                values[view] = Op(Gather(rows), view.named(view.op), slots.rows)
        return slots, broadcast_to(values[root], slots.axis + (root.axes - rows))

    def _with_other_rows(self, root: View, table: View, condition: Op) -> Op:
        """The table, after a step without a gradient if that changes it, as a rate of NaN does."""
        parameters, values = {table.op: parameter_like(table.op)}, dict[View, Op]()
        for view in post_order([root], self._untouched.sources):
            if args := [values[each] for each in self._untouched.sources(view)]:
                values[view] = view.applied(args, Axes(root.rows))
            else:
                values[view] = view.named(parameters.setdefault(view.op, parameter_like(view.op)))
        kept, given = parameters[table.op], tuple(parameters.values())
        moved = Op(Relabel(kept.axes), broadcast_to(values[root], table.axes))
        branches = Cond(Body(given, (kept,)), Body(given, (moved,)))
        return table.named(Op(Output(0), Op(branches, condition, *parameters)))
