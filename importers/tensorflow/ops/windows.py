"""Convolution and pooling."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.known import Ints, Lengths
from ngraph_ir.importers.tensorflow.ops.shapes import mirror_pad, pairs
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import INT64, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import greatest

_T = TypeVar("_T")


def is_channels_last(data_format: str) -> bool:
    if data_format not in ("NHWC", "NDHWC", "NCHW", "NCDHW", "CHANNELS_LAST", "CHANNELS_FIRST"):
        raise UnsupportedError(f"the data format {data_format!r} is not supported")
    return data_format.endswith(("C", "LAST"))


def _sliding(values: Sequence[_T], x: Op, last: bool, neutral: object = 1) -> list[_T]:
    """Of one value for each dimension, those of the dimensions that a window slides along."""
    places = ps.spatial(x, last)
    others = [value for place, value in enumerate(values) if place not in places]
    if len(values) != ps.rank(x) or others != [neutral] * 2:
        raise UnsupportedError(
            f"{list(values)} must have {ps.rank(x)} items, with {neutral} for batch and channel"
        )
    return [values[place] for place in places]


def _padding(padding: str, explicit: Sequence[int], x: Op, last: bool) -> Any:
    if padding == "EXPLICIT":
        return _sliding(pairs(explicit), x, last, (0, 0))
    if padding not in ("SAME", "VALID"):
        raise ModelError(f"there is no padding {padding!r}")
    return padding.lower()


def _outputs_first(filters: Op) -> Op:
    """From `(..., in, out)` to `(out, in, ...)`."""
    return ps.transpose(filters, [-1, -2, *range(ps.rank(filters) - 2)])


def _as_grouped(filters: Op) -> Op:
    """Depthwise filters `(..., in, multiplier)` as those of groups of one channel."""
    *taps, channels, multiplier = ps.shape(filters)
    return ps.reshape(filters, [*taps, 1, channels * multiplier])


@tf_op("Conv2D", "Conv3D")
def conv(
    x: Op,
    filters: Op,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
) -> Op:
    last = is_channels_last(data_format)
    channels, each = ps.axis_at(x, -1 if last else 1).length, operator.index(ps.shape(filters)[-2])
    return ps.conv(
        x,
        _outputs_first(filters),
        channels_last=last,
        strides=_sliding(strides, x, last),
        padding=_padding(padding, explicit_paddings, x, last),
        dilation=_sliding(dilations, x, last) if dilations else 1,
        groups=max((channels or each) // each, 1),
    )


@tf_op("Conv")
def conv_of_any_rank(
    x: Op,
    filters: Op,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "CHANNELS_LAST",
    dilations: Sequence[int] = (),
    batch_dims: int = 1,
    groups: int = 1,
) -> Op:
    """The filters' shape already tells the groups."""
    batch, rest = ps.shape(x)[:batch_dims], ps.shape(x)[batch_dims:]
    result = conv(
        ps.reshape(x, [ps.product(batch), *rest]),
        filters,
        strides=strides,
        padding=padding,
        explicit_paddings=explicit_paddings,
        data_format=data_format,
        dilations=dilations,
    )
    return ps.reshape(result, [*batch, *ps.shape(result)[1:]])


@tf_op("DepthwiseConv2dNative")
def depthwise_conv(
    x: Op,
    filters: Op,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
) -> Op:
    place = -1 if is_channels_last(data_format) else 1
    lengths = list(ps.shape(x))
    lengths[place] = ps.shape(filters)[-2]
    return conv(
        ps.reshape(x, lengths),
        _as_grouped(filters),
        strides=strides,
        padding=padding,
        explicit_paddings=explicit_paddings,
        data_format=data_format,
        dilations=dilations,
    )


@tf_op("FusedPadConv2D")
def padded_conv(
    x: Op, widths: Lengths, filters: Op, *, mode: str, strides: Sequence[int], padding: str
) -> Op:
    return conv(mirror_pad(x, widths, mode=mode), filters, strides=strides, padding=padding)


