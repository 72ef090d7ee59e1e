"""Cross entropy."""

from __future__ import annotations

import math
from typing import Unpack

from ngraph_ir.op_graph.axes import AxesPick
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.errors import UnmatchedAxesError
from ngraph_ir.op_graph.matching import joint_axes
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops import reductions
from ngraph_ir.op_graph.ops.operands import valued
from ngraph_ir.op_graph.ops.transcendental import LOG_FLOOR, SAFELOG_COMPLEMENT, safelog


def _require_nested(y: Op, t: Op) -> None:
    if not (y.axes.is_sub_set(t.axes) or t.axes.is_sub_set(y.axes)):
        raise UnmatchedAxesError.at_source(
            f"cannot take the cross entropy: only the prediction has {y.axes - t.axes}, "
            f"and only the target has {t.axes - y.axes}",
            [y, t],
            "give them the same axes with ng.rename or ng.cast_axes",
        )
    joint_axes("take the cross entropy", [y, t])


def _summed(terms: Op, usebits: bool, out_axes: AxesPick | None) -> Op:
    nats = reductions.sum(terms, out_axes=out_axes)
    return nats / math.log(2) if usebits else nats


@constructor
def cross_entropy_multi(
    y: Op, t: Operand, usebits: bool = False, out_axes: AxesPick | None = None, **_: Unpack[Tags]
) -> Op:
    """`-sum(t * safelog(y))`, by default over the features; from the logits if `y` is a softmax."""
    _require_nested(valued(y), valued(t))
    return -_summed(t * safelog(y), usebits, out_axes)


@constructor
def cross_entropy_binary_inner(y: Op, t: Operand, **_: Unpack[Tags]) -> Op:
    """`-(t * safelog(y) + (1 - t) * safelog(1 - y))`; from the logits if `y` is a sigmoid."""
    _require_nested(valued(y), valued(t))
    return -(t * safelog(y) + (1 - t) * SAFELOG_COMPLEMENT(y, LOG_FLOOR))


@constructor
def cross_entropy_binary(
    y: Op, t: Operand, usebits: bool = False, out_axes: AxesPick | None = None, **_: Unpack[Tags]
) -> Op:
    """The sum of `cross_entropy_binary_inner`, by default over the features."""
    return _summed(cross_entropy_binary_inner(y, t), usebits, out_axes)
