"""What an expression of a table is in the rows that no look-up's gradient touches."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import BOOL, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, MULTIPLY, SUBTRACT
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import Scatter
from ngraph_ir.op_graph.ops.leaves import Constant, Size, filled, scalar_value
from ngraph_ir.op_graph.ops.logic import AND, EQUAL, NOT, SELECT
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reductions import Reduce, peak
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, broadcast_to
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.op_graph.symbolic import hint
from ngraph_ir.op_graph.walk import post_order

# Larger constants are not worked out here.
_KNOWN_SIZE = 2**14
# The operands at which a zero decides the result, or leaves it to the other one.
_ZERO_OPERANDS: dict[Primitive, tuple[int, ...]] = {ADD: (0, 1), MULTIPLY: (0, 1), SUBTRACT: (1,)}


@dataclass(frozen=True)
class View:
    """`op` under the names `axes`, so that all of an expression agrees on which has the `rows`."""

    op: Op
    axes: Axes = field(compare=False)
    rows: Axis = field(compare=False)
    _keys: Hashable = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_keys", (self.axes._keys, self.rows._key))

    @property
    def is_lookup(self) -> bool:
        return self.rows in self.axes and rows_added_to(self.op) == self.own_rows

    @property
    def own_rows(self) -> Axis:
        return self.op.axes[self.axes.index(self.rows)]

    def sources(self) -> list[View]:
        """What each row is computed from, row by row. A look-up adds to its one source."""
        op, primitive = self.op, self.op._primitive
        if self.rows not in self.axes:
            return []
        if isinstance(primitive, Relabel) or self.is_lookup:
            return [View(op.args[0], self.axes, self.rows)]
        if not isinstance(primitive, Elementwise | Cast | Broadcast | Reduce):
            return []
        names = dict(zip(op.axes, self.axes, strict=True))
        if isinstance(primitive, Reduce):
            # An axis that is reduced needs a name that the expression has not used otherwise.
            over = op.args[0].axes - op.axes
            names |= {axis: Axis(axis._length) if axis in self.axes else axis for axis in over}
        return [View(x, Axes(names[axis] for axis in x.axes), self.rows) for x in op.args]

    def named(self, x: Op) -> Op:
        """A value that has the axes of `op`, under these names."""
        return x if x.axes == self.axes else Op(Relabel(self.axes), x)

    def applied(self, args: Sequence[Op], rows: Axes) -> Op:
        """The op on other values of its sources, which have `rows` in place of the table's."""
        primitive = self.op._primitive
        if isinstance(primitive, Reduce):
            over = self.op.args[0].axes - self.op.axes
            (x,), kept = args, rows + (self.axes - self.rows)
            # An axis along which the source is the same may have been left out.
            lengths = [axis._length for axis in over]
            for axis in x.axes - kept:
                lengths.remove(axis._length)
            over = (x.axes - kept) + Axes(map(Axis, lengths))
            return Op(type(primitive)(primitive.kind, over), broadcast_to(x, x.axes | over))
        return Op(primitive, *args) if isinstance(primitive, Elementwise | Cast) else args[0]


def rows_added_to(op: Op) -> Axis | None:
    """The axis of a scattered sum whose indices each stand for a whole row."""
    primitive = op._primitive
    if not (isinstance(primitive, Scatter) and primitive.adds):
        return None
    others = op.axes - primitive.axis
    return None if op.args[1].axes & others else op.axes[op.axes.index(primitive.axis)]


class Rest(NamedTuple):
    """What untouched rows hold, provided that the bool `condition` is true: `value`, which
    lacks the axis of the rows, or else what they hold in `table`."""

    value: Op | None = None
    table: View | None = None
    condition: Op | None = None


