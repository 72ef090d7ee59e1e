"""Convolution and pooling."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.registry import c2_op, channels_last
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import greatest

# The values of `legacy_pad`.
_EXPLICIT, _VALID, _SAME, _CAFFE = range(4)
# The arguments that have several spellings, with their defaults and their suffixes.
_SPELLINGS = {
    "kernel": (0, "hw"),
    "stride": (1, "hw"),
    "dilation": (1, "hw"),
    "adj": (0, "hw"),
    "pad": (0, "tlbr"),
}
_RANKS = ("", "1D", "2D", "3D")
CONVOLUTIONS = ("ConvRelu", *(f"Conv{rank}" for rank in _RANKS))
POOLS = ("LpPool", *(f"{kind}Pool{rank}" for kind in ("Max", "Average") for rank in _RANKS))
_WINDOWED = {*CONVOLUTIONS, *POOLS, "ConvTranspose", "PadImage"}


def with_lists(op_type: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments with `kernel`, or `kernel_h` and `kernel_w`, as `kernels`, and so on.

    Caffe2 ignores an incomplete set, such as `pad_t` alone. Here it stays, and so is refused.
    """
    found = dict(arguments)
    for stem, (default, suffixes) in _SPELLINGS.items() if op_type in _WINDOWED else ():
        parts = {name: found.pop(name) for s in suffixes if (name := f"{stem}_{s}") in found}
        if stem in found:
            found.setdefault(f"{stem}s", [found.pop(stem)] * len(suffixes))
        elif len(parts) == len(suffixes):
            found.setdefault(f"{stem}s", list(parts.values()))
        else:
            found |= {name: value for name, value in parts.items() if value != default}
    return found


def pad_pairs(pads: Sequence[int], rank: int) -> list[tuple[int, int]]:
    """Caffe2 lists the padding before each dimension, and then that after each."""
    if not any(pads):
        return [(0, 0)] * rank
    if len(pads) != 2 * rank:
        raise ModelError(f"the pads {list(pads)} do not fit {rank} spatial dimensions")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def _explicit(pads: Sequence[int], rank: int, legacy_pad: int) -> list[tuple[int, int]]:
    if legacy_pad not in (_EXPLICIT, _VALID, _SAME):
        raise UnsupportedError(f"legacy_pad={legacy_pad} is not supported for this op")
    if legacy_pad != _EXPLICIT and any(pads):
        raise ModelError(f"it has both pads and legacy_pad={legacy_pad}")
    return pad_pairs(pads, rank)


def _padding(
    x: Op,
    last: bool,
    kernels: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    legacy_pad: int,
) -> tuple[Op, Sequence[Any] | str]:
    """The padding for `ng.conv`, and `x`, which SAME cuts where the windows are far apart."""
    places = ps.spatial(x, last)
    explicit = _explicit(pads, len(places), legacy_pad)
    if legacy_pad != _SAME:
        return x, explicit
    for place, kernel, stride in zip(places, kernels, strides, strict=False):
        if stride > kernel + 1:
            unread = (ps.shape(x)[place] - 1) % stride + 1 - kernel
            x = ps.slice_along(x, place, greatest(unread, 0) // 2, None)
    return x, "same"


def _filters(weights: Op, last: bool, kernels: Sequence[int]) -> Op:
    filters = ps.move(weights, -1, 1) if last else weights
    if any(kernels) and tuple(kernels) != ps.shape(filters)[2:]:
        raise ModelError(f"the kernel {tuple(kernels)} does not fit filters of {ps.shape(weights)}")
    return filters


def _conv(
    rectifies: bool,
    x: Op,
    weights: Op,
    bias: Op | None = None,
    *,
    kernels: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    legacy_pad: int = _EXPLICIT,
    group: int = 1,
    order: str = "NCHW",
    no_bias: int = 0,
) -> Op:
    if no_bias and bias is not None:
        raise ModelError("it has both a bias and no_bias")
    last = channels_last(order)
    filters = _filters(weights, last, kernels)
    window = [operator.index(length) for length in ps.shape(filters)[2:]]
    x, padding = _padding(x, last, window, strides, pads, legacy_pad)
    options = {"strides": strides or 1, "dilation": dilations or 1, "groups": group}
    y = ps.conv(x, filters, bias, last, padding=padding, **options)
    return ng.relu(y) if rectifies else y


c2_op(*CONVOLUTIONS[1:])(partial(_conv, False))
c2_op("ConvRelu")(partial(_conv, True))


@c2_op("ConvTranspose")
def conv_transpose(
    x: Op,
    weights: Op,
    bias: Op | None = None,
    *,
    kernels: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    adjs: Sequence[int] = (),
    legacy_pad: int = _EXPLICIT,
    group: int = 1,
    order: str = "NCHW",
    no_bias: int = 0,
) -> Op:
    """Here SAME pads nothing, like VALID."""
    if no_bias and bias is not None:
        raise ModelError("it has both a bias and no_bias")
    _require_dense(dilations)
    last = channels_last(order)
    padding = _explicit(pads, len(ps.spatial(x, last)), legacy_pad)
    options = {"strides": strides or 1, "output_padding": adjs or 0, "groups": group}
    filters = _filters(weights, last, kernels)
    return ps.conv_transpose(x, filters, bias, last, padding=padding, **options)


def _require_dense(dilations: Sequence[int]) -> None:
    if any(gap != 1 for gap in dilations):
        raise UnsupportedError(f"Caffe2 has no dilation {list(dilations)} for this op")


def _pool(
    kind: str,
    x: Op,
    *,
    kernels: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    legacy_pad: int = _EXPLICIT,
    global_pooling: int = 0,
    count_include_pad: int = 0,
    order: str = "NCHW",
) -> Op:
    _require_dense(dilations)
    last = channels_last(order)
    if global_pooling:
        if any(pads):
            raise ModelError("global pooling cannot be padded")
        function = {"max": ng.max, "avg": ng.mean, "sum": ng.sum}[kind]
        return ps.reduce(function, x, ps.spatial(x, last), keep_dims=True)
    strides = strides or [1] * len(kernels)
    padding: Any
    if legacy_pad == _CAFFE:
        # Caffe pads both sides alike and rounds up. Unpadded, it keeps a last window past the end.
        befores = [before for before, _ in pad_pairs(pads, len(kernels))]
        sides = zip(befores, kernels, strides, strict=True)
        padding = [(p, p if p or stride <= kernel else stride - 1) for p, kernel, stride in sides]
    else:
        x, padding = _padding(x, last, kernels, strides, pads, legacy_pad)
    options = {"strides": strides, "padding": padding, "ceil_mode": legacy_pad == _CAFFE}
    if kind == "avg" and count_include_pad:
        return ps.pool(x, kernels, "sum", last, **options) / math.prod(kernels)
    return ps.pool(x, kernels, kind, last, **options)


c2_op(*(f"MaxPool{rank}" for rank in _RANKS))(partial(_pool, "max"))
c2_op(*(f"AveragePool{rank}" for rank in _RANKS))(partial(_pool, "avg"))


@c2_op("LpPool")
@norms.in_float32
def lp_pool(
    x: Op,
    *,
    p: float = 2.0,
    kernels: Sequence[int] = (),
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    legacy_pad: int = _EXPLICIT,
    global_pooling: int = 0,
    order: str = "NCHW",
) -> Op:
    sums = _pool(
        "sum",
        abs(x) ** p,
        kernels=kernels,
        strides=strides,
        pads=pads,
        legacy_pad=legacy_pad,
        global_pooling=global_pooling,
        order=order,
    )
    return norms.power_of_total(sums, ps.constant(1 / p, x.dtype))
