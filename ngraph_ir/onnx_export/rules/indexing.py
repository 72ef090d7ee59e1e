"""Reading and writing at computed positions, and the checks that make a run fail."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.onnx_export.formulas import scattered_maximum
from ngraph_ir.onnx_export.layouts import (
    Value,
    arranged,
    completed,
    placed,
    singly,
    ungrouped,
)
from ngraph_ir.onnx_export.lowering import Lowering, lowers
from ngraph_ir.onnx_export.nodes import Tensor
from ngraph_ir.onnx_export.shaping import Shaper
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.dtypes import BOOL, FLOAT64, INT32, INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import Requirement
from ngraph_ir.op_graph.ops.indexing import CheckedIndex, Gather, Scatter, ScatterMax, taken_axes
from ngraph_ir.op_graph.ops.views import Broadcast
from ngraph_ir.op_graph.summing import SHORT_PRODUCT, total_dtype
from ngraph_ir.op_graph.symbolic import product


def _zero_unless_any(lowering: Lowering, faults: Value, problem: str) -> Tensor:
    """ONNX has no assertion, but an index out of range is an error, which names its node."""
    b = lowering.b
    flags = b.cast(faults.tensor, INT32)
    count = b.reshape(b.reduce("ReduceSum", flags, range(len(flags.shape))), ())
    # What repeats along an empty axis is not there.
    for axis in faults.axes - faults.stored:
        if not (isinstance(axis._length, int) and axis._length):
            count = b.map("Mul", count, b.cast(b.cast(b.scalar(axis._length), BOOL), INT32))
    zero = b.gather(b.integers(0), 0, count)
    assert zero.node is not None
    zero.node.name = problem
    return zero


@lowers(Requirement)
def _requirement(lowering: Lowering, op: Op, primitive: Requirement) -> Value:
    x = lowering[op.args[0]]
    faults = placed(lowering.b.cast(x.tensor, BOOL), x.dims, x.axes)
    return placed(_zero_unless_any(lowering, faults, primitive.problem), (), op.axes)


def _as_indices(lowering: Lowering, op: Op, check: CheckedIndex) -> Value:
    """As ONNX takes them: negative ones count from the end, and bad ones lie beyond it."""
    b, given = lowering.b, lowering[op.args[0]]
    x, end = given.tensor, b.scalar(check.axis._length)
    if dtypes.is_float(x.dtype):
        x, limit = b.cast(x, FLOAT64), b.cast(end, FLOAT64)
        is_near = b.map("LessOrEqual", b.map("Abs", x), limit)
        x = b.map("Where", b.map("And", is_near, b.map("Equal", x, b.map("Floor", x))), x, limit)
    indices = b.cast(x, INT64)
    if x.dtype == dtypes.UINT64 or not (check.wraps or x.dtype.kind == "u"):
        indices = b.map("Where", b.map("Less", indices, 0), end, indices)
    return placed(indices, given.dims, op.axes)


@lowers(CheckedIndex)
def _checked_index(lowering: Lowering, op: Op, primitive: CheckedIndex) -> Value:
    b, given = lowering.b, _as_indices(lowering, op, primitive)
    x, end = given.tensor, b.scalar(primitive.axis._length)
    if primitive.wraps:
        x = b.map("Where", b.map("Less", x, 0), b.map("Add", x, end), x)
    is_bad = b.map("Or", b.map("Less", x, 0), b.map("GreaterOrEqual", x, end))
    problem = f"an index is out of range for axis {primitive.axis.name!r}"
    zero = _zero_unless_any(lowering, placed(is_bad, given.dims, op.axes), problem)
    return placed(b.map("Add", x, zero), given.dims, op.axes)


def _rows(
    b: Shaper, indices: Tensor, dims: Sequence[Axis | None], x: Value, axes: list[Axis]
) -> Tensor:
    """Indices into `axes` as one dimension, from those into the last of them."""
    for at, axis in enumerate(axes[:-1]):
        starts = b.map(
            "Mul", b.positions(x.length(axis)), b.scalar(product(map(x.length, axes[at + 1 :])))
        )
        shape = [x.length(axis)] + [1] * len(dims[dims.index(axis) + 1 :])
        indices = b.map("Add", indices, b.reshape(starts, shape))
    return indices


@lowers(Gather)
def _gather(lowering: Lowering, op: Op, primitive: Gather) -> Value:
    b, (source, picks), axis = lowering.b, op.args, primitive.axis
    x, indices = lowering[source], lowering[picks]
    if op.axes._size == 0:
        return placed(b.constant(0, op.dtype), (), op.axes)
    if matched := [each for each in x.stored if each != axis and each in indices.dims]:
        rest = [each for each in x.stored if each != axis and each not in matched]
        table = lowering.tensor(source, [[*matched, axis], *singly(rest)])
        rows = _rows(b, indices.tensor, indices.dims, x, [*matched, axis])
        return placed(b.gather(table, 0, rows), [*indices.dims, *rest], op.axes)
    check = picks._primitive
    if (
        type(check) is CheckedIndex
        and check.axis._length == x.length(axis)
        and indices.tensor.value is None
    ):
        indices = _as_indices(lowering, picks, check)  # Gather checks them itself.
    dims = completed(x.dims, [axis], x.axes)
    at, table = dims.index(axis), lowering.laid_out(source, dims)
    # A narrow table is widened after the look-up.
    narrow = table.inputs[0] if table.op_type == "Cast" and table.is_weight else table
    taken = b.cast(b.gather(narrow, at, indices.tensor), op.dtype)
    return placed(taken, [*dims[:at], *indices.dims, *dims[at + 1 :]], op.axes)


@lowers(Scatter)
def _scatter(lowering: Lowering, op: Op, primitive: Scatter) -> Value:
    """The target becomes a matrix, and each point writes one of its rows."""
    b, (target, picks, new), axis = lowering.b, op.args, primitive.axis
    x, others = lowering[target], op.axes - axis
    matched, turns = list(others & picks.axes), list(picks.axes - others)
    points, rest = [*matched, *turns], x.in_order(others - matched)
    groups = [[*matched, axis], rest]
    rows = _rows(b, lowering.laid_out(picks, points), points, x, groups[0])
    rows = b.reshape(rows, [count := product(rows.shape)])
    spread = Op(Broadcast(taken_axes(target, axis, picks)), new)
    table, updates = arranged(b, x, groups), lowering.tensor(spread, [points, rest])
    if isinstance(primitive, ScatterMax):
        places = b.expand(b.reshape(rows, [count, 1]), updates.shape)
        return ungrouped(b, scattered_maximum(b, table, places, updates), groups, op.axes)
    options = {}
    if primitive.adds:
        wide = total_dtype(op.dtype, product(each._length for each in turns), SHORT_PRODUCT)
        table, updates, options = b.cast(table, wide), b.cast(updates, wide), {"reduction": "add"}
    elif any(each._length != 1 for each in turns):
        # ONNX does not say which of several writes counts, so they all get the last one's value.
        unwritten = b.expand(b.integers(0), table.shape[:1])
        last = b.node(
            "ScatterElements",
            [unwritten, rows, b.positions(count)],
            unwritten.shape,
            reduction="max",
        )
        updates = b.gather(updates, 0, b.gather(last, 0, rows))
    places = b.expand(b.reshape(rows, [count, 1]), updates.shape)
    result = b.node("ScatterElements", [table, places, updates], table.shape, None, **options)
    return ungrouped(b, b.cast(result, op.dtype), groups, op.axes)