class UntouchedRows:
    """A gradient's zero may have either sign, so `x + 0` counts as `x` even where that is -0.0."""

    def __init__(self) -> None:
        self._rests: dict[View, Rest | None] = {}
        self._sources: dict[View, list[View]] = {}
        self._known: dict[Op, Array | None] = {}

    def sources(self, view: View) -> list[View]:
        if view not in self._sources:
            self._sources[view] = view.sources()
        return self._sources[view]

    def rest(self, root: View) -> Rest | None:
        """None if the rows may differ both from each other and from every table."""
        for view in post_order([root], lambda x: () if x in self._rests else self.sources(x)):
            if view not in self._rests:
                self._rests[view] = self._rest(view, self.sources(view))
        return self._rests[root]

    def _rest(self, view: View, sources: list[View]) -> Rest | None:
        op, rests = view.op, [self._rests[each] for each in sources]
        if view.rows not in view.axes:
            return Rest(view.named(op))
        if (fill := scalar_value(op)) is not None:
            return Rest(filled(fill, op.dtype))
        if not sources:
            return Rest(table=view)
        values = [each.value for each in rests if each and each.value is not None]
        if len(values) == len(rests):
            return self._provided(Rest(view.applied(values, Axes())), rests)
        if op._primitive is SELECT:
            return self._chosen(sources[0], *rests)
        if isinstance(op._primitive, Cast):
            (rest,) = rests
            own = rest.table.op.dtype if rest and rest.table else BOOL
            is_exact = dtypes.is_float(own) and dtypes.promote(own, op.dtype) == op.dtype
            return rest if is_exact else None
        if isinstance(op._primitive, Broadcast | Relabel) or view.is_lookup:
            return rests[0]
        for at in _ZERO_OPERANDS.get(op._primitive, ()):
            zero, other = rests[at], rests[1 - at]
            if zero is None or zero.value is None:
                continue
            if op._primitive is not MULTIPLY:
                return other and self._provided(other, [zero], EQUAL(zero.value, 0))
            if _is_finite(sources[1 - at].op):
                return self._provided(zero, [], EQUAL(zero.value, 0))
        return None

    def _chosen(
        self, test: View, choice: Rest | None, x: Rest | None, y: Rest | None
    ) -> Rest | None:
        if x and y and x.table and x.table == y.table:
            return self._provided(x, [y])
        if x and y and x.value is not None and y.value is not None:
            return self._provided(x, [y], EQUAL(x.value, y.value))
        if choice is None or choice.value is None:
            return None
        if (truth := self.truth(choice.value)) is None:
            if test.rows not in test.axes:
                return None
            # A test of the gradient most likely asks whether it is zero, or whether it is not.
            truth = test.op._primitive is EQUAL
        taken, holds = (x, choice.value) if truth else (y, NOT(choice.value))
        return taken and self._provided(taken, [choice], holds)

    def _provided(
        self, rest: Rest, others: Sequence[Rest | None], holds: Op | None = None
    ) -> Rest | None:
        """`rest`, under the conditions of `others` too. None if `holds` is known to be false."""
        truth = True if holds is None else self.truth(holds)
        if truth is False:
            return None
        found = [rest.condition, *(each.condition for each in others if each)]
        if holds is not None and not truth:
            found.append(NOT(peak(NOT(holds), holds.axes)))
        conditions = [each for each in dict.fromkeys(found) if each is not None]
        return rest._replace(condition=reduce(AND, conditions) if conditions else None)

    def truth(self, holds: Op) -> bool | None:
        """Whether the bools are all true, or None if a call decides that."""

        def needs(op: Op) -> Sequence[Op]:
            return op.args if op not in self._known and _can_be_known(op) else ()

        for op in post_order([holds], needs):
            if op not in self._known:
                self._known[op] = self._evaluated(op) if _can_be_known(op) else None
        value = self._known[holds]
        return None if value is None else bool(value.all())

    def _evaluated(self, op: Op) -> Array | None:
        values = [self._known[arg] for arg in op.args]
        known = [value for value in values if value is not None]
        if len(known) == len(values):
            with np.errstate(all="ignore"):
                return np.asarray(op._primitive.reference(op, *known))
        is_idle_choice = op._primitive is SELECT and len(known) == 2 and values[0] is None
        is_same = is_idle_choice and not op.axes and known[0].tobytes() == known[1].tobytes()
        return known[0] if is_same else None


def _can_be_known(op: Op) -> bool:
    primitive = op._primitive
    size = (primitive.axes if isinstance(primitive, Size) else op.axes)._size
    kinds = Constant | Size | Elementwise | Cast | Broadcast | Relabel | Reduce
    is_small = isinstance(primitive, Size) or hint(size) <= _KNOWN_SIZE
    return isinstance(primitive, kinds) and isinstance(size, int) and is_small


def _is_finite(op: Op) -> bool:
    """True of masks and of constants, which keep a gradient's zeros."""
    while isinstance(op._primitive, Broadcast | Relabel):
        (op,) = op.args
    if isinstance(op._primitive, Cast):
        return op.args[0].dtype == BOOL
    return isinstance(op._primitive, Constant) and bool(np.isfinite(op._primitive.value).all())
