"""Cross entropy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Unpack

from ngraph_ir.op_graph.axes import AxesPick
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import as_float, promote, widened
from ngraph_ir.op_graph.errors import UnmatchedAxesError
from ngraph_ir.op_graph.matching import joint_axes
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops import reductions
from ngraph_ir.op_graph.ops.operands import common_dtype, converted, operand_as, valued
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


def _multi_terms(y: Op, t: Op) -> Op:
    return t * safelog(y)


def _binary_terms(y: Op, t: Op) -> Op:
    return t * safelog(y) + (1 - t) * SAFELOG_COMPLEMENT(y, LOG_FLOOR)


def _loss(
    terms: Callable[[Op, Op], Op],
    y: Op,
    t: Operand,
    finish: Callable[[Op], Op] = lambda terms: terms,
) -> Op:
    """The target is widened, so 16-bit terms are weighted and summed in float32."""
    y = valued(y)
    _require_nested(y, valued(t))
    dtype = promote(as_float(y.dtype), common_dtype([y, t]))
    return converted(-finish(terms(y, operand_as(t, widened(dtype)))), dtype)


def _summed(usebits: bool, out_axes: AxesPick | None) -> Callable[[Op], Op]:
    def finish(terms: Op) -> Op:
        # Without features, each sample's one term is its loss.
        over = terms.axes.feature_axes() if out_axes is None else None
        nats = reductions.sum(terms, over, out_axes)
        return nats / math.log(2) if usebits else nats

    return finish


@constructor
def cross_entropy_multi(
    y: Op, t: Operand, usebits: bool = False, out_axes: AxesPick | None = None, **_: Unpack[Tags]
) -> Op:
    """`-sum(t * safelog(y))`, by default over the features; from the logits if `y` is a softmax."""
    return _loss(_multi_terms, y, t, _summed(usebits, out_axes))


@constructor
def cross_entropy_binary_inner(y: Op, t: Operand, **_: Unpack[Tags]) -> Op:
    """`-(t * safelog(y) + (1 - t) * safelog(1 - y))`; from the logits if `y` is a sigmoid."""
    return _loss(_binary_terms, y, t)


@constructor
def cross_entropy_binary(
    y: Op, t: Operand, usebits: bool = False, out_axes: AxesPick | None = None, **_: Unpack[Tags]
) -> Op:
    """The sum of `cross_entropy_binary_inner`, by default over the features."""
    return _loss(_binary_terms, y, t, _summed(usebits, out_axes))
