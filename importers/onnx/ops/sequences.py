"""Sequences and optional values, whose structure is settled when the graph is built."""

from __future__ import annotations

from typing import Any

from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.known import (
    Int,
    Known,
)
from ngraph_ir.importers.net import Input
from ngraph_ir.importers.nodes import Subnet
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.onnx.types import TensorSequence
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.dtypes import (
    INT64,
)
from ngraph_ir.op_graph.op import Op


def _position(sequence: TensorSequence, position: int, beyond: int = 0) -> int:
    if not -len(sequence) <= position < len(sequence) + beyond:
        raise ModelError(f"a sequence of {len(sequence)} has no position {position}")
    return position + len(sequence) * (position < 0)


@onnx_op("SequenceEmpty")
def empty(*, dtype: int = 1) -> TensorSequence:
    return TensorSequence()


@onnx_op("SequenceConstruct")
def construct(*tensors: Op) -> TensorSequence:
    return TensorSequence(tensors)


@onnx_op("SequenceInsert")
def insert(sequence: TensorSequence, x: Op, position: Int | None = None) -> TensorSequence:
    at = len(sequence) if position is None else _position(sequence, position, beyond=1)
    return TensorSequence([*sequence[:at], x, *sequence[at:]])


@onnx_op("SequenceErase")
def erase(sequence: TensorSequence, position: Int = -1) -> TensorSequence:
    at = _position(sequence, position)
    return TensorSequence(sequence[:at] + sequence[at + 1 :])


@onnx_op("SequenceAt")
def element(sequence: TensorSequence, position: Int) -> Op:
    return sequence[_position(sequence, position)]


@onnx_op("SequenceLength")
def length(sequence: TensorSequence) -> Op:
    return ps.constant(len(sequence), INT64)


@onnx_op("SequenceMap")
def each(first: TensorSequence, *others: Any, body: Subnet, node: Call) -> list[TensorSequence]:
    columns = [x if isinstance(x, TensorSequence) else [x] * len(first) for x in (first, *others)]
    rows = [node.run(body, row) for row in zip(*columns, strict=True)]
    return [TensorSequence(row[place] for row in rows) for place in range(len(body.outputs))]


@onnx_op("ConcatFromSequence")
def concat(sequence: TensorSequence, *, axis: int, new_axis: int = 0) -> Op:
    return (ps.stack if new_axis else ps.concat)(sequence, axis)


@onnx_op("SplitToSequence")
def split_up(
    x: Op, split: Known | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorSequence:
    if split is not None and split.ndim:
        return TensorSequence(ps.split(x, axis, split.tolist()))
    total, size = int(ps.shape(x)[axis]), 1 if split is None else int(split)
    if size < 1 or total // size > limits.MAX_UNROLLED:
        raise ModelError(f"cannot make at most {limits.MAX_UNROLLED} pieces of {size} from {total}")
    if split is None and not keepdims:
        return TensorSequence(ps.unstack(x, axis))
    return TensorSequence(
        ps.split(x, axis, [min(size, total - at) for at in range(0, total, size)])
    )


@onnx_op("Optional")
def optional(x: Any = None, *, type: Input | None = None) -> list[Any]:
    return [x]


@onnx_op("OptionalHasElement")
def has_element(x: Any = None) -> Op:
    return ps.constant(x is not None)


@onnx_op("OptionalGetElement")
def get_element(x: Any) -> list[Any]:
    return [x]
