"""The factors of a decomposition, each with a derivative of its own.

A factor that is not used then adds nothing to a gradient, not even 0 / 0: eigenvalues have finite
gradients where they repeat, though eigenvectors have none.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis, renamed_axis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.lengths import Remainder, Total
from ngraph_ir.op_graph.linalg.decompositions import QR, SVD, Eigh
from ngraph_ir.op_graph.linalg.matrix_ops import (
    lower_part,
    on_diagonal,
    ordered,
    product,
    renamed,
    transposed,
    twin,
)
from ngraph_ir.op_graph.linalg.triangular import triangular_solution
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.joining import Concat, Window
from ngraph_ir.op_graph.ops.leaves import Size, filled
from ngraph_ir.op_graph.ops.logic import GREATER, select
from ngraph_ir.op_graph.ops.slicing import Slice, items_along
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class Factor(Primitive):
    """Of (a, *its factors): the factor at `position`, whose gradient goes straight to a.

    `names` are those of the rows of a, of its columns, and of the axis that joins the factors.
    """

    names: Axes
    position: int

    # Not a field: for each factor, which of `names` it has.
    shapes = ((0, 2), (2, 1))  # type: tuple[tuple[int, ...], ...]

    def gradient(self, a: Op, factors: Sequence[Op], dy: Op) -> Op:
        raise NotImplementedError

    def result_type(self, *args: Op) -> TensorType:
        if len(self.names) != 3 or not 0 <= self.position < len(args) - 1:
            raise GraphError.at_source(f"{self.label} has no factor {self.position}", args)
        return args[1 + self.position].axes, args[0].dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        shapes = (0, 1), *self.shapes
        return [Argument(op.dtype, Axes(self.names[at] for at in shape)) for shape in shapes]

    def acts_along(self, op: Op) -> Axes:
        return self.names

    def reference(self, op: Op, *values: Array) -> Array:
        return values[1 + self.position]

    def expand(self, *args: Op) -> Op | None:
        return args[1 + self.position]

    def all_of(self, *args: Op) -> list[Op]:
        return [Op(dataclasses.replace(self, position=at), *args) for at in range(len(self.shapes))]

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return None if position else self.gradient(args[0], self.all_of(*args), dy)


def _stretch(x: Op, axis: Axis, piece: Axis, after: Axis | None = None) -> Op:
    """As much of `axis` as `piece` is long, under the name of `piece`."""
    start = DerivedAxis(axis, Total(), ()) if after is None else after
    return renamed(Op(Window(start, renamed_axis(piece, axis)), x), {axis: piece})


def _unpacked(decomposition: Op, inner: Axis) -> tuple[Op, Axes]:
    """With `inner` for its columns, and the `names` of its factors."""
    (a,) = decomposition.args
    packed = renamed(decomposition, {decomposition.axes[-1]: inner})
    return packed, a.axes[-2:] + packed.axes[-1]


def _last_row(packed: Op) -> Op:
    return Op(Slice(items_along(packed.axes, Axes(packed.axes[-2]), -1)), packed)


def _both_sides(packed: Op, names: Axes) -> tuple[Op, Op]:
    rows, columns, inner = names
    right = _stretch(packed, rows, columns, after=rows)
    return _stretch(packed, rows, rows), ordered(right, packed.axes[:-2] + inner + columns)


def _over_gaps(x: Op, gaps: Op, first: Axis, second: Axis) -> Op:
    """x / gaps, with zeros on the diagonal."""
    is_own = on_diagonal(x, first, second)
    return select(is_own, 0, x) / select(is_own, 1, gaps)


@dataclass(frozen=True, eq=False)
class EighFactor(Factor):
    """The values or the vectors. The derivative holds for a matrix that stays symmetric."""

    shapes = (2,), (0, 2)
    label = "eigh_factor"
    saved_as = SavedForm("eigh_factor", names=Axes, position=int)

    def gradient(self, a: Op, factors: Sequence[Op], dy: Op) -> Op:
        (rows, columns, inner), (values, vectors) = self.names, factors
        if self.position == 0:
            left = vectors * dy
        else:
            other = twin(inner)
            others = renamed(vectors, {inner: other})
            gaps = values - renamed(values, {inner: other})
            left = product(others, _over_gaps(product(others, dy, rows), gaps, other, inner), other)
        return product(left, renamed(vectors, {rows: columns}), inner)


def eigh_factors(a: Op, inner: Axis) -> list[Op]:
    packed, names = _unpacked(Op(Eigh(a.axes[:-2]), a), inner)
    return EighFactor(names, 0).all_of(a, _last_row(packed), _stretch(packed, names[0], names[0]))


@dataclass(frozen=True, eq=False)
class SVDFactor(Factor):
    """The left vectors, the values or the right vectors."""

    shapes = (0, 2), (2,), (2, 1)
    label = "svd_factor"
    saved_as = SavedForm("svd_factor", names=Axes, position=int)

    def gradient(self, a: Op, factors: Sequence[Op], dy: Op) -> Op:
        (rows, columns, inner), (left, values, right) = self.names, factors
        if self.position == 1:
            return product(left * dy, right, inner)
        if self.position == 0:
            return product(self._through_vectors(left, rows, values, dy), right, inner)
        return product(left, self._through_vectors(right, columns, values, dy), inner)

    def _through_vectors(self, vectors: Op, side: Axis, values: Op, dy: Op) -> Op:
        """What multiplies the vectors of the other side."""
        inner = self.names[2]
        other = twin(inner)
        others, other_values = renamed(vectors, {inner: other}), renamed(values, {inner: other})
        overlap = product(others, dy, side)
        # (s² - t²) / s, in a form whose squares cannot overflow.
        share = _over_gaps(ordered(values, overlap.axes), values + other_values, other, inner)
        rotation = (overlap - transposed(overlap, other, inner)) * share
        within = product(others, _over_gaps(rotation, values - other_values, other, inner), other)
        # Only vectors that do not span their space can leave their span. Otherwise this would be
        # rounding errors over a singular value, which may be 0.
        can_leave = GREATER(Op(Size(vectors.axes & side)), Op(Size(vectors.axes & inner)))
        beyond = (dy - product(others, overlap, other)) / select(can_leave, values, 1)
        return within + select(can_leave, beyond, 0)


def singular_triples(a: Op, inner: Axis) -> tuple[Axes, list[Op]]:
    """The `names` and the factors, which have no derivatives."""
    packed, names = _unpacked(Op(SVD(a.axes[:-2]), a), inner)
    left, right = _both_sides(packed, names)
    return names, [left, _last_row(packed), right]


def svd_factors(a: Op, inner: Axis) -> list[Op]:
    names, factors = singular_triples(a, inner)
    return SVDFactor(names, 0).all_of(a, *factors)


@dataclass(frozen=True, eq=False)
class QRFactor(Factor):
    """Q or R. Q follows from the first columns alone: as many as there are terms."""

    label = "qr_factor"
    saved_as = SavedForm("qr_factor", names=Axes, position=int)

    def gradient(self, a: Op, factors: Sequence[Op], dy: Op) -> Op:
        (rows, columns, _), (q, r) = self.names, factors
        inner = q.axes[q.axes.index(self.names[2])]
        other = twin(inner)
        others = renamed(q, {inner: other})

        def turned(overlap: Op) -> Op:
            skew = overlap - transposed(overlap, other, inner)
            return lower_part(skew, other, inner, has_diagonal=False)

        if self.position == 0:
            overlap = product(others, dy, rows)
            return self._by_first_columns(dy + product(others, turned(overlap) - overlap, other), r)
        dy = lower_part(dy, columns, inner)
        overlap = product(renamed(dy, {inner: other}), r, columns)
        turning = self._by_first_columns(product(others, turned(overlap), other), r)
        return product(q, dy, inner) - turning

    def _by_first_columns(self, x: Op, r: Op) -> Op:
        """x R₁⁻ᵀ, where R₁ is the square that R begins with, and zeros for the other columns."""
        inner, columns = (r.axes[r.axes.index(axis)] for axis in (self.names[2], self.names[1]))
        first = twin(inner)
        square = ordered(_stretch(r, columns, first), (r.axes - self.names) + inner + first)
        solved = triangular_solution(square, x, inner, transposes=False, is_lower=False)
        solved = renamed(solved, {inner: columns})
        rest = DerivedAxis(columns, Remainder(), [columns, inner])
        zeros = filled(0, x.dtype, Axes(rest if axis == columns else axis for axis in solved.axes))
        return Op(Concat(columns), solved, zeros)


def qr_factors(a: Op, inner: Axis) -> list[Op]:
    packed, names = _unpacked(Op(QR(a.axes[:-2]), a), inner)
    return QRFactor(names, 0).all_of(a, *_both_sides(packed, names))