@tf_op("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def conv_transpose(
    lengths: Lengths,
    filters: Op,
    x: Op,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
) -> Op:
    """`lengths` is the result's shape, or only its sliding part."""
    last = is_channels_last(data_format)
    places, is_whole = ps.spatial(x, last), len(lengths) == ps.rank(x)
    steps = _sliding(strides, x, last)
    gaps = _sliding(dilations, x, last) if dilations else [1] * len(steps)
    given = _padding(padding, explicit_paddings, x, last)
    widths, leftovers = [], []
    for k, place in enumerate(places):
        wanted = lengths[place if is_whole else k]
        covered = (ps.shape(x)[place] - 1) * steps[k] + (ps.shape(filters)[k] - 1) * gaps[k] + 1
        total = operator.index(greatest(covered - wanted, 0)) if given == "same" else 0
        widths.append((total // 2, total - total // 2) if isinstance(given, str) else given[k])
        leftovers.append(operator.index(wanted - covered + sum(widths[-1])))
        if not 0 <= leftovers[-1] < steps[k]:
            raise ModelError(f"no convolution takes the shape {lengths} to {ps.shape(x)}")
    each = ps.shape(filters)[-2]
    return ps.conv_transpose(
        x,
        _outputs_first(filters),
        channels_last=last,
        strides=steps,
        padding=widths,
        dilation=gaps,
        output_padding=leftovers,
        groups=operator.index(lengths[-1 if last else 1] // each) if is_whole else 1,
    )


def _pool(x: Op, kind: str, window: Sequence[int], strides: Sequence[int], padding: Any) -> Op:
    """Over any dimensions, the channel too."""
    if not len(window) == len(strides) == ps.rank(x):
        raise ModelError(f"the window {list(window)} does not fit the shape {ps.shape(x)}")
    places = [
        place
        for place in range(ps.rank(x))
        if (window[place], strides[place]) != (1, 1)
        or (type(padding) is list and any(padding[place]))
    ]
    widths = [padding[place] for place in places] if type(padding) is list else padding
    sliding = {x.axes[place]: window[place] for place in places}
    return ng.pool(x, sliding, kind, [strides[place] for place in places], widths) if places else x


@tf_op("MaxPool", "MaxPool3D", "MaxPoolV2")
def max_pool(
    x: Op,
    ksize: Ints,
    strides: Ints,
    *,
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
) -> Op:
    last = is_channels_last(data_format)
    widths = pairs(explicit_paddings) if padding == "EXPLICIT" else _padding(padding, (), x, last)
    return _pool(x, "max", ksize, strides, widths)


@tf_op("AvgPool", "AvgPool3D")
def avg_pool(x: Op, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC") -> Op:
    return _pool(x, "avg", ksize, strides, _padding(padding, (), x, is_channels_last(data_format)))


@tf_op("MaxPoolWithArgmax", outputs=["output", "argmax"])
def max_pool_with_places(
    x: Op,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    include_batch_in_index: bool = False,
    Targmax: DType = INT64,
) -> tuple[Op, Op]:
    """A place counts through the flattened image, or batch. The first maximum of a window wins."""
    peaks, counted = max_pool(x, ksize, strides, padding=padding), ps.shape(x)
    counted = counted if include_batch_in_index else counted[1:]
    # Numbered from 1, so that 0 is padding.
    places = ps.expand(ps.reshape(ps.iota(ps.product(counted)), counted) + 1, ps.shape(x))

    def windows(image: Op) -> Op:
        cells = image_patches(image, ksizes=ksize, strides=strides, rates=[1] * 4, padding=padding)
        return ps.reshape(cells, [*ps.shape(peaks)[:3], ps.product(ksize), ps.shape(x)[3]])

    is_peak = ps.elementwise(ng.equal, windows(x), ps.unsqueeze(peaks, 3))
    numbers = windows(places)
    found = ps.select(ps.elementwise(ng.logical_and, is_peak, numbers), numbers, 2**62)
    return peaks, ng.cast(ps.reduce(ng.min, found, 3) - 1, Targmax)


@tf_op("ExtractImagePatches")
def image_patches(x: Op, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Op:
    taps, steps, gaps = (_sliding(each, x, True) for each in (ksizes, strides, rates))
    for place, count, step, gap in zip((2, 1), taps[::-1], steps[::-1], gaps[::-1], strict=True):
        length, span = ps.shape(x)[place], (count - 1) * gap + 1
        is_same = _padding(padding, (), x, True) == "same"
        windows = (length - (1 if is_same else span)) // step + 1
        total = greatest((windows - 1) * step + span - length, 0)
        widths = [(total // 2, total - total // 2) if at == place else (0, 0) for at in range(4)]
        starts = ps.unsqueeze(ps.iota(windows) * step, 1)
        cells = ps.elementwise(ng.add, starts, ps.iota(count) * gap)
        taken = ps.move(ps.gather(ps.pad(x, widths), cells, place), place + 1, 3)
        x = ps.reshape(taken, [*ps.shape(taken)[:3], ps.product(ps.shape(taken)[3:])])
    return x
