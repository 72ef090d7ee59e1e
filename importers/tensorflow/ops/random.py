"""Random tensors. They have TensorFlow's distributions, and are drawn by the transformer's seed."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.known import Lengths, OneLength
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import FLOAT64, INT64, DType
from ngraph_ir.op_graph.op import Op

# All of this many draws fall beyond two deviations less than once in a hundred million times.
_ATTEMPTS = 6


@tf_op("RandomUniform")
def uniform(lengths: Lengths, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Op:
    return ng.uniform(ps.full(lengths, 0, dtype), dtype=dtype)


@tf_op("RandomUniformInt")
def uniform_int(lengths: Lengths, low: Op, high: Op, *, seed: int = 0, seed2: int = 0) -> Op:
    drawn = uniform(lengths, dtype=FLOAT64) * ng.cast(high - low, FLOAT64)
    return low + ng.cast(drawn, low.dtype)


@tf_op("RandomStandardNormal")
def normal(lengths: Lengths, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Op:
    return ng.normal(ps.full(lengths, 0, dtype), dtype=dtype)


@tf_op("TruncatedNormal")
def truncated_normal(lengths: Lengths, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Op:
    result = ps.full(lengths, 0, dtype)
    for _ in range(_ATTEMPTS):
        drawn = ng.normal(result.axes, dtype=dtype)
        result = ng.where(abs(drawn) <= 2, drawn, result)
    return result


@tf_op("RandomShuffle")
def shuffle(x: Op, *, seed: int = 0, seed2: int = 0) -> Op:
    return ng.take(x, x.axes[0], ng.permutation(x.axes[0])) if x.axes else x


@tf_op("Multinomial")
def multinomial(
    logits: Op, count: OneLength, *, output_dtype: DType = INT64, seed: int = 0, seed2: int = 0
) -> Op:
    repeated = ps.expand(ps.unsqueeze(logits, 1), [1, count, 1])
    return ng.cast(ps.named(ng.categorical(repeated, repeated.axes[2])), output_dtype)
