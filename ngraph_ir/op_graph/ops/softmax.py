"""Softmax and its logarithms, stable for large inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph.axes import Axes, AxesPick
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import FLOAT64, Array, as_float, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import as_seen_by
from ngraph_ir.op_graph.ops.logic import EQUAL, ISFINITE, select
from ngraph_ir.op_graph.ops.operands import converted, in_float32_at_least, valued
from ngraph_ir.op_graph.ops.reductions import Reducer, peak, positions, reduced_axes, total
from ngraph_ir.op_graph.ops.transcendental import EXP, LOG
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class _Normalisation(Primitive):
    over: Axes

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(axes=self.over)]

    def acts_along(self, op: Op) -> Axes:
        return self.over

    def _shifted(self, x: Op) -> Op:
        return x - peak(x, self.over)

    def _shifted_values(self, op: Op, values: Array) -> tuple[Array, Array]:
        """x - max(x), and the sum of its exponentials."""
        over, wide = positions(op.args[0], self.over), values.astype(FLOAT64)
        shifted = wide - wide.max(over, keepdims=True, initial=-np.inf)
        return shifted, np.exp(shifted).sum(over, keepdims=True)


class Softmax(_Normalisation):
    saved_as = SavedForm("softmax", over=Axes)

    def reference(self, op: Op, *values: Array) -> Array:
        shifted, scale = self._shifted_values(op, values[0])
        return np.asarray(np.exp(shifted) / scale).astype(op.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        y, dy = (converted(x, widened(x.dtype)) for x in (op, dy))
        return y * (dy - total(dy * y, self.over))

    def stable_log(self, op: Op, of_complement: bool = False) -> Op | None:
        return None if of_complement else Op(LogSoftmax(self.over), as_seen_by(op, op.args[0]))

    def expand(self, *args: Op) -> Op | None:
        def compute(x: Op) -> Op:
            weights = EXP(self._shifted(x))
            return weights * (1 / total(weights, self.over))

        return in_float32_at_least(args[0], compute)


class LogSoftmax(_Normalisation):
    saved_as = SavedForm("log_softmax", over=Axes)

    def reference(self, op: Op, *values: Array) -> Array:
        shifted, scale = self._shifted_values(op, values[0])
        return np.asarray(shifted - np.log(scale)).astype(op.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        x, dy = (converted(x, widened(x.dtype)) for x in (args[0], dy))
        return dy - Op(Softmax(self.over), x) * total(dy, self.over)

    def expand(self, *args: Op) -> Op | None:
        def compute(x: Op) -> Op:
            shifted = self._shifted(x)
            return shifted - LOG(total(EXP(shifted), self.over))

        return in_float32_at_least(args[0], compute)


class LogSumExp(_Normalisation):
    """Of a 32- or 64-bit float. It is -inf over an empty axis, or if every element is."""

    saved_as = SavedForm("logsumexp", over=Axes)

    def result_type(self, *args: Op) -> TensorType:
        return args[0].axes - self.over, args[0].dtype

    def reference(self, op: Op, *values: Array) -> Array:
        result = values[0].astype(FLOAT64)
        for position in sorted(positions(op.args[0], self.over), reverse=True):
            result = np.logaddexp.reduce(result, position)
        return np.asarray(result, op.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        # Where every element is -inf, none has a share, and their softmax would be NaN.
        is_empty = EQUAL(op, -np.inf)
        return select(is_empty, 0, dy * Op(Softmax(self.over), select(is_empty, 0, args[0])))

    def expand(self, *args: Op) -> Op | None:
        (x,) = args
        largest = peak(x, self.over)
        shift = select(ISFINITE(largest), largest, 0)
        return LOG(total(EXP(x - shift), self.over)) + shift


def _normalised(kind: type[_Normalisation], x: Op, axes: AxesPick | None) -> Op:
    x = valued(x)
    over, _kept = reduced_axes(x, axes, None, "normalise")
    return Op(kind(over), converted(x, as_float(x.dtype)))


@constructor
def softmax(x: Op, normalization_axes: AxesPick | None = None, **_: Unpack[Tags]) -> Op:
    """`exp(x)`, scaled to sum to 1 over `normalization_axes`; by default over the features."""
    return _normalised(Softmax, x, normalization_axes)


@constructor
def log_softmax(x: Op, normalization_axes: AxesPick | None = None, **_: Unpack[Tags]) -> Op:
    """`log(softmax(x))`, accurate where the softmax is tiny."""
    return _normalised(LogSoftmax, x, normalization_axes)


_LOGSUMEXP = Reducer("sum", lambda x, over: Op(LogSumExp(over), x), as_float)


@constructor
def logsumexp(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """`log(sum(exp(x)))` without overflow; the axes are chosen as for `sum`."""
    return _LOGSUMEXP(x, reduction_axes, out_axes, dtype)
