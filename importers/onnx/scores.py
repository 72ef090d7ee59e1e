"""What the models of `ai.onnx.ml` share: rows of features, and scores along `POS_score`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.registry import Function, choose
from ngraph_ir.importers.stand_ins import Labels
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted

ROW, FEATURE, SCORE = "POS_row", "POS_feature", "POS_score"


def ml_op(op_type: str, since: int = 0) -> Callable[[Function], Function]:
    return onnx_op(f"ai.onnx.ml.{op_type}", since=since)


def table(values: ArrayLike, dtype: DTypeLike, *labels: str) -> Op:
    return ps.labelled(ps.constant(values, dtype), labels)


def as_matrix(x: Op) -> Op:
    """A vector is one row."""
    if ps.rank(x) not in (1, 2):
        raise ModelError(f"expected rows of features, not the shape {ps.shape(x)}")
    return ps.unsqueeze(x, 0) if ps.rank(x) == 1 else x


def rows_of(x: Op) -> Op:
    """In float32, unless they are in float64."""
    dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    return ps.labelled(converted(as_matrix(x), dtype), [ROW, FEATURE])


def _softmax_of_nonzero(scores: Op) -> Op:
    """A score of about 0 takes no share, and stays about 0."""
    peak, counts = ng.max(scores, SCORE), abs(scores) > 1e-7
    shares = ng.where(counts, ng.exp(scores - peak), 0)
    return ng.where(counts, shares / ng.sum(shares, SCORE), 0)


def _probit(p: Op) -> Op:
    """By Winitzki's approximation, which both the standard's reference and ONNX Runtime use."""
    a, x = 0.147, 2 * p - 1
    log = ng.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * a) + log / 2
    return ng.sign(x) * ng.sqrt(2 * (ng.sqrt(middle * middle - log / a) - middle))


POST_TRANSFORMS: dict[str, Callable[[Op], Op]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: ng.softmax(scores, SCORE),
    "LOGISTIC": ng.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def require_transform(post_transform: str, allowed: Sequence[str], what: str) -> None:
    if post_transform not in allowed:
        raise UnsupportedError(
            f"post_transform={post_transform!r} of {what} is ambiguous: ONNX Runtime does not do "
            "what the standard says\n  hint: export raw scores, and transform them with other ops"
        )


def finished(scores: Op, post_transform: str, x: Op, dtype: DTypeLike = FLOAT32) -> Op:
    """The scores of the rows `x`, as an output."""
    if scores.axes[SCORE]._length == 1:
        require_transform(post_transform, ["NONE", "PROBIT"], "a single score")
    scores = choose("post_transform", post_transform, POST_TRANSFORMS)(scores)
    scores = ng.axes_with_order(ng.cast(scores, dtype), [ROW, SCORE])
    return ps.named(scores, [ps.names(as_matrix(x))[0], None])


def for_both_classes(score: Op, post_transform: str, is_probability: bool) -> Op:
    """Two scores, from one that speaks for the second of two classes."""
    require_transform(post_transform, ["NONE", "LOGISTIC"], "one score for two classes")
    first = 1 - score if is_probability and post_transform == "NONE" else -score
    return ng.concat_along_axis([first, score], SCORE)


def class_labels(ints: Sequence[int] | None, strings: Sequence[str] | None) -> Sequence[int | str]:
    if bool(ints) == bool(strings):
        raise ModelError("it must list its classes either as integers or as strings")
    return ints or strings or []


def best_label(scores: Op, labels: Sequence[int | str], x: Op) -> Op | Labels:
    """For each of the rows `x`, the first class with the highest score."""
    if scores.axes[SCORE]._length != len(labels):
        raise ModelError(f"it has {scores.axes[SCORE]._length} scores for {len(labels)} classes")
    best = ps.named(ng.cast(ng.argmax(scores, SCORE), INT64), ps.names(as_matrix(x))[:1])
    if isinstance(labels[0], str):
        return Labels(best, np.array(labels))
    return ps.gather(ps.constant(labels, INT64), best, 0)
