"""The linear models and support vector machines of `ai.onnx.ml`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.onnx import scores
from ngraph_ir.importers.onnx.scores import FEATURE, ROW, SCORE, ml_op, table
from ngraph_ir.importers.registry import choose
from ngraph_ir.importers.stand_ins import Labels
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import differ

_VECTOR, _PAIR, _OTHER = "POS_vector", "POS_pair", "POS_other"
# LIBSVM's bounds on its search for probabilities. They decide the third digit of the result.
_MAX_SWEEPS, _TOLERANCE, _LEAST_CHANCE = 100, 0.005, 1e-7


def _vectors(flat: ArrayLike, count: int, rows: Op, label: str) -> Op:
    """`count` vectors with a value for each feature."""
    values = np.asarray(flat)
    if count < 1 or differ(count * ps.shape(rows)[1], values.size):
        raise ModelError(
            f"{values.size} values are not {count} for each feature of {ps.shape(rows)}"
        )
    return table(values.reshape(count, -1), rows.dtype, label, FEATURE)


def _affine(x: Op, coefficients: ArrayLike, intercepts: Sequence[float]) -> Op:
    rows = scores.rows_of(x)
    weights = _vectors(coefficients, len(intercepts), rows, SCORE)
    return ng.dot(rows, weights, FEATURE) + table(intercepts, rows.dtype, SCORE)


@ml_op("LinearRegressor")
def linear_regressor(
    x: Op,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Op:
    if not 0 < targets <= len(coefficients) or len(intercepts) not in (0, targets):
        raise ModelError(f"its coefficients and intercepts do not fit {targets} targets")
    values = _affine(x, coefficients, intercepts or [0] * targets)
    return scores.finished(values, post_transform, x)


@ml_op("LinearClassifier")
def linear_classifier(
    x: Op,
    *,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Op | Labels, Op]:
    """`multi_class` only tells how the model was fitted."""
    labels = scores.class_labels(classlabels_ints, classlabels_strings)
    ranks = values = _affine(x, coefficients, intercepts or [0] * len(labels))
    if len(intercepts) == 1:
        ranks = scores.for_both_classes(values, "NONE", is_probability=False)
        values = scores.for_both_classes(values, post_transform, is_probability=True)
    return scores.best_label(ranks, labels, x), scores.finished(values, post_transform, x)


def _kernel(x: Op, flat: Sequence[float], count: int, kind: str, settings: Sequence[float]) -> Op:
    """Of each row with each support vector."""
    rows, (gamma, offset, degree) = scores.rows_of(x), settings or (0, 0, 0)
    vectors = _vectors(flat, count, rows, _VECTOR)
    if kind == "RBF":
        # The differences themselves, since a product would lose the digits of near points.
        return ng.exp(-gamma * ng.sum(ng.square(rows - vectors), FEATURE))
    product = ng.dot(rows, vectors, FEATURE)
    line = gamma * product + offset
    return choose(
        "kernel_type", kind, {"LINEAR": product, "POLY": line**degree, "SIGMOID": ng.tanh(line)}
    )


@ml_op("SVMRegressor")
def svm_regressor(
    x: Op,
    *,
    coefficients: Sequence[float],
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
) -> Op:
    scores.require_transform(post_transform, ["NONE"], "a regression")
    if n_supports:
        similar = _kernel(x, support_vectors, n_supports, kernel_type, kernel_params)
        values = _affine(ng.axes_with_order(similar, [ROW, _VECTOR]), coefficients, rho[:1])
    else:
        values = _affine(x, coefficients, rho[:1])
    return scores.finished(ng.where(values > 0, 1, -1) if one_class else values, "NONE", x)


@ml_op("SVMClassifier")
def svm_classifier(
    x: Op,
    *,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Sequence[float],
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Op | Labels, Op]:
    """Each pair of classes has a score and a vote. With `prob_a`, each class gets a probability."""
    labels = scores.class_labels(classlabels_ints, classlabels_strings)
    if not vectors_per_class:
        raise UnsupportedError("it has no support vectors\n  hint: export a LinearClassifier")
    count = len(labels)
    if len(vectors_per_class) != count or len(rho) != count * (count - 1) // 2:
        raise ModelError(f"vectors_per_class and rho do not fit {count} classes")
    similar = _kernel(x, support_vectors, sum(vectors_per_class), kernel_type, kernel_params)
    weights = _pair_weights(np.reshape(coefficients, (count - 1, -1)), vectors_per_class)
    values = _affine(ng.axes_with_order(similar, [ROW, _VECTOR]), weights, rho)
    by_pair = ng.rename(values, {SCORE: _PAIR})
    first, second = (table(each, INT64, _PAIR) for each in np.triu_indices(count, 1))
    winners = ng.where(by_pair > 0, first, second)
    votes = ng.sum(ng.cast(ng.equal(winners, table(range(count), INT64, SCORE)), INT32), _PAIR)
    if prob_a:
        slope, offset = (table(each, values.dtype, _PAIR) for each in (prob_a, prob_b))
        chances = ng.sigmoid(-(by_pair * slope + offset))
        values = _coupled(ng.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE), count)
    elif count == 2:
        values = scores.for_both_classes(values, post_transform, is_probability=False)
    return scores.best_label(votes, labels, x), scores.finished(values, post_transform, x)


def _pair_weights(coefficients: Array, counts: Sequence[int]) -> Array:
    """For each pair of classes, each vector's weight. A vector has one for each other class."""
    pairs = list(itertools.combinations(range(len(counts)), 2))
    limits.require_size([len(pairs), coefficients.shape[1]], FLOAT32, "its table of weights")
    own = [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(counts, initial=0))]
    weights = np.zeros((len(pairs), coefficients.shape[1]), FLOAT32)
    for row, (i, j) in zip(weights, pairs, strict=True):
        row[own[i]], row[own[j]] = coefficients[j - 1, own[i]], coefficients[i, own[j]]
    return weights


