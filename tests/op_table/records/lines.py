"""More ops on the lines of a tensor: tests, running products, shifts, searches and maxima."""

import numpy as np

import ngraph_ir as ng

from ..record import (
    FLOATS,
    BadInput,
    Match,
    OpRecord,
    Sample,
    Specials,
    Tensor,
    always,
    floating,
    replacing,
    summed,
    tensor,
)
from .indexing import indices
from .reductions import BAD_AXES, factors, reduction, variance


def mostly(value):
    """So that some of the longest lines are all of that value, and some are not."""

    def draw(rng, shape, dtype):
        return np.where(rng.random(shape) < 1 / max([2, *shape]), 2 - value, value)

    return draw


def away_from_zero(function):
    """A small step, as finite differences take, changes no element's truth."""
    return lambda x, over: function(~(abs(x.astype(float)) < 1e-5), over)


def quarters(rng, shape, dtype):
    return rng.integers(0, 12, shape) / (4 if dtype in FLOATS else 1)


def rising(rng, shape, dtype):
    return np.sort(quarters(rng, shape, dtype).astype(dtype), -1)


def passed(ordered, values, side):
    """Rounded, so that a small step breaks no tie."""
    ordered, values = (np.round(x.astype(float), 2) for x in (ordered, values))
    return (ordered < values if side == "left" else ordered <= values).sum(-1)


def rolled_rows(x, shifts):
    return np.array(list(map(np.roll, x, shifts))).reshape(x.shape)


def largest_rows(base, rows, x):
    result = base.copy()
    for row, values in zip(rows, x, strict=True):
        result[row] = np.maximum(result[row], values)
    return result


def largest_in_columns(x, rows, base):
    result = base.copy()
    for (n, column), row in np.ndenumerate(rows):
        result[row, column] = np.maximum(result[row, column], x[n, column])
    return result


def lowest(shape, dtype):
    value = -np.inf if dtype in FLOATS else 0 if dtype.kind == "b" else np.iinfo(dtype).min
    return np.full(shape, value, dtype)


RECORDS = [
    reduction("std", lambda x, over: np.sqrt(variance(x, over)), floating),
    reduction("any", away_from_zero(np.any), draw=mostly(0), gives=always(bool)),
    reduction("all", away_from_zero(np.all), draw=mostly(2), gives=always(bool)),
    OpRecord(
        "cumprod",
        [
            Sample(
                [Tensor("A B", draw=factors)],
                "A B",
                lambda x, at=at: np.cumprod(x, at, x.dtype),
                lambda op, x, name=name: op(x, name),
            )
            for at, name in [(1, "B"), (0, "A")]
        ],
        BAD_AXES,
        summed,
        match=Match.ROUNDED,
        specials=Specials.SCATTERED,
    ),
    OpRecord(
        "roll",
        [
            Sample(["A B"], "A B", lambda x: np.roll(x, 5, 1), lambda op, x: op(x, 5, "B")),
            Sample(
                ["A B"],
                "A B",
                lambda x: np.roll(x, (1, -1), (0, 1)),
                lambda op, x: op(x, (1, -1), ("A", "B")),
            ),
            Sample(
                ["A B", Tensor("A", -50, 50, np.int32)],
                "A B",
                rolled_rows,
                lambda op, x, shifts: op(x, shifts, "B"),
            ),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), 1, "B"), "cannot roll along [B]"),
            BadInput(lambda op: op(tensor(A=2), "A", 1), "ng.roll(x, shift, axis)", TypeError),
            BadInput(lambda op: op(tensor(A=2), (1, 2), "A"), "by 2 shifts"),
            BadInput(lambda op: op(tensor(A=2), tensor(), "A"), "a shift must be an integer"),
            BadInput(lambda op: op(tensor(A=2), tensor(int, A=2), "A"), "is not among"),
        ],
        specials=Specials.PAIRED,
    ),
    OpRecord(
        "searchsorted",
        [
            Sample(
                [Tensor("B", draw=rising), Tensor("A", draw=quarters)],
                "A",
                lambda x, v: passed(x, v[:, None], "left"),
                lambda op, x, v: op(x, "B", v),
            ),
            Sample(
                [Tensor("A B", draw=rising), Tensor("A D", draw=quarters)],
                "A D",
                lambda x, v: passed(x[:, None], v[..., None], "right"),
                lambda op, x, v: op(x, "B", v, "right"),
                lambda x, v: replacing(B="D")(x),
            ),
            Sample(
                [Tensor("A B", draw=rising)],
                "A",
                lambda x: passed(x, np.array(1), "left"),
                lambda op, x: op(x, "B", 1, dtype=np.int64),
                gives=always(np.int64),
            ),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), "B", 0), "cannot search along [B]"),
            BadInput(lambda op: op(tensor(A=2), "A", 0, "top"), "'left' or 'right'"),
            BadInput(lambda op: op(tensor(A=2), tensor(), "A"), "the axis comes before", TypeError),
            BadInput(lambda op: op(tensor(A=2, B=3), "A", tensor(B=4)), "axis 'B' has length"),
        ],
        gives=always(np.int32),
        blocks_gradient=True,
    ),
    OpRecord(
        "scatter_max",
        [
            Sample(
                ["A B", indices("A", "V")],
                "V B",
                lambda x, i: largest_rows(lowest((7, x.shape[1]), x.dtype), i, x),
                lambda op, x, i: op(x, ng.make_axis(7, "V"), i),
                replacing(A="V"),
                lengths={"V": 7},
            ),
            Sample(
                ["N B", indices("N B", "D"), "D B"],
                "D B",
                largest_in_columns,
                lambda op, x, i, base: op(x, "D", i, into=base),
                lambda x, i, base: base,
                nonempty="D",
            ),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), {"V": 3}, tensor(A=3)), "axis 'A' has length"),
            BadInput(lambda op: op(tensor(A=2), "V", 0, tensor(A=2)), "cannot scatter along [V]"),
        ],
        match=Match.VALUE,
        specials=Specials.SCATTERED,
    ),
]
