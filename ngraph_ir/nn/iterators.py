"""Batches from arrays in memory."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.nn.carrying import full_batches
from ngraph_ir.op_graph.axes import made_up_axis
from ngraph_ir.op_graph.dtypes import FLOAT32, INT32, UINT64, Array, DType, as_array, is_integer


class _Batches(ABC):
    """An iterator of `total_iterations` dicts. `index` counts those that it has given.

    An epoch is `nbatches` of them. Its last is short, or with `drop_last` is left out if it is.
    """

    batch_size: int
    nbatches: int
    total_iterations: int
    index = 0

    def __init__(self, data_arrays: Mapping[Any, Any], batch_size: int, drop_last: bool) -> None:
        self.drop_last = drop_last
        self.batch_size = _count(batch_size, "batch_size")
        self.data_arrays = {key: _samples(key, data) for key, data in data_arrays.items()}
        sizes = {key: len(array) for key, array in self.data_arrays.items()}
        if len(set(sizes.values())) != 1 or 0 in sizes.values():
            raise ValueError(f"the arrays need equally many samples, at least one; got {sizes}")
        self.ndata = max(sizes.values())

    def _set_extent(self, items: int, what: str, total_iterations: int | None) -> None:
        if self.drop_last and items < self.batch_size:
            raise ValueError(
                f"drop_last leaves no batch of {self.batch_size}: there are only {items} {what}"
            )
        self._epoch_size = items - items % self.batch_size if self.drop_last else items
        self.nbatches = nbatches = -(-self._epoch_size // self.batch_size)
        wanted = nbatches if total_iterations is None else total_iterations
        self.total_iterations = _count(wanted, "total_iterations", least=0)

    def reset(self) -> None:
        """Start again from the first batch."""
        self.index = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> dict[Any, Any]:
        if self.index >= self.total_iterations:
            raise StopIteration
        batch = self._batch()
        self.index += 1
        return batch

    def __len__(self) -> int:
        return self.total_iterations

    def _placeholders(self, sample_axes: Mapping[Any, Iterable[ng.Axis]]) -> dict[Any, ng.Op]:
        # Unset even if these samples fill every batch, since those of a test set may not.
        batch = ng.make_axis(self.batch_size if self.drop_last else None, "N")
        made = {}
        for key, array in self.data_arrays.items():
            made[key] = ng.placeholder([batch, *sample_axes[key]], _fed_dtype(array), name=str(key))
            full_batches[made[key]] = self.batch_size
        return made

    def _place(self) -> tuple[int, int, Array]:
        """The next batch's epoch, its number in that epoch, and the numbers of its rows."""
        epoch, number = divmod(self.index, self.nbatches)
        left = self._epoch_size - number * self.batch_size
        return epoch, number, np.arange(min(self.batch_size, left))

    def _at(self, positions: Array) -> dict[Any, Any]:
        return {key: array[positions] for key, array in self.data_arrays.items()}

    @abstractmethod
    def _batch(self) -> dict[Any, Any]: ...


class ArrayIterator(_Batches):
    """Batches of `{key: {'data': array, 'axes': names}}`. An epoch has each sample once.

    Samples come first in each array. Each batch also has its `'iteration'`, from 1.
    With `shuffle`, each epoch takes a new order from `np.random`.
    """

    def __init__(
        self,
        data_arrays: Mapping[Any, Mapping[str, Any]],
        batch_size: int,
        total_iterations: int | None = None,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
    ) -> None:
        for key, entry in data_arrays.items():
            if not (isinstance(entry, Mapping) and "data" in entry):
                raise ValueError(f"{key!r} needs the form {{'data': array, 'axes': names}}")
        if "iteration" in data_arrays:
            raise ValueError("the key 'iteration' is taken by the number of each batch")
        arrays = {key: entry["data"] for key, entry in data_arrays.items()}
        super().__init__(arrays, batch_size, drop_last)
        self._set_extent(self.ndata, "samples", total_iterations)
        self.shuffle = shuffle
        self._sample_axes = {
            key: _sample_axes(key, self.data_arrays[key], entry.get("axes"))
            for key, entry in data_arrays.items()
        }
        self._order: tuple[int, Array] | None = None

    def make_placeholders(self, include_iteration: bool = False) -> dict[Any, ng.Op]:
        """A placeholder for each key, on a new axis N: float32, or integer for integers."""
        made = self._placeholders(self._sample_axes)
        if include_iteration:
            made["iteration"] = ng.placeholder((), np.int64, name="iteration")
        return made

    def reset(self) -> None:
        super().reset()
        self._order = None

    def _batch(self) -> dict[Any, Any]:
        epoch, number, rows = self._place()
        positions = number * self.batch_size + rows
        if self.shuffle:
            if self._order is None or self._order[0] != epoch:
                self._order = epoch, np.random.permutation(self.ndata)
            positions = self._order[1][positions]
        return {**self._at(positions), "iteration": self.index + 1}


