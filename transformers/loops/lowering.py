"""From ops to statements. Views become index arithmetic, and values used once are inlined."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import INT64, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import Gather, Guard, Scatter, taken_axes
from ngraph_ir.op_graph.ops.joining import Concat
from ngraph_ir.op_graph.ops.leaves import Constant, Iota
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.recurrence import Recurrence
from ngraph_ir.op_graph.ops.reductions import Reduce
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import Items, Slice, Update
from ngraph_ir.op_graph.ops.sorting import ArgSort
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.transformers.loops.expressions import (
    Buffer,
    Expr,
    Index,
    Substitution,
    Var,
    flat_position,
    index_value,
    indices_in,
    load,
    loops_over,
    nodes,
    position,
    positions,
    var_of,
)
from ngraph_ir.transformers.loops.repeating import is_worth_repeating
from ngraph_ir.transformers.loops.statements import PART, Kind, Statement
from ngraph_ir.transformers.passes.graph import Graph, Input

_MAX_INLINED_SIZE = 32
_COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
# A reduction this long, with few results, is done in parts that threads can share.
_LONG_REDUCTION, _MANY_TERMS, _FEW_RESULTS = 16384, 2**18, 128
_PART_LENGTH, _MIN_PARTS, _MAX_PARTS = 4096, 8, 256


@dataclass
class Lowered:
    """`updates` maps each state buffer that is written to the buffer with its new value."""

    statements: list[Statement]
    arguments: list[Buffer]
    state: list[Buffer]
    results: list[Buffer]
    updates: dict[Buffer, Buffer]


def lower(graph: Graph) -> Lowered:
    lowering = Lowering(graph)
    inputs = lowering.inputs
    results = [lowering.output(op) for op in graph.results]
    for buffer in results:
        _settle(buffer, buffer)
    updates = {}
    for index, op in graph.updates.items():
        if op is not graph.state[index]:
            state = inputs[graph.state[index]]
            updates[state] = lowering.output(op)
            _settle(updates[state], state)
    arguments, all_state = ([inputs[op] for op in ops] for ops in (graph.arguments, graph.state))
    return Lowered(lowering.statements, arguments, all_state, results, updates)


def _settle(buffer: Buffer, home: Buffer) -> None:
    """Let `buffer`, and the chain of buffers that it updates in place, live in `home`."""
    buffer.home = home
    while buffer.donor is not None and buffer.donor.home is None:
        buffer = buffer.donor
        buffer.home = home
    if buffer.donor is None and home.producer is None:
        buffer.donor = home


class Lowering:
    """`values` holds each op's element as an expression of the variables of its own axes."""

    def __init__(self, graph: Graph) -> None:
        self.statements: list[Statement] = []
        self.inputs: dict[Op, Buffer] = {}
        self.values: dict[Op, Expr] = {}
        self._outputs: set[Buffer] = set()
        ops = graph.ops()
        uses = Counter([*graph.outputs, *(arg for op in ops for arg in set(op.args))])
        reread: set[Buffer] = set()
        for op in ops:
            kind = Elementwise if isinstance(op._primitive, Elementwise) else type(op._primitive)
            self.values[op] = value = _RULES[kind](self, op, op._primitive)
            is_shared = uses[op] > 1
            if value.size > _MAX_INLINED_SIZE or (
                is_shared and value.size and not is_worth_repeating(value, op.axes.size, reread)
            ):
                value = self.store(op)
            if is_shared and value.buffer:
                reread.add(value.buffer)

    def emit(self, statement: Statement) -> Statement:
        statement.number = len(self.statements)
        self.statements.append(statement)
        if statement.buffer is not None:
            statement.buffer.writers.append(statement)
            statement.buffer.producer = statement
        return statement

    def define(self, op: Op, kind: Kind, *values: Expr, **details: Any) -> Expr:
        """A new buffer for `op`, written by one statement."""
        buffer, index = new_buffer(op), positions(op.axes)
        loops = tuple(var for var in loops_over(op.axes) if var not in details.get("serial", ()))
        self.emit(Statement(kind, op, buffer, index, values, loops, **details))
        return load(buffer, index)

    def complete(self, buffer: Buffer) -> Expr:
        """The value of a buffer that several statements have written."""
        buffer.producer = self.emit(Statement(Kind.JOIN, buffer.op, after=tuple(buffer.writers)))
        return load(buffer, positions(buffer.op.axes))

    def store(self, op: Op) -> Expr:
        self.values[op] = self.define(op, Kind.MAP, self.values[op])
        return self.values[op]

    def cheap(self, op: Op) -> Expr:
        """The value, in a form that may be evaluated many times over."""
        return self.store(op) if self.values[op].size else self.values[op]

    def epilogue(self, op: Op) -> Expr:
        """The value, finished now by the kernel of a product that it follows, if there is one."""
        sources = [node.buffer for node in nodes([self.values[op]]) if node.buffer]
        makers = [b.producer for b in sources if b.producer and b.size == op.axes.size]
        follows_product = any(maker.kind is Kind.CONTRACT for maker in makers)
        return self.cheap(op) if follows_product else self.values[op]

    def in_memory(self, op: Op) -> Expr:
        value = self.values[op]
        return value if value.buffer and not value.size else self.store(op)

    def operand(self, arg: Op, size: int) -> Expr:
        """The value of `arg` in a loop nest of `size` points. Invariant scalars get hoisted."""
        value = self.values[arg]
        return self.store(arg) if value.size and 1 < arg.axes.size < size else value

    def whole_buffer(self, op: Op) -> Buffer | None:
        """The buffer that `op` is all of, in the same axis order."""
        value = self.values[op]
        buffer = value.buffer
        if buffer is None or value.size or buffer.size != op.axes.size:
            return None
        if buffer.producer is None:
            return buffer if _same_index(value.index, (flat_position(op.axes),)) else None
        return buffer if _same_index(value.index, positions(op.axes)) else None

    def row_major(self, op: Op) -> Buffer:
        """A row-major buffer with the value of `op`."""
        buffer = self.whole_buffer(op) or self.store(op).buffer
        assert buffer is not None
        buffer.pin()
        return buffer

    def output(self, op: Op) -> Buffer:
        """A row-major buffer with the value of `op`, that is no input and no other output."""
        buffer = self.whole_buffer(op)
        if buffer is None or buffer.producer is None or buffer in self._outputs:
            buffer = self.define(op, Kind.MAP, self.values[op]).buffer
        assert buffer is not None
        self._outputs.add(buffer)
        buffer.pin()
        return buffer

    def overwrite(self, op: Op, base: Op, write: Callable[[Buffer, bool], Statement]) -> Expr:
        """`base` with some elements changed by `write(buffer, in_place)`."""
        buffer, index = new_buffer(op), positions(op.axes)
        buffer.donor = self.whole_buffer(base)
        if buffer.donor is not None:
            buffer.donor.pin()
            buffer.pin()
        change = write(buffer, buffer.donor is not None)
        # What the change reads is computed first, so that the old contents can be given up.
        earlier = tuple(change.prerequisites()) if buffer.donor else ()
        copy = Statement(Kind.MAP, op, buffer, index, (self.values[base],), loops_over(op.axes))
        copy.after, copy.is_solitary, copy.copies_donor = earlier, True, buffer.donor is not None
        change.after, change.is_solitary = (self.emit(copy),), buffer.donor is not None
        if all(var.extent for var in change.loops + change.serial):
            self.emit(change)
        return self.complete(buffer)


