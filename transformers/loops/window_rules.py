"""Lowering of the strided views and the mosaics that convolution and pooling expand to."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.strided import Mosaic, Packed, Strided, Walk
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.symbolic import (
    Length,
    hint,
)
from ngraph_ir.transformers.loops.expressions import (
    Buffer,
    Expr,
    Index,
    LoadExpr,
    Substitution,
    Var,
    combine,
    loops_over,
    position,
    positions,
    var_of,
)
from ngraph_ir.transformers.loops.lowering import Lowering, lowers, new_buffer
from ngraph_ir.transformers.loops.statements import Kind, Statement

# The loop over two opposite borders.
_SIDE = object()

_Region = tuple[tuple[Index, ...], tuple[Var, ...]]


def _index(walk: Walk) -> Index:
    return combine([(position(var_of(axis)), step) for axis, step in walk.steps], walk.start)


@lowers(Strided)
def _strided(lowering: Lowering, op: Op, primitive: Strided) -> Expr:
    (x,) = op.args
    source = lowering.cheap(x) if hint(op.axes._size) > hint(x.axes._size) else lowering.values[x]
    index = map(_index, primitive.walks())
    return Substitution(dict(zip(map(var_of, x.axes), index, strict=True)))(source)


@lowers(Packed)
def _packed(lowering: Lowering, op: Op, primitive: Packed) -> Expr:
    value = lowering.values[op.args[0]]
    source = None if value.size else value.buffer
    if source and source.strides and (var_of(op.axes[-1]), 1) in source.address(value.index).terms:
        return value
    copy = lowering.define(op, Kind.MAP, value)
    assert copy.buffer is not None and copy.buffer.producer is not None
    copy.buffer.pin()
    # Two layouts of one tensor would have no loop that suits both.
    copy.buffer.producer.is_solitary = True
    return copy


@lowers(Mosaic)
def _mosaic(lowering: Lowering, op: Op, primitive: Mosaic) -> Expr:
    buffer, pieces = new_buffer(op), primitive.pieces(op)

    def write(value: Op, region: _Region, after: Sequence[Statement] = ()) -> Statement:
        index, loops = region
        statement = Statement(Kind.MAP, op, buffer, index, (lowering.values[value],), loops)
        statement.after, statement.is_solitary = tuple(after), value is op.args[0]
        return lowering.emit(statement)

    background, borders = [], []
    if sum(piece.axes._size for piece, _ in pieces) != op.axes._size:
        bounds = [walk.bounds() for walk in pieces[0][1]]
        extents = [walk.axes._size for walk in pieces[0][1]]
        if len(pieces) == 1 and extents == [high - low for low, high in bounds]:
            borders = list(_around(op, bounds))
        else:
            background = [write(op.args[0], (positions(op.axes), loops_over(op.axes)))]
    for piece, walks in pieces:
        write(piece, (tuple(map(_index, walks)), loops_over(piece.axes)), background)
    for border in borders:
        write(op.args[0], border)
    value = lowering.complete(buffer)
    if borders:
        _read_from_copy(lowering, pieces[0][0], buffer, tuple(map(_index, pieces[0][1])))
    return value


def _read_from_copy(lowering: Lowering, x: Op, padded: Buffer, index: tuple[Index, ...]) -> None:
    """Later users of `x` read its padded copy, so that it need not be stored as well."""
    source = lowering.values[x].buffer
    # An input is stored anyway, and a maximum's winners are found in the kernel that stores it.
    if source is not None and (source.producer is None or source.producer.kind is Kind.REDUCE):
        return
    value: Expr = LoadExpr(padded, index)
    lowering.values[x] = value
    while isinstance(x._primitive, Relabel | Broadcast) and x.args[0].axes._size == x.axes._size:
        view, (x,) = x, x.args
        if isinstance(view._primitive, Relabel):
            renaming = zip(map(var_of, view.axes), positions(x.axes), strict=True)
            value = Substitution(dict(renaming))(value)
        lowering.values[x] = value


def sliding_keys(ops: Iterable[Op]) -> set[Hashable]:
    """What names the windows and the taps in the graph under `ops`."""
    views = [op._primitive for op in Op.ordered_ops(ops) if isinstance(op._primitive, Strided)]
    return {key for view in views for w in view.walks() if w.steps[1:] for key in w.axes._keys}


def _around(op: Op, box: Sequence[tuple[Length, Length]]) -> Iterator[_Region]:
    """Regions that cover what lies outside a box. Opposite sides of one width make one region."""
    index = list(positions(op.axes))
    for dim, (axis, (low, high)) in enumerate(zip(op.axes, box, strict=True)):
        sides = [(0, low, 1), (high, axis._length - high, 1)]
        for start, width, copies in [(0, low, 2)] if low == axis._length - high else sides:
            across, side = position(Var(axis._key, width)), position(Var(_SIDE, copies))
            slab = (*index[:dim], combine([(side, high), (across, 1)], start), *index[dim + 1 :])
            if width:
                yield slab, tuple(var for at in slab for var, _ in at.terms if isinstance(var, Var))
        index[dim] = position(Var(axis._key, high - low)).scaled(1, low)
