"""Convolution and its transpose, by axis name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias, Unpack

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, AxesPick, Axis, AxisPick, DerivedAxis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.errors import AxisError, GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.lengths import Quotient
from ngraph_ir.op_graph.matching import pick_axes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.correlation import Correlation
from ngraph_ir.op_graph.ops.operands import arithmetic_dtype, converted, unified, valued
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.views import broadcast_to, rename, with_names
from ngraph_ir.op_graph.ops.windows import (
    Padding,
    Steps,
    Unslide,
    count,
    counts_along,
    namesakes,
    slid_axes,
    slides_along,
    spare_axis,
)
from ngraph_ir.op_graph.symbolic import differ

Sliding: TypeAlias = "AxesPick | Mapping[Any, Any]"


class _Operands:
    """An input and its filters, whose taps are renamed after the axes that they slide along."""

    def __init__(self, x: Op, filters: Op, over: Sliding, channel: AxesPick | None) -> None:
        self.x = valued(x)
        both = [self.x, valued(filters)]
        along = list(over) if isinstance(over, Mapping) else over
        self.sliding = pick_axes(self.x, along, "slide along", both)
        picks = list(over.values()) if isinstance(over, Mapping) else self.sliding
        taps = pick_axes(both[1], picks, "take the filters' taps from", both)
        others = both[1].axes - taps
        if clash := others & self.sliding:
            raise AxisError.at_source(
                f"the filters have {clash} besides their taps {taps}", both, "rename it"
            )
        names = [self.sliding[taps.index(a)] if a in taps else a for a in both[1].axes]
        self.filters = both[1] if taps == self.sliding else with_names(both[1], names)
        self.taps = namesakes(self.filters, self.sliding)
        self.channel = self.x.axes & others
        if channel is not None:
            self.channel = pick_axes(self.x, channel, "sum the channel", both)
            if clash := self.channel & self.sliding:
                raise AxisError.at_source(f"{clash} cannot be both a channel and sliding", both)
            pick_axes(self.filters, self.channel, "sum the channel", both)
        self.made = others - self.x.axes

    def correlated(self, primitive: Correlation, groups: int, out_channel: AxisPick | None) -> Op:
        """The result in the input's order, with the filters' own axes in the channel's place."""
        dtype = dtypes.dot_dtype(arithmetic_dtype([self.x, self.filters]))
        x, filters = unified([self.x, self.filters], dtype)
        if count(groups, "groups", 1) == 1:
            result = Op(primitive, x, filters)
        else:
            result = self._grouped(primitive, x, filters, groups)
        at = min((x.axes.index(axis) for axis in self.channel), default=len(x.axes))
        order = x.axes[:at] + self.made + (x.axes[at:] - self.channel)
        result = broadcast_to(converted(result, dtype), namesakes(result, order))
        if out_channel is None:
            return result
        if len(self.made) != 1:
            raise AxisError.at_source(
                f"out_channel names one axis, but the filters' own axes are {self.made}",
                [self.x, self.filters],
                "rename the result's axes with ng.rename",
            )
        return rename(result, {self.made[0]: out_channel})

    def _grouped(self, primitive: Correlation, x: Op, filters: Op, groups: int) -> Op:
        if len(self.channel) != 1 or len(self.made) != 1:
            raise AxisError.at_source(
                f"groups need one input and one output channel, not {self.channel} and {self.made}",
                [x, filters],
                "an axis that both operands have, and that is not the channel, is already a group",
            )
        group = spare_axis("group", x.axes | filters.axes, groups)
        (channel,), (made,) = self.channel, self.made
        (own,) = namesakes(filters, self.channel)
        is_forward = primitive.gives == "output"
        if is_forward and own._is_set and own._length and channel._differs(own._length * groups):
            raise IncompatibleAxesError.at_source(
                f"{groups} groups of the filters' {own} do not make up the input's {channel}",
                [x, filters],
                "the filters' channel has the length of one group",
            )
        x = _split(x, channel, group)
        result = Op(primitive, x, _split(filters, made if is_forward else own, group))
        whole = made if is_forward else Axis(name=made.name)
        return Op(Merge(namesakes(result, Axes([group, made])), whole), result)


def _split(x: Op, axis: Axis, group: Axis) -> Op:
    if axis._is_set and differ(axis._length % group._extent, 0):
        raise IncompatibleAxesError.at_source(
            f"cannot divide {axis} into {group.length} equal groups", [x]
        )
    return Op(Split(axis, Axes([group, DerivedAxis(axis, Quotient(), [axis, group])])), x)


@constructor
def conv(
    x: Op,
    filters: Op,
    over: Sliding,
    channel: AxesPick | None = None,
    strides: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    out_channel: AxisPick | None = None,
    **_: Unpack[Tags],
) -> Op:
    """Slide `filters` along the axes `over` of `x`, and sum over their taps and `channel`.

    The filters have their taps under the names in `over`, or as `{x's axis: their axis}` says.
    `channel` is by default every other axis that both have; those that it leaves out are matched,
    so `channel=()` is depthwise. The filters' own axes take its place in the result.
    `out_channel` gives that axis another name, which may be that of `channel`.
    """
    operands = _Operands(x, filters, over, channel)
    slides = slides_along(operands.x, operands.sliding, strides, padding, dilation)
    outputs = slid_axes(slides, operands.sliding, operands.taps)
    primitive = Correlation("output", outputs, slides, operands.channel)
    return operands.correlated(primitive, groups, out_channel)


@constructor
def conv_transpose(
    x: Op,
    filters: Op,
    over: Sliding,
    channel: AxesPick | None = None,
    strides: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    output_padding: Steps = 0,
    out_channel: AxisPick | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The transpose of `conv` with the same filters and options; `channel` is that of `x`.

    Strides make several lengths possible. The result has the least, plus `output_padding`.
    """
    operands = _Operands(x, filters, over, channel)
    sliding = operands.sliding
    slides = slides_along(operands.x, sliding, strides, padding, dilation)
    extras = counts_along(operands.x, sliding, output_padding, "output_padding", least=0)
    inputs = []
    for slide, extra, axis, tap in zip(slides, extras, sliding, operands.taps, strict=True):
        if extra and slide.keeps_length:
            raise GraphError.at_source(
                f"padding {slide.padding!r} decides the length, so output_padding must be 0"
            )
        inputs.append(DerivedAxis(axis, Unslide(slide, extra), [axis, tap]))
        if inputs[-1]._is_below(1) and not axis._is_below(1):
            raise AxisError.at_source(f"the padding leaves nothing of {axis}", [x, filters])
    primitive = Correlation("input", Axes(inputs), slides, operands.channel)
    return operands.correlated(primitive, groups, out_channel)