def new_buffer(op: Op) -> Buffer:
    return Buffer(op, op.axes._extents, op.dtype)


def _same_index(a: Sequence[Index], b: Sequence[Index]) -> bool:
    return [(i.offset, set(i.terms)) for i in a] == [(i.offset, set(i.terms)) for i in b]


Rule = Callable[[Lowering, Op, Any], Expr]
_RULES: dict[type, Rule] = {}


def lowers(*primitives: type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def _fixed(op: Op) -> Buffer:
    """Indexed by one flat position, so that merging adjacent axes needs no copy."""
    buffer = Buffer(op, (op.axes.size,), op.dtype, strides=(1,))
    buffer.home = buffer
    return buffer


@lowers(Input)
def _input(lowering: Lowering, op: Op, primitive: Input) -> Expr:
    lowering.inputs[op] = _fixed(op)
    return load(lowering.inputs[op], (flat_position(op.axes),))


@lowers(Constant)
def _constant(lowering: Lowering, op: Op, primitive: Constant) -> Expr:
    if primitive.value.ndim == 0:
        return Expr("const", op.dtype, value=primitive.value.item())
    buffer = _fixed(op)
    # A transposed array is read where it lies.
    order = sorted(range(len(op.axes)), key=lambda place: -primitive.value.strides[place])
    if primitive.value.flags.c_contiguous:
        order.sort()
    buffer.data = np.ascontiguousarray(primitive.value.transpose(order))
    return load(buffer, (flat_position(Axes(op.axes[place] for place in order)),))


@lowers(Iota)
def _iota(lowering: Lowering, op: Op, primitive: Iota) -> Expr:
    return index_value(flat_position(op.axes))


@lowers(Elementwise, Cast)
def _elementwise(lowering: Lowering, op: Op, primitive: Elementwise | Cast) -> Expr:
    size = op.axes.size
    return Expr(primitive.label, op.dtype, tuple([lowering.operand(x, size) for x in op.args]))


@lowers(Broadcast)
def _broadcast(lowering: Lowering, op: Op, primitive: Broadcast) -> Expr:
    (x,) = op.args
    return lowering.cheap(x) if x.axes.size < op.axes.size else lowering.values[x]


def _viewed(value: Expr, axes: Axes, index: Sequence[Index]) -> Expr:
    """`value`, whose axes are `axes`, at `index`."""
    return Substitution(dict(zip(map(var_of, axes), index, strict=True)))(value)


@lowers(Relabel)
def _relabel(lowering: Lowering, op: Op, primitive: Relabel) -> Expr:
    (x,) = op.args
    return _viewed(lowering.values[x], x.axes, positions(op.axes))


def _window(axes: Axes, items: Items) -> tuple[tuple[Index, ...], tuple[Var, ...]]:
    """Where a slice lies within `axes`, and the loops over it."""
    index, loops = [], []
    for axis, item in zip(axes, items, strict=True):
        if isinstance(item, int):
            index.append(Index(item % axis._extent))
        else:
            chosen = item.positions(axis._extent)
            loops.append(Var(axis._key, len(chosen)))
            index.append(position(loops[-1]).scaled(chosen.step, chosen.start))
    return tuple(index), tuple(var for var in loops if var.extent != 1)


@lowers(Slice)
def _slice(lowering: Lowering, op: Op, primitive: Slice) -> Expr:
    (x,) = op.args
    return _viewed(lowering.values[x], x.axes, _window(x.axes, primitive.items)[0])


@lowers(Split)
def _split(lowering: Lowering, op: Op, primitive: Split) -> Expr:
    (x,) = op.args
    whole = var_of(x.axes[x.axes.index(primitive.axis)])
    return Substitution({whole: flat_position(op.axes & primitive.parts)})(lowering.epilogue(x))


@lowers(Merge)
def _merge(lowering: Lowering, op: Op, primitive: Merge) -> Expr:
    (x,) = op.args
    value, into = lowering.values[x], op.axes[op.axes.index(primitive.into)]
    flat = flat_position(Axes(x.axes[x.axes.index(part)] for part in primitive.parts))
    if not flat.terms:
        return value
    last = flat.terms[-1][0]
    # If every index already steps through the parts as one run, the merged axis is a view.
    if all(
        coefficients.get(part, 0) == coefficients.get(last, 0) * stride
        for coefficients in (dict(index.terms) for index in indices_in(value))
        for part, stride in flat.terms
    ):
        run = {part: position(var_of(into)) if part is last else Index() for part, _ in flat.terms}
        return Substitution(run)(value)  # type: ignore[arg-type]
    buffer = new_buffer(op)
    index = tuple(flat if axis is into else position(var_of(axis)) for axis in op.axes)
    lowering.emit(Statement(Kind.MAP, op, buffer, index, (value,), loops_over(x.axes)))
    return load(buffer, positions(op.axes))


@lowers(Concat)
def _concat(lowering: Lowering, op: Op, primitive: Concat) -> Expr:
    buffer, start = new_buffer(op), 0
    for x in op.args:
        piece = var_of(x.axes[x.axes.index(primitive.axis)])
        index = tuple(
            position(piece).scaled(1, start) if axis == primitive.axis else position(var_of(axis))
            for axis in op.axes
        )
        if piece.extent:
            value = lowering.values[x]
            lowering.emit(Statement(Kind.MAP, op, buffer, index, (value,), loops_over(x.axes)))
        start += piece.extent
    return lowering.complete(buffer)


@lowers(Update)
def _update(lowering: Lowering, op: Op, primitive: Update) -> Expr:
    base, new = op.args
    index, loops = _window(op.axes, primitive.items)

    def write(buffer: Buffer, in_place: bool) -> Statement:
        size = math.prod(var.extent for var in loops)
        value = lowering.cheap(new) if in_place else lowering.operand(new, size)
        return Statement(Kind.MAP, op, buffer, index, (value,), loops)

    return lowering.overwrite(op, base, write)


def _computed(index: Expr) -> Index:
    return Index(index.value) if index.kind == "const" else Index(0, ((index, 1),))


@lowers(Gather)
def _gather(lowering: Lowering, op: Op, primitive: Gather) -> Expr:
    x, indices = op.args
    along = var_of(x.axes[x.axes.index(primitive.axis)])
    source = lowering.values[x] if lowering.values[x].kind == "load" else lowering.cheap(x)
    return Substitution({along: _computed(lowering.operand(indices, op.axes.size))})(source)


@lowers(Scatter)
def _scatter(lowering: Lowering, op: Op, primitive: Scatter) -> Expr:
    base, indices, new = op.args
    loops = loops_over(op.axes - primitive.axis)
    points = taken_axes(base, primitive.axis, indices)
    serial = tuple(var for var in loops_over(points) if var not in loops)

    def write(buffer: Buffer, in_place: bool) -> Statement:
        at = _computed(lowering.cheap(indices))
        index = tuple(at if axis == primitive.axis else position(var_of(axis)) for axis in op.axes)
        value = lowering.cheap(new) if in_place else lowering.operand(new, points.size)
        kind = Kind.ADD_TO if primitive.adds else Kind.MAP
        return Statement(kind, op, buffer, index, (value,), loops, serial)

    return lowering.overwrite(op, base, write)


@lowers(Guard)
def _guard(lowering: Lowering, op: Op, primitive: Guard) -> Expr:
    checked, failed, given = op.args
    evidence = [load(lowering.row_major(arg), ()) for arg in (failed, given)]
    guard = lowering.emit(Statement(Kind.GUARD, op, values=tuple(evidence), is_check=True))
    return lowering.define(op, Kind.MAP, lowering.values[checked], after=(guard,))


@lowers(Reduce)
def _reduce(lowering: Lowering, op: Op, primitive: Reduce) -> Expr:
    (x,) = op.args
    value, combiner = lowering.values[x], _COMBINERS[primitive.kind]
    serial = loops_over(x.axes - op.axes)
    length = math.prod(var.extent for var in serial)
    if not serial:
        return value
    # Results that lie side by side share vectors, and so give threads even less to divide.
    is_by_column = len(serial) > 1 or x.axes[-1] in op.axes
    is_long = length >= _LONG_REDUCTION or (is_by_column and x.axes.size >= _MANY_TERMS)
    if is_long and op.axes.size < _FEW_RESULTS:
        part = Var(PART, min(max(length // _PART_LENGTH, _MIN_PARTS), _MAX_PARTS))
        partial = Buffer(op, (part.extent, *op.axes._extents), widened(op.dtype))
        index = (position(part), *positions(op.axes))
        loops = loops_over(op.axes)
        lowering.emit(
            Statement(Kind.REDUCE, op, partial, index, (value,), loops, serial, combiner, part)
        )
        value, serial = load(partial, index), (part,)
    return lowering.define(op, Kind.REDUCE, value, serial=serial, detail=combiner)


@lowers(Dot)
def _dot(lowering: Lowering, op: Op, primitive: Dot) -> Expr:
    serial = loops_over(op.args[0].axes - op.axes)
    return lowering.define(op, Kind.CONTRACT, *map(lowering.in_memory, op.args), serial=serial)


@lowers(Recurrence)
def _recurrence(lowering: Lowering, op: Op, primitive: Recurrence) -> Expr:
    serial = loops_over(op.axes & primitive.axis)
    values = [lowering.operand(arg, op.axes.size) for arg in op.args]
    return lowering.define(op, Kind.RECUR, *values, serial=serial) if serial else values[0]


@lowers(ArgSort)
def _argsort(lowering: Lowering, op: Op, primitive: ArgSort) -> Expr:
    serial = loops_over(op.axes & primitive.axis)
    if not serial:
        return Expr("const", INT64, value=0)
    keys = lowering.in_memory(op.args[0])
    return lowering.define(op, Kind.SORT, keys, serial=serial, detail=primitive.descending)
