"""Sequences and optional values. A sequence is a list of ops wherever a list will do."""

from __future__ import annotations

from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.computed import computed_bounds
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.evaluation import known_ints, known_or_none
from ngraph_ir.importers.known import single
from ngraph_ir.importers.net import Input
from ngraph_ir.importers.nodes import Subnet
from ngraph_ir.importers.onnx.pieces import AnySequence, Pieces, UnevenItems, item_type, packed
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.onnx.types import TensorSequence
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.dtypes import (
    INT64,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.symbolic import Length

_MISFIT = "the pieces of a split must not be negative, and must make up the length"


def _position(sequence: TensorSequence, given: Op, beyond: int = 0) -> int:
    position: int = single(known_ints)(given)
    if not -len(sequence) <= position < len(sequence) + beyond:
        raise ModelError(f"a sequence of {len(sequence)} has no position {position}")
    return position + len(sequence) * (position < 0)


@onnx_op("SequenceEmpty")
def empty(*, dtype: int = 1) -> TensorSequence:
    return TensorSequence()


@onnx_op("SequenceConstruct")
def construct(*tensors: Op) -> TensorSequence:
    return TensorSequence(tensors)


def _listed(sequence: AnySequence) -> TensorSequence:
    return sequence.listed() if isinstance(sequence, Pieces) else sequence


def _packed(sequences: list[AnySequence], position: Op | None) -> list[Pieces] | None:
    """All in one layout, unless a list will do for the first, or only a list can hold them."""
    is_settled = position is None or known_or_none(position) is not None
    if is_settled and isinstance(sequences[0], TensorSequence):
        return None
    try:
        kind = item_type(sequences)
    except UnevenItems:
        return None
    return None if kind is None else [packed(each, kind) for each in sequences]


def _place(position: Op) -> Length | Op:
    return single(computed_bounds)(position)


@onnx_op("SequenceInsert", settings=[2])
def insert(sequence: AnySequence, x: Op, position: Op | None = None) -> AnySequence:
    if both := _packed([sequence, TensorSequence([x])], position):
        return both[0].spliced(None if position is None else _place(position), 0, both[1])
    items = _listed(sequence)
    at = len(items) if position is None else _position(items, position, beyond=1)
    return TensorSequence([*items[:at], x, *items[at:]])


@onnx_op("SequenceErase", settings=[1])
def erase(sequence: AnySequence, position: Op | None = None) -> AnySequence:
    position = ps.constant(-1) if position is None else position
    if found := _packed([sequence], position):
        return found[0].spliced(_place(position), 1, None)
    items = _listed(sequence)
    at = _position(items, position)
    return TensorSequence(items[:at] + items[at + 1 :])


@onnx_op("SequenceAt", settings=[1])
def element(sequence: AnySequence, position: Op) -> Op:
    if isinstance(sequence, Pieces):
        return sequence.at(_place(position))
    if found := _packed([sequence], position):
        return found[0].at(_place(position))
    return sequence[_position(sequence, position)]


@onnx_op("SequenceLength")
def length(sequence: AnySequence) -> Op:
    return ps.length_op(sequence.count if isinstance(sequence, Pieces) else len(sequence))


@onnx_op("SequenceMap")
def each(first: AnySequence, *others: Any, body: Subnet, node: Call) -> list[TensorSequence]:
    items = _listed(first)
    columns = [_listed(x) if isinstance(x, AnySequence) else [x] * len(items) for x in others]
    rows = [node.run(body, row) for row in zip(items, *columns, strict=True)]
    return [TensorSequence(row[place] for row in rows) for place in range(len(body.outputs))]


@onnx_op("ConcatFromSequence")
def concat(sequence: AnySequence, *, axis: int, new_axis: int = 0) -> Op:
    if isinstance(sequence, Pieces):
        return ps.move(sequence.stacked(), 0, axis) if new_axis else sequence.joined(axis)
    return (ps.stack if new_axis else ps.concat)(sequence, axis)


@onnx_op("SplitToSequence", settings=[1])
def split_up(x: Op, split: Op | None = None, *, axis: int = 0, keepdims: int = 1) -> AnySequence:
    """`keepdims` also counts beside a scalar split of 1, as in ONNX Runtime, since PyTorch writes
    `unbind` so. The standard would ignore it there."""
    place = ps.dimension(axis, ps.rank(x))
    total, split = ps.shape(x)[place], ps.constant(1) if split is None else ng.cast(split, INT64)
    value = known_or_none(split)
    if ps.fill_of(split) == 1 and ps.shape(split) in ((), (total,)):
        return Pieces(x, place, drops=not (keepdims or split.axes))
    if split.axes and value is not None:
        return TensorSequence(ps.split(x, place, value.tolist()))
    if split.axes:
        is_whole = ng.equal(ps.reduce(ng.sum, split, None), ps.length_op(total))
        sizes = required(split, ng.logical_and(is_whole, split >= 0), _MISFIT)
        return Pieces(x, place, sizes, drops=False)
    if value is not None and value < 1:
        raise ModelError(_MISFIT)
    if value is not None and isinstance(total, int) and total // value <= limits.MAX_UNROLLED:
        listed = [min(int(value), total - at) for at in range(0, total, int(value))]
        return TensorSequence(ps.split(x, place, listed))
    size = split if value is not None else required(split, split > 0, _MISFIT)
    starts = ps.arange(ps.constant(0), ps.length_op(total), size)
    return Pieces(x, place, ng.minimum(ps.length_op(total) - starts, size), drops=False)


@onnx_op("Optional")
def optional(x: Any = None, *, type: Input | None = None) -> list[Any]:
    return [x]


@onnx_op("OptionalHasElement")
def has_element(x: Any = None) -> Op:
    return ps.constant(x is not None)


@onnx_op("OptionalGetElement")
def get_element(x: Any) -> list[Any]:
    return [x]
