"""Finds the tensors that have a value for each query and key, around each softmax of a product."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import SUBTRACT
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.reductions import Reduce
from ngraph_ir.op_graph.ops.transcendental import EXP
from ngraph_ir.op_graph.symbolic import Symbolic, hint
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.passes.decoding import is_narrow_constant
from ngraph_ir.transformers.passes.dims import (
    Dim,
    Naming,
    dims_of,
    fresh,
    is_pointwise,
    of_argument,
    of_user,
    unviewed,
    viewed,
)

# With fewer queries or keys, the scores are no larger than the operands.
_MIN_LENGTH = 16
# Each phase computes its scores anew, so a long chain of them would cost its square.
_MAX_MEMBERS = 400


class _UnsuitableError(Exception):
    """The ops around a softmax do not agree on which axes are the queries and the keys."""


def sources(op: Op) -> Sequence[Op]:
    """The arguments that have an element for each element of `op`, or one for many."""
    if is_pointwise(op):
        return op.args
    return () if (source := viewed(op)) is None else (source,)


def is_maximum(op: Op) -> bool:
    return isinstance(op._primitive, Reduce) and op._primitive.kind == "max"


def _agree(op: Op, naming: Naming, other: Naming) -> bool:
    return all(dims_of(naming, [axis]) == dims_of(other, [axis]) for axis in op.axes)


class Scores:
    """One attention, with its derivatives.

    `members` have all of `dims`, or all but the key: the products of queries with keys, and what
    follows from them element by element or by a reduction over the keys. `sinks` are the sums and
    the products that take the key or the row away. The naming of a product covers its operands.
    """

    def __init__(self, peak: Op, users: Mapping[Op, Sequence[Op]], derived: Container[Op]) -> None:
        self.peak, self._users, self._derived = peak, users, derived
        (logits,) = peak.args
        self._whole = naming = fresh(logits.axes)
        keys = dims_of(naming, logits.axes - peak.axes)
        if len(keys) != 1:
            raise _UnsuitableError
        (self.key,) = keys
        self.product, self.row = self._find_row(logits, naming)
        self.members: dict[Op, Naming] = {}
        self.sinks: dict[Op, Naming] = {}
        self._pending: list[Op] = []
        self._add(logits, naming)
        while self._pending:
            self._visit(self._pending.pop())
        lengths = [self.row.length, self.key.length]
        is_long = all(isinstance(n, Symbolic) or n >= _MIN_LENGTH for n in lengths)
        fits = is_long and all(map(self._fits, self.members))
        if not fits or self.row.parts or self.key.parts:
            raise _UnsuitableError

    @property
    def dims(self) -> tuple[Dim, ...]:
        return dims_of(self._whole)

    def has_keys(self, member: Op) -> bool:
        return self.key in dims_of(self.members[member], member.axes)

    def weights(self) -> Op | None:
        """exp(logits - peak), if that is how the softmax is written."""
        wanted = [unviewed(self.peak.args[0]), self.peak]
        for op in self.members:
            shifted = unviewed(op.args[0])
            is_shifted = shifted in self.members and shifted._primitive is SUBTRACT
            if op._primitive is EXP and is_shifted and list(map(unviewed, shifted.args)) == wanted:
                return op
        return None

    def _fits(self, member: Op) -> bool:
        """Whether it reads other members only within its own row, and at its own key."""
        if isinstance(member._primitive, Dot):
            return self.members.keys().isdisjoint(member.args)
        for source in sources(member):
            if (read := of_argument(member, self.members[member], source)) is None:
                return False
            if source in self.members and not _agree(source, read, self.members[source]):
                return False
        return True

    def _find_row(self, op: Op, naming: Naming) -> tuple[Op, Dim]:
        """The product, and the longest dimension that only its operand without the key has."""
        while not isinstance(op._primitive, Dot):
            found = self._whole_sources(op, naming)
            if not found:
                raise _UnsuitableError
            op, naming = found[0]
        own = [dims_of(naming, x.axes - y.axes) for x, y in (op.args, op.args[::-1])]
        rows = [dim for dims in own if self.key not in dims for dim in dims]
        if not (rows and any(self.key in dims for dims in own) and dtypes.is_float(op.dtype)):
            raise _UnsuitableError
        return op, max(reversed(rows), key=lambda dim: hint(dim.length))

    def _whole_sources(self, op: Op, naming: Naming) -> list[tuple[Op, Naming]]:
        named = [(x, of_argument(op, naming, x)) for x in sources(op) if x in self._derived]
        return [(x, own) for x, own in named if own and len(dims_of(own)) == len(self.dims)]

    def _add(self, op: Op, naming: Naming) -> None:
        if op in self.members:
            if not _agree(op, naming, self.members[op]):
                raise _UnsuitableError
            return
        if isinstance(op._primitive, Dot):
            naming = fresh(op.args[0].axes - op.axes) | naming
            if {self._sides(naming, arg) for arg in op.args} != {(True, False), (False, True)}:
                return
        elif isinstance(op._primitive, Reduce) and self.key in dims_of(naming):
            return
        if len(self.members) == _MAX_MEMBERS:
            raise _UnsuitableError
        self.members[op] = naming
        self._pending.append(op)

    def _sides(self, naming: Naming, operand: Op) -> tuple[bool, bool]:
        """Whether it has the row, and the key. Constants are better packed once, for all rows."""
        source = unviewed(operand)
        if (source.is_constant and source.axes) or is_narrow_constant(source):
            return False, False
        dims = dims_of(naming, operand.axes)
        return self.row in dims, self.key in dims

    def _visit(self, op: Op) -> None:
        naming = {axis: self.members[op][axis] for axis in op.axes}
        for source, own in self._whole_sources(op, naming):
            self._add(source, own)
        for user in self._users.get(op, ()):
            if op in sources(user):
                if (own_naming := of_user(user, op, naming)) is not None:
                    self._add(user, own_naming)
            elif self.has_keys(op):
                self._note_sum(user, op, naming)

    def _note_sum(self, user: Op, op: Op, naming: Naming) -> None:
        primitive = user._primitive
        if not isinstance(primitive, Reduce | Dot):
            return
        over = dims_of(naming, op.axes - user.axes)
        if isinstance(primitive, Reduce):
            if over == (self.key,):
                self._add(user, {axis: naming[axis] for axis in user.axes})
            elif primitive.kind == "sum":
                self.sinks[user] = naming
            return
        other = user.args[user.args[0] is op]
        naming = fresh(other.axes - op.axes) | naming
        summed = self.row in over, self.key in over
        if sum(summed) == 1 and self._sides(naming, other) == summed and other is not op:
            self.sinks[user] = naming


def find_scores(ops: Sequence[Op]) -> tuple[list[Scores], dict[Op, list[Op]]]:
    """No op is a member or a sink of two. Beside them, the users of each op."""
    users: dict[Op, list[Op]] = defaultdict(list)
    derived: set[Op] = set()
    for op in ops:
        for arg in dict.fromkeys(op.args):
            users[arg].append(op)
        earlier = op.args if isinstance(op._primitive, Reduce) else sources(op)
        if isinstance(op._primitive, Dot) or not derived.isdisjoint(earlier):
            derived.add(op)
    found: list[Scores] = []
    taken: set[Op] = set()
    for op in ops:
        if is_maximum(op) and op.args[0] in derived and op not in taken:
            try:
                scores = Scores(op, users, derived)
            except _UnsuitableError:
                continue
            own = scores.members.keys() | scores.sinks.keys()
            has_weights = any(member._primitive is EXP for member in scores.members)
            if (
                has_weights
                and taken.isdisjoint(own)
                and scores.members.keys().isdisjoint(scores.sinks)
            ):
                found.append(scores)
                taken |= own
    return found, users


def masks_among(ops: Sequence[Op]) -> list[Op]:
    """Where the masks of attentions grow out of smaller operands, such as positions."""
    found = find_scores(ops)[0] if any(map(is_maximum, ops)) else []
    reached = post_order([op for scores in found for op in scores.members], sources)
    return [
        op
        for op in reached
        if is_pointwise(op) and all(len(arg.axes) < len(op.axes) for arg in op.args)
    ]
