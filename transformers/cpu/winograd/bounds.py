"""Tells where the method's rounding is small beside each result's own window.

The transforms mix a patch's pixels and a filter's taps, so each result's error follows the patch's
*reach*: the sum over channels of its largest pixel times the magnitudes of all the taps. A result
should only err by a share of its own products' magnitudes. Their sum is at least the result's
*floor*: the sum over channels of the window's magnitudes times the smallest tap. A patch is
trusted if no floor is far below its reach, so a window of zeros allows no error at all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from ngraph_ir.op_graph.dtypes import FLOAT32, INT32
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.cpu.vector_math import any_lane
from ngraph_ir.transformers.cpu.winograd.transforms import PATCH, SIDE, TAPS, Read, Write, transform

# The reach of trained filters on rectified images is 20 to 100 times their floor.
_MAX_REACH_PER_FLOOR = 128
# The floor of random taps is far below the true sum. Equal taps get no more slack than they do.
_MAX_SHARE_OF_SMALLEST_TAP = 1 / 32
# Both factors of the reach are scaled by this, so it overflows before any transform can.
_HEADROOM = 256
_WINDOWS = np.tri(PATCH, SIDE, TAPS - 1) - np.tri(PATCH, SIDE, -1)


def filter_factors(taps: Sequence[Value]) -> tuple[Value, Value]:
    """One channel's factors in the reach and in the floor."""
    sizes = [abs(tap) for tap in taps]
    total = reduce(add, sizes)
    return total * _HEADROOM, reduce(Value.at_most, sizes, total * _MAX_SHARE_OF_SMALLEST_TAP)


def patch_factors(read: Read, spare: Value, lanes: int) -> tuple[Value, Value]:
    """One channel's factors in the reach, and in a floor that holds for all of the windows."""
    fn = spare.fn
    largest = fn.variable(fn.constant(0, INT32, lanes))
    least = fn.variable(fn.constant(math.inf, FLOAT32, lanes))

    def note_pixel(row: int, column: Position) -> Value:
        pixel = read(row, column)
        # As an integer, a NaN is the largest.
        largest.value = largest.value.apply("smax", abs(pixel).bits)
        return pixel

    def note_window(row: Position, column: int, total: Value) -> None:
        least.value = least.value.at_most(total)

    window_sums(note_pixel, note_window, spare, lanes)
    return fn.finish(largest).view(FLOAT32) * _HEADROOM, fn.finish(least)


def window_sums(read: Read, write: Write, spare: Value, lanes: int) -> None:
    """One channel's factor in the floor of each window."""
    transform(_WINDOWS, lambda *at: abs(read(*at)), write, spare, lanes)


def is_trusted(reach: Value, floor: Value) -> Value:
    """Whether it is in every lane. A NaN or an infinity is not: the transforms would spread it."""
    is_small = reach <= floor * (_MAX_REACH_PER_FLOOR * _HEADROOM**2)
    return ~any_lane(~(is_small & (reach < math.inf)))
