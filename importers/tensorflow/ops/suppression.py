"""Non-maximum suppression: by overlap, by decay of the scores, and over batches and classes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.computed import count_of, note_source
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.evaluation import known_or_none
from ngraph_ir.importers.known import OneLength
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import FLOAT32, INT32, INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length, coincide, greatest, least


def _require_ranks(boxes: Op, scores: Op, ranks: tuple[int, int] = (2, 1)) -> None:
    if (ps.rank(boxes), ps.rank(scores)) != ranks:
        raise ModelError(f"cannot take boxes of {ps.shape(boxes)} and scores of {ps.shape(scores)}")
    note_source(scores)


def _overlap_with(boxes: Op) -> Callable[[Op], Op]:
    """Gives, for the position of a box, each box's intersection over union with it."""
    a, b, c, d = ps.unstack(ps.reshape(ng.cast(boxes, FLOAT32), [ps.shape(boxes)[0], 4]), 1)
    sides = [ng.minimum(a, c), ng.minimum(b, d), ng.maximum(a, c), ng.maximum(b, d)]
    top, left, bottom, right = sides
    areas = (bottom - top) * (right - left)

    def overlap(chosen: Op) -> Op:
        *own, area = (ps.gather(each, chosen, 0) for each in (*sides, areas))
        height = ng.relu(ng.minimum(bottom, own[2]) - ng.maximum(top, own[0]))
        common = height * ng.relu(ng.minimum(right, own[3]) - ng.maximum(left, own[1]))
        return ng.where(common > 0, common / (areas + area - common), 0)

    return overlap


def _decaying(scores: Op, most: Length, floor: Op, factors: Callable[[Op], Op]) -> tuple[Op, Op]:
    """Each trip takes the best box, and scales the scores by `factors` of its position. A score
    that becomes NaN is out. Gives the positions that were taken, and their scores at that time."""
    scores = ng.stop_gradient(scores)
    (axis,) = scores.axes

    def best(current: Op) -> list[Op]:
        # TensorFlow scales a score only once it comes first, so a negative one does not move up.
        keys = ng.where(current < 0, scores, current)
        keys = ps.pad(ng.where(keys > floor, keys, -np.inf), [(0, 1)], value=-np.inf)
        return [ng.cast(ps.reduce(ng.argmax, keys, 0), INT64), ps.reduce(ng.max, keys, 0) > floor]

    def advance(state: list[Op]) -> list[Op]:
        trip, chosen, _, current, picks, finals = state
        scaled = current * ps.like(ng.cast(factors(chosen), scores.dtype), scores)
        following = ng.where(ng.equal(ng.arange(axis, INT64), chosen), np.nan, scaled)
        picks = ng.put(picks, axis, trip, ng.cast(chosen, INT32))
        finals = ng.put(finals, axis, trip, ng.take(current, axis, chosen))
        return [trip + 1, *best(following), following, picks, finals]

    blanks = ps.full_like(scores, 0, INT32), ps.full_like(scores, 0)
    count, *_, picks, finals = ng.while_loop(
        lambda state: state[2] & (state[0] < ps.length_op(most)),
        advance,
        [ps.constant(0, INT64), *best(scores), scores, *blanks],
    )
    length = count_of(count)
    return ps.stretch_of(picks, 0, 0, length), ps.stretch_of(finals, 0, 0, length)


def _padded(x: Op, length: Length) -> Op:
    return ps.concat([x, ps.full([length - ps.shape(x)[0]], 0, x.dtype)], 0)


@tf_op("NonMaxSuppression")
def suppress_by_attribute(
    boxes: Op, scores: Op, most: OneLength, *, iou_threshold: float = 0.5
) -> Op:
    return suppress(boxes, scores, most, ps.constant(iou_threshold, FLOAT32))


