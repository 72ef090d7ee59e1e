"""The triangles and diagonals of a matrix, which is a pair of axes: its rows and its columns."""

from __future__ import annotations

import operator
from typing import Unpack

from numpy.typing import DTypeLike

from ngraph_ir.op_graph.axes import AxesPick, Axis, DerivedAxis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.lengths import Least, Total
from ngraph_ir.op_graph.matching import pick_axes, require_within
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops import reductions
from ngraph_ir.op_graph.ops.counting import as_integers, integer_scalar
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.joining import Window
from ngraph_ir.op_graph.ops.leaves import Iota, filled
from ngraph_ir.op_graph.ops.logic import GREATER_EQUAL, LESS_EQUAL, select
from ngraph_ir.op_graph.ops.operands import valued
from ngraph_ir.op_graph.ops.slicing import slice_along_axis


def _matrix(x: Op, axes: AxesPick, action: str) -> tuple[Axis, Axis]:
    pair = pick_axes(valued(x), axes, action)
    if len(pair) != 2:
        raise AxisError.at_source(
            f"cannot {action} {pair}: a matrix is a pair of axes",
            [x],
            'name its rows and its columns, as in ("i", "j")',
        )
    return pair[0], pair[1]


def _whole_number(offset: object) -> int:
    if isinstance(offset, bool) or not hasattr(offset, "__index__"):
        raise TypeError(f"the offset of a diagonal is an integer, not {offset!r}")
    return operator.index(offset)


def _triangle(x: Op, axes: AxesPick, offset: int | Op, keeps: Elementwise) -> Op:
    rows, columns = _matrix(x, axes, "take a triangle of")
    if isinstance(offset, Op):
        edge = as_integers(offset, "an offset")
        require_within(offset, x.axes, "take a triangle", [x, offset])
    else:
        edge = integer_scalar(_whole_number(offset), "an offset")
    return select(keeps(Op(Iota(columns)) - Op(Iota(rows)), edge), x, filled(0, x.dtype))


@constructor
def tril(x: Op, axes: AxesPick, offset: int | Op = 0, **_: Unpack[Tags]) -> Op:
    """`x` with zeros above a diagonal of `axes`, which are (rows, columns).

    That diagonal lies `offset` columns to the right of the main one.
    """
    return _triangle(x, axes, offset, LESS_EQUAL)


@constructor
def triu(x: Op, axes: AxesPick, offset: int | Op = 0, **_: Unpack[Tags]) -> Op:
    """`x` with zeros below a diagonal, which is chosen as for `tril`."""
    return _triangle(x, axes, offset, GREATER_EQUAL)


@constructor
def diagonal(x: Op, axes: AxesPick, offset: int = 0, **_: Unpack[Tags]) -> Op:
    """A diagonal, which is chosen as for `tril`. It has the name and the place of the rows."""
    rows, columns = _matrix(x, axes, "take the diagonal of")
    if offset := _whole_number(offset):
        x = slice_along_axis(x, columns if offset > 0 else rows, slice(abs(offset), None))
        rows, columns = _matrix(x, axes, "take the diagonal of")
    line = DerivedAxis(rows, Least(), [rows, columns])
    top = Op(Window(DerivedAxis(rows, Total(), ()), line), x)
    return Op(Gather(columns), top, Op(Iota(line)))


@constructor
def trace(
    x: Op, axes: AxesPick, offset: int = 0, dtype: DTypeLike | None = None, **_: Unpack[Tags]
) -> Op:
    """The sum of a diagonal, which is chosen as for `tril`."""
    rows, _columns = _matrix(x, axes, "take the trace of")
    return reductions.sum(diagonal(x, axes, offset), rows, dtype=dtype)
