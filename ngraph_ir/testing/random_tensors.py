"""Seeded random arrays with the shape of some axes."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph.axes import AxesLike, make_axes
from ngraph_ir.op_graph.dtypes import Array


class RandomTensorGenerator:
    """Draws from `np.random.RandomState(seed)`, in `dtype` unless a call asks for another."""

    def __init__(self, seed: int = 0, dtype: DTypeLike = np.float32) -> None:
        self.seed = seed
        self.dtype = dtype
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Start again, from a new seed if one is given."""
        if seed is not None:
            self.seed = seed
        self.rng = np.random.RandomState(self.seed)

    def uniform(
        self, low: float, high: float, axes: AxesLike, dtype: DTypeLike | None = None
    ) -> Array:
        return self._typed(self.rng.uniform(low, high, _shape(axes)), dtype)

    def normal(
        self, loc: float, scale: float, axes: AxesLike, dtype: DTypeLike | None = None
    ) -> Array:
        return self._typed(self.rng.normal(loc, scale, _shape(axes)), dtype)

    def discrete_uniform(
        self,
        low: float,
        high: float,
        quantum: float,
        axes: AxesLike,
        dtype: DTypeLike | None = None,
    ) -> Array:
        """`low` plus a whole number of quanta, up to and including `high`."""
        steps = int((high - low) / quantum + 1e-9)
        return self._typed(low + quantum * self.rng.randint(0, steps + 1, _shape(axes)), dtype)

    def random_integers(
        self, low: int, high: int, axes: AxesLike, dtype: DTypeLike | None = np.int8
    ) -> Array:
        """Integers from `low` up to and including `high`."""
        return self._typed(self.rng.randint(low, high + 1, _shape(axes)), dtype)

    def randn_abs_clip(
        self,
        axes: AxesLike,
        clip_min: float = 0,
        clip_max: float = 0,
        dtype: DTypeLike | None = None,
    ) -> Array:
        """Absolute values of standard normal draws, clipped; a `clip_max` of 0 means no limit."""
        draws = np.abs(self.rng.standard_normal(_shape(axes)))
        return self._typed(np.clip(draws, clip_min, clip_max or np.inf), dtype)

    def _typed(self, values: object, dtype: DTypeLike | None) -> Array:
        return np.array(values, self.dtype if dtype is None else dtype)


def _shape(axes: AxesLike) -> tuple[int, ...]:
    return make_axes(axes)._extents
