"""Placeholders for a net's inputs, with named and possibly free axes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.net import Input, Net
from ngraph_ir.importers.positional.naming import axis_names, require_names
from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, Array, DType, as_array, as_dtype
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import placeholder
from ngraph_ir.op_graph.origin import Origin, current_origin
from ngraph_ir.op_graph.source import MODEL_INPUTS
from ngraph_ir.op_graph.user_data import convert_exactly


def making_inputs() -> Origin:
    return Origin(MODEL_INPUTS, current_origin().metadata)


def described(example: Any) -> Input:
    """From a shape, or an array whose values are not used."""
    if isinstance(example, tuple | list):
        return Input(None, [n if n is None or isinstance(n, str) else int(n) for n in example])
    array = np.asarray(example)
    return Input(as_dtype(array.dtype), array.shape)


def as_input(value: Any, dtype: DType | None, refusal: str) -> Array:
    """`value` in the type of an input, which may have none. It is not always copied."""
    try:
        array = as_array(value)
        if dtype is None:
            dtype = FLOAT32 if array.dtype == FLOAT64 else as_dtype(array.dtype)
        return array if array.dtype == dtype else convert_exactly(value, dtype, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{refusal}: {error}") from None


def require_fit(label: str, shape: Sequence[Any], declared: Input) -> None:
    if declared.shape is None or declared.is_guess:
        return
    if len(shape) != len(declared.shape) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(shape, declared.shape, strict=True)
    ):
        raise ModelError(
            f"the input {label!r} has the shape {tuple(declared.shape)}, not {tuple(shape)}"
        )


def narrow_values(label: str, value: Any, dtype: DType) -> Array:
    """As float32, which holds every value of a type of under 16 bits. None may be rounded."""
    try:
        values = np.asarray(value).astype(FLOAT32)
    except (TypeError, ValueError) as error:
        raise ModelError(f"cannot feed {label!r}: {error}") from None
    with np.errstate(invalid="ignore"):
        if not np.array_equal(values.astype(dtype).astype(FLOAT32), values, equal_nan=True):
            raise ModelError(f"cannot feed {label!r}: it has values that {dtype} cannot hold")
    return values


class Placeholders(Mapping[str, Op]):
    """Each is made when first needed, since one that is never needed may have no usable type.

    `given` overrides what the file declares, and may name inner tensors. Dimensions that `given`
    gives one name have one length. Files misuse names, so theirs count only if `trusted`.
    """

    def __init__(
        self,
        net: Net,
        given: Mapping[str, Input],
        axes: Mapping[str, Sequence[str | None]],
        trusted: Collection[str] = (),
    ) -> None:
        self._net, self._given, self._axes = net, given, axes
        self._shared = {*trusted, *(n for each in given.values() for n in each.shape or ())}
        self._declared = {name: net.declared(name) for name in [*net.inputs, *given]}
        self._ops: dict[str, Op] = {}
        self._free: dict[str, Axis] = {}
        shapes = [each.shape for each in (*self._declared.values(), *given.values()) if each.shape]
        self._batch_symbols = {shape[0] for shape in shapes if isinstance(shape[0], str)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._declared)

    def __len__(self) -> int:
        return len(self._declared)

    def __contains__(self, name: object) -> bool:
        return name in self._declared

    def __getitem__(self, name: str) -> Op:
        if name not in self._ops:
            with making_inputs():
                self._ops[name] = self._placeholder(name)
        return self._ops[name]

    def repeated_names(self) -> list[str]:
        """The names that the file gives several dimensions, which need not be equally long."""
        shapes = (self.dimensions(name, len(x.shape or ())) for name, x in self._declared.items())
        counts = Counter(n for shape in shapes for n in shape if isinstance(n, str))
        return [name for name, count in counts.items() if count > 1 and name not in self._shared]

    def dimensions(self, name: str, rank: int) -> tuple[int | str | None, ...]:
        """What `given`, or else the file, says of each dimension of a tensor of that rank."""
        declared = self._net.declared(name)
        given, in_file = (
            each.shape if each.shape is not None and len(each.shape) == rank else [None] * rank
            for each in (self._given.get(name, declared), declared)
        )
        return tuple(
            symbol if own is None and isinstance(symbol, str) else own
            for own, symbol in zip(given, in_file, strict=True)
        )

    def _placeholder(self, name: str) -> Op:
        label, declared = self._net.label(name), self._declared[name]
        given = self._given.get(name, declared)
        if given.shape is None:
            raise ModelError(
                f"the file gives no shape for the input {label!r}\n"
                f"  hint: pass inputs={{{label!r}: shape}}, with None for a free length"
            )
        same_rank = declared.shape is not None and len(declared.shape) == len(given.shape)
        symbols = declared.shape if same_rank and declared.shape else given.shape
        asked = self._axes.get(name, [None] * len(symbols))
        require_names(asked, len(symbols), repr(label))
        wanted = [
            chosen or self._name(position, own if not isinstance(own, int) else symbol)
            for position, (chosen, own, symbol) in enumerate(
                zip(asked, given.shape, symbols, strict=True)
            )
        ]
        shape = self.dimensions(name, len(symbols))
        dtype = next(each for each in (given.dtype, declared.dtype, FLOAT32) if each is not None)
        limits.require_size(shape, dtype, f"the input {label!r}", limits.MAX_TENSOR_BYTES)
        axes = list(map(self._axis, shape, axis_names(wanted)))
        return placeholder(axes, dtype, name=label)

    def _name(self, position: int, symbol: int | str | None) -> str | None:
        if isinstance(symbol, int):
            return None
        return "N" if position == 0 or symbol in self._batch_symbols else symbol

    def _axis(self, length: int | str | None, name: str) -> Axis:
        if not isinstance(length, str):
            return Axis(length, name)
        if length not in self._shared:
            return Axis(None, name)
        return axis_of(self._free.setdefault(length, Axis(None, name))._length, name)