@tf_op("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(boxes: Op, scores: Op, most: OneLength, overlap: Op, floor: Op | None = None) -> Op:
    _require_ranks(boxes, scores)
    lowest = float(np.finfo(scores.dtype).min) if floor is None else floor
    kept, count = ps.suppressed(boxes, scores, overlap, ps.length_op(most), lowest)
    return ps.named(ps.stretch_of(kept, 0, 0, count_of(count)), [None])


@tf_op("NonMaxSuppressionV4", outputs=["selected_indices", "valid_outputs"])
def suppress_and_count(
    boxes: Op,
    scores: Op,
    most: OneLength,
    overlap: Op,
    floor: Op,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Op, Op]:
    kept = suppress(boxes, scores, most, overlap, floor)
    count = ps.length_op(ps.shape(kept)[0], INT32)
    return _padded(kept, most) if pad_to_max_output_size else kept, count


@tf_op("NonMaxSuppressionV5", outputs=["selected_indices", "selected_scores", "valid_outputs"])
def suppress_softly(
    boxes: Op,
    scores: Op,
    most: OneLength,
    overlap: Op,
    floor: Op,
    sigma: Op,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Op]:
    """With a `sigma` above 0, overlap lowers a box's score by a Gaussian, and does not end it."""
    if known_or_none(sigma) == 0:
        kept = suppress(boxes, scores, most, overlap, floor)
        finals = ng.stop_gradient(ps.gather(scores, kept, 0))
    else:
        _require_ranks(boxes, scores)
        (good,) = ps.nonzero(scores > floor)
        overlap_with = _overlap_with(ps.gather(boxes, good, 0))

        def factors(chosen: Op) -> Op:
            shares = overlap_with(chosen)
            decay = ng.exp(-0.5 / sigma * shares * shares)
            return ng.where(sigma > 0, decay, ng.where(shares > overlap, np.nan, 1.0))

        picks, finals = _decaying(ps.gather(scores, good, 0), most, floor, factors)
        kept = ng.cast(ps.gather(good, picks, 0), INT32)
    lists = [_padded(x, most) if pad_to_max_output_size else x for x in (kept, finals)]
    return [*lists, ps.length_op(ps.shape(kept)[0], INT32)]


@tf_op("NonMaxSuppressionWithOverlaps")
def suppress_by_table(overlaps: Op, scores: Op, most: OneLength, overlap: Op, floor: Op) -> Op:
    _require_ranks(overlaps, scores)

    def factors(chosen: Op) -> Op:
        return ng.where(ps.gather(overlaps, chosen, 1) > overlap, np.nan, 1.0)

    return ps.named(_decaying(scores, most, floor, factors)[0], [None])


@tf_op(
    "CombinedNonMaxSuppression",
    outputs=["nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"],
)
def suppress_classes(
    boxes: Op,
    scores: Op,
    most_per_class: OneLength,
    most: OneLength,
    overlap: Op,
    floor: Op,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Op]:
    """Suppresses within each class, and lists each sample's best over all classes, then zeros."""
    _require_ranks(boxes, scores, (4, 3))
    batch, count, classes = ps.shape(scores)
    boxes, scores = (ng.stop_gradient(ps.move(x, 2, 1)) for x in (boxes, scores))
    is_shared = coincide(ps.shape(boxes)[1], 1)
    boxes = (
        ps.reshape(boxes, [batch, 1, count, 4])
        if is_shared
        else ps.stretched(boxes, [classes, None, None])
    )
    kept, counts = ps.suppressed(boxes, scores, overlap, ps.length_op(most_per_class), floor)
    each = least(ps.shape(kept)[2], most_per_class)
    total = least(most, most_per_class * classes) if pad_per_class else most
    is_kept = ps.elementwise(ng.less, ps.iota(each), ps.unsqueeze(counts, 2))
    # An empty place refers to one more box, which has the lowest score.
    places = ps.select(is_kept, ps.stretch_of(kept, 2, 0, each), ps.length_op(count, INT32))
    keys = ps.take_along(ps.pad(scores, [(0, 0), (0, 0), (0, 1)], value=-np.inf), places, 2)

    def in_rows(x: Op, fill: float) -> Op:
        return ps.pad(ps.reshape(x, [batch, classes * each]), [(0, 0), (0, total)], value=fill)

    best, order = ps.top_k(in_rows(keys, -np.inf), total, 1)
    is_valid = best > -np.inf
    labels = ng.where(is_valid, order // ps.length_op(greatest(each, 1), INT32), 0)
    chosen = ng.cast(ps.take_along(in_rows(places, 0), order, 1), INT64)
    if not is_shared:
        chosen = chosen + ng.cast(labels, INT64) * ps.length_op(count)
    lines = ps.reshape(boxes, [batch, ps.shape(boxes)[1] * count, 4])
    # The last line is the zeros of an empty place.
    lines = ps.pad(lines, [(0, 0), (0, 1), (0, 0)])
    found = ps.gather(lines, ps.select(is_valid, chosen, -1), 1, batch_dims=1)
    return [
        ng.clip(found, 0, 1) if clip_boxes else found,
        ng.where(is_valid, best, 0),
        ng.cast(labels, FLOAT32),
        ng.cast(ps.reduce(ng.sum, is_valid, 1), INT32),
    ]
