"""The methods that stand for public ops: `x.sum("N")` is `ng.sum(x, "N")`.

These are their types. `operators.py` defines them, because the ops are built on `Op`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self, TypeVar, Unpack

from numpy.typing import DTypeLike

from ngraph_ir.op_graph.axes import AxesPick, AxisPick
from ngraph_ir.op_graph.origin import Tags

_Result = TypeVar("_Result", covariant=True)


class _Unary(Protocol[_Result]):
    def __call__(self, **tags: Unpack[Tags]) -> _Result: ...


class _Reduction(Protocol[_Result]):
    def __call__(
        self,
        reduction_axes: AxesPick | None = None,
        out_axes: AxesPick | None = None,
        dtype: DTypeLike | None = None,
        **tags: Unpack[Tags],
    ) -> _Result: ...


class _Normalisation(Protocol[_Result]):
    def __call__(
        self, normalization_axes: AxesPick | None = None, **tags: Unpack[Tags]
    ) -> _Result: ...


class _Running(Protocol[_Result]):
    def __call__(
        self, axis: AxisPick, dtype: DTypeLike | None = None, **tags: Unpack[Tags]
    ) -> _Result: ...


class _Sorting(Protocol[_Result]):
    def __call__(
        self, axis: AxisPick, descending: bool = False, **tags: Unpack[Tags]
    ) -> _Result: ...


class _Cast(Protocol[_Result]):
    def __call__(self, dtype: DTypeLike, **tags: Unpack[Tags]) -> _Result: ...


class _Clip(Protocol[_Result]):
    def __call__(
        self,
        min: Methods | float | None = None,
        max: Methods | float | None = None,
        **tags: Unpack[Tags],
    ) -> _Result: ...


class _Rename(Protocol[_Result]):
    def __call__(self, names: Mapping[Any, AxisPick], **tags: Unpack[Tags]) -> _Result: ...


class _OnAxes(Protocol[_Result]):
    def __call__(self, axes: AxesPick, **tags: Unpack[Tags]) -> _Result: ...


class _Flip(Protocol[_Result]):
    def __call__(self, axis: AxesPick, **tags: Unpack[Tags]) -> _Result: ...


class _Roll(Protocol[_Result]):
    def __call__(
        self, shift: Methods | int | Sequence[Methods | int], axis: AxesPick, **tags: Unpack[Tags]
    ) -> _Result: ...


class _Take(Protocol[_Result]):
    def __call__(
        self, axis: AxisPick, indices: Methods | int, wraps: bool = True, **tags: Unpack[Tags]
    ) -> _Result: ...


class _Dot(Protocol[_Result]):
    def __call__(
        self,
        y: Methods,
        reduction_axes: AxesPick | None = None,
        dtype: DTypeLike | None = None,
        **tags: Unpack[Tags],
    ) -> _Result: ...


class Methods:
    __slots__ = ()

    sum: _Reduction[Self]
    prod: _Reduction[Self]
    max: _Reduction[Self]
    min: _Reduction[Self]
    mean: _Reduction[Self]
    variance: _Reduction[Self]
    std: _Reduction[Self]
    any: _Reduction[Self]
    all: _Reduction[Self]
    argmax: _Reduction[Self]
    argmin: _Reduction[Self]
    logsumexp: _Reduction[Self]
    softmax: _Normalisation[Self]
    log_softmax: _Normalisation[Self]
    cumsum: _Running[Self]
    cumprod: _Running[Self]
    sort: _Sorting[Self]
    argsort: _Sorting[Self]
    abs: _Unary[Self]
    sign: _Unary[Self]
    square: _Unary[Self]
    sqrt: _Unary[Self]
    rsqrt: _Unary[Self]
    reciprocal: _Unary[Self]
    floor: _Unary[Self]
    ceil: _Unary[Self]
    round: _Unary[Self]
    exp: _Unary[Self]
    expm1: _Unary[Self]
    log: _Unary[Self]
    log1p: _Unary[Self]
    sin: _Unary[Self]
    cos: _Unary[Self]
    tan: _Unary[Self]
    tanh: _Unary[Self]
    sigmoid: _Unary[Self]
    relu: _Unary[Self]
    isnan: _Unary[Self]
    isfinite: _Unary[Self]
    stop_gradient: _Unary[Self]
    clip: _Clip[Self]
    cast: _Cast[Self]
    astype: _Cast[Self]
    rename: _Rename[Self]
    axes_with_order: _OnAxes[Self]
    broadcast: _OnAxes[Self]
    flip: _Flip[Self]
    roll: _Roll[Self]
    take: _Take[Self]
    dot: _Dot[Self]
