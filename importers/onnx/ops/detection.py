"""The ops with which detectors read feature maps at computed positions."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.onnx import regions
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.registry import choose
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.counts import MAX_COUNT
from ngraph_ir.op_graph.dtypes import FLOAT64, INT64, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.symbolic import differ

_BOX, _SAMPLE = "POS_box", "POS_sample"
# So many samples are added up in registers, before their sum joins its box's.
_RUN = 4


class _Bins(NamedTuple):
    """Along one axis of the image: each box's start, and the size and samples of its bins."""

    axis: Axis
    bins: Axis
    start: Op
    size: Op
    samples: Op

    def taps(self, sample: Op) -> regions.Taps:
        """A sample up to one pixel outside the image reads its edge."""
        dtype = self.start.dtype
        within = (converted(sample, dtype) + 0.5) * self.size / ng.maximum(self.samples, 1)
        at = self.start + ng.arange(self.bins, dtype) * self.size + within
        last = regions.last_pixel(self.axis, at)
        taps = regions.linear_taps(ng.clip(at, 0, last), self.axis)
        return taps.only((at >= -1) & (at <= last + 1))


class _Boxes(NamedTuple):
    image: Op
    rows: _Bins
    columns: _Bins

    def samples(self) -> Op:
        """The samples of each bin. A vast box gets too many for any length, and no overflow."""
        rows, columns = (converted(each.samples, FLOAT64) for each in (self.rows, self.columns))
        return converted(ng.minimum(rows * columns, 2 * _RUN * MAX_COUNT), INT64)

    def at(self, box: Op) -> _Boxes:
        own = functools.partial(ng.take, axis=_BOX, indices=box)
        rows, columns = (_Bins(*bins[:2], *map(own, bins[2:])) for bins in self[1:])
        return _Boxes(own(self.image), rows, columns)

    def terms(self, images: Op, sample: Op) -> Op:
        """The weighted corners of these samples of each bin. One too many has no weight."""
        per_row = converted(self.columns.samples, INT64)
        down = self.rows.taps(sample // per_row).only(sample < self.samples())
        across = self.columns.taps(sample % per_row)
        return regions.weighted_corners(images, [down, across], self.image)


def _sum_of_own_samples(images: Op, boxes: _Boxes, kept: Axes) -> Op:
    """Runs of samples of all boxes are one list, so that a large box costs the others nothing."""
    runs = (boxes.samples() + (_RUN - 1)) // _RUN
    box = ng.rename(ng.repeat(ng.arange(kept[_BOX], INT64), runs, _BOX), {_BOX: "POS_run"})
    run = ng.arange(box.axes, INT64) - ng.take(ng.cumsum(runs, _BOX) - runs, _BOX, box)
    terms = boxes.at(box).terms(images, run * _RUN + ng.arange(Axis(_RUN, _SAMPLE), INT64))
    within = kept[2:] + images.axes["POS_c"]
    zeros = ng.broadcast(ps.constant(0, terms.dtype), kept[:1] + within)
    sums = regions.channels_last(ng.sum(terms, out_axes=box.axes + within), "POS_c")
    return ng.scatter_add(sums, _BOX, box, zeros)


def _max_of_own_samples(images: Op, boxes: _Boxes, kept: Axes) -> Op:
    """A box with fewer samples than the largest repeats its last."""
    last = ng.maximum(boxes.samples() - 1, 0)
    most = ng.max(ng.pad(last, [(1, 0)]), _BOX) + 1
    sample = ng.minimum(ps.labelled(ng.arange(most, INT64), [_SAMPLE]), last)
    return ng.max(boxes.terms(images, sample), out_axes=kept)


@onnx_op("RoiAlign", since=16)
def roi_align(
    x: Op,
    rois: Op,
    batch_indices: Op,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Op:
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    is_mean = choose("mode", mode.lower(), {"avg": True, "max": False})
    shapes = [ps.shape(each) for each in (x, rois, batch_indices)]
    if (
        list(map(len, shapes)) != [4, 2, 1]
        or differ(shapes[1][1], 4)
        or differ(shapes[1][0], shapes[2][0])
    ):
        raise ModelError(f"expected images, boxes and an image for each box, not shapes {shapes}")
    if min(output_height, output_width) < 1 or sampling_ratio < 0:
        raise ModelError("its output must have pixels, and sampling_ratio cannot be negative")
    working = widened(x.dtype)
    images = ps.labelled(converted(x, working), ["POS_n", "POS_c", "POS_y", "POS_x"])
    corners = ps.labelled(converted(rois, working), [_BOX, "POS_corner"])
    corners = corners * spatial_scale - shift

    def bins(name: str, count: int, first: int) -> _Bins:
        start = corners[:, first]
        extent = corners[:, first + 2] - start
        size = (extent if shift else ng.maximum(extent, 1)) / count
        samples = ps.constant(sampling_ratio, working) if sampling_ratio else ng.ceil(size)
        return _Bins(
            images.axes[name], Axis(count, f"{name}_bin"), start, size, ng.maximum(samples, 0)
        )

    rows, columns = bins("POS_y", output_height, 1), bins("POS_x", output_width, 0)
    boxes = _Boxes(ps.labelled(batch_indices, [_BOX]), rows, columns)
    images, count = regions.channels_last(images, "POS_c"), boxes.samples()
    kept = Axes([corners.axes[_BOX], images.axes["POS_c"], rows.bins, columns.bins])
    if sampling_ratio:
        terms = boxes.terms(images, ng.arange(Axis(sampling_ratio**2, _SAMPLE), INT64))
        result = (ng.sum if is_mean else ng.max)(terms, out_axes=kept)
    else:
        result = (_sum_of_own_samples if is_mean else _max_of_own_samples)(images, boxes, kept)
    if is_mean:
        result = result / converted(ng.maximum(count, 1), working)
    names = [ps.names(rois)[0], *ps.names(x)[1:]]
    return ps.named(converted(ng.axes_with_order(result, kept), x.dtype), names)


onnx_op("RoiAlign", since=10)(
    functools.partial(roi_align, coordinate_transformation_mode="output_half_pixel")
)


@onnx_op("DeformConv", since=19)
def deform_conv(
    x: Op,
    filters: Op,
    offset: Op,
    bias: Op | None = None,
    mask: Op | None = None,
    *,
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    offset_group: int = 1,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Op:
    """The filters' product with what each of their taps reads."""
    rank = len(ps.spatial(x))
    (batch, channels, *lengths), (outputs, _, *window) = ps.shape(x), ps.shape(filters)
    if kernel_shape not in (None, window) or len(window) != rank:
        raise ModelError(f"filters of shape {ps.shape(filters)} do not fit x or kernel_shape")
    pads, strides, dilations = (
        pads or [0] * 2 * rank,
        strides or [1] * rank,
        dilations or [1] * rank,
    )
    steps = list(zip(pads[:rank], pads[rank:], strides, dilations, strict=True))
    sizes = [
        (length + before + after - (taps - 1) * dilation - 1) // stride + 1
        for length, taps, (before, after, stride, dilation) in zip(
            lengths, window, steps, strict=True
        )
    ]
    ins, taps, outs = ([f"POS_{role}{d}" for d in range(rank)] for role in ("in", "tap", "out"))
    working = widened(x.dtype)

    def by_tap(values: Op, parts: int) -> list[Op]:
        wanted = batch, offset_group * ps.product(window) * parts, *sizes
        if ps.rank(values) != len(wanted) or any(map(differ, ps.shape(values), wanted)):
            raise ModelError(f"expected the shape {wanted}, not {ps.shape(values)}")
        values = ps.reshape(
            converted(values, working), [batch, offset_group, *window, parts, *sizes]
        )
        return [
            ps.labelled(each, ["POS_n", "POS_set", *taps, *outs])
            for each in ps.unstack(values, 2 + rank)
        ]

    images = ps.reshape(
        converted(x, working), [batch, offset_group, channels // offset_group, *lengths]
    )
    images = regions.channels_last(
        ps.labelled(images, ["POS_n", "POS_set", "POS_c", *ins]), "POS_c"
    )
    around = []
    for d, (moved, (before, _, stride, dilation)) in enumerate(
        zip(by_tap(offset, rank), steps, strict=True)
    ):
        tap, place = (ng.arange(moved.axes[names[d]], working) for names in (taps, outs))
        at = moved + (place * stride + tap * dilation - before)
        around.append(regions.linear_taps(at, images.axes[ins[d]]))
    read = ng.sum(regions.weighted_corners(images, around), [each.side for each in around])
    if mask is not None:
        read = read * by_tap(mask, 1)[0]
    read = ng.axes_with_order(read, ["POS_n", *outs, *taps, "POS_set", "POS_c"])
    read = ps.reshape(read, [batch, *sizes, *window, group, channels // group])
    read = ps.labelled(read, ["POS_n", *outs, *taps, "POS_group", "POS_c"])
    weights = ps.reshape(filters, [group, outputs // group, channels // group, *window])
    weights = ps.labelled(weights, ["POS_group", "POS_k", "POS_c", *taps])
    result = ng.dot(read, weights, [*taps, "POS_c"])
    result = ng.axes_with_order(result, ["POS_n", "POS_group", "POS_k", *outs])
    result = ps.named(ps.reshape(result, [batch, outputs, *sizes]), ps.names(x))
    return converted(result if bias is None else result + ps.along(bias, result, 1), x.dtype)
