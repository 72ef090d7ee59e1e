"""Batches from arrays in memory."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

import ngraph_ir as ng
from ngraph_ir.op_graph.dtypes import Array, as_array


class _Batches(ABC):
    """An iterator of `total_iterations` dicts. `index` counts those that it has given."""

    batch_size: int
    nbatches: int
    total_iterations: int
    index = 0

    def __init__(self, data_arrays: Mapping[Any, Any], batch_size: int) -> None:
        self.batch_size = _count(batch_size, "batch_size")
        self.data_arrays = {key: _samples(key, data) for key, data in data_arrays.items()}
        sizes = {key: len(array) for key, array in self.data_arrays.items()}
        if len(set(sizes.values())) != 1 or 0 in sizes.values():
            raise ValueError(f"the arrays need equally many samples, at least one; got {sizes}")
        self.ndata = max(sizes.values())

    def _set_extent(self, nbatches: int, total_iterations: int | None) -> None:
        self.nbatches = nbatches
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

    def _at(self, positions: Array) -> dict[Any, Any]:
        return {key: array[positions] for key, array in self.data_arrays.items()}

    @abstractmethod
    def _batch(self) -> dict[Any, Any]: ...


class ArrayIterator(_Batches):
    """Full batches of `{key: {'data': array, 'axes': names}}`, wrapping round at the end.

    Samples come first in each array. Each batch also has its `'iteration'`, from 1.
    With `shuffle`, each pass over the samples takes a new order from `np.random`.
    """

    def __init__(
        self,
        data_arrays: Mapping[Any, Mapping[str, Any]],
        batch_size: int,
        total_iterations: int | None = None,
        shuffle: bool = False,
    ) -> None:
        for key, entry in data_arrays.items():
            if not (isinstance(entry, Mapping) and "data" in entry):
                raise ValueError(f"{key!r} needs the form {{'data': array, 'axes': names}}")
        if "iteration" in data_arrays:
            raise ValueError("the key 'iteration' is taken by the number of each batch")
        super().__init__({key: entry["data"] for key, entry in data_arrays.items()}, batch_size)
        self._set_extent(-(-self.ndata // self.batch_size), total_iterations)
        self.shuffle = shuffle
        self._sample_axes = {
            key: _sample_axes(key, self.data_arrays[key], entry.get("axes"))
            for key, entry in data_arrays.items()
        }
        self._order: tuple[int, Array] | None = None

    def make_placeholders(self, include_iteration: bool = False) -> dict[Any, ng.Op]:
        """A float32 placeholder for each key. They share a new axis N, of length `batch_size`."""
        batch = ng.make_axis(self.batch_size, "N")
        axes = {key: [batch, *others] for key, others in self._sample_axes.items()}
        if include_iteration:
            axes["iteration"] = []
        return {key: ng.placeholder(own, name=str(key)) for key, own in axes.items()}

    def reset(self) -> None:
        super().reset()
        self._order = None

    def _batch(self) -> dict[Any, Any]:
        start = self.index * self.batch_size
        passes, positions = np.divmod(np.arange(start, start + self.batch_size), self.ndata)
        if self.shuffle:
            for number in range(passes[0], passes[-1] + 1):
                if self._order is None or self._order[0] != number:
                    self._order = number, np.random.permutation(self.ndata)
                positions[passes == number] = self._order[1][positions[passes == number]]
        return {**self._at(positions), "iteration": self.index + 1}


class SequentialArrayIterator(_Batches):
    """Windows of `time_steps` from the sequences `{key: array}`, as `(batch, time_steps, ...)`.

    The sequences are cut to whole batches, and wrap round. Successive rows are `stride` apart;
    with `shuffle`, each row instead goes on from where it was in the batch before.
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
    ) -> None:
        super().__init__(data_arrays, batch_size)
        self.time_steps = _count(time_steps, "time_steps")
        self.stride = self.time_steps if stride is None else _count(stride, "stride")
        self.tgt_key = tgt_key
        self.shuffle = shuffle
        per_batch = self.stride * self.batch_size
        if self.ndata < per_batch:
            raise ValueError(
                f"a batch takes stride * batch_size = {per_batch} steps, but the sequences have "
                f"only {self.ndata}"
            )
        self._set_extent(self.ndata // per_batch, total_iterations)
        self.ndata = self.nbatches * per_batch
        self.data_arrays = {key: array[: self.ndata] for key, array in self.data_arrays.items()}

    def make_placeholders(self) -> dict[Any, ng.Op]:
        """A float32 placeholder for each key: new axes N and REC, then unnamed ones."""
        shared = ng.make_axes({"N": self.batch_size, "REC": self.time_steps})
        return {
            key: ng.placeholder([*shared, *_sample_axes(key, array, None)], name=str(key))
            for key, array in self.data_arrays.items()
        }

    def _batch(self) -> dict[Any, Any]:
        rows = np.arange(self.batch_size)
        if self.shuffle:
            starts = self.index * self.stride + rows * self.nbatches * self.time_steps
        else:
            starts = (self.index * self.batch_size + rows) * self.stride
        return self._at((starts[:, None] + np.arange(self.time_steps)) % self.ndata)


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
        return ng.make_axes([ng.make_axis(length) for length in array.shape[1:]])
    given = [names] if isinstance(names, str) else names
    listed = [name.name if isinstance(name, ng.Axis) else name for name in given]
    if len(listed) != array.ndim or "N" in listed[1:]:
        raise ng.AxisError(
            f"the axes {listed} do not fit {key!r}, of shape {array.shape}\n"
            "  hint: name every dimension, beginning with the samples"
        )
    return ng.make_axes(map(ng.make_axis, array.shape[1:], listed[1:]))
