"""The non-maximum suppression that ends Detectron's models."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.registry import c2_op
from ngraph_ir.importers.caffe2.ops.selecting import packed
from ngraph_ir.importers.registry import choose
from ngraph_ir.op_graph.dtypes import FLOAT32, INT32, INT64
from ngraph_ir.op_graph.op import Op

# In Caffe2, boxes without area suppress each other and no others. So do copies of this one.
_FAR_AWAY = np.array([-2e9, -2e9, -1e9, -1e9], np.float32)


def _corners(boxes: Op, extra: int) -> Op:
    """A box that is inside out overlaps nothing."""
    low, high = ps.split(boxes, -1, [2, 2])
    sides = high + extra - low
    has_no_area = ng.equal(ps.reduce(ng.prod, sides, -1, keep_dims=True), 0)
    corners = ps.concat([low, ng.maximum(high + extra, low)], -1)
    return ps.select(has_no_area, ps.constant(_FAR_AWAY), corners)


@c2_op("BoxWithNMSLimit")
def suppress(
    scores: Op,
    boxes: Op,
    splits: Op | None = None,
    *,
    score_thresh: float = 0.05,
    nms: float = 0.3,
    detections_per_im: int = 100,
    soft_nms_enabled: int = 0,
    soft_nms_method: str = "linear",
    soft_nms_sigma: float = 0.5,
    soft_nms_min_score_thres: float = 0.001,
    rotated: int = 0,
    cls_agnostic_bbox_reg: int = 0,
    input_boxes_include_bg_cls: int = 1,
    output_classes_include_bg_cls: int = 1,
    legacy_plus_one: int = 1,
) -> list[Op]:
    """Scores, boxes and classes, by image, class and score. Then the count of each image, the
    positions within the images, and the count of each image and class."""
    choose("soft_nms_enabled", soft_nms_enabled, {0: None})
    choose("rotated", rotated, {0: None})
    count, classes = ps.shape(scores)[0], ps.shape(scores)[1] - 1
    # The background's score comes first if it has boxes, and otherwise last.
    first = int(bool(input_boxes_include_bg_cls))
    scores = ps.stretch_of(ps.reshape(scores, [count, classes + 1]), 1, first, classes)
    if cls_agnostic_bbox_reg:
        boxes = ps.reshape(boxes, [count, 1, 4])
    else:
        boxes = ps.stretch_of(ps.reshape(boxes, [count, classes + first, 4]), 1, first, classes)
    scores, boxes = ng.stop_gradient(scores), ng.stop_gradient(boxes)
    if splits is None:
        scores, boxes = ps.unsqueeze(scores, 0), ps.unsqueeze(boxes, 0)
    else:
        scores, boxes = packed(splits, scores, pad_minf=1)[0], packed(splits, boxes)[0]
    scores, boxes = ps.move(scores, 2, 1), ps.move(boxes, 2, 1)
    most = detections_per_im if detections_per_im > 0 else 2**31
    corners = _corners(boxes, int(bool(legacy_plus_one)))
    kept, counts = ps.suppressed(corners, scores, nms, most, score_thresh)

    images, _, room = ps.shape(kept)
    is_kept = ps.elementwise(ng.less, ps.iota(room), ps.unsqueeze(counts, 2))
    padded = ps.pad(scores, [(0, 0), (0, 0), (0, 1)], value=-np.inf)
    keys = ps.take_along(padded, ps.select(is_kept, kept, -1), 2)
    flat = ps.reshape(keys, [images, classes * room])
    ranks = ng.argsort(ng.argsort(flat, flat.axes[1], descending=True), flat.axes[1])
    is_best = ps.reshape(ng.cast(ranks, INT64) < most, ps.shape(kept))
    stays = ps.elementwise(ng.logical_and, is_kept, is_best)

    image, label, _ = places = ps.nonzero(stays)
    at = ps.stack(places, 1)
    chosen = ps.gather_nd(kept, at)
    source = [image, label * int(not cls_agnostic_bbox_reg), ng.cast(chosen, INT64)]
    sizes = ng.cast(ps.reduce(ng.sum, stays, 2), INT32)
    return [
        ps.gather_nd(keys, at),
        ps.gather_nd(boxes, ps.stack(source, 1)),
        ng.cast(label + int(bool(output_classes_include_bg_cls)), FLOAT32),
        ng.cast(ps.reduce(ng.sum, sizes, 1), FLOAT32),
        chosen,
        ps.pad(sizes, [(0, 0), (1, 0)]),
    ]
