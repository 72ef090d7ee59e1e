"""Public ops on tensors compute at once.

A call is built as a small graph with free lengths, which `program_cache` finds or compiles. If the
arguments are plain enough to be a key, the next such call goes straight to that program.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ngraph_ir.functional.counted_results import CountedResults
from ngraph_ir.functional.devices import common_device
from ngraph_ir.functional.evaluation import computed, is_computable
from ngraph_ir.functional.free_lengths import FreeLengths, ResultLengths, traced_lengths
from ngraph_ir.functional.program_cache import Launch, carrier, current_cache, stand_in
from ngraph_ir.functional.stepping import step_op, with_variables_read
from ngraph_ir.functional.steps import Steps, active_steps
from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.functional.tracing import DERIVATIVES, Build, Trace, active_trace, ops_in
from ngraph_ir.functional.value_types import ValueType, components, name_key, value_type
from ngraph_ir.op_graph import rebuild
from ngraph_ir.op_graph.axes import NO_AXES, Axes, Axis, FlattenedAxis
from ngraph_ir.op_graph.dtypes import FLOAT64, DType
from ngraph_ir.op_graph.errors import CheckError, GraphError, OutOfRangeError
from ngraph_ir.op_graph.op import Op, serials
from ngraph_ir.op_graph.ops import arithmetic, leaves, logic, random, slicing, state
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.op_graph.ops.operands import LateNumber, converted
from ngraph_ir.op_graph.origin import active_origin
from ngraph_ir.op_graph.source import caller_line
from ngraph_ir.settings import fault_tests

# These describe graphs, whatever they are given.
_DESCRIBING = frozenset({leaves.__name__, rebuild.__name__})
_NEVER_EAGER = _DESCRIBING | {DERIVATIVES}
# Among steps, these do more than compute a value from their operands.
_NEVER_PLAIN = frozenset({state.__name__, random.__name__, DERIVATIVES})
# Here every positional float is an operand, so one shortcut serves all its values.
_ANY_FLOAT = frozenset({arithmetic.__name__, logic.__name__})
_SELF_DESCRIBING = (int, bool, str, range, type, type(None), type(...))
_PLAIN_ARGUMENTS = (*_SELF_DESCRIBING, Axis, Axes, float, slice, np.generic, np.ndarray, np.dtype)


# For one key: graphs that differ because the op had to know something of the lengths.
_MAX_SHORTCUTS = 32


class _Shortcut(NamedTuple):
    """`lengths` gives those of each result, and then those that the program needs carriers of."""

    lengths: ResultLengths
    launch: Launch
    constants: list[Any]
    types: list[ValueType]
    is_tuple: bool
    counted: CountedResults | None


class _Unkeyable(Exception):
    """An argument is a graph op, or something whose meaning may change, such as a function."""


def call(build: Build, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What every public op does with its arguments."""
    if (trace := active_trace.get()) is not None:
        return trace.call(build, args, kwargs)
    if active_origin.get() is not None:
        return build(*args, **kwargs)
    if (steps := active_steps.get()) is not None and build.__module__ not in _DESCRIBING:
        if build.__module__ == DERIVATIVES and not steps.records_all:
            _refuse_tensor_dependent(args[0] if args else kwargs.get("dependent"))
        if not _is_plain(steps, build, args, kwargs):
            return step_op(steps, build, args, kwargs)
        args = with_variables_read(steps, args)
    if fault_tests.get():
        return _without_shortcut(build, args, kwargs)
    key: list[object] = [build]
    buffers: list[Any] = []
    lengths: list[int] = []
    try:
        for arg in args:
            if type(arg) is Tensor:
                key.append(arg._type)
                buffers.append(arg._buffer)
                lengths += arg._lengths
            elif type(arg) is float and build.__module__ in _ANY_FLOAT:
                key.append(float)
                buffers.append(arg)
            else:
                key.append(_key(arg, buffers, lengths))
        if kwargs:
            key.append((_Shortcut, _key(kwargs, buffers, lengths)))
    except _Unkeyable:
        key.clear()
    if not key:  # Outside the handler, or the traceback of a user's error would begin with it.
        return _without_shortcut(build, args, kwargs)
    given = tuple(lengths)
    for shortcut in (known := current_cache().calls.get(tuple(key), ())):
        if (found := shortcut.lengths(given)) is not None:
            break
    else:
        has_tensor = any(type(buffer) is not float for buffer in buffers)
        # A slice compiles nothing, and its bounds are often used once. Symbols can wait.
        is_free = bool(known) or build.__module__ != slicing.__name__
        if not has_tensor or (shortcut := _make_shortcut(build, args, kwargs, is_free)) is None:
            return _without_shortcut(build, args, kwargs)
        current_cache().remember(tuple(key), (shortcut, *known[: _MAX_SHORTCUTS - 1]))
        found = shortcut.lengths(given)
    _, launch, constants, types, is_tuple, counted = shortcut
    if found[-1]:
        constants = [*constants, *map(carrier, found[-1])]
    try:
        results = launch(*buffers, *constants)
    except (OutOfRangeError, CheckError) as error:
        raise _blaming_caller(error) from None
    if counted is not None:
        found = counted.completed(found, results, types[0].device)
    line = caller_line()
    if is_tuple:
        return tuple([Tensor(*each, line) for each in zip(types, found, results, strict=False)])
    return Tensor(types[0], found[0], results[0], line)


