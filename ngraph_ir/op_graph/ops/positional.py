"""Convolution, pooling and table look-up, with axes matched by position."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

from ngraph_ir.op_graph.axes import Axes, AxesLike, make_axes
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.errors import (
    AxisError,
    GraphError,
    IncompatibleAxesError,
    OutOfRangeError,
    did_you_mean,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.convolution import conv, conv_transpose
from ngraph_ir.op_graph.ops.identity import stop_gradient
from ngraph_ir.op_graph.ops.indexing import Gather, checked_indices
from ngraph_ir.op_graph.ops.leaves import Size
from ngraph_ir.op_graph.ops.logic import EQUAL, select
from ngraph_ir.op_graph.ops.operands import valued
from ngraph_ir.op_graph.ops.pooling import pool
from ngraph_ir.op_graph.ops.views import broadcast_to, relabelled, with_names
from ngraph_ir.op_graph.ops.windows import namesakes

_SPATIAL = ("D", "H", "W")
_POOLINGS = ("max", "avg")


def of_rank(x: Op, role: str, dimensions: str) -> Op:
    """`x`, checked to have an axis for each of the space-separated `dimensions`."""
    x, names = valued(x), dimensions.split()
    if len(x.axes) != len(names):
        raise AxisError.at_source(
            f"{role} must have {len(names)} axes, ({', '.join(names)}), not {len(x.axes)}", [x]
        )
    return x


def _named(x: Op, role: str, dimensions: str) -> Op:
    return with_names(of_rank(x, role, dimensions), dimensions.split())


def _values(params: Mapping[str, Any], keys: list[str]) -> list[Any]:
    if missing := [key for key in keys if key not in params]:
        raise GraphError.at_source(f"the parameters lack {', '.join(map(repr, missing))}")
    return [params[key] for key in keys]


def _options(params: Mapping[str, Any]) -> dict[str, Any]:
    prefixes = {"padding": "pad", "strides": "str", "dilation": "dil"}
    return {
        option: _values(params, [f"{prefix}_{axis}" for axis in "dhw"])
        for option, prefix in prefixes.items()
    }


@constructor
def convolution(
    conv_params: Mapping[str, int], inputs: Op, filters: Op, axes: AxesLike, **_: Unpack[Tags]
) -> Op:
    """Inputs (C, D, H, W, N) and filters (C, T, R, S, K) give (K, M, P, Q, N), labelled `axes`.

    `conv_params` has the keys `pad_`, `str_` and `dil_`, each with `d`, `h` and `w`.
    """
    x, weights = _named(inputs, "inputs", "C D H W N"), _named(filters, "filters", "C D H W K")
    if inputs.axes[0] != filters.axes[0]:
        raise IncompatibleAxesError.at_source(
            "the inputs and the filters must have the same first axis, "
            f"not {inputs.axes[0]} and {filters.axes[0]}",
            [inputs, filters],
        )
    return relabelled(conv(x, weights, _SPATIAL, "C", **_options(conv_params)), axes)


@constructor
def deconvolution(
    conv_params: Mapping[str, int], inputs: Op, filters: Op, axes: AxesLike, **_: Unpack[Tags]
) -> Op:
    """The transpose of `convolution`: the filters are (K, T, R, S, C)."""
    x, weights = _named(inputs, "inputs", "C D H W N"), _named(filters, "filters", "K D H W C")
    return relabelled(conv_transpose(x, weights, _SPATIAL, "C", **_options(conv_params)), axes)


@constructor
def pooling(poolparams: Mapping[str, Any], inputs: Op, axes: AxesLike, **_: Unpack[Tags]) -> Op:
    """Pool inputs (C, D, H, W, N), and label the result with `axes`.

    `poolparams` has the keys `op` ("max" or "avg"), the window `J`, `T`, `R` and `S`, and `pad_`
    and `str_`, each with `c`, `d`, `h` and `w`.
    """
    x = _named(inputs, "inputs", "C D H W N")
    kind, *sizes = _values(poolparams, ["op", *"JTRS"])
    if kind not in _POOLINGS:
        raise GraphError.at_source(
            f"unknown pooling op {kind!r}", hint=did_you_mean(str(kind), _POOLINGS)
        )
    strides, padding = (_values(poolparams, [f"{k}_{a}" for a in "cdhw"]) for k in ("str", "pad"))
    return relabelled(pool(x, dict(zip("CDHW", sizes, strict=True)), kind, strides, padding), axes)


@constructor
def lookuptable(
    lut: Op,
    idx: Op,
    axes: AxesLike,
    update: bool = True,
    pad_idx: int | None = None,
    **_: Unpack[Tags],
) -> Op:
    """Entries of a 2-D table. `axes` is the table's, with that of `idx` for the indexed one.

    The entry `pad_idx` gets no gradient, and without `update` none does.
    """
    lut, idx = of_rank(lut, "the table", "entries features"), of_rank(idx, "idx", "indices")
    result = make_axes(axes)
    indexed, replaced = _indexed_positions(lut, idx, result)
    table = with_names(lut, ["features", "entries"] if indexed else ["entries", "features"])
    entries = table.axes[indexed]
    at = with_names(checked_indices(idx, lut.axes[indexed], wraps=False), ["indices"])
    found = Op(Gather(entries), table if update else stop_gradient(table), at)
    if pad_idx is not None:
        if entries._is_below(max(-pad_idx, pad_idx + 1)):
            raise OutOfRangeError.at_source(
                f"pad_idx {pad_idx} is out of range for axis {lut.axes[indexed]}", [lut]
            )
        is_padding = EQUAL(at, pad_idx % Op(Size(Axes(entries))))
        found = select(is_padding, stop_gradient(found), found)
    order = at.axes + table.axes[1 - indexed]
    return relabelled(
        broadcast_to(found, namesakes(found, order[:: -1 if replaced else 1])), result
    )


def _indexed_positions(lut: Op, idx: Op, axes: Axes) -> tuple[int, int]:
    """Where the table has the indexed axis, and where the result has the indices' axis."""
    if len(axes) == 2:
        kept = (lut.axes & axes) - idx.axes
        if len(kept) == 1:
            return 1 - lut.axes.index(kept[0]), 1 - axes.index(kept[0])
        if idx.axes[0] in axes:
            return axes.index(idx.axes[0]), axes.index(idx.axes[0])
    raise IncompatibleAxesError.at_source(
        f"the axes {axes} do not say which axis of the table is indexed",
        [lut, idx],
        "give the table's axes, with the indices' axis in place of the indexed one",
    )
