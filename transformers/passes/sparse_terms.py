"""Takes apart sums whose terms are mostly zeros, as the gradients of slices and look-ups are."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.lengths import ENDLESS
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, DIVIDE, MULTIPLY
from ngraph_ir.op_graph.ops.indexing import Scatter
from ngraph_ir.op_graph.ops.leaves import filled, scalar_value
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import WHOLE, Update
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.rebuild import rebuilt

Window = tuple[range, ...]
# All of an axis whose length is free. Slices of such an axis are not taken apart.
EVERYWHERE = range(ENDLESS)


def window_of(axes: Axes) -> Window:
    return tuple(range(n) if isinstance(n, int) else EVERYWHERE for n in axes._lengths)


class Term(NamedTuple):
    """`value` is added to the positions `window` of a sum. For each axis of the sum, `along` has
    the axis of `value` that runs along it, or None if `value` is the same all along it.

    If `value` is a reshaped sum, `reshaped` has the terms of that.
    """

    value: Op
    window: Window
    along: tuple[Axis | None, ...]
    reshaped: tuple[Term, ...] = ()

    @classmethod
    def whole(cls, op: Op) -> Term:
        return cls(op, window_of(op.axes), tuple(op.axes))

    def through(self, arg: Op) -> Term:
        """The part of this term that comes from an argument of its value."""
        op, window, along = self.value, list(self.window), list(self.along)
        for dim, axis in enumerate(self.along):
            if axis is not None and isinstance(op._primitive, Relabel):
                along[dim] = arg.axes[op.axes.index(axis)]
            elif axis is not None and isinstance(op._primitive, Update):
                item = op._primitive.items[op.axes.index(axis)]
                chosen = slice(item, item + 1 or None) if isinstance(item, int) else item.as_slice()
                window[dim] = window[dim][chosen]
        return Term(arg, tuple(window), tuple(a if a in [*arg.axes] else None for a in along))


def is_zero(op: Op) -> bool:
    source = op.args[0] if isinstance(op._primitive, Broadcast) else op
    return repr(scalar_value(source)) in ("0", "0.0")


def is_lookup(op: Op) -> bool:
    return isinstance(op._primitive, Scatter) and op._primitive.adds and is_zero(op.args[0])


def _is_slice(op: Op) -> bool:
    if not (isinstance(op._primitive, Update) and is_zero(op.args[0])):
        return False
    items = zip(op._primitive.items, op.axes._lengths, strict=True)
    return all(item == WHOLE or isinstance(length, int) for item, length in items)


def _summands(op: Op) -> Sequence[Op]:
    """The arguments whose elements `op` adds up, or only moves."""
    if op._primitive is ADD or isinstance(op._primitive, Broadcast | Relabel | Merge | Split):
        return op.args
    if isinstance(op._primitive, Cast) and dtypes.widened(op.args[0].dtype) == op.dtype:
        return op.args
    return op.args[1:] if _is_slice(op) else ()


def with_scales_inside(roots: Sequence[Op]) -> Sequence[Op]:
    """The gradient of `(x * 0.5)[t]` or `cast(x)[t]` scales or casts the slice, not the zeros."""
    copies: dict[Op, Op] = {}
    for op in Op.ordered_ops(roots):
        args = [copies.get(arg, arg) for arg in op.args] if copies else op.args
        if (moved := _moved_inside(op, args)) is not None:
            copies[op] = moved
        elif any(new is not old for new, old in zip(args, op.args, strict=True)):
            copies[op] = rebuilt(op, args)
    return [copies.get(root, root) for root in roots]


def _moved_inside(op: Op, args: Sequence[Op]) -> Op | None:
    is_cast = isinstance(op._primitive, Cast)
    if not (is_cast or op._primitive in (MULTIPLY, DIVIDE)) or not dtypes.is_float(op.dtype):
        return None
    sparse, *others = args[::-1] if op._primitive is MULTIPLY and not args[0].axes else args
    if not (_is_slice(sparse) or (is_lookup(sparse) and not is_cast)):
        return None
    # Other factors would change the zeros.
    if any(x.axes or not 0 < (scalar_value(x) or 0) < math.inf for x in others):
        return None
    with op._origin():
        part = Op(op._primitive, sparse.args[-1], *others)
        return rebuilt(sparse, [filled(0, op.dtype, sparse.axes), *sparse.args[1:-1], part])


class SparseSums:
    """Finds the terms of the sums under `roots`. `inner` has the sums that were taken apart."""

    def __init__(self, roots: Sequence[Op]) -> None:
        self.ops = Op.ordered_ops(roots)
        self.inner: set[Op] = set()
        self._uses = Counter([*roots, *(arg for op in self.ops for arg in op.args)])
        # For each op, how many slices and look-ups it adds up. A shared sum is computed anyway.
        self.sparse_terms = Counter[Op]()
        self._sums: set[Op] = set()
        for op in self.ops:
            below = sum(self.sparse_terms[x] for x in _summands(op) if not self._is_shared_sum(x))
            if count := max(below, _is_slice(op) or is_lookup(op)):
                self.sparse_terms[op] = count
                if op._primitive is ADD or not self._sums.isdisjoint(_summands(op)):
                    self._sums.add(op)

    def _is_shared_sum(self, op: Op) -> bool:
        return self._uses[op] > 1 and op in self._sums

    def terms(self, root: Op) -> list[Term]:
        """In the order in which they are added."""
        whole = Term.whole(root)
        return self._opened([whole.through(arg) for arg in reversed(root.args)])

    def _opened(self, pending: list[Term]) -> list[Term]:
        found = []
        while pending:
            term = pending.pop()
            op = term.value
            parts = _summands(op) if self.sparse_terms[op] and not self._is_shared_sum(op) else ()
            if not all(term.window):
                continue
            if not parts:
                found.append(term)
            elif isinstance(op._primitive, Merge | Split):
                found.append(term._replace(reshaped=tuple(self._opened([Term.whole(*parts)]))))
            else:
                self.inner.add(op)
                pending += map(term.through, reversed(parts))
        return found
