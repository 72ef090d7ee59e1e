"""Tensor lists, and TensorFlow 1's tensor arrays, whose flow stands for their content."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.computed import count_of
from ngraph_ir.importers.errors import ModelError, NeedsValues
from ngraph_ir.importers.evaluation import known_lengths, known_or_none
from ngraph_ir.importers.known import OneBound, OneLength
from ngraph_ir.importers.tensorflow.complexes import Complex
from ngraph_ir.importers.tensorflow.pieces import Pieces
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import INT32, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Iota
from ngraph_ir.op_graph.symbolic import Length, UndecidedError, greatest, is_at_most

Shape = tuple[Length | None, ...] | None


@dataclass(frozen=True)
class TensorList:
    """Items of one shape, stacked. Until one is set, `items` is None, and they count as zeros."""

    dtype: DType
    length: Length
    item_shape: Shape = None
    items: Op | None = None
    # Whether setting an item past the end makes it longer.
    grows: bool = False
    # Set within a loop that is known to set no item past the end.
    has_room: bool = False
    # Set by a loop whose items may differ in shape. Computing `items` then checks that they do not.
    pieces: Pieces | None = None

    def stacked(self, item_shape: Shape = None) -> Op:
        if self.items is not None:
            return self.items
        for shape in item_shape, self.item_shape:
            if shape is not None and None not in shape:
                lengths = [self.length, *(n for n in shape if n is not None)]
                return ps.full(lengths, 0, self.dtype)
        raise ModelError("a list is read before any item has given it a shape")

    def as_stated(self, item_shape: Shape) -> Op:
        """As `stacked`, with the stated lengths of an item where only a run finds its own."""
        if self.pieces is None:
            return self.stacked(item_shape)
        return self.pieces.stacked(item_shape)

    def holding(self, items: Op) -> TensorList:
        return replace(self, length=ps.shape(items)[0], items=items, pieces=None)

    def at(self, index: Op, item_shape: Shape = None) -> Op:
        if self.pieces is not None:
            return self.pieces.at(index)
        return ps.gather(self.stacked(item_shape), index, 0, wraps=False)

    def with_item(self, index: Op, item: Op, grows: bool = False) -> Any:
        if (grows or self.grows) and not self.has_room:
            if (start := fixed_length(index)) is not None:
                return self.with_run(start, ps.unsqueeze(item, 0))
            length = count_of(ng.maximum(ps.length_op(self.length, index.dtype), index + 1))
            items = _with_rows(self.stacked(ps.shape(item)), length)
        else:
            items = self.stacked(ps.shape(item))
        one = ps.labelled(item, items.axes.names[1:])
        return self.holding(ng.put(items, items.axes[0], index, one))

    def with_last(self, item: Op) -> Any:
        return self.with_run(self.length, ps.unsqueeze(item, 0))

    def with_run(self, start: Length, run: Op) -> TensorList:
        """The list with consecutive items replaced, or added."""
        end = start + ps.shape(run)[0]
        if start == 0 and is_at_most(self.length, end):
            return self.holding(run)
        old = self.stacked(ps.shape(run)[1:])
        before = _with_rows(old, start)
        rest = [] if is_at_most(self.length, end) else [ps.slice_along(old, 0, end, None)]
        return self.holding(ps.concat([before, run, *rest], 0))


def _with_rows(x: Op, count: Length) -> Op:
    """Cut, or filled up with zeros."""
    widths = [(0, greatest(count - ps.shape(x)[0], 0)), *[(0, 0)] * (ps.rank(x) - 1)]
    return ps.stretch_of(ps.pad(x, widths), 0, 0, count)


class Recorder(TensorList):
    """Stands for a list that a loop's trip only adds an item to. Adding gives just that item."""

    def with_item(self, index: Op, item: Op, grows: bool = False) -> Op:
        return item

    def with_last(self, item: Op) -> Op:
        return item


def with_each_op(value: Any, change: Callable[[Op], Op]) -> Any:
    if isinstance(value, TensorList):
        if value.pieces is not None:
            value = replace(value, pieces=replace(value.pieces, flat=change(value.pieces.flat)))
        return value if value.items is None else replace(value, items=change(value.items))
    return value.each(change) if isinstance(value, Complex) else change(value)


def op_within(value: Any) -> Any:
    """What must be computed for `value` to be there. A list without items gives None."""
    if isinstance(value, TensorList):
        return value.items if value.pieces is None else value.pieces.flat
    return value.stacked() if isinstance(value, Complex) else value


def fixed_length(x: Op) -> Length | None:
    """The value of an integer scalar, if shapes alone decide it."""
    try:
        return known_lengths(x)[0]
    except (UndecidedError, NeedsValues):
        return None


def _shape(hint: Op) -> Shape:
    """From a vector in which -1 is an unknown length, or from the scalar -1."""
    try:
        lengths = known_lengths(hint)
    except (UndecidedError, NeedsValues):
        return None
    return tuple(None if n == -1 else n for n in lengths) if hint.axes else None


def _counts_up(indices: Op) -> bool:
    """Whether they are 0, 1, 2 and so on, as `range(n)` gives even for a free length."""
    if (values := known_or_none(indices)) is not None:
        return bool((values == np.arange(values.size)).all())
    return isinstance(indices._primitive, Iota)


