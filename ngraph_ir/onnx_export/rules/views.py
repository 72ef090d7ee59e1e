"""Ops that rename, repeat, reshape, cut and join."""

from __future__ import annotations

from ngraph_ir.onnx_export.layouts import (
    Value,
    aligned,
    completed,
    placed,
    singly,
    ungrouped,
    whole_dims,
)
from ngraph_ir.onnx_export.lowering import Lowering, lowers
from ngraph_ir.onnx_export.nodes import Tensor
from ngraph_ir.onnx_export.rules.elementwise import joint_dims
from ngraph_ir.onnx_export.rules.sorting import first_of_order
from ngraph_ir.onnx_export.shaping import Shaper, resized
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import INT64, widened
from ngraph_ir.op_graph.lengths import ENDLESS, Run, Span
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.blocks import Nibbles, PerBlock
from ngraph_ir.op_graph.ops.joining import Concat, Window
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import WHOLE, Slice, Update, sliced_axes
from ngraph_ir.op_graph.ops.stretching import Stretch, Unstretch
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.symbolic import Length, least


@lowers(Broadcast)
def _broadcast(lowering: Lowering, op: Op, primitive: Broadcast) -> Value:
    return lowering[op.args[0]]


@lowers(Relabel)
def _relabel(lowering: Lowering, op: Op, primitive: Relabel) -> Value:
    x = lowering[op.args[0]]
    return placed(x.tensor, [axis and op.axes[x.axes.index(axis)] for axis in x.dims], op.axes)


@lowers(Merge)
def _merge(lowering: Lowering, op: Op, primitive: Merge) -> Value:
    """The whole takes the place of its last part, which varies fastest and so need not move."""
    x, parts = lowering[op.args[0]], primitive.parts
    if not (stored := [part for part in parts if part in x.dims]):
        return x
    dims = [axis for axis in x.dims if axis not in stored[:-1]]
    groups = [
        list(parts) if axis == stored[-1] else group
        for axis, group in zip(dims, singly(dims), strict=True)
    ]
    merged = lowering.tensor(op.args[0], groups)
    return placed(
        merged, [primitive.into if axis == stored[-1] else axis for axis in dims], op.axes
    )


@lowers(Split)
def _split(lowering: Lowering, op: Op, primitive: Split) -> Value:
    x = lowering[op.args[0]]
    groups = [
        list(primitive.parts) if group == [primitive.axis] else group for group in singly(x.dims)
    ]
    return ungrouped(lowering.b, x.tensor, groups, op.axes)


@lowers(Slice)
def _slice(lowering: Lowering, op: Op, primitive: Slice) -> Value:
    if first := first_of_order(lowering, op, primitive):
        return first
    b, x = lowering.b, lowering[op.args[0]]
    tensor, dims = x.tensor, list(x.dims)
    for axis, item in zip(x.axes, primitive.items, strict=True):
        if axis in dims and isinstance(item, int):
            tensor = b.gather(tensor, dims.index(axis), b.constant(item, INT64))
            dims.remove(axis)
        elif axis in dims and isinstance(item, Span) and item != WHOLE:
            tensor = _spanned(b, tensor, dims.index(axis), item)
    return placed(tensor, dims, op.axes)


def _spanned(b: Shaper, x: Tensor, at: int, span: Span) -> Tensor:
    run = span.positions(x.shape[at])
    if span == Span(step=-1):
        return b.flip(x, at)
    if run.step < 0:  # ONNX clamps the bounds of these otherwise.
        steps = b.map("Mul", b.positions(run.length), run.step)
        return b.gather(x, at, b.map("Add", steps, b.scalar(run.start)))
    bounds = span.start or 0, ENDLESS if span.stop is None else span.stop, at, run.step
    clamped = [max(-ENDLESS, min(n, ENDLESS)) if isinstance(n, int) else n for n in bounds]
    return b.node("Slice", [x, *map(b.length, clamped)], resized(x.shape, at, run.length))


@lowers(Window)
def _window(lowering: Lowering, op: Op, primitive: Window) -> Value:
    x, piece = lowering[op.args[0]], primitive.piece
    if piece not in x.dims:
        return x
    part = lowering.b.stretch_of(
        x.tensor, x.dims.index(piece), primitive.start._length, piece._length
    )
    return placed(part, x.dims, op.axes)


@lowers(Concat)
def _concat(lowering: Lowering, op: Op, primitive: Concat) -> Value:
    dims = joint_dims([lowering[arg] for arg in op.args], op.axes)
    dims = completed(dims, [primitive.axis], op.axes)
    parts = [lowering.laid_out(arg, dims) for arg in op.args]
    return placed(lowering.b.concat(parts, dims.index(primitive.axis)), dims, op.axes)


