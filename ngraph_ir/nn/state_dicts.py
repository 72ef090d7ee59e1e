"""The values of a model's state by path, and their way back into a model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.functional import tensors
from ngraph_ir.functional.tracing import is_building_graph
from ngraph_ir.op_graph.axes import GeneratedName
from ngraph_ir.op_graph.dtypes import Array, as_array
from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.op_graph.user_data import convert_exactly
from ngraph_ir.saving.state import NOT_CALLED_HINT, held_shape, install, snapshot
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.changes import changed_tensors
from ngraph_ir.transformers.restarting import current_values, restart

_MAX_LISTED = 8


class LoadReport(NamedTuple):
    """The keys that `load_state_dict` could not pair."""

    missing: list[str]
    """State of the model that the dict lacks."""
    surplus: list[str]
    """Keys that the model has no state for."""
    deferred: list[str]
    """Keys of layers that have not been called yet. The first call checks and takes them."""


@dataclass
class Deferred:
    """What was loaded into a layer before its first call. `prefix` is the layer's path in that."""

    prefix: str
    is_strict: bool
    values: dict[str, Any] = field(default_factory=dict)
    # The names that the call in progress has used.
    taken: dict[str, None] = field(default_factory=dict)

    def below(self, path: str) -> Deferred:
        """The part of an inner layer that was made after the load."""
        start = f"{path}/"
        own = {k.removeprefix(start): x for k, x in self.values.items() if k.startswith(start)}
        return Deferred(self.prefix + start, self.is_strict, own)

    def start(self, name: str, tensor: ng.Op) -> None:
        """Gives a new variable its value. One that is shared may have been trained meanwhile."""
        if name in self.values and tensor not in changed_tensors:
            restart({tensor: _fitted(self.prefix + name, self.values[name], tensor)})
        elif name not in self.values and self.is_strict:
            raise _mismatch([self.prefix + name], [], self.values, is_late=True)

    def require_all_taken(self) -> None:
        left = [self.prefix + name for name in self.values if name not in self.taken]
        if left and self.is_strict:
            raise _mismatch([], left, self.taken, is_late=True)

    def rest(self) -> Deferred | None:
        """What stays for later calls, after the first has succeeded."""
        left = {name: x for name, x in self.values.items() if name not in self.taken}
        return Deferred(self.prefix, False, left) if left else None


class Part(NamedTuple):
    """One layer of a model, under one of its paths. `prefix` is empty or ends in a slash."""

    prefix: str
    identity: int
    state: Mapping[str, ng.Op]
    is_called: bool
    deferred: Deferred | None


def values_of(parts: Sequence[Part], transformer: Transformer | None) -> dict[str, tensors.Tensor]:
    _require_untraced("state_dict")
    state = _by_key(parts)
    unique = list(dict.fromkeys(state.values()))
    arrays = current_values(unique) if transformer is None else snapshot(transformer, unique)[0]
    for key, op in state.items():
        if op not in arrays:
            raise ng.AxisError(f"{key!r} has no value: no call has decided the lengths {op.axes}")
    values = {key: tensors.tensor(arrays[op], op.axes, op.dtype) for key, op in state.items()}
    for part in parts:
        for name, x in part.deferred.values.items() if part.deferred else ():
            values[part.prefix + name] = tensors.tensor(x, dtype=x.dtype)
    if not values and not parts[0].is_called:
        raise ng.GraphError.at_source("this layer has no state yet", hint=NOT_CALLED_HINT)
    return values


