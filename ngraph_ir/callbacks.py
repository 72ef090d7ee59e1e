"""Calls a user's function from compiled code."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from numpy.typing import DTypeLike

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, AxesPick, Axis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.control.body import Parameter
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.errors import AxisError, GraphError, IncompatibleAxesError, did_you_mean
from ngraph_ir.op_graph.host_call import HostCall, is_called_back
from ngraph_ir.op_graph.matching import aligned, refine
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.identity import StopGradient
from ngraph_ir.op_graph.ops.operands import operand_as, valued
from ngraph_ir.op_graph.ops.views import spelt_out
from ngraph_ir.op_graph.origin import active_origin
from ngraph_ir.op_graph.primitive import Primitive, TensorType
from ngraph_ir.op_graph.user_data import convert_exactly
from ngraph_ir.op_graph.walk import post_order


class _Function:
    """Goes by identity, whatever the function takes for equal. With no `__dict__` to describe, it
    keeps its graph out of the disk cache."""

    __slots__ = ("call",)

    def __init__(self, call: Callable[..., Any]) -> None:
        self.call = call

    def _identity(self) -> Hashable:
        call = self.call
        # Each look at a method makes a new object.
        return (id(call.__self__), id(call.__func__)) if inspect.ismethod(call) else id(call)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Function) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return repr(str(getattr(self.call, "__name__", type(self.call).__name__)))


@dataclass(frozen=True, eq=False)
class Callback(HostCall):
    function: _Function
    axes: Axes
    dtype: DType
    backward: _Function | None

    is_own = False

    def result_type(self, *args: Op) -> TensorType:
        return self.axes, self.dtype

    def attributes(self) -> dict[str, Any]:
        return {"function": self.function}

    def key(self) -> Hashable:
        """Derivatives have been built by now, so a new `backward` needs no new program."""
        return Callback, self.function, self.axes._keys, self.axes._lengths, self.dtype

    def compute(self, result: Array, *values: Array) -> None:
        # To the function it is as if no op were being built.
        tokens = active_origin.set(None), is_called_back.set(True)
        try:
            given = self.function.call(*[value.copy() for value in values])
        finally:
            active_origin.reset(tokens[0])
            is_called_back.reset(tokens[1])
        result[...] = self._accepted(given, result.shape)

    def _accepted(self, given: Any, shape: tuple[int, ...]) -> Array:
        try:
            array = convert_exactly(given, self.dtype, copy=False)
        except (TypeError, ValueError, OverflowError) as error:
            raise GraphError.at_source(
                f"the callback {self.function} must give an array of dtype {self.dtype}: {error}"
            ) from None
        if isinstance(given, Op) and given.axes.is_equal_set(self.axes):
            array = aligned(array, given.axes, self.axes)  # An `ng.tensor` goes by name.
        if array.shape != shape:
            raise IncompatibleAxesError.at_source(
                f"the callback {self.function} must give the shape {shape}, "
                f"for the axes {list(self.axes.names)}, not {array.shape}"
            )
        return array

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        """Without `backward`. What only counts or chooses has no gradient to lack."""
        if not (dtypes.is_float(op.dtype) and dtypes.is_float(args[position].dtype)):
            return None
        missing = MissingGradient(self.function)
        # A body's derivative is built for all its parameters, and a stop is only met later.
        sources = Op.ordered_ops(args[position])
        if not any(isinstance(each._primitive, Parameter | StopGradient) for each in sources):
            raise missing.error()
        return Op(missing, args[position], dy)

    def vjps(self, op: Op, args: Sequence[Op], dy: Op) -> list[Op | None] | None:
        if self.backward is None:
            return None
        found = self.backward.call(dy, op, *args)
        gradients = list(found) if isinstance(found, tuple | list) else [found]
        if len(gradients) != len(args):
            raise GraphError.at_source(
                f"backward must give one gradient for each argument of the callback "
                f"{self.function}: {len(args)}, not {len(gradients)}",
                hint="None stands for no gradient",
            )
        gradients = list(map(_gradient_of, args, gradients))
        _require_closed([each for each in gradients if each is not None], {dy, op, *args})
        return gradients


@dataclass(frozen=True, eq=False)
class MissingGradient(Primitive):
    """Of (an argument, the error): a gradient that may not be needed, and raises if it is."""

    function: _Function

    def error(self) -> GraphError:
        return GraphError.at_source(
            f"cannot differentiate the callback {self.function}: it has no gradient",
            hint="give ng.callback backward=, or put ng.stop_gradient around the argument",
        )

    def reference(self, op: Op, *values: Array) -> Array:
        with op._origin():
            raise self.error()

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return Op(self, args[position], dy)

    def expand(self, *args: Op) -> Op | None:
        raise self.error()


def _require_closed(gradients: Sequence[Op], given: Container[Op]) -> None:
    """By now the callback may have been copied into a body, which knows no op from outside."""
    for op in post_order(gradients, lambda op: () if op in given else op.args):
        if op not in given and (op._storage_kind or isinstance(op._primitive, Parameter)):
            raise GraphError.at_source(
                "a callback's backward may use only its own arguments, and constants",
                [op],
                "make this a further argument of the callback",
            )


def _gradient_of(argument: Op, given: Operand | None) -> Op | None:
    if given is None:
        return None
    gradient = operand_as(given, dtypes.as_float(argument.dtype))
    if extra := gradient.axes - argument.axes:
        raise IncompatibleAxesError.at_source(
            f"backward gave a gradient with the axes {extra}, which its argument lacks",
            [argument, gradient],
            "sum over them",
        )
    refine(
        argument.axes, gradient.axes, "use the gradient that backward gave", [argument, gradient]
    )
    return gradient


@constructor
def callback(
    function: Callable[..., Any],
    arguments: Operand | Sequence[Operand],
    axes: AxesPick,
    dtype: DTypeLike,
    backward: Callable[..., Any] | None = None,
    **_: Unpack[Tags],
) -> Op:
    """`function(*arrays)`, which Python computes from the values of `arguments` as the graph runs.

    It gives an array with `axes`, among which a name stands for the arguments' axis of that name.
    `backward(error, result, *arguments)` builds the arguments' gradients from ops.
    """
    for each in (function,) if backward is None else (function, backward):
        if not callable(each):
            raise TypeError(f"callback takes a function, not {each!r}")
    args = list(map(valued, arguments if isinstance(arguments, tuple | list) else [arguments]))

    def axis_named(name: str) -> Axis:
        for arg in args:
            if name in arg.axes.names:
                return arg.axes[arg.axes.index(name)]
        names = dict.fromkeys(each for arg in args for each in arg.axes.names)
        raise AxisError.at_source(
            f"no argument of the callback has the axis {name!r}",
            args,
            f"give a new axis as an Axis with its length; {did_you_mean(name, names)}",
        )

    result = spelt_out(axes, axis_named), dtypes.as_dtype(dtype)
    gradient = None if backward is None else _Function(backward)
    return Op(Callback(_Function(function), *result, gradient), *args)
