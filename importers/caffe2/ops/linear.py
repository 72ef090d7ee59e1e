"""Matrix products, and distances between rows."""

from __future__ import annotations

from functools import partial

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.arithmetic import alike
from ngraph_ir.importers.caffe2.ops.registry import c2_op
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.op import Op


def _fully_connected(
    is_transposed: bool, x: Op, weights: Op, bias: Op, *, axis: int = 1, axis_w: int = 1
) -> Op:
    """The dimensions of `x` from `axis` on are its features."""
    matrix = ps.flatten(weights, axis_w)
    first, width = ps.dimension(axis, ps.rank(x)), ps.shape(matrix)[not is_transposed]
    features = ps.product(ps.shape(x)[first:])
    if isinstance(features, int) and isinstance(width, int) and features != width:
        raise ModelError(
            f"its weights take {width} features, but an input of shape {ps.shape(x)} has {features}"
        )
    rows = ps.reshape(x, [*ps.shape(x)[:first], width])
    y = ps.matmul(rows, matrix, transpose_b=not is_transposed)
    return y + ps.along(ps.reshape(bias, ps.shape(y)[-1:]), y, -1)


c2_op("FC")(partial(_fully_connected, False))
c2_op("FCTransposed")(partial(_fully_connected, True))


@c2_op("MatMul")
def matmul(
    a: Op, b: Op, *, axis_a: int = 1, axis_b: int = 1, trans_a: int = 0, trans_b: int = 0
) -> Op:
    return ps.matmul(ps.flatten(a, axis_a), ps.flatten(b, axis_b), bool(trans_a), bool(trans_b))


@c2_op("BatchMatMul")
def batch_matmul(a: Op, b: Op, *, trans_a: int = 0, trans_b: int = 0, broadcast: int = 0) -> Op:
    if not broadcast and min(ps.rank(a), ps.rank(b)) > 1:
        alike(*(ps.full(ps.shape(x)[:-2], False) for x in (a, b)))
    product = ps.matmul(a, b, bool(trans_a), bool(trans_b))
    return product if product.axes else ps.unsqueeze(product, 0)


def _row_sums(x: Op) -> Op:
    return ps.reduce(ng.sum, x if x.axes else ps.unsqueeze(x, 0), range(1, ps.rank(x)))


@c2_op("DotProduct")
@norms.in_float32
def dot_product(x: Op, y: Op) -> Op:
    return _row_sums(ng.multiply(*alike(x, y)))


@c2_op("SquaredL2Distance")
@norms.in_float32
def squared_l2_distance(x: Op, y: Op) -> Op:
    return _row_sums(ng.square(ng.subtract(*alike(x, y)))) / 2


@c2_op("L1Distance")
def l1_distance(x: Op, y: Op) -> Op:
    return _row_sums(abs(ng.subtract(*alike(x, y))))


@c2_op("CosineSimilarity")
@norms.in_float32
def cosine_similarity(x: Op, y: Op) -> Op:
    x, y = alike(x, y)
    left, right = (ng.maximum(_row_sums(ng.square(each)), 1e-12) for each in (x, y))
    return _row_sums(x * y) / ng.sqrt(left * right)
