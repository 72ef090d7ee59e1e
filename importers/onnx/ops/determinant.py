"""The determinant, by Gaussian elimination."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.op_graph.dtypes import FLOAT64, INT32
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import differ

_ROW, _COLUMN = "POS_row", "POS_column"


def _eliminated(state: tuple[Op, Op, Op, Op], _: None) -> tuple[tuple[Op, Op, Op, Op], None]:
    """Takes out the row and the column of the largest element that is left.

    With that pivot only the last one of a singular matrix is 0, so its gradient is right too.
    """
    matrix, rows, columns, product = state
    size = ng.where(rows & columns, abs(matrix), -1)
    row = ng.argmax(ng.max(size, _COLUMN), _ROW)
    column = ng.argmax(ng.take(size, _ROW, row), _COLUMN)
    across, down = ng.take(matrix, _ROW, row), ng.take(matrix, _COLUMN, column)
    pivot = ng.take(across, _COLUMN, column)
    matrix = matrix - down / ng.where(ng.equal(pivot, 0), 1, pivot) * across
    left = []
    for is_left, label, chosen in (rows, _ROW, row), (columns, _COLUMN, column):
        at = ng.arange(matrix.axes[label])
        passed = ng.sum(ng.cast(is_left & (at < chosen), INT32), label)
        product = ng.where(passed % 2, -product, product)
        left.append(is_left & ng.not_equal(at, chosen))
    return (matrix, left[0], left[1], product * pivot), None


@onnx_op("Det", since=11)
def determinant(x: Op) -> Op:
    if ps.rank(x) < 2 or differ(*ps.shape(x)[-2:]):
        raise ModelError(f"expected square matrices, not the shape {ps.shape(x)}")
    matrix = ps.labelled(ng.cast(x, FLOAT64), [*x.axes.names[:-2], _ROW, _COLUMN])
    batch, square = matrix.axes[:-2], matrix.axes[-2:]
    product = ng.broadcast(ps.constant(1, FLOAT64), batch)
    if not square._is_empty():
        rows, columns = (ng.broadcast(ps.constant(True), batch + axis) for axis in square)
        steps = ps.axes_for(ps.shape(x)[-1:], ["POS_step"])[0]
        product = ng.scan(_eliminated, (matrix, rows, columns, product), None, steps)[0][-1]
    return ps.named(ng.cast(product, x.dtype))
