"""A tensor: a value on a device, which is also a constant wherever an op is expected."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.functional.device_names import device_named
from ngraph_ir.functional.devices import HOST, Buffer, Device
from ngraph_ir.functional.value_types import Lengths, ValueType, axes_of, lengths_of, value_type
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, AxesPick, Axis, DerivedAxis, make_axes
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.errors import AxisError, GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.matching import aligned
from ngraph_ir.op_graph.op import Op, serials
from ngraph_ir.op_graph.ops.leaves import Constant, fits, shape_hint
from ngraph_ir.op_graph.ops.operands import cast, valued
from ngraph_ir.op_graph.ops.state import sequential
from ngraph_ir.op_graph.ops.views import axes_with_order, broadcast, cast_axes
from ngraph_ir.op_graph.source import SourceLine, caller_line
from ngraph_ir.op_graph.statements import active_statements
from ngraph_ir.op_graph.user_data import convert_exactly
from ngraph_ir.shaped.positional import shape_axes

_REFLECTED: dict[np.ufunc, str] = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.mod: "__rmod__",
    np.power: "__rpow__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
}


class Tensor(Op):
    """Numbers with named axes, on a device. It never changes. `ng.tensor` makes one."""

    __slots__ = ("_buffer", "_constant", "_lengths", "_type")

    def __init__(self, kind: ValueType, lengths: Lengths, buffer: Buffer, line: SourceLine) -> None:
        # Every eager op ends here, so the work of `Op.__init__` is left out or put off.
        self._type = kind
        self._lengths = lengths
        self._buffer = buffer
        self._constant: Constant | None = None
        self.dtype = kind.dtype
        self.args = self._counts = ()
        self.metadata = {}
        self._line = line
        self._serial = next(serials)
        self._follows = self._name = self._asked_name = self._backward = None

    @property
    def axes(self) -> Axes:  # type: ignore[override]
        return axes_of(self._type, self._lengths)

    @property
    def _primitive(self) -> Constant:  # type: ignore[override]
        if self._constant is None:
            self._constant = Constant(np.asarray(self.__array__(), order="C"), self.axes)
        return self._constant

    @property
    def device(self) -> str:
        return self._type.device.name

    def numpy(self) -> Array:
        """A copy on the host, with dimensions in the order of `axes`."""
        return self.__array__().copy()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.axes.size != 1:
            raise GraphError.at_source(
                f"a tensor of {self.axes.size} elements is not one number",
                [self],
                "reduce it first, as in ng.max(x, out_axes=())",
            )
        return self.__array__().item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        view = self._type.device.download(self._buffer).view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __array_ufunc__(  # type: ignore[override]
        self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any
    ) -> Any:
        """NumPy's functions see an array. But `numpy_scalar * tensor` comes here too."""
        first = operands[0]
        is_scalar = isinstance(first, np.generic | np.ndarray) and first.ndim == 0
        if is_scalar and method == "__call__" and not options and ufunc in _REFLECTED:
            return getattr(self, _REFLECTED[ufunc])(first)
        if any(isinstance(each, Op) for each in options.get("out", ())):
            raise TypeError("a tensor never changes, so it cannot be the output of a ufunc")
        arrays = [each.__array__() if isinstance(each, Tensor) else each for each in operands]
        return getattr(ufunc, method)(*arrays, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Or `np.sum(tensor)` would call the method `sum`, which takes axes by name."""

        def plain(x: Any) -> Any:
            return x.__array__() if isinstance(x, Tensor) else x

        args, kwargs = tuple(map(plain, args)), {name: plain(x) for name, x in kwargs.items()}
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)

    def __dlpack__(self, **options: Any) -> Any:
        return self._type.device.compact(self._buffer).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._buffer.__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._buffer.__cuda_array_interface__

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float | np.number | np.ndarray):
            raise TypeError("== and != compare tensors by identity; use ng.equal, or float(x)")
        return self is other

    __hash__ = Op.__hash__

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        head = f"<tensor {self.dtype.name}{self.axes} shape={self.axes.lengths} on {self.device}:"
        values = np.array2string(self.__array__(), separator=", ")
        return head + ("\n" if "\n" in values else " ") + values + ">"

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (self.__array__(), self.axes, self.dtype, self.device)


def tensor(
    array: Any,
    axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    device: str = "cpu",
    copy: bool = True,
) -> Tensor:
    """The numbers of `array` on a device. float64 becomes float32 unless `dtype` asks for it.

    `axes` may be plain names; without them the axes are those of `ngraph_ir.shaped`. A scalar
    fills the axes. With `copy=False` the tensor may share the array, which must then not change.
    An op that is made from axes and constants alone, such as a random draw, is computed.
    """
    target = device_named(device)
    if isinstance(array, Op) and not isinstance(array, Tensor):
        return _of_op(array, axes, dtype, target)
    if isinstance(array, Tensor):
        axes = array.axes if axes is None else axes
        dtype = array.dtype if dtype is None else dtype
    elif (held := target.adopt(array, copy)) is not None:
        element = _natural(held.dtype) if dtype is None else dtypes.as_dtype(dtype)
        if held.shape and held.dtype == element:
            wanted = shape_axes(held.shape) if axes is None else _given_axes(axes)
            return holding(held, with_array_lengths(wanted, held.shape), element, target)
        array = held
    values = dtypes.as_array(array)
    element = _natural(values.dtype) if dtype is None else dtypes.as_dtype(dtype)
    if values.dtype != element or isinstance(array, list | tuple):
        values, copy = convert_exactly(array, element), False
    wanted = shape_axes(values.shape) if axes is None else _given_axes(axes)
    if isinstance(array, Tensor) and wanted.is_equal_set(array.axes):
        values = aligned(values, array.axes, wanted)
    if not values.ndim:
        values, copy = np.broadcast_to(values, wanted._extents), True
    return _uploaded(values, with_array_lengths(wanted, values.shape), element, target, copy)


def _of_op(op: Op, axes: AxesPick | None, dtype: DTypeLike | None, device: Device) -> Any:
    """In a traced function it stays an op, so that each call draws anew."""
    if not (op.axes._are_set or op.axes._counts):
        raise AxisError.at_source(f"a tensor cannot have the unset lengths of {op.axes}", [op])
    # An op is computed when it meets a tensor, on that tensor's device.
    value = sequential([from_array(np.zeros((), np.float32), device), valued(op)])
    if not isinstance(value, Tensor) and active_statements.get() is None:
        raise TypeError(
            f"ng.tensor takes numbers, and {op!r} has none until it is computed: it depends on a "
            "placeholder or on state; use ng.evaluate, or a layer's state_dict()"
        )
    value = value if dtype is None else cast(value, dtype)
    if axes is None:
        return value
    wanted, own = _given_axes(axes), value.axes
    if wanted.is_equal_set(own):
        value = axes_with_order(value, [own[own.index(axis)] for axis in wanted])
    if not own:
        return broadcast(value, wanted)
    return cast_axes(value, with_array_lengths(wanted, value.axes._extents))


def from_array(array: Any, device: Device = HOST, copy: bool = True) -> Tensor:
    """A tensor with positional axes."""
    values = dtypes.as_array(array)
    return _uploaded(values, shape_axes(values.shape), _natural(values.dtype), device, copy)


def on_device(x: Tensor, device: Device) -> Tensor:
    if x._type.device is device:
        return x
    return _uploaded(x.__array__(), x.axes, x.dtype, device, copy=True)


def _uploaded(values: Array, axes: Axes, dtype: DType, device: Device, copy: bool) -> Tensor:
    if values.dtype != dtype:
        values, copy = dtypes.convert(values, dtype), False
    values = np.array(values, order="C", copy=copy or None).view(dtype)
    return holding(device.upload(values), axes, dtype, device)


def holding(buffer: Buffer, axes: Axes, dtype: DType, device: Device) -> Tensor:
    is_nested = any(axis.is_flattened for axis in axes)
    lengths = lengths_of(axes) if is_nested else buffer.shape
    return Tensor(value_type(axes, dtype, device), lengths, buffer, caller_line())


def _natural(dtype: DType) -> DType:
    is_wide_float = dtype.kind == "f" and dtype.itemsize > 4
    return dtypes.FLOAT32 if is_wide_float else dtypes.as_dtype(dtype)


def _given_axes(axes: AxesPick) -> Axes:
    if isinstance(axes, str):
        axes = [axes]
    if isinstance(axes, Iterable) and not isinstance(axes, Mapping | Axes):
        axes = [Axis(name=item) if isinstance(item, str) else item for item in axes]
    return make_axes(axes)


def with_array_lengths(axes: Axes, shape: tuple[int, ...]) -> Axes:
    if not fits(shape, axes):
        raise IncompatibleAxesError.at_source(
            f"an array of shape {shape} does not fit the axes {axes}", hint=shape_hint(shape, axes)
        )
    return Axes._distinct(
        DerivedAxis(axis, Total(length), ()) if axis.length is None else axis
        for axis, length in zip(axes, shape, strict=True)
    )
