"""The discrete Fourier transform, on tensors whose last axis holds the parts of complex numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Literal

import numpy as np

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, Array, DType
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.op_graph.lengths import Least, Quotient, Remainder, Total
from ngraph_ir.op_graph.matching import meet
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.joining import Concat, Window, stack
from ngraph_ir.op_graph.ops.leaves import Iota, Size, filled
from ngraph_ir.op_graph.ops.logic import EQUAL, select
from ngraph_ir.op_graph.ops.slicing import slice_along_axis
from ngraph_ir.op_graph.ops.views import Relabel
from ngraph_ir.op_graph.primitive import Argument, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm

Kind = Literal["fft", "ifft", "rfft", "irfft"]

PARTS = "fft.parts"
_COMPLEX: dict[DType, DType] = {FLOAT32: np.dtype(np.complex64), FLOAT64: np.dtype(np.complex128)}


@dataclass(frozen=True, eq=False)
class Fourier(HostCall):
    """NumPy's function of that name, without its factor, for signals as long as `signal`.

    That axis is the last of a real tensor, and the last but one of a complex one.
    """

    kind: Kind
    signal: Axis

    saved_as = SavedForm("fourier", kind=Kind, signal=Axis)

    @property
    def label(self) -> str:
        return self.kind

    def attributes(self) -> dict[str, Axis]:
        return {"along": self.signal}

    def result_type(self, *args: Op) -> TensorType:
        (x,), signal = args, self.signal
        parts = Axes(()) if self.kind == "rfft" else Axes(Axis(2, PARTS))
        last = x.axes[-1 - len(parts) :]
        if last != signal + parts or (parts and last[-1]._differs(2)):
            raise AxisError.at_source(f"{self.kind} takes the last axes {signal + parts}", args)
        if signal._is_below(1):
            raise AxisError.at_source(
                f"cannot take the {self.kind} of length 0 along {signal.name!r}",
                hint="the length is n, or else follows from the axis",
            )
        meet(last[0], one_side(signal) if self.kind == "irfft" else signal, self.kind, args)
        own = one_side(signal) if self.kind == "rfft" else signal
        made = Axes(own) if self.kind == "irfft" else own + Axis(2, PARTS)
        return (x.axes - last) + made, x.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(FLOAT64 if op.dtype == FLOAT64 else FLOAT32)]

    def acts_along(self, op: Op) -> Axes:
        return self.signal + Axis(2, PARTS)

    def compute(self, result: Array, *values: Array) -> None:
        (x,), kind, transform = values, self.kind, _pocketfft(self.kind)
        complex_type = _COMPLEX[x.dtype]
        if kind == "rfft":
            # It leaves out the imaginary parts that are always 0: the first, and perhaps the last.
            flat = result.reshape(*x.shape[:-1], -1)
            flat[..., -1] = 0
            flat[..., 1 : x.shape[-1] + 1] = transform(x)
            flat[..., 0], flat[..., 1] = flat[..., 1], 0
        elif kind == "irfft":
            result[...] = transform(x.view(complex_type)[..., 0], result.shape[-1], norm="forward")
        else:
            norm = "forward" if kind == "ifft" else None
            result.view(complex_type)[..., 0] = transform(x.view(complex_type)[..., 0], norm=norm)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        signal = self.signal
        if self.kind == "rfft":
            return Op(Fourier("irfft", signal), dy / multiplicity(signal, dy))
        if self.kind == "irfft":
            spectrum = Op(Fourier("rfft", signal), dy)
            return spectrum * multiplicity(signal, spectrum)
        return Op(Fourier("ifft" if self.kind == "fft" else "fft", signal), dy)


@cache
def _pocketfft(kind: Kind) -> Callable[..., Array]:
    """Unlike NumPy's, SciPy's keeps its plans, and does not warn of infinities.

    `fftpack` reaches the same `rfft` sooner, by a tenth of the time of 4,096 points.
    """
    with no_fork:
        return getattr(import_module("scipy.fftpack" if kind == "rfft" else "scipy.fft"), kind)


def one_side(signal: Axis) -> Axis:
    """The frequencies that a real signal has. The others are their conjugates."""
    half = DerivedAxis(signal, Quotient(), [signal, Axis(2, PARTS)])
    return DerivedAxis(signal, Total(1), [half])


def multiplicity(signal: Axis, spectrum: Op) -> Op:
    """How many frequencies of both sides each of a one-sided spectrum stands for."""
    twice = 2 * Op(Iota(spectrum.axes[-2]))
    is_alone = EQUAL(twice, 0) | EQUAL(twice, Op(Size(Axes(signal))))
    return select(is_alone, filled(1, spectrum.dtype), filled(2, spectrum.dtype))


def joined(real: Op, imaginary: Op) -> Op:
    return stack([real, imaginary], Axis(2, PARTS), len(real.axes))


def parted(x: Op) -> tuple[Op, Op]:
    return slice_along_axis(x, PARTS, 0), slice_along_axis(x, PARTS, 1)


def fitted(x: Op, axis: Axis) -> Op:
    """`x` cut short or padded with zeros, so that it has `axis` in place of its namesake."""
    own = x.axes[x.axes.index(axis)]

    def with_axis(new: Axis) -> Axes:
        return Axes(new if each is own else each for each in x.axes)

    kept = DerivedAxis(own, Least(), [own, axis])
    start = Op(Window(DerivedAxis(own, Total(), ()), kept), x)
    zeros = filled(0, x.dtype, with_axis(DerivedAxis(own, Remainder(), [axis, kept])))
    return Op(Relabel(with_axis(axis)), Op(Concat(kept), start, zeros))