def _is_plain(steps: Steps, build: Build, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether an op among steps can go the way of any other, once its variables are read."""
    if steps.records_all or build.__module__ in _NEVER_PLAIN:
        return False
    if build.__module__ == slicing.__name__ and any(type(arg) is Op for arg in args):
        return False
    others = [x for x in args if not (type(x) is Op and x._is_state and not steps.is_recorded(x))]
    return all(
        not steps.is_recorded(x) if type(x) is Tensor else isinstance(x, _PLAIN_ARGUMENTS)
        for x in _flat([others, kwargs])
    )


def _blaming_caller(error: GraphError) -> GraphError:
    """A cached program knows only the line that it was first compiled for."""
    return type(error).at_source(str(error).partition("\n")[0])


def _key(arg: Any, buffers: list[Any], lengths: list[int]) -> object:
    """All of an argument but its buffers and lengths, which are added to those lists."""
    kind = type(arg)
    if kind is Tensor:
        buffers.append(arg._buffer)
        lengths += arg._lengths
        return arg._type
    if kind in _SELF_DESCRIBING or isinstance(arg, np.dtype):
        return kind, arg
    if kind is list or kind is tuple or kind is Axes:
        return kind, *[_key(item, buffers, lengths) for item in arg]
    if kind is dict:
        return kind, *[_key(item, buffers, lengths) for item in arg.items()]
    if kind is slice:
        return kind, *[_key(item, buffers, lengths) for item in (arg.start, arg.stop, arg.step)]
    if isinstance(arg, FlattenedAxis):
        return kind, _key(arg.axes, buffers, lengths)
    if isinstance(arg, Axis):
        if arg._counts:
            raise _Unkeyable
        if (length := arg.length) is not None:
            lengths.append(length)
        return Axis, name_key(arg), length is None
    if isinstance(arg, float | np.generic):
        return kind, repr(arg)
    raise _Unkeyable


class _AnyFloat(LateNumber):
    is_float = True

    def __init__(self) -> None:
        self.parameter = Op(Storage("placeholder", NO_AXES, FLOAT64))

    def as_op(self, dtype: DType) -> Op:
        return converted(self.parameter, dtype)


def _make_shortcut(
    build: Build, args: tuple[Any, ...], kwargs: dict[str, Any], is_free: bool
) -> _Shortcut | None:
    """Builds on placeholders, so that nothing in the program depends on the tensors' values."""
    if "name" in kwargs or "metadata" in kwargs or build.__module__ in _NEVER_EAGER:
        return None
    inputs: list[Op] = []
    devices = []
    free = FreeLengths()

    def replaced(arg: Any, is_operand: bool = False) -> Any:
        if type(arg) is Tensor:
            inputs.append(stand_in(arg, Axes._distinct(map(replaced, arg.axes))))
            devices.append(arg._type.device)
            return inputs[-1]
        if is_operand and type(arg) is float:
            number = _AnyFloat()
            inputs.append(number.parameter)
            return number
        if isinstance(arg, FlattenedAxis):
            return FlattenedAxis(replaced(arg.axes))
        if isinstance(arg, Axis) and arg._is_set:
            return free.traced(arg, is_free)
        if type(arg) is slice:
            return slice(*map(replaced, (arg.start, arg.stop, arg.step)))
        if type(arg) is dict:
            return dict(map(replaced, arg.items()))
        return type(arg)(map(replaced, arg)) if type(arg) in (list, tuple, Axes) else arg

    are_operands = build.__module__ in _ANY_FLOAT
    try:
        with Trace():
            built = build(*[replaced(arg, are_operands) for arg in args], **replaced(kwargs))
    except GraphError:
        return None  # Built on the tensors themselves, the error has numbers for its lengths.
    is_tuple = type(built) is tuple
    results = built if is_tuple else (built,)
    if not all(isinstance(op, Op) and op._primitive.has_value for op in results):
        return None
    if not {op for op in Op.ordered_ops(results) if op._storage_kind} <= set(inputs):
        return None
    device = common_device(devices)
    if not all(axis._is_set or axis._counts for op in results for axis in components(op.axes)):
        return None
    counted = CountedResults(results)
    resolved = free.assumptions.resolved
    launch, constants, carried = current_cache().launcher(
        [*results, *counted.sizes], inputs, device, resolved
    )
    types = [value_type(op.axes, op.dtype, device) for op in results]
    lengths = free.results([*(traced_lengths(op.axes) for op in results), carried])
    return _Shortcut(lengths, launch, constants, types, is_tuple, counted or None)


def _without_shortcut(build: Build, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if build.__module__ in _NEVER_EAGER:
        if build.__module__ == DERIVATIVES:
            _refuse_tensor_dependent(args[0] if args else kwargs.get("dependent"))
        return build(*args, **kwargs)
    if not any(map(_may_hold_tensor, _flat([args, kwargs]))):
        return build(*args, **kwargs)
    first_serial = next(serials)
    with Trace() as trace:
        built = trace.call(build, args, kwargs)
    if not is_computable(ops_in(built)):
        return built
    try:
        return computed(built, first_serial)
    except OutOfRangeError as error:
        raise _blaming_caller(error) from None


def _flat(arg: Any) -> Iterator[Any]:
    if type(arg) is slice:
        yield from (arg.start, arg.stop, arg.step)
    elif type(arg) in (list, tuple, dict):
        for item in arg.values() if type(arg) is dict else arg:
            yield from _flat(item)
    else:
        yield arg


def _may_hold_tensor(arg: Any) -> bool:
    return type(arg) is Tensor or not isinstance(arg, (Op, *_PLAIN_ARGUMENTS))


def _refuse_tensor_dependent(dependent: Any) -> None:
    if isinstance(dependent, Tensor):
        raise GraphError.at_source(
            "cannot differentiate a tensor: it is a value, and keeps no record of its making",
            [dependent],
            "differentiate the function that computes it, with ng.grad; "
            "a layer that uses ng.deriv runs under ng.jit or ng.disable_jit",
        )