class SequentialArrayIterator(_Batches):
    """Windows of `time_steps` from the sequences `{key: array}`, as `(batch, time_steps, ...)`.

    Windows start `stride` apart, and an epoch has each once; the last wrap round to the start.
    Successive rows take successive windows. With `shuffle`, each row instead takes the window
    after the one that it had in the batch before.
    """

    def __init__(
        self,
        data_arrays: Mapping[Any, Any],
        time_steps: int,
        batch_size: int,
        total_iterations: int | None = None,
        stride: int | None = None,
        tgt_key: str = "tgt_txt",
        shuffle: bool = True,
        *,
        drop_last: bool = False,
    ) -> None:
        super().__init__(data_arrays, batch_size, drop_last)
        self.time_steps = _count(time_steps, "time_steps")
        self.stride = self.time_steps if stride is None else _count(stride, "stride")
        self.tgt_key = tgt_key
        self.shuffle = shuffle
        if self.ndata < self.time_steps:
            raise ValueError(
                f"a window takes {self.time_steps} steps, but the sequences have only {self.ndata}"
            )
        windows = (self.ndata - min(self.stride, self.time_steps)) // self.stride + 1
        self._set_extent(windows, "windows", total_iterations)

    def make_placeholders(self) -> dict[Any, ng.Op]:
        """A placeholder for each key, typed as by `ArrayIterator`: N and REC, then unnamed axes."""
        time = ng.make_axis(self.time_steps, "REC")
        return self._placeholders(
            {key: time + _sample_axes(key, array, None) for key, array in self.data_arrays.items()}
        )

    def _batch(self) -> dict[Any, Any]:
        _, number, rows = self._place()
        if self.shuffle:
            # The rows that reach into the last batch have one window more than the others.
            long_rows = self._epoch_size - (self.nbatches - 1) * self.batch_size
            firsts = rows * (self.nbatches - 1) + np.minimum(rows, long_rows)
            windows = (firsts + self.index) % self._epoch_size
        else:
            windows = number * self.batch_size + rows
        return self._at((windows[:, None] * self.stride + np.arange(self.time_steps)) % self.ndata)


def _fed_dtype(array: Array) -> DType:
    """Integers get a sign and 32 bits at least, so that `pixels - 128` does not wrap round."""
    if not is_integer(array.dtype):
        return FLOAT32
    wide = np.promote_types(array.dtype, INT32)
    return wide if is_integer(wide) else UINT64


def _count(value: int, what: str, least: int = 1) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{what} must be an integer of at least {least}, not {value!r}")
    return operator.index(value)


def _samples(key: Any, data: Any) -> Array:
    try:
        array = as_array(data)
    except ValueError as error:
        raise ValueError(f"cannot make batches of {key!r}: {error}") from None
    if not array.ndim:
        raise ValueError(f"cannot make batches of {key!r}: it is a scalar, not an array of samples")
    return array


def _sample_axes(key: Any, array: Array, names: Sequence[str | ng.Axis] | None) -> ng.Axes:
    """The axes after the first, which counts the samples whatever its name."""
    if names is None:
        return ng.make_axes(map(made_up_axis, array.shape[1:]))
    given = [names] if isinstance(names, str) else names
    listed = [name.name if isinstance(name, ng.Axis) else name for name in given]
    if len(listed) != array.ndim or "N" in listed[1:]:
        raise ng.AxisError(
            f"the axes {listed} do not fit {key!r}, of shape {array.shape}\n"
            "  hint: name every dimension, beginning with the samples"
        )
    return ng.make_axes(map(ng.make_axis, array.shape[1:], listed[1:]))
