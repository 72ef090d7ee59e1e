"""Ops without arguments: constants, placeholders, state, and what axes alone decide."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph.axes import (
    NO_AXES,
    Axes,
    AxesLike,
    Axis,
    DerivedAxis,
    made_up_axis,
    make_axes,
)
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import FLOAT32, INT64, Array, DType, as_dtype, convert, is_half
from ngraph_ir.op_graph.errors import AxisError, GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.mapped import is_mapped
from ngraph_ir.op_graph.matching import aligned, refine
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.places import made_here
from ngraph_ir.op_graph.primitive import Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic import Length
from ngraph_ir.op_graph.user_data import convert_exactly

_LARGEST_COMPARED_BYTES = 256


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    """An array, or a 0-d value that fills the axes."""

    value: Array
    axes: Axes

    saved_as = SavedForm("constant", value=np.ndarray, axes=Axes)
    is_constant = True

    @property
    def adapts_to_lengths(self) -> bool:  # type: ignore[override]
        return self.value.ndim == 0

    def result_type(self, *args: Op) -> TensorType:
        shape = self.value.shape
        if not shape:
            return self.axes, self.value.dtype
        if not fits(shape, self.axes):
            raise IncompatibleAxesError.at_source(
                f"a constant of shape {shape} does not fit the axes {self.axes}",
                hint=shape_hint(shape, self.axes),
            )
        axes = [
            axis if axis._is_set else DerivedAxis(axis, Total(length), ())
            for axis, length in zip(self.axes, shape, strict=True)
        ]
        return Axes._distinct(axes), self.value.dtype

    def reference(self, op: Op, *values: Array) -> Array:
        return np.broadcast_to(self.value, op.axes._extents)

    def attributes(self) -> dict[str, Any]:
        return {"value": self.value.item()} if self.value.ndim == 0 else {}

    def key(self) -> Hashable:
        # Bytes tell -0.0 from 0.0, and make NaN equal to itself.
        small = self.value.nbytes <= _LARGEST_COMPARED_BYTES
        content = self.value.tobytes() if small else id(self.value)
        return content, self.value.dtype, self.axes._keys, self.axes._lengths


@dataclass(frozen=True, eq=False)
class WidenedConstant(Constant):
    """A float32 constant whose array has 16 bits, and stays so."""

    saved_as = SavedForm("widened_constant", value=np.ndarray, axes=Axes)

    def result_type(self, *args: Op) -> TensorType:
        if not (is_half(self.value.dtype) and self.value.size > 1):
            raise GraphError.at_source("a widened constant is an array of 16-bit floats")
        return super().result_type()[0], FLOAT32

    def reference(self, op: Op, *values: Array) -> Array:
        return self.value.astype(FLOAT32)

    def key(self) -> Hashable:
        return WidenedConstant, super().key()

    def expand(self, *args: Op) -> Op | None:
        # Promotion makes the cast, whose module imports this one. The product is simplified away.
        return Op(Constant(self.value, self.axes)) * filled(1, FLOAT32)


class InitialValue:
    """The first value of a tensor. A function is called once, as soon as the lengths are known."""

    def __init__(self, given: Any, axes: Axes, dtype: DType) -> None:
        self._dtype = dtype
        self._function: Callable[[Axes], Any] | None = given if callable(given) else None
        if self._function is None:
            self._keep(given, axes)
        elif axes._are_set:
            self._call(axes)

    @classmethod
    def holding(cls, array: Array) -> InitialValue:
        """Takes `array` as it is, without a copy."""
        made = cls.__new__(cls)
        made._dtype, made._function, made._array = array.dtype, None, array
        return made

    def array(self, axes: Axes) -> Array:
        """A read-only view with the shape of `axes`."""
        self._call(axes)
        self._require_fit(axes)
        return np.broadcast_to(self._array, axes._extents)

    @property
    def fill(self) -> Array | None:
        """The one value that it has everywhere, whatever the lengths, if it is such."""
        is_fill = self._function is None and self._array.size == 1
        return self._array.reshape(()) if is_fill else None

    def _call(self, axes: Axes) -> None:
        if self._function is not None:
            self._keep(self._function(axes), axes)
            self._function = None

    def _require_fit(self, axes: Axes) -> None:
        shape = self._array.shape
        trailing = zip(reversed(shape), reversed(axes), strict=False)
        if len(shape) > len(axes) or any(n != 1 and axis._differs(n) for n, axis in trailing):
            raise IncompatibleAxesError.at_source(
                f"an initial value of shape {shape} does not fit the axes {axes}",
                hint=shape_hint(shape, axes),
            )

    def _keep(self, given: Any, axes: Axes) -> None:
        if isinstance(given, Op):
            if not isinstance(given._primitive, Constant):
                raise GraphError.at_source(
                    "an op that gives an initial value must be a constant",
                    [given],
                    "pass its value, from ng.evaluate",
                )
            value = given._primitive.value
            if given.axes.is_equal_set(axes):
                refine(axes, given.axes, "use this initial value", [given])
                value = aligned(value, given.axes, axes) if value.ndim else value
            given = value
        self._array = _exact(given, self._dtype, "start a tensor from this initial value")
        self._require_fit(axes)


@dataclass(frozen=True, eq=False)
class Storage(Primitive):
    """A tensor that is fed or written: a placeholder, a variable, other state or scratch."""

    kind: str
    axes: Axes
    dtype: DType
    initial: InitialValue | None = None

    adapts_to_lengths = False
    saved_as = SavedForm(
        "tensor",
        kind=Literal["placeholder", "variable", "persistent_tensor", "temporary"],
        axes=Axes,
        dtype=np.dtype,
        initial=InitialValue | None,
    )

    @property
    def label(self) -> str:
        return self.kind

    @property
    def storage_kind(self) -> str:
        return self.kind

    def result_type(self, *args: Op) -> TensorType:
        if self.axes._counts:
            raise AxisError.at_source(
                f"a {self.kind} cannot have the axes {self.axes}: the data decides a length",
                hint="give it room for the most that there can be, and write a part of it",
            )
        return self.axes, self.dtype

    def first_value(self, axes: Axes) -> Array:
        if self.initial is None:
            return np.broadcast_to(np.zeros((), self.dtype), axes._extents)
        return self.initial.array(axes)

    def attributes(self) -> dict[str, Any]:
        return {}

    def key(self) -> Hashable:
        return self


@dataclass(frozen=True, eq=False)
class Iota(Primitive):
    """The positions along an axis."""

    axis: Axis

    saved_as = SavedForm("iota", axis=Axis)

    def result_type(self, *args: Op) -> TensorType:
        return Axes(self.axis), INT64

    def reference(self, op: Op, *values: Array) -> Array:
        return np.arange(self.axis._extent, dtype=INT64)


@dataclass(frozen=True, eq=False)
class Size(Primitive):
    """The number of elements that some axes span."""

    axes: Axes

    saved_as = SavedForm("size", axes=Axes)

    def result_type(self, *args: Op) -> TensorType:
        return NO_AXES, INT64

    def reference(self, op: Op, *values: Array) -> Array:
        return np.array(self.axes.size, INT64)


def _exact(given: Any, dtype: DType, action: str) -> Array:
    try:
        return convert_exactly(given, dtype)
    except ValueError as error:
        raise GraphError.at_source(f"cannot {action}: {error}") from None


def fits(shape: tuple[int, ...], axes: Axes) -> bool:
    return len(shape) == len(axes) and not any(map(Axis._differs, axes, shape))


def shape_hint(shape: tuple[int, ...], axes: Axes) -> str:
    """What is wrong with an array's shape, and the likely cure."""
    if len(shape) != len(axes):
        return f"the array has {len(shape)} dimensions, for {len(axes)} axes"
    axis, length = next(
        pair for pair in zip(axes, shape, strict=True) if pair[0].length not in (None, pair[1])
    )
    hint = f"axis {axis.name!r} has length {axis.length}, but the array has {length} there"
    known = [wanted for wanted in axes.lengths if wanted is not None]
    if all(shape.count(wanted) >= known.count(wanted) for wanted in known):
        hint += f"; the array looks transposed: order its dimensions as {list(axes.names)}"
    return hint


