"""From the values of a call to arrays of the right dtype and shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, Array
from ngraph_ir.op_graph.errors import GraphError, IncompatibleAxesError, did_you_mean
from ngraph_ir.op_graph.matching import aligned
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import fits, shape_hint
from ngraph_ir.op_graph.user_data import convert_exactly

# Below these sizes, a plain number fits float32 without a check.
_PLAIN_SCALARS = {float: 1e38, np.float32: 1e38, np.float64: 1e38, int: 2**24}


class Parameter:
    """A tensor that a call supplies. `axes` are its axes when the computation was made."""

    # Whether each process is given only its own part of the value.
    takes_shard = False

    def __init__(self, op: Op, axes: Axes) -> None:
        self.op = op
        self.axes = axes
        self.shape = axes.lengths
        self.is_open = None in self.shape
        self._dtype = op.dtype
        known = [dimension for dimension, length in enumerate(self.shape) if length is not None]
        self._known = itemgetter(*known) if known else len
        self._known_lengths = self._known(self.shape)
        self._plain = _PLAIN_SCALARS if not axes and op.dtype in (FLOAT32, FLOAT64) else {}

    @property
    def label(self) -> str:
        return f"the {self.op._primitive.label} {self.op._describe()}"

    def accept(self, value: Any) -> Array:
        """`value` as an array, copied only if it must be. A scalar for open lengths stays 0-d."""
        if type(value) is np.ndarray and value.dtype is self._dtype:
            shape = value.shape
            if shape == self.shape or (
                len(shape) == len(self.shape) and self._known(shape) == self._known_lengths
            ):
                return value
        elif type(value) in self._plain and abs(value) < self._plain[type(value)]:
            return np.array(value, self._dtype)
        try:
            array = convert_exactly(value, self._dtype, copy=False)
        except (TypeError, ValueError, OverflowError) as error:
            hint = "\n  hint: pass a dict as feed_dict=" if isinstance(value, Mapping) else ""
            if hasattr(value, "tocsr"):
                hint = "\n  hint: a sparse matrix feeds an ng.sparse_placeholder"
            raise GraphError(f"cannot feed {self.label}: {error}{hint}") from None
        if isinstance(value, Op) and value.axes.is_equal_set(self.axes):
            array = aligned(array, value.axes, self.axes)  # An `ng.tensor` goes by name.
        if array.ndim:
            self._require_fit(array.shape)
        return array if array.ndim or self.is_open else np.broadcast_to(array, self.axes._extents)

    def shape_of(self, accepted: Array) -> tuple[int, ...]:
        return accepted.shape

    def _require_fit(self, shape: tuple[int, ...]) -> None:
        if not fits(shape, self.axes):
            raise IncompatibleAxesError(
                f"cannot feed an array of shape {shape} to {self.label}\n"
                f"  hint: {shape_hint(shape, self.axes)}"
            )


def unique_names(wanted: Sequence[str]) -> list[str]:
    """Repeats get a suffix: x, x_1, x_2, ..."""
    taken = set(wanted)
    repeats: dict[str, int] = {}
    names = []
    for stem in wanted:
        name = stem
        while stem in repeats and name in taken:
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem]}"
        repeats.setdefault(stem, 0)
        taken.add(name)
        names.append(name)
    return names


def local_names(ops: Sequence[Op]) -> dict[str, Op]:
    """The names that were asked for, made unique among `ops` alone."""
    asked = {op: op._asked_name for op in ops if op._asked_name is not None}
    return dict(zip(unique_names(list(asked.values())), asked, strict=True))


def by_op(feed_dict: Mapping[Op | str, Any], candidates: Sequence[Op]) -> dict[Op, Any]:
    """`feed_dict` with names replaced by the candidates that they stand for."""
    if not isinstance(feed_dict, Mapping):
        raise TypeError(f"feed_dict maps ops or names to values; got {type(feed_dict).__name__}")
    has_names = any(type(key) is not Op for key in feed_dict)
    # In order of creation, a name means the same however the parameters are listed.
    local = local_names(sorted(candidates, key=attrgetter("_serial"))) if has_names else {}
    values: dict[Op, Any] = {}
    for key, value in feed_dict.items():
        op = key if isinstance(key, Op) else local.get(key)
        if op is None:
            op = next((each for each in candidates if each._name == key), None)
        if op is None:
            hint = did_you_mean(str(key), local)
            raise GraphError(f"feed_dict names {key!r}, which is not a parameter\n  hint: {hint}")
        if op in values:
            raise GraphError(f"feed_dict gives two values for {op._describe()}")
        values[op] = value
    return values


def in_order(
    parameters: Sequence[Parameter], values: Sequence[Any], feed_dict: Mapping[Op | str, Any] | None
) -> Sequence[Any]:
    """One value for each parameter, from whichever way they were given."""
    if feed_dict is None:
        if len(values) != len(parameters):
            wanted = "".join(f"\n  {parameter.label}" for parameter in parameters)
            raise GraphError(
                f"the computation takes one value for each parameter: {len(parameters)}, "
                f"not {len(values)}{wanted}"
            )
        return values
    if values:
        raise GraphError("give the values by position or in feed_dict, not both")
    fed = by_op(feed_dict, [parameter.op for parameter in parameters])
    for parameter in parameters:
        if parameter.op not in fed:
            raise GraphError(f"feed_dict has no value for {parameter.label}")
    ordered = [fed.pop(parameter.op) for parameter in parameters]
    if fed:
        raise GraphError(f"feed_dict has {next(iter(fed))._describe()}, which is not a parameter")
    return ordered