@lowers(Update)
def _update(lowering: Lowering, op: Op, primitive: Update) -> Value:
    b, (base, new) = lowering.b, (lowering[arg] for arg in op.args)
    runs = {
        axis: item.positions(axis._length) if isinstance(item, Span) else _single(item, axis)
        for axis, item in zip(op.axes, primitive.items, strict=True)
        if item != WHOLE
    }
    dims = completed(joint_dims([new, base], op.axes), runs, op.axes)
    window = sliced_axes(op, op.axes, primitive.items)
    full = Op(Broadcast(window), op.args[1])
    part = lowering.laid_out(full, [axis if axis in window else None for axis in dims])
    if not base.stored and all(run.step == 1 for run in runs.values()):
        margins: dict[Axis | None, tuple[Length, Length]] = {
            axis: _margins(run, axis._length) for axis, run in runs.items()
        }
        widths = [margins.get(axis, (0, 0)) for axis in dims]
        return placed(
            b.pad(part, widths, b.reshape(base.tensor, ())) if dims else part, dims, op.axes
        )
    inside = b.constant(True)
    for axis, run in runs.items():
        at = dims.index(axis)
        part, is_written = _spread(b, part, at, run, axis._length)
        inside = b.map(
            "And", inside, b.reshape(is_written, [axis._length] + [1] * len(dims[at + 1 :]))
        )
    return placed(b.map("Where", inside, part, aligned(b, base, dims)), dims, op.axes)


def _single(index: int, axis: Axis) -> Run:
    return Run(index + axis._length * (index < 0), 1, 1)


def _margins(run: Run, length: Length) -> tuple[Length, Length]:
    before = least(run.start, length - run.length)
    return before, length - run.length - before


def _spread(b: Shaper, x: Tensor, at: int, run: Run, length: Length) -> tuple[Tensor, Tensor]:
    """One dimension's elements at the positions of `run`, and a mask of those positions."""
    offsets = b.map(
        "Mul", b.map("Sub", b.positions(length), b.scalar(run.start)), 1 if run.step > 0 else -1
    )
    sources, count = b.map("Div", offsets, abs(run.step)), b.scalar(run.length)
    is_within = b.map("And", b.map("GreaterOrEqual", offsets, 0), b.map("Less", sources, count))
    is_written = b.map("And", is_within, b.map("Equal", b.map("Mod", offsets, abs(run.step)), 0))
    padded = b.pad(x, [(0, int(own == at)) for own in range(len(x.shape))], b.constant(0, x.dtype))
    return b.gather(padded, at, b.map("Where", is_written, sources, count)), is_written


@lowers(Stretch)
def _stretch(lowering: Lowering, op: Op, primitive: Stretch) -> Value:
    x = lowering[op.args[0]]
    shape = [op.axes[op.axes.index(axis)]._length if axis else 1 for axis in x.dims]
    return placed(lowering.b.expand(x.tensor, shape), x.dims, op.axes)


@lowers(Unstretch)
def _unstretch(lowering: Lowering, op: Op, primitive: Unstretch) -> Value:
    """Each axis is followed by its sum, and a run takes the one or the other."""
    b, dims = lowering.b, whole_dims(lowering[op.args[0]])
    x = b.cast(lowering.laid_out(op.args[0], dims), widened(op.dtype))
    for at, axis in enumerate(dims):
        if axis and (length := op.axes[op.axes.index(axis)]._length) != x.shape[at]:
            start = b.map("Where", b.map("Equal", b.scalar(length), 1), b.scalar(x.shape[at]), 0)
            both = b.concat([x, b.total(x, [at])], at)
            x = b.gather(both, at, b.map("Add", b.positions(length), start))
    return placed(b.cast(x, op.dtype), dims, op.axes)


@lowers(PerBlock, Nibbles)
def _unpacked(lowering: Lowering, op: Op, primitive: PerBlock | Nibbles) -> Value:
    b, axis = lowering.b, primitive.axis
    dims = completed(lowering[op.args[0]].dims, Axes(axis), op.axes)
    at, groups = dims.index(axis), singly(dims)
    x = lowering.tensor(op.args[0], [*groups[: at + 1], [], *groups[at + 1 :]])
    if isinstance(primitive, PerBlock):
        x = b.expand(x, resized(x.shape, at + 1, primitive.size))
    else:
        halves = b.map("BitwiseAnd", x, 15), b.map("BitShift", x, 4, direction="RIGHT")
        x = b.concat(halves, at + 1)
    x = b.reshape(x, [*x.shape[:at], x.shape[at] * x.shape[at + 1], *x.shape[at + 2 :]])
    return placed(b.stretch_of(x, at, 0, axis._length), dims, op.axes)