def filled(value: float, dtype: DType, axes: Axes = NO_AXES) -> Op:
    return Op(Constant(convert(np.asarray(value), dtype), axes))


def length_value(length: Length) -> Op:
    """A number that follows from the lengths of the compilation at hand, as an int64."""
    if isinstance(length, int):
        return filled(length, INT64)
    return Op(Size(Axes(DerivedAxis(Axis(name="length"), Total(length), ()))))


def scalar_value(op: Op) -> Any:
    """The Python number that fills a constant, or None for any other op."""
    primitive = op._primitive
    if isinstance(primitive, Constant) and primitive.value.ndim == 0:
        return primitive.value.item()
    return None


@constructor
def constant(
    const: Any, axes: AxesLike | None = None, dtype: DTypeLike | None = None, **_: Unpack[Tags]
) -> Op:
    """The value that `const` has now. A scalar fills `axes`; without any, an array gets fresh ones.

    An array of `ng.load_tensors` cannot change, and is used where it lies.
    """
    if isinstance(const, Op):
        raise TypeError(f"ng.constant takes numbers, not the op {const!r}")
    dtype, stays = as_dtype(dtype), is_mapped(const)
    is_widened = stays and dtype == FLOAT32 and is_half(const.dtype) and const.size > 1
    if is_widened or (stays and const.dtype == dtype):
        value = const.view()  # The shape of the caller's array can still be set.
    else:
        value = np.asarray(_exact(const, dtype, "make this constant"), order="C")
        value.flags.writeable = False
    axes = make_axes(map(made_up_axis, value.shape) if axes is None else axes)
    return Op((WidenedConstant if is_widened else Constant)(value, axes))


def _storage(kind: str, axes: AxesLike, dtype: DTypeLike | None, initial_value: Any) -> Op:
    axes, dtype = make_axes(axes), as_dtype(dtype)
    initial = None if initial_value is None else InitialValue(initial_value, axes, dtype)
    return made_here(Op(Storage(kind, axes, dtype, initial)))


@constructor
def placeholder(
    axes: AxesLike, dtype: DTypeLike | None = None, initial_value: Any = None, **_: Unpack[Tags]
) -> Op:
    """A tensor that each call supplies. `initial_value` serves where it is not a parameter."""
    return _storage("placeholder", axes, dtype, initial_value)


@constructor
def variable(
    axes: AxesLike, dtype: DTypeLike | None = None, initial_value: Any = None, **_: Unpack[Tags]
) -> Op:
    """Trainable state, zeros by default. Its value belongs to the transformer."""
    return _storage("variable", axes, dtype, initial_value)


@constructor
def persistent_tensor(
    axes: AxesLike, dtype: DTypeLike | None = None, initial_value: Any = None, **_: Unpack[Tags]
) -> Op:
    """State that is not trained, zeros by default."""
    return _storage("persistent_tensor", axes, dtype, initial_value)


@constructor
def temporary(axes: AxesLike, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """Scratch that can be assigned, and that starts each call as zeros."""
    return _storage("temporary", axes, dtype, None)


def one_axis(axis: AxesLike, action: str) -> Axis:
    """An argument that supplies a new axis, with its length."""
    axes = make_axes(axis)
    if len(axes) != 1:
        raise AxisError.at_source(f"{action} takes one axis, not {axes}")
    return axes[0]
