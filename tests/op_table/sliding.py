"""Sliding windows by plain loops, as an oracle for convolution and pooling."""

import itertools
import math

import numpy as np


def widths(length, span, stride, padding):
    if padding in ("same", "same_lower"):
        needed = max((math.ceil(length / stride) - 1) * stride + span - length, 0)
        pair = needed // 2, needed - needed // 2
        return pair if padding == "same" else pair[::-1]
    named = {"valid": (0, 0), "causal": (span - 1, 0), "full": (span - 1, span - 1)}
    return named.get(padding, padding if isinstance(padding, tuple) else (padding, padding))


def reads(length, taps, stride=1, padding=0, dilation=1):
    """`[window, tap, position]` is 1 where that tap of that window reads that position."""
    span = dilation * (taps - 1) + 1
    before, after = widths(length, span, stride, padding)
    starts = range(-before, length + after - span + 1, stride)
    table = np.zeros((len(starts), taps, length), np.int8)
    for (window, start), tap in itertools.product(enumerate(starts), range(taps)):
        if 0 <= start + tap * dilation < length:
            table[window, tap, start + tap * dilation] = 1
    return table


def window_contents(tables):
    """For each window over the first axes of an array, the indices that it reads, in order."""
    for window in np.ndindex(*map(len, tables)):
        cells = [np.nonzero(table[at])[1] for table, at in zip(tables, window, strict=True)]
        yield window, list(itertools.product(*cells))


def pooled(x, tables, reduce):
    """`reduce` of each window over the first axes of `x`."""
    shape = (*map(len, tables), *x.shape[len(tables) :])
    values = [reduce([x[cell] for cell in cells], axis=0) for _, cells in window_contents(tables)]
    return np.array(values).reshape(shape)
