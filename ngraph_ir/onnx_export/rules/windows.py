"""Convolution and pooling, with the batch first and the channels second."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ngraph_ir.onnx_export.formulas import is_bounded
from ngraph_ir.onnx_export.layouts import Value, singly, ungrouped
from ngraph_ir.onnx_export.lowering import Lowering, lowers
from ngraph_ir.onnx_export.magnitudes import is_surely_finite
from ngraph_ir.onnx_export.nodes import Tensor
from ngraph_ir.onnx_export.shaping import Shaper
from ngraph_ir.onnx_export.unfolding import (
    Geometry,
    correlation_geometry,
    pool_geometry,
    unfolded_correlation,
    unfolded_pool,
)
from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.dtypes import FLOAT32, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.correlation import Correlation
from ngraph_ir.op_graph.ops.pooling import MaxPool, _OverWindows
from ngraph_ir.op_graph.ops.windows import Slide, Unslide
from ngraph_ir.op_graph.symbolic import Length, greatest, is_at_most, positive_part, product

_MOST_SLIDING_AXES = 3
# With so many channels, runtimes hold images in blocks of them.
_LEAST_BLOCK = 8


def _has_own_op(op: Op, geometry: Sequence[Geometry]) -> bool:
    """Runtimes slide windows of a known size, over float32 that is not known to be empty."""
    is_known = all(isinstance(g.taps._length, int) for g in geometry)
    is_empty = any(x.axes._size == 0 for x in (op, *op.args))
    fits = widened(op.dtype) == FLOAT32 and 0 < len(geometry) <= _MOST_SLIDING_AXES
    return fits and is_known and not is_empty


def _settings(geometry: Sequence[Geometry]) -> dict[str, Any]:
    return {
        "kernel_shape": [g.taps._length for g in geometry],
        "strides": [g.stride for g in geometry],
        "dilations": [g.dilation for g in geometry],
    }


def _slid(
    b: Shaper,
    op_type: str,
    inputs: Sequence[Tensor],
    geometry: Sequence[Geometry],
    slides: Sequence[Slide],
    **attributes: Any,
) -> Tensor:
    """Padding that the op cannot take is added before it."""
    x, widths = inputs[0], []
    for g, slide in zip(geometry, slides, strict=True):
        # The padding that was asked for gives the same windows, and does not depend on the length.
        is_plain = isinstance(g.after, int) or slide.rounds_up
        after = (
            positive_part(g.after) if is_plain else slide.pads(g.inputs._length, g.taps._length)[1]
        )
        widths.append((g.before, after))
    is_plain = all(
        isinstance(n, int) and n >= 0 and (op_type == "Conv" or n < g.taps._length)
        for g, pair in zip(geometry, widths, strict=True)
        for n in pair
    )
    channels = inputs[1].shape[0] if op_type == "Conv" else x.shape[1]
    shape = made = [x.shape[0], channels, *(g.windows._length for g in geometry)]
    if is_plain and _is_taken_as_filled(inputs, [g.inputs for g in geometry]):
        attributes["pads"] = [n for side in zip(*widths, strict=True) for n in side]
    else:
        # There is always room for one window, which is dropped if the input has none.
        widths = [
            (before, greatest(after, slide.span(g.taps._length) - before - g.inputs._length))
            for g, slide, (before, after) in zip(geometry, slides, widths, strict=True)
        ]
        fill = b.constant(-math.inf if op_type == "MaxPool" else 0, FLOAT32)
        x = b.pad(x, [(0, 0), (0, 0), *widths], fill)
        made = [*shape[:2], *(greatest(n, 1) for n in shape[2:])]
    y = b.node(op_type, [x, *inputs[1:]], made, **_settings(geometry), **attributes)
    return b.block(y, shape)


def _is_taken_as_filled(inputs: Sequence[Tensor], sliding: Sequence[Axis]) -> bool:
    """Runtimes refuse an empty sliding axis. Padding against that would keep them from fusing and
    blocking the layers of a net, so those go without."""
    channels = inputs[0].shape[1]
    is_wide = isinstance(channels, int) and channels >= _LEAST_BLOCK and len(sliding) == 2
    is_wide = is_wide and not any(axis._counts for axis in sliding)
    is_layer = inputs[1].is_weight and inputs[1].shape[:2] != (1, 1) if inputs[1:] else is_wide
    return is_layer or all(is_at_most(1, axis._length) for axis in sliding)


def _transposed(
    b: Shaper,
    x: Tensor,
    filters: Tensor,
    geometry: Sequence[Geometry],
    slides: Sequence[Slide],
    groups: int,
) -> Tensor:
    """It gets at least one window. Margins that the op cannot take are cut or added after it."""
    settings, leading = _settings(geometry), [x.shape[0], filters.shape[1] * groups]
    zero, spare = b.constant(0, FLOAT32), [positive_part(1 - g.windows._length) for g in geometry]
    x = b.pad(x, [(0, 0), (0, 0), *((0, n) for n in spare)], zero)
    margins = [_margins(g, slide) for g, slide in zip(geometry, slides, strict=True)]
    spans = [
        (n - 1) * g.stride + slide.span(g.taps._length)
        for n, g, slide in zip(x.shape[2:], geometry, slides, strict=True)
    ]
    is_plain = all(
        isinstance(before, int)
        and isinstance(after, int)
        and after > -g.stride
        and is_at_most(before + after + 1, span)
        for g, (before, after), span in zip(geometry, margins, spans, strict=True)
    )
    if is_plain:
        befores, afters = zip(*margins, strict=True)
        settings["pads"] = [*befores, *map(positive_part, afters)]
        settings["output_padding"] = [positive_part(-after) for after in afters]
        spans = [span - sum(cut) for span, cut in zip(spans, margins, strict=True)]
    y = b.node("ConvTranspose", [x, filters], leading + spans, group=groups, **settings)
    if is_plain:
        return b.block(y, [*leading, *(g.inputs._length for g in geometry)])
    lacking = [
        positive_part(g.before + g.inputs._length - n) for g, n in zip(geometry, spans, strict=True)
    ]
    y = b.pad(y, [(0, 0), (0, 0), *((0, n) for n in lacking)], zero)
    for at, g in enumerate(geometry, 2):
        y = b.stretch_of(y, at, g.before, g.inputs._length)
    return y


def _margins(g: Geometry, slide: Slide) -> tuple[Length, Length]:
    """What is cut from the ends of a transposed convolution of at least one window."""
    rule = getattr(g.inputs, "_rule", None)
    if isinstance(rule, Unslide) and rule.slide == slide and not g.inputs._is_set:
        # An unset length is taken to be at least 1, and this many windows outlast any padding.
        windows = Axis()._length + sum(slide.pads(0, g.taps._length))
        length = rule(windows, g.taps._length)
        before = slide.pads(length, g.taps._length)[0]
        g = g._replace(inputs=Axis(length), windows=Axis(windows), before=before)
    return g.before, g.after


def _pooled(
    lowering: Lowering, op: Op, geometry: Sequence[Geometry]
) -> tuple[Tensor, list[list[Axis]]]:
    sliding = [g.inputs for g in geometry]
    others = [axis for axis in lowering[op.args[0]].stored if axis not in sliding]
    # Only the batch may be empty, so a free length goes there.
    channels = [axis for axis in others[-1:] if isinstance(lowering[op.args[0]].length(axis), int)]
    groups = [others[: len(others) - len(channels)], channels, *singly(sliding)]
    return lowering.b.cast(lowering.tensor(op.args[0], groups), FLOAT32), groups


@lowers(Correlation)
def _correlation(lowering: Lowering, op: Op, primitive: Correlation) -> Value | Op:
    b, geometry = lowering.b, correlation_geometry(op, primitive)
    if primitive.gives == "filters" or not _has_own_op(op, geometry):
        return unfolded_correlation(op, primitive)
    (x, y), sliding = (lowering[arg] for arg in op.args), singly(primitive.sliding)
    if primitive.gives == "output" and y.tensor.number == 1 and not primitive.over:
        images, groups = _pooled(lowering, op, geometry)
        means = _slid(b, "AveragePool", [images], geometry, primitive.slides, count_include_pad=1)
        sums = b.map("Mul", means, math.prod(g.taps._extent for g in geometry))
        return ungrouped(b, b.cast(sums, op.dtype), groups, op.axes)
    apart, channels = primitive.sliding + primitive.over, x.in_order(primitive.over)
    shared = [axis for axis in x.stored if axis in y.dims and axis not in apart]
    batch = [axis for axis in x.stored if axis not in shared and axis not in apart]
    made = [axis for axis in y.stored if axis not in shared and axis not in apart]
    count = product(map(x.length, shared))
    if not all(isinstance(n, int) for n in (count, *map(y.length, [*channels, *made]))):
        return unfolded_correlation(op, primitive)
    images = b.cast(lowering.tensor(op.args[0], [batch, shared + channels, *sliding]), FLOAT32)
    outer, inner = (made, channels) if primitive.gives == "output" else (channels, made)
    filters = b.cast(lowering.tensor(op.args[1], [shared + outer, inner, *sliding]), FLOAT32)
    if primitive.gives == "output":
        result = _slid(b, "Conv", [images, filters], geometry, primitive.slides, group=count)
    else:
        result = _transposed(b, images, filters, geometry, primitive.slides, int(count))
    return ungrouped(b, b.cast(result, op.dtype), [batch, shared + made, *sliding], op.axes)


def _sees_input(g: Geometry, slide: Slide) -> bool:
    """Whether every window is sure to hold more than padding."""
    widths = slide.pads(0, g.taps._length)
    is_narrow = all(isinstance(n, int) and n < slide.span(g.taps._length) for n in widths)
    return is_narrow and (g.dilation == 1 or not any(widths))


@lowers(_OverWindows)
def _pool(lowering: Lowering, op: Op, primitive: _OverWindows) -> Value | Op:
    b, geometry = lowering.b, pool_geometry(primitive)
    is_filled = all(map(_sees_input, geometry, primitive.slides))
    if not (isinstance(primitive, MaxPool) and _has_own_op(op, geometry) and is_filled):
        return unfolded_pool(op, primitive)
    images, groups = _pooled(lowering, op, geometry)
    result = _slid(b, "MaxPool", [images], geometry, primitive.slides)
    # A runtime's MaxPool may skip NaN, and give the lowest finite number in place of -inf.
    is_right = is_surely_finite(images)
    if not is_right and images.op_type == "Relu":
        means = _slid(b, "AveragePool", [images], geometry, primitive.slides, count_include_pad=1)
        # This is 1 or NaN. Unlike a choice, it lets a runtime keep its blocked layout.
        result = b.map("Mul", result, b.map("HardSigmoid", means, alpha=1.0, beta=1.0))
    elif not is_right:
        exact = unfolded_pool(op, primitive)
        result = lowering.unless(
            is_bounded(b, images), result, lambda: b.cast(lowering.tensor(exact, groups), FLOAT32)
        )
    return ungrouped(b, b.cast(result, op.dtype), groups, op.axes)