def load(
    parts: Sequence[Part], given: Mapping[str, Any], strict: bool, transformer: Transformer | None
) -> tuple[LoadReport, dict[int, Deferred]]:
    """Writes the state that exists. It gives what each layer that has not been called must keep."""
    _require_untraced("load_state_dict")
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise TypeError(f"a state dict maps paths to values; this {type(given).__name__} does not")
    state, owners = _by_key(parts), {part.prefix: part for part in parts}
    deferred = {x.identity: Deferred(x.prefix, strict) for x in reversed(parts) if not x.is_called}
    report, values, keys = LoadReport([], [], []), dict[ng.Op, Array](), dict[ng.Op, str]()
    for key, value in given.items():
        if (op := state.get(key)) is not None:
            shape = None if transformer is None else held_shape(transformer, op)
            array = _fitted(key, value, op, shape)
            if keys.setdefault(op, key) != key and array.tobytes() != values[op].tobytes():
                raise _refusal(key, f"it is the same variable as {keys[op]!r}, with another value")
            values[op] = array
        elif (owner := _owner(key, owners)).is_called:
            report.surplus.append(key)
        else:
            kept = value if isinstance(value, tensors.Tensor) else np.array(_numbers(key, value))
            deferred[owner.identity].values[key.removeprefix(owner.prefix)] = kept
            report.deferred.append(key)
    report.missing.extend(key for key, op in state.items() if op not in values)
    if strict and (report.missing or report.surplus):
        raise _mismatch(report.missing, report.surplus, state, is_late=False)
    if transformer is None:
        restart(values)
    else:
        install(transformer, values, None)
    return report, deferred


def _by_key(parts: Sequence[Part]) -> dict[str, ng.Op]:
    return {part.prefix + name: op for part in parts for name, op in part.state.items()}


def _owner(key: str, parts: Mapping[str, Part]) -> Part:
    """The innermost layer whose path begins the key."""
    ends = (at + 1 for at in reversed(range(len(key))) if key[at] == "/")
    return next((parts[key[:end]] for end in ends if key[:end] in parts), parts[""])


def _require_untraced(method: str) -> None:
    if is_building_graph():
        raise ng.GraphError.at_source(
            f"{method} would run only once, while the function is traced",
            hint="call it outside the function; inside, use layer.variables and ng.assign",
        )


def _numbers(key: str, value: Any) -> Array:
    try:
        return as_array(value)
    except ValueError as error:
        raise _refusal(key, str(error)) from None


def _fitted(key: str, value: Any, op: ng.Op, shape: tuple[int, ...] | None = None) -> Array:
    """A copy of `value` for `op`. A tensor goes by the names of its axes, an array by position."""
    array = _numbers(key, value)
    wanted = op.axes.lengths if shape is None else shape
    given = f"the axes {value.axes}" if isinstance(value, ng.Op) else f"the shape {array.shape}"
    problem = _refusal(key, f"it has {given}, but the layer's has the axes {op.axes}")
    if array.ndim != len(wanted):
        raise problem
    if isinstance(value, ng.Op):
        named = [axis for axis in value.axes if axis in op.axes and not _is_anonymous(axis)]
        others = iter(value.axes - named)
        paired = [axis if axis in named else next(others) for axis in op.axes]
        pairs = zip(paired, op.axes, strict=True)
        if any(a != b and not (a._is_made_up or b._is_made_up) for a, b in pairs):
            raise problem
        array = array.transpose([value.axes.index(axis) for axis in paired])
    if any(length not in (None, n) for length, n in zip(wanted, array.shape, strict=True)):
        raise problem
    try:
        return np.asarray(convert_exactly(array, op.dtype), order="C")
    except ValueError as error:
        raise _refusal(key, str(error)) from None


def _is_anonymous(axis: ng.Axis) -> bool:
    """Two models may have given such a name to different axes."""
    return isinstance(axis.name, GeneratedName) or axis.name.startswith("POS_")


def _refusal(key: str, reason: str) -> ng.GraphError:
    return ng.GraphError.at_source(f"cannot load {key!r}: {reason}")


def _mismatch(
    missing: list[str], surplus: list[str], known: Iterable[str], is_late: bool
) -> ng.GraphError:
    def listed(keys: list[str]) -> str:
        more = f" and {len(keys) - _MAX_LISTED} more" if len(keys) > _MAX_LISTED else ""
        return ", ".join(map(repr, keys[:_MAX_LISTED])) + more

    what = "that was loaded before this first call " if is_late else ""
    lines = [f"the state dict {what}does not fit the model; nothing was changed"]
    lines += [f"missing: {listed(missing)}"] if missing else []
    lines += [f"surplus: {listed(surplus)}"] if surplus else []
    hint = "to load the keys that fit, pass strict=False"
    if surplus and not is_late:
        hint = f"{did_you_mean(surplus[0], missing or known)}; {hint}"
    return ng.GraphError.at_source("\n  ".join(lines), hint=hint)
