"""Convolution and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.known import Ints, Lengths
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.registry import choose
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import (
    INT64,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import differ

_AUTOMATIC = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _pairs(pads: list[int] | None, count: int) -> list[tuple[int, int]]:
    if pads and len(pads) != 2 * count:
        raise ModelError(f"the pads {pads} do not fit {count} sliding dimensions")
    return list(zip(pads, pads[count:], strict=False)) if pads else [(0, 0)] * count


def _sliding(
    x: Op,
    auto_pad: str,
    pads: list[int] | None,
    strides: list[int] | None,
    dilations: list[int] | None,
) -> dict[str, Any]:
    padding = choose("auto_pad", auto_pad, _AUTOMATIC) or _pairs(pads, len(ps.spatial(x)))
    return {"padding": padding, "strides": strides or 1, "dilation": dilations or 1}


def _require_taps(filters: Op, kernel_shape: list[int] | None) -> None:
    taps = ps.shape(filters)[2:]
    if kernel_shape and (len(kernel_shape) != len(taps) or any(map(differ, kernel_shape, taps))):
        raise ModelError(f"kernel_shape is {kernel_shape}, but the filters are {ps.shape(filters)}")


@onnx_op("Conv")
def conv(
    x: Op,
    filters: Op,
    bias: Op | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Op:
    _require_taps(filters, kernel_shape)
    return ps.conv(
        x, filters, bias, groups=group, **_sliding(x, auto_pad, pads, strides, dilations)
    )


@onnx_op("ConvTranspose")
def conv_transpose(
    x: Op,
    filters: Op,
    bias: Op | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Op:
    _require_taps(filters, kernel_shape)
    count = len(ps.spatial(x))
    steps, gaps, extras = (
        strides or [1] * count,
        dilations or [1] * count,
        output_padding or [0] * count,
    )
    automatic = choose("auto_pad", auto_pad, _AUTOMATIC)
    padding, more = [], []
    for place, (before, after) in enumerate(_pairs(None if automatic else pads, count)):
        if output_shape or auto_pad.startswith("SAME"):
            length, taps = ps.shape(x)[2 + place], int(ps.shape(filters)[2 + place])
            wanted = output_shape[place - count] if output_shape else length * steps[place]
            whole = steps[place] * (length - 1) + extras[place] + (taps - 1) * gaps[place] + 1
            total = int(whole - wanted)
            before = max(total + (auto_pad != "SAME_UPPER"), 0) // 2
            after = total - before
        padding.append((before, max(after, 0)))
        more.append(extras[place] + max(-after, 0))
    return ps.conv_transpose(
        x,
        filters,
        bias,
        strides=steps,
        dilation=gaps,
        padding=padding,
        output_padding=more,
        groups=group,
    )


@onnx_op("MaxPool")
def max_pool(
    x: Op,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    storage_order: int = 0,
    strides: list[int] | None = None,
    node: Call,
) -> Op | tuple[Op, Op]:
    options = _sliding(x, auto_pad, pads, strides, dilations)
    pooled = ps.pool(
        x, kernel_shape, "max", ceil_mode=ceil_mode and auto_pad == "NOTSET", **options
    )
    if not node.wants(1):
        return pooled
    order = [0, 1, *(ps.spatial(x)[::-1] if storage_order else ps.spatial(x))]
    flat = ps.constant(0, INT64)
    for place in order:
        flat = flat * ps.length_op(ps.shape(x)[place]) + ps.positions_along(x, place)
    return pooled, ps.at_maxima(ng.broadcast(flat, x.axes), pooled)


@onnx_op("MaxUnpool")
def max_unpool(
    x: Op,
    indices: Op,
    output_shape: Lengths | None = None,
    *,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Op:
    count = len(kernel_shape)
    parts = zip(
        ps.shape(x)[2:], kernel_shape, strides or [1] * count, _pairs(pads, count), strict=True
    )
    shape = output_shape or [
        *ps.shape(x)[:2],
        *((n - 1) * step + taps - sum(pad) for n, taps, step, pad in parts),
    ]
    zeros = ps.full([ps.product(shape)], 0, x.dtype)
    flat = ps.scatter_rows(zeros, ps.reshape(indices, [-1]), ps.reshape(x, [-1]))
    return ps.named(ps.reshape(flat, shape), ps.names(x))


@onnx_op("AveragePool")
def average_pool(
    x: Op,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Op:
    if ceil_mode and count_include_pad and max(dilations or [1]) > 1:
        # The standard's reference counts the taps beyond the padding, and ONNX Runtime does not.
        raise UnsupportedError("dilations with both ceil_mode and count_include_pad are ambiguous")
    options = _sliding(x, auto_pad, pads, strides, dilations)
    options |= {"ceil_mode": ceil_mode and auto_pad == "NOTSET", "count_padding": count_include_pad}
    return ps.pool(x, kernel_shape, "avg", **options)


@norms.in_float32
def _lp_norm(x: Op, p: float, add_up: Callable[[Op], Op]) -> Op:
    return norms.power_of_total(add_up(abs(x) ** p), ps.constant(1 / p, x.dtype))


@onnx_op("LpPool")
def lp_pool(
    x: Op,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    p: float = 2,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Op:
    options = _sliding(x, auto_pad, pads, strides, dilations)
    options["ceil_mode"] = ceil_mode and auto_pad == "NOTSET"
    return _lp_norm(x, p, lambda powers: ps.pool(powers, kernel_shape, "sum", **options))


def _globally(function: Callable[[Op, Axes], Op], x: Op) -> Op:
    return ps.reduce(function, x, range(2, ps.rank(x)), keep_dims=True)


@onnx_op("GlobalAveragePool")
def global_average_pool(x: Op) -> Op:
    return _globally(ng.mean, x)


@onnx_op("GlobalMaxPool")
def global_max_pool(x: Op) -> Op:
    return _globally(ng.max, x)


@onnx_op("GlobalLpPool")
def global_lp_pool(x: Op, *, p: float = 2) -> Op:
    return _lp_norm(x, p, functools.partial(_globally, ng.sum))


@onnx_op("Col2Im")
def columns_to_image(
    x: Op,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Op:
    """A transposed convolution of each channel, whose filters put each column at its own tap."""
    count, taps = len(block_shape), math.prod(block_shape)
    steps, gaps, padding = strides or [1] * count, dilations or [1] * count, _pairs(pads, count)
    rooms = [
        length + sum(pad) - gap * (block - 1) - 1
        for length, pad, gap, block in zip(image_shape, padding, gaps, block_shape, strict=True)
    ]
    blocks, extras = zip(*map(divmod, rooms, steps), strict=True)
    columns = ps.reshape(x, [-1, taps, *(n + 1 for n in blocks)])
    filters = ps.reshape(ng.cast(ps.one_hot(ps.iota(taps), taps), x.dtype), [taps, 1, *block_shape])
    image = ps.conv_transpose(
        columns, filters, strides=steps, dilation=gaps, padding=padding, output_padding=extras
    )
    return ps.reshape(image, [ps.shape(x)[0], -1, *image_shape])