def _gathered(items: Op, indices: Op) -> Op:
    if _counts_up(indices) and ps.shape(indices)[0] == ps.shape(items)[0]:
        return items
    return ps.gather(items, indices, 0, wraps=False)


def _scattered(old: TensorList, indices: Op, items: Op) -> TensorList:
    if _counts_up(indices):
        return old.with_run(0, items)
    if old.grows:
        old = resize(old, greatest(old.length, ps.count_for(indices)))
    return old.holding(ps.scatter_rows(old.stacked(ps.shape(items)[1:]), indices, items))


def _joined(source: TensorList) -> tuple[Op, Op]:
    if source.pieces is not None:
        return source.pieces.joined()
    items = source.stacked()
    count, each, *rest = ps.shape(items)
    return ps.reshape(items, [count * each, *rest]), ps.full([count], ps.length_op(each))


@tf_op("TensorListReserve")
def reserve(shape: Op, length: OneLength, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, length, _shape(shape))


@tf_op("EmptyTensorList")
def empty(shape: Op, limit: Op, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, 0, _shape(shape))


@tf_op("TensorListFromTensor")
def from_tensor(x: Op, shape: Op) -> TensorList:
    return TensorList(x.dtype, 0).holding(x)


@tf_op("TensorListStack")
def stack(items: TensorList, shape: Op, *, num_elements: int = -1) -> Op:
    if isinstance(items.length, int) and num_elements not in (-1, items.length):
        raise ModelError(f"the list has {items.length} items, not {num_elements}")
    return items.as_stated(_shape(shape))


@tf_op("TensorListGetItem")
def get_item(items: TensorList, index: Op, shape: Op) -> Op:
    return items.at(index, _shape(shape))


@tf_op("TensorListSetItem")
def set_item(
    items: TensorList, index: Op, item: Op, *, resize_if_index_out_of_bounds: bool = False
) -> Any:
    return items.with_item(index, item, resize_if_index_out_of_bounds)


@tf_op("TensorListPushBack")
def push_back(items: TensorList, item: Op) -> Any:
    return items.with_last(item)


@tf_op("TensorListPopBack", outputs=["output_handle", "tensor"])
def pop_back(items: TensorList, shape: Op) -> tuple[TensorList, Op]:
    return resize(items, items.length - 1), ps.index(items.stacked(_shape(shape)), [-1])


@tf_op("TensorListResize")
def resize(items: TensorList, length: OneLength) -> TensorList:
    if items.items is None:
        return replace(items, length=length)
    return items.holding(_with_rows(items.items, length))


@tf_op("TensorListLength")
def length(items: TensorList) -> Op:
    return ps.length_op(items.length, INT32)


@tf_op("TensorListElementShape")
def element_shape(items: TensorList, *, shape_type: DType) -> Op:
    shape = items.item_shape if items.items is None else ps.shape(items.items)[1:]
    if shape is None:
        return ps.constant(-1, shape_type)
    return ps.lengths_op([-1 if n is None else n for n in shape], shape_type)


@tf_op("TensorListGather")
def gather(items: TensorList, indices: Op, shape: Op) -> Op:
    return _gathered(items.as_stated(_shape(shape)), indices)


@tf_op("TensorListScatter", "TensorListScatterV2")
def scatter(x: Op, indices: Op, shape: Op, length: OneBound = -1) -> TensorList:
    empty = TensorList(x.dtype, ps.length_or(length, 0), grows=True)
    return replace(_scattered(empty, indices, x), grows=False)


@tf_op("TensorListScatterIntoExistingList")
def scatter_into(items: TensorList, x: Op, indices: Op) -> TensorList:
    grows = _counts_up(indices) or known_or_none(indices) is not None
    return replace(_scattered(replace(items, grows=grows), indices, x), grows=False)


@tf_op("TensorListConcat", "TensorListConcatV2", outputs=["tensor", "lengths"])
def concat(items: TensorList, *hints: Op, element_shape: Shape = None) -> tuple[Op, Op]:
    return _joined(items)


@tf_op("TensorArrayV3", outputs=["handle", "flow"])
def array(
    size: OneLength,
    *,
    dtype: DType,
    element_shape: Shape = None,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
    tensor_array_name: str = "",
) -> tuple[TensorList, TensorList]:
    made = TensorList(dtype, size, element_shape, grows=dynamic_size)
    return made, made


@tf_op("TensorArrayReadV3")
def array_read(handle: object, index: Op, flow: TensorList) -> Op:
    return flow.at(index)


@tf_op("TensorArrayWriteV3")
def array_write(handle: object, index: Op, item: Op, flow: TensorList) -> Any:
    return flow.with_item(index, item)


@tf_op("TensorArrayGatherV3")
def array_gather(
    handle: object, indices: Op, flow: TensorList, *, element_shape: Shape = None
) -> Op:
    return _gathered(flow.as_stated(element_shape), indices)


@tf_op("TensorArrayScatterV3")
def array_scatter(handle: object, indices: Op, x: Op, flow: TensorList) -> TensorList:
    return _scattered(flow, indices, x)


@tf_op("TensorArraySizeV3")
def array_size(handle: object, flow: TensorList) -> Op:
    return length(flow)


@tf_op("TensorArrayConcatV3", outputs=["value", "lengths"])
def array_concat(
    handle: object, flow: TensorList, *, element_shape_except0: Shape = None
) -> tuple[Op, Op]:
    return _joined(flow)
