"""Chooses each group's loop order, and with it the strides of the buffers that it writes.

Inputs, results and state are row-major. Every other buffer follows the loops of its writer,
which follow the buffers whose strides are already settled.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from ngraph_ir.op_graph.symbolic import (
    Symbolic,
    hint,
)
from ngraph_ir.transformers.loops.decoding import codes_in, variables
from ngraph_ir.transformers.loops.expressions import (
    Buffer,
    Expr,
    Index,
    Var,
    row_major,
)
from ngraph_ir.transformers.loops.statements import Group, Kind, Statement
from ngraph_ir.transformers.loops.window_rules import sliding_keys
from ngraph_ir.transformers.machine import Machine

# Vectors along a free length may be all but empty, and every other stride is then free too.
_FREE_WASTE = 2

Strides = dict[Var, int]


class _Images:
    """Tensors that windows slide over. Their vectors should not run along a sliding axis, which is
    padded and strided, and should run along the same axis in a value and in its gradient."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._sliding = sliding_keys(s.op for group in groups for s in group.statements)
        self._minors = Counter[Var]()

    def _is_image(self, loops: Iterable[Var]) -> bool:
        return any(var.key in self._sliding for var in loops)

    def note(self, group: Group) -> None:
        """A mere copy does not count, since it follows its source."""
        outer = [var for var in group.order if var in group.outer]
        if group.inner and self._is_image(outer) and outer[-1].key not in self._sliding:
            self._minors[outer[-1]] += _points(outer)

    def usual_minor(self, loops: Sequence[Var]) -> Var | None:
        known = [var for var in loops if var in self._minors and self._is_image(loops)]
        return max(known, key=self._minors.__getitem__, default=None)

    def penalty(self, var: Var, own: Strides, loops: Sequence[Var]) -> float:
        """A factor on the cost of vectors along `var`, which a product's operand `own` has."""
        if var.key in self._sliding:
            return 3
        if var == self.usual_minor(loops):
            return 0.5
        # Vectors across the samples would have the windows packed, rather than the filters.
        return 1.2 if self._is_image(own.keys() & loops) else 1


def _only_fills(group: Group) -> bool:
    """The background of a buffer has no say in its layout."""
    first = group.statements[0]
    return first.is_solitary and not first.loads


def choose_layouts(groups: Sequence[Group], machine: Machine) -> None:
    images = _Images(groups)
    for group in sorted(groups, key=_only_fills):
        if group.kind in (Kind.GUARD, Kind.HOST, Kind.REGION, Kind.JOIN, Kind.TILES):
            continue
        group.order = _loop_order(group, images, machine.lanes)
        images.note(group)
        for statement in group.statements:
            if statement.buffer is not None and statement.buffer.strides is None:
                _follow_loops(statement.buffer, statement.index, group.order)


def _follow_loops(buffer: Buffer, index: Sequence[Index], order: Sequence[Var]) -> None:
    depth = {var: level for level, var in enumerate(order)}
    depths = [max((depth.get(var, -1) for var, _ in dim.terms), default=-1) for dim in index]  # type: ignore[arg-type]
    dims = sorted(range(len(index)), key=depths.__getitem__)
    strides = dict(zip(dims, row_major([buffer.shape[dim] for dim in dims]), strict=True))
    buffer.strides = tuple(strides[dim] for dim in range(len(index)))


def _strides(buffer: Buffer | None, index: Sequence[Index]) -> Strides:
    if buffer is None or buffer.strides is None:
        return {}
    return {var: hint(step) for var, step in buffer.address(index).terms if isinstance(var, Var)}


def _factor_strides(value: Expr) -> Strides:
    """Those of the codes, if it decodes some. Packed ones count as next to each other."""
    load = codes_in(value) or value
    return dict.fromkeys(variables(load) if load.size else (), 1) | _strides(
        load.buffer, load.index
    )


def _settled_accesses(statements: Iterable[Statement], group: Group) -> list[Strides]:
    """Stores come first, since a scattered write costs more than a gathered read."""
    stores, loads = [], []
    for statement in statements:
        stores.append(_strides(statement.buffer, statement.index))
        if statement.kind is not Kind.CONTRACT:
            outside = [x for x in statement.loads if not _is_made_in(x.buffer, group)]
            loads += [_strides(load.buffer, load.index) for load in outside]
    return [strides for strides in stores + loads if strides]


def _is_made_in(buffer: Buffer | None, group: Group) -> bool:
    return buffer is not None and buffer.producer is not None and buffer.producer.group is group


def _points(loops: Iterable[Var]) -> int:
    return math.prod(hint(var.extent) for var in loops)


def _minor(strides: Strides) -> Var:
    return min(strides, key=strides.__getitem__)


def _loop_order(group: Group, images: _Images, lanes: int) -> tuple[Var, ...]:
    natural = list(dict.fromkeys(var for s in group.statements for var in s.loops + s.serial))
    accesses = _settled_accesses(group.statements, group)
    votes = Counter[Var]()
    for strides in accesses:
        votes[_minor(strides)] += _points(strides)
    model = max(accesses, key=lambda s: (_points(s), votes[_minor(s)]), default={})
    if group.kind is Kind.CONTRACT:
        product = next(s for s in group.statements if s.kind is Kind.CONTRACT)
        outer = list(product.loops)
        if len(model) < len(outer):
            minor = _contraction_minor(product, votes, images, lanes)
            model = {minor: 1}
        operands = list(map(_factor_strides, product.values))
        larger, smaller = sorted(operands, key=_points, reverse=True)
        inner = sorted(product.serial, key=lambda var: (-larger.get(var, 0), -smaller.get(var, 0)))
        return (*_ordered_like(outer, model), *inner)
    order = _ordered_like(natural, model)
    usual = None if len(model) == len(natural) else images.usual_minor(natural)
    return tuple(sorted(order, key=lambda var: var == usual))


def _ordered_like(loops: Sequence[Var], model: Strides) -> list[Var]:
    """The model's loops take its order, inside those that it lacks unless they come later."""
    modelled = iter(sorted((var for var in loops if var in model), key=lambda var: -model[var]))
    if len(model) == 1:
        return [var for var in loops if var not in model] + list(modelled)
    return [next(modelled) if var in model else var for var in loops]


def _contraction_minor(product: Statement, votes: Counter[Var], images: _Images, lanes: int) -> Var:
    """The result's axis for vectors: it should fill them, and be contiguous in its operand."""
    x, y = map(_factor_strides, product.values)

    def cost(var: Var) -> float:
        own, other = (x, y) if var in x else (y, x)
        is_free = isinstance(extent := var.extent, Symbolic)
        waste = _FREE_WASTE if is_free else math.ceil(hint(extent) / lanes) * lanes / hint(extent)
        reuse = _points(row for row in product.loops if row in other and row not in own)
        # Transposing an element costs about as much as this many multiplications by it.
        packing = 0 if own.get(var, 1) == 1 else 8
        bias = images.penalty(var, own, product.loops) * (0.99 if votes[var] else 1)
        return waste * (1 + packing / reuse) * bias + 100 * (var in other)

    return min(reversed(product.loops), key=cost)
