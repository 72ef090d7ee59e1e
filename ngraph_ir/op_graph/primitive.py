"""What an op computes: its axis rule, its reference value and its derivative."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from ngraph_ir.op_graph.axes import NO_AXES, Axes, Axis
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.saved_form import SavedForm

if TYPE_CHECKING:
    from ngraph_ir.op_graph.op import Op

TensorType: TypeAlias = tuple[Axes, DType]
Application: TypeAlias = "tuple[Primitive, Sequence[Op]]"


class Argument(NamedTuple):
    """What an argument must have: this dtype, if one is given, and at least these axes."""

    dtype: DType | None = None
    axes: Axes = NO_AXES


@dataclasses.dataclass(frozen=True, eq=False)
class Primitive:
    """One kind of op with its attributes, as a frozen dataclass.

    Attributes name axes but never hold a length that was read from one, because lengths may be
    unset or change until a computation is made. `result_type` runs again once they are bound.
    A primitive that users' graphs may hold also has a `SavedForm`, as `saved_as`.
    """

    has_value = True
    no_value_hint = "to read a tensor after writing it, use ng.sequential([write, tensor])"
    # False where the op stands for data whose shape is already settled.
    adapts_to_lengths = True
    is_constant = False

    @property
    def storage_kind(self) -> str | None:
        """The kind of tensor, for one that is fed or written."""
        return None

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    def result_type(self, *args: Op) -> TensorType:
        """The result's axes and dtype; raises if the arguments do not fit."""
        return args[0].axes, args[0].dtype

    def arguments(self, op: Op) -> Sequence[Argument] | None:
        """What constructors ensure of each argument, and `result_type` and kernels take on trust.

        It is checked of ops that come from a file, and of those that passes make.
        """
        return None

    def argument_fault(self, op: Op) -> str | None:
        """How the arguments of `op` fall short of `arguments`, if they do."""
        expected = self.arguments(op)
        if expected is None:
            return None
        if len(op.args) != len(expected):
            return f"{self.label} has {len(op.args)} arguments, not {len(expected)}"
        for arg, (dtype, axes) in zip(op.args, expected, strict=True):
            if dtype is not None and arg.dtype != dtype:
                return f"{self.label} has an argument of type {arg.dtype}, not {dtype}"
            if axes and (missing := axes - arg.axes):
                return f"an argument of {self.label} lacks the axes {missing}"
        return None

    def acts_along(self, op: Op) -> Axes | None:
        """The axes along which an element depends on its position, or on other elements.

        A stretch of any other axis gives that stretch of the result, or a partial result if the
        axis is reduced, and a new axis can be added. None promises nothing about any axis.
        """
        return None

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        """`op` at each position of a new axis, which comes first in those of `args` that have it.

        It is asked only if `acts_along` is not None. The result may have its axes in any order.
        """
        return self, args

    def reference(self, op: Op, *values: Array) -> Array:
        """The value, by NumPy. Each array is laid out as its own op's axes."""
        raise NotImplementedError(f"{self.label} is removed before a graph runs")

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        """What `dy` adds to the gradient of `args[position]`, or None for nothing.

        The caller sums over extra axes, broadcasts along missing ones and converts the dtype.
        It must be linear in `dy`: forward mode is derived by transposing it.
        """
        return None

    def vjps(self, op: Op, args: Sequence[Op], dy: Op) -> list[Op | None] | None:
        """Instead of `vjp`, for a primitive whose arguments' gradients share their work."""
        return None

    def stable_form(self, op: Op) -> Op | None:
        """A better-conditioned op for the value and the gradient, that bypasses `args[0]`."""
        return None

    def stable_log(self, op: Op, of_complement: bool = False) -> Op | None:
        """log(op), or log(1 - op), straight from the arguments, where that is more accurate."""
        return None

    def expand(self, *args: Op) -> Op | None:
        """The same value from simpler primitives, or None if back ends implement this one."""
        return None

    def attributes(self) -> dict[str, Any]:
        return self.__dict__

    def counts(self) -> tuple[Op, ...]:
        """The ops that decide the lengths of the axes among the attributes."""
        found: tuple[Op, ...] = ()
        for value in self.__dict__.values():
            if type(value) is Axes or isinstance(value, Axis):
                found += value._counts
        return found

    def key(self) -> Hashable:
        """Equal for primitives that compute the same thing from the same arguments."""
        return type(self), *map(_attribute_key, self.__dict__.values())

    def with_axes(self, replace: Callable[[Axis], Axis]) -> Self:
        """A copy in which every axis among the attributes is replaced."""
        changes = {
            name: _map_axes(value, replace)
            for name, value in self.__dict__.items()
            if isinstance(value, Axis | Axes)
        }
        return dataclasses.replace(self, **changes) if changes else self


class Identity(Primitive):
    """The first argument, unchanged."""

    saved_as = SavedForm("identity")

    def reference(self, op: Op, *values: Array) -> Array:
        return values[0]

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return dy


IDENTITY = Identity()


def _map_axes(value: Axis | Axes, replace: Callable[[Axis], Axis]) -> Axis | Axes:
    if isinstance(value, Axis):
        return replace(value)
    return Axes([replace(axis) for axis in value]) if value else value


def _attribute_key(value: Any) -> Hashable:
    # Axes compare by name alone, which is not enough here.
    if isinstance(value, Axis):
        return value._key, value._length
    if isinstance(value, Axes):
        return value._keys, value._lengths
    return value