def _coupled(chances: Op, count: int) -> Op:
    """The probability of each class, from the chance that the first of each pair wins.

    It is the second method of Wu, Lin and Weng (2004): `p` minimises `p Q p`, one class at a time.
    """
    places = np.zeros((count, count), INT64)
    places[np.triu_indices(count, 1)] = np.arange(count * (count - 1) // 2)
    own, other = (table(range(count), INT64, label) for label in (SCORE, _OTHER))
    of_pair = ng.take(
        ng.cast(chances, FLOAT64), _PAIR, table(places + places.T, INT64, SCORE, _OTHER)
    )
    wins = ng.where(own < other, of_pair, 1 - of_pair)
    is_own = ng.equal(own, other)
    diagonal = ng.sum(ng.where(is_own, 0, ng.square(1 - wins)), _OTHER)
    q = ng.where(is_own, diagonal, -wins * (1 - wins))

    def errors(p: Op) -> Op:
        slopes = ng.sum(q * ng.rename(p, {SCORE: _OTHER}), _OTHER)
        return ng.sum(p * slopes, SCORE) - slopes

    def is_far(p: Op) -> Op:
        return ng.max(abs(errors(p)), SCORE) >= _TOLERANCE / count

    def improve(p: Op, chosen: Op) -> tuple[Op, None]:
        p = p + ng.where(ng.equal(own, chosen), errors(p) / diagonal, 0)
        return p / ng.sum(p, SCORE), None

    def sweep(carry: tuple[Op, Op]) -> tuple[Op, Op]:
        done, p = carry
        better = ng.scan(improve, p, table(range(count), INT64, "POS_step"), "POS_step")[0]
        return done + 1, ng.where(is_far(p), better, p)

    def goes_on(carry: tuple[Op, Op]) -> Op:
        return (carry[0] < _MAX_SWEEPS) & (ng.sum(is_far(carry[1]), out_axes=()) > 0)

    start = ps.constant(0, INT32), ps.full_like(diagonal, 1 / count)
    return ng.while_loop(goes_on, sweep, start, _MAX_SWEEPS)[1]
