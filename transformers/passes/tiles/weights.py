"""What happens to a group's results where a softmax's weight is zero."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Iterable

import numpy as np

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.leaves import scalar_value
from ngraph_ir.op_graph.ops.logic import SELECT
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reductions import Reduce
from ngraph_ir.op_graph.ops.transcendental import TANH
from ngraph_ir.op_graph.ops.views import Broadcast
from ngraph_ir.op_graph.walk import post_order


class ZeroWeights:
    """Follows the zeros of `weights`, the exponentials of a softmax, through a group's ops.

    They only stay zeros in products with finite numbers, so it notes the `finite` leaves that it
    relies on.
    """

    def __init__(self, weights: Op, peak: Op, keys: Axis, leaves: Container[Op]) -> None:
        self._weights, self._peak, self._keys, self._leaves = weights, peak, keys, leaves
        self._zeros, self._finite = {weights: True}, {weights: True}
        self.finite: dict[Op, None] = {}

    def add_nothing(self, results: Collection[Op]) -> bool:
        """Whether the results are the same without the keys whose weights are zero."""
        ops = post_order(results, lambda op: () if op in self._leaves else op.args)
        sums = [
            op
            for op in ops
            if isinstance(op._primitive, Reduce | Dot) and op not in self._leaves
            if self._keys in op.args[0].axes and (self._keys not in op.axes or op in results)
        ]
        if any(self._keys in op.axes and op not in sums and not _is_product(op) for op in results):
            return False
        sums += [op for op in results if _is_product(op) and op not in sums]
        return all(op is self._peak or self._sums_zeros(op) for op in sums)

    def _sums_zeros(self, op: Op) -> bool:
        if isinstance(op._primitive, Reduce):
            return op._primitive.kind == "sum" and self._is_zero(op.args[0])
        return self._is_zero_product(*op.args)

    def _is_zero_product(self, x: Op, y: Op) -> bool:
        return any(self._is_zero(a) and self._is_finite(b) for a, b in ((x, y), (y, x)))

    def _is_zero(self, op: Op) -> bool:
        if op not in self._zeros:
            self._zeros[op] = op not in self._leaves and self._keeps_zero(op)
        return self._zeros[op]

    def _keeps_zero(self, op: Op) -> bool:
        primitive = op._primitive
        if primitive is MULTIPLY:
            return self._is_zero_product(*op.args)
        if primitive is DIVIDE:
            return self._is_divisor(op.args[1]) and self._is_zero(op.args[0])
        if not op.args:
            return scalar_value(op) == 0
        return _only_moves(op) and all(map(self._is_zero, _values(op)))

    def _is_divisor(self, op: Op) -> bool:
        """The weights' own sum is at least 1."""
        if isinstance(op._primitive, Reduce) and op not in self._leaves:
            return op._primitive.kind == "sum" and op.args[0] is self._weights
        return (value := scalar_value(op)) is not None and abs(value) > 0

    def _is_finite(self, op: Op) -> bool:
        if op not in self._finite:
            self._finite[op] = self._keeps_finite(op)
        return self._finite[op]

    def _keeps_finite(self, op: Op) -> bool:
        primitive = op._primitive
        if not dtypes.is_float(op.dtype):
            return True
        if op in self._leaves:
            self.finite[op] = None
            return True
        if not op.args:
            return math.isfinite(scalar_value(op))
        if isinstance(primitive, Reduce):
            return self._sums_zeros(op)
        if primitive is DIVIDE:
            return self._is_divisor(op.args[1]) and self._is_finite(op.args[0])
        is_tame = primitive in (MULTIPLY, TANH) or _is_product(op) or _only_moves(op)
        return is_tame and all(map(self._is_finite, _values(op)))


def _is_product(op: Op) -> bool:
    return isinstance(op._primitive, Dot)


def _only_moves(op: Op) -> bool:
    primitive = op._primitive
    return primitive in (ADD, SUBTRACT, NEGATIVE, SELECT) or isinstance(primitive, Cast | Broadcast)


def _values(op: Op) -> Iterable[Op]:
    return op.args[1:] if op._primitive is SELECT else op.args


def _normal_exp(x: Array) -> Array:
    return np.where(x < math.ceil(math.log(np.finfo(x.dtype).tiny)), 0, np.exp(x))


# Of numbers up to 0. It is 0 where `exp` would be denormal, which slows some processors down.
NORMAL_EXP = Elementwise("normal_exp", _normal_exp, is_saved=False)
