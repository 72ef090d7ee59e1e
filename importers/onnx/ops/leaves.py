"""Constants, ranges and random tensors."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.known import Lengths
from ngraph_ir.importers.onnx import seeded
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.onnx.types import dtype_of
from ngraph_ir.op_graph.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
    Array,
    DType,
    widened,
)
from ngraph_ir.op_graph.op import Op


@onnx_op("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Op:
    forms = (
        (value, None),
        (sparse_value, None),
        (value_float, FLOAT32),
        (value_floats, FLOAT32),
        (value_int, INT64),
        (value_ints, INT64),
    )
    given = [ps.constant(data, dtype) for data, dtype in forms if data is not None]
    if len(given) != 1:
        raise ModelError(f"it must have one value, not {len(given)}")
    return given[0]


@onnx_op("ConstantOfShape")
def constant_of_shape(shape: Lengths, *, value: Array | None = None) -> Op:
    return ps.full(shape, np.float32(0) if value is None else value.reshape(()))


@onnx_op("Range")
def arange(start: Op, limit: Op, delta: Op, *, stash_type: int = 1) -> Op:
    working = start.dtype if widened(start.dtype) == start.dtype else dtype_of(stash_type)
    first, last, step = (ng.cast(x, working) for x in (start, limit, delta))
    return ng.cast(ps.arange(first, last, step, counted_in=FLOAT64), start.dtype)


@onnx_op("EyeLike")
def eye_like(x: Op, *, dtype: int = 0, k: int = 0) -> Op:
    ones = ng.equal(ps.positions_along(x, 0) + k, ps.positions_along(x, 1))
    return ng.broadcast(ng.cast(ones, _type_or_own(dtype, x)), x.axes)


def _type_or_own(dtype: int, x: Op) -> DType:
    return dtype_of(dtype) if dtype else x.dtype


@onnx_op("RandomUniformLike")
def uniform_like(
    x: Op, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Op:
    drawn = (
        ng.uniform(x, low, high)
        if seed is None
        else seeded.uniform(x, seed)[0] * (high - low) + low
    )
    return ng.cast(drawn, _type_or_own(dtype, x))


@onnx_op("RandomNormalLike")
def normal_like(
    x: Op, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Op:
    drawn = ng.normal(x, mean, scale) if seed is None else seeded.normal(x, seed) * scale + mean
    return ng.cast(drawn, _type_or_own(dtype, x))


@onnx_op("RandomUniform")
def uniform(
    *,
    shape: list[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Op:
    return uniform_like(ps.full(shape, 0, dtype_of(dtype)), low=low, high=high, seed=seed)


@onnx_op("RandomNormal")
def normal(
    *,
    shape: list[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Op:
    return normal_like(ps.full(shape, 0, dtype_of(dtype)), mean=mean, scale=scale, seed=seed)


@onnx_op("Multinomial")
def multinomial(logits: Op, *, dtype: int = 6, sample_size: int = 1) -> Op:
    repeated = ps.expand(ps.unsqueeze(logits, 1), [1, sample_size, 1])
    return ng.cast(ps.reduce(ng.categorical, repeated, -1), dtype_of(dtype))
