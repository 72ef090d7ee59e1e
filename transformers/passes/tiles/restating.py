"""Copies the ops of an attention onto one set of axes, with no views left among them."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.leaves import Constant
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reductions import Reduce
from ngraph_ir.op_graph.ops.views import Broadcast
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.transformers.passes.dims import Dim, Naming, dims_of, of_argument, on_dims, viewed
from ngraph_ir.transformers.passes.tiles.primitives import Grid
from ngraph_ir.transformers.passes.tiles.scores import Scores, sources

# A mask is computed again in each tile, as far back as this many ops.
_MAX_MASK_DEPTH = 96


class Workshop:
    """Makes each op only once, so that layers which share a mask are seen to. `leaves` are the ops
    that stay outside the tiles."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Op] = {}
        self.leaves: set[Op] = set()

    def __call__(self, primitive: Primitive, *args: Op) -> Op:
        key = primitive.key(), args
        if key not in self._made:
            self._made[key] = Op(primitive, *args)
        return self._made[key]

    def leaf(self, op: Op) -> Op:
        if not (isinstance(op._primitive, Constant) and not op.axes):
            self.leaves.add(op)
        return op


class Names:
    """The axes for the dimensions of an attention. Making them settles those dimensions."""

    def __init__(self, scores: Scores) -> None:
        _split_as_masks_do(scores)
        batch = [dim for dim in scores.dims if dim not in (scores.row, scores.key)]
        names = {dim: f"tile.{number}" for number, dim in enumerate(batch)}
        names |= {scores.row: "tile.row", scores.key: "tile.key"}
        for naming in (*scores.members.values(), *scores.sinks.values()):
            features = [dim for dim in dims_of(naming) if dim not in names]
            names |= {dim: f"tile.feature{number}" for number, dim in enumerate(features)}
        self.axes = {dim: Axis(dim.length, name) for dim, name in names.items()}
        self.grid = Grid(self.of(batch), self.axes[scores.row], self.axes[scores.key])

    def of(self, dims: list[Dim] | tuple[Dim, ...]) -> Axes:
        return Axes([self.axes[dim] for dim in dims])


def _mask_sources(scores: Scores, op: Op, naming: Naming, depth: int) -> list[tuple[Op, Naming]]:
    """What a tile computes `op` from, if it is no member, but has the row and the key. Or none."""
    if op in scores.members or not depth or not {scores.row, scores.key} <= set(dims_of(naming)):
        return []
    named = [(source, of_argument(op, naming, source)) for source in sources(op)]
    found = [(source, own) for source, own in named if own is not None]
    if scores.row.parts or scores.key.parts:
        scores.row.parts = scores.key.parts = ()
        return []
    return found if len(found) == len(named) else []


def _split_as_masks_do(scores: Scores) -> None:
    seen: set[Op] = set()
    pending = [
        (source, own, _MAX_MASK_DEPTH)
        for member, naming in scores.members.items()
        for source in sources(member)
        if (own := of_argument(member, naming, source)) is not None
    ]
    while pending:
        op, naming, depth = pending.pop()
        if op not in seen:
            seen.add(op)
            pending += [(*each, depth - 1) for each in _mask_sources(scores, op, naming, depth)]


class Restater:
    """For one phase. `outside` gives what stands for an op that is read from memory, and `earlier`
    a member's stored value on the new axes, if a phase before this one has made it."""

    def __init__(
        self,
        scores: Scores,
        names: Names,
        make: Workshop,
        outside: Callable[[Op], Op],
        earlier: Callable[[Op], Op | None],
    ) -> None:
        self._scores, self._names, self._make = scores, names, make
        self._outside, self._earlier = outside, earlier
        self._members: dict[Op, Op] = {}
        self._masks: dict[Hashable, Op] = {}

    def member(self, op: Op) -> Op:
        """It may lack axes along which it does not vary."""
        if op not in self._members:
            with op._origin():
                self._members[op] = self._member(op, self._scores.members[op])
        return self._members[op]

    def has_made(self, member: Op) -> bool:
        return member in self._members

    def whole(self, op: Op) -> Op:
        value = self.member(op)
        axes = self._names.of(dims_of(self._scores.members[op], op.axes))
        return self._make(Broadcast(axes), value) if axes - value.axes else value

    def _member(self, op: Op, naming: Naming) -> Op:
        primitive = op._primitive
        if (stored := self._earlier(op)) is not None:
            return self._make.leaf(stored)
        if isinstance(primitive, Dot):
            over = self._names.of(dims_of(naming, op.args[0].axes - op.axes))
            return self._make(Dot(over), *[self._leaf(arg, naming) for arg in op.args])
        if isinstance(primitive, Reduce):
            over = Axes(self._names.grid.keys)
            return self._make(type(primitive)(primitive.kind, over), self.whole(op.args[0]))
        named = [(source, of_argument(op, naming, source)) for source in sources(op)]
        return self._copy(op, [(x, own) for x, own in named if own is not None], _MAX_MASK_DEPTH)

    def sink(self, op: Op) -> Op:
        """In the type of its sums. A plain sum keeps the axes that are cheap to sum afterwards."""
        with op._origin():
            return self._sink(op)

    def _sink(self, op: Op) -> Op:
        scores, naming, grid = self._scores, self._scores.sinks[op], self._names.grid
        wide = dtypes.widened(op.dtype)
        args = [self.whole(x) if x in scores.members else self._leaf(x, naming) for x in op.args]
        args = [arg if arg.dtype == wide else self._make(Cast(wide), arg) for arg in args]
        over = self._names.of(dims_of(naming, op.args[0].axes - op.axes))
        if isinstance(op._primitive, Dot):
            return self._make(Dot(over), *args)
        inner = next((Axes(axis) for axis in (grid.keys, grid.rows) if axis in over), over)
        return self._make(Reduce("sum", inner), *args)

    def _copy(self, op: Op, named: list[tuple[Op, Naming]], depth: int) -> Op:
        args = [self._operand(source, naming, depth) for source, naming in named]
        return args[0] if viewed(op) is not None else self._make(op._primitive, *args)

    def _operand(self, op: Op, naming: Naming, depth: int) -> Op:
        # What a mask reads of a member has been stored.
        if op in self._scores.members and depth == _MAX_MASK_DEPTH:
            return self.member(op)
        key = op, *[dims_of(naming, [axis]) for axis in op.axes]
        if key not in self._masks:
            whole = set(self._scores.dims)
            named = _mask_sources(self._scores, op, naming, depth)
            # A mask that is read in two ways may ask for one more split, which comes too late.
            if set(self._scores.dims) != whole:
                named = []
                for dim in whole:
                    dim.parts = ()
            with op._origin():
                copy = self._copy(op, named, depth - 1) if named else self._leaf(op, naming)
            self._masks[key] = copy
        return self._masks[key]

    def _leaf(self, op: Op, naming: Naming) -> Op:
        value = self._outside(op)
        if value.axes:
            value = on_dims(value, naming, self._names.axes, self._make)
        return self._make.leaf(value)
