"""Losses on integer labels."""

from __future__ import annotations

from typing import Literal, Unpack

from ngraph_ir import language as ng
from ngraph_ir.nn.axes import own_axis
from ngraph_ir.nn.precision import widened
from ngraph_ir.op_graph.axes import AxisPick
from ngraph_ir.op_graph.constructor import Tags, constructor


@constructor
def cross_entropy(
    logits: ng.Op,
    labels: ng.Op,
    axis: AxisPick | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: Literal["none", "mean", "sum"] = "none",
    **_: Unpack[Tags],
) -> ng.Op:
    """`-log(softmax(logits))` at each label, with the axes of `labels`.

    `axis` holds the classes; by default it is the one that `labels` lacks. A label that equals
    `ignore_index` costs 0, and any other outside the axis is an error when it is computed.
    A `reduction` takes the sum over the labels, or the mean over those that are not ignored.
    With `axis`, the logits may have further axes, such as an ensemble's, and the result keeps them.
    """
    if reduction not in ("none", "mean", "sum"):
        raise ng.GraphError.at_source(f"reduction is 'none', 'mean' or 'sum', not {reduction!r}")
    lacking = logits.axes - labels.axes
    classes = lacking if axis is None else ng.make_axes(own_axis(logits, axis, "cross_entropy"))
    if len(classes) != 1 or classes - lacking or labels.axes - logits.axes:
        raise ng.UnmatchedAxesError.at_source(
            "the logits must have the axes of the labels, and one more for the classes",
            [logits, labels],
            "labels are class numbers; ng.cross_entropy_multi takes one-hot targets. "
            "If the logits have further axes, name the classes with axis=",
        )
    is_by_position = any(each.name.startswith("POS_") for each in labels.axes)
    if axis is None and (classes[0].is_batch or (is_by_position and classes[0]._is_made_up)):
        raise ng.UnmatchedAxesError.at_source(
            f"the labels lack only {classes[0].name!r}, which may not hold the classes",
            [logits, labels],
            "give the labels the names that those axes have in the logits, or pass axis=",
        )
    if not 0 <= label_smoothing <= 1:
        raise ng.GraphError.at_source(f"label_smoothing is from 0 to 1, not {label_smoothing}")
    surprise = -ng.log_softmax(widened(logits), classes)
    ignored = None if ignore_index is None else ng.equal(ng.cast(labels, "int64"), ignore_index)
    counted = labels if ignored is None else ng.where(ignored, 0, labels)
    loss = ng.take(surprise, classes[0], counted, wraps=False)
    if label_smoothing:
        loss = (1 - label_smoothing) * loss + label_smoothing * ng.mean(surprise, classes)
    loss = loss if ignored is None else ng.where(ignored, 0, loss)
    if reduction == "none":
        return ng.axes_with_order(loss, labels.axes + (lacking - classes))
    total = ng.sum(loss, labels.axes)
    if reduction == "sum":
        return total
    kept = ng.tensor_size(labels, labels.axes)
    if ignored is not None:
        kept = kept - ng.sum(ng.cast(ignored, "int64"), labels.axes)
    return total / ng.cast(kept, total.dtype)
