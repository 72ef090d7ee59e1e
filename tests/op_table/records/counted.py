"""Ops whose results have a length that the data decides."""

import numpy as np

from ..record import (
    BadInput,
    Match,
    OpRecord,
    Sample,
    Specials,
    Tensor,
    always,
    floating,
    tensor,
)

# Whole numbers, so that no overlap is within a rounding error of the limit.
BOXES = Tensor("B C", dtype=np.float32, draw=lambda rng, shape, _: rng.integers(0, 9, shape))
LIMIT = 0.2501


def listed(rows, length, fill):
    padded = [[*row, *[fill] * length][:length] for row in rows]
    return np.array(padded, int).reshape(len(padded), length)


def suppressed(boxes, scores, overlap, most=None, least=None):
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, kept = (high - low).prod(1), []
    is_good = scores == scores if least is None else scores > least
    for i in filter(is_good.__getitem__, np.argsort(-scores, kind="stable")):
        common = (np.minimum(high[i], high[kept]) - np.maximum(low[i], low[kept])).clip(0).prod(1)
        if not (common / (areas[i] + areas[kept] - common) > overlap).any():
            kept.append(i)
    return np.array(kept[:most], int)


def first_rows(x):
    """The position of each distinct row, as they first occur."""
    firsts = {}
    for position, row in enumerate(x):
        firsts.setdefault(tuple(row), position)
    return np.array(list(firsts.values()), int)


RECORDS = [
    OpRecord(
        "nonzero",
        [
            Sample(["B"], "B", np.flatnonzero, lambda op, x: op(x, "B")[0]),
            Sample(
                [Tensor("A B", 0, 1, np.uint8)],
                "A B",
                lambda x: listed(map(np.flatnonzero, x), 17, 99),
                lambda op, x: op(x, "B", 17, 99)[0],
            ),
            Sample(["A B"], "A", lambda x: np.count_nonzero(x, 1), lambda op, x: op(x, "B", 2)[1]),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), "B"), "has no such axis"),
            BadInput(lambda op: op(tensor(A=2), "A", -1), "an integer of at least 0"),
            BadInput(lambda op: op(tensor(A=2, B=2), "A"), "pass length="),
        ],
        gives=always(np.int32),
        specials=Specials.SCATTERED,
    ),
    OpRecord(
        "compress",
        [
            Sample(["A B", Tensor("B", dtype=bool)], "A B", lambda x, mask: x[:, mask]),
            Sample(
                ["A B D", Tensor("A B", 0, 1, np.int8)],
                "A_B D",
                lambda x, mask: x[mask != 0],
                positional=True,
            ),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), tensor(bool, B=2)), "has no such axis"),
            BadInput(lambda op: op(tensor(A=2), tensor(bool, A=3)), "length"),
            BadInput(lambda op: op(tensor(A=2), tensor(bool)), "cannot select along"),
            BadInput(lambda op: op(x := tensor(A=2, B=2), x > 0, "A"), "cannot select along"),
        ],
        specials=Specials.SCATTERED,
    ),
    OpRecord(
        "unique",
        [
            Sample(["B"], "B", np.unique, lambda op, x: op(x, "B")),
            Sample(
                [Tensor("B D", 0, 2, np.int16)],
                "B",
                first_rows,
                lambda op, x: op(x, "B", return_index=True, sorted=False)[1],
                gives=always(np.int32),
            ),
        ],
        [BadInput(lambda op: op(tensor(A=2), "B"), "has no such axis")],
        match=Match.VALUE,
        specials=Specials.SCATTERED,
    ),
    OpRecord(
        "repeat",
        [
            Sample(
                ["A B", Tensor("B", 0, 3, np.uint8)],
                "A B",
                lambda x, counts: x.repeat(counts, 1),
                lambda op, x, counts: op(x, counts, "B"),
            ),
            Sample(
                ["A B", Tensor("", 0, 3, np.int32)],
                "A B",
                lambda x, count: x.repeat(count, 0),
                lambda op, x, count: op(x, count, "A"),
            ),
            Sample(["A B"], "A B", lambda x: x.repeat(2, 1), lambda op, x: op(x, 2, "B")),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), 2, "B"), "has no such axis"),
            BadInput(lambda op: op(tensor(A=2), -1, "A"), "an integer of at least 0"),
            BadInput(lambda op: op(tensor(A=2), tensor(A=2), "A"), "must be an integer"),
            BadInput(lambda op: op(tensor(A=2), tensor(int, B=2), "A"), "may only have the axis"),
            BadInput(lambda op: op(tensor(A=2), tensor(int, A=3), "A"), "length"),
        ],
        specials=Specials.SCATTERED,
    ),
    OpRecord(
        "non_max_suppression",
        [
            Sample(
                ["B", BOXES],
                "B",
                lambda scores, boxes: suppressed(boxes, scores, LIMIT),
                lambda op, scores, boxes: op(boxes, scores, "B", LIMIT)[0],
                lengths={"C": 4},
            ),
            Sample(
                [Tensor("D B", dtype=np.float32), BOXES],
                "D B",
                lambda scores, boxes: listed(
                    [suppressed(boxes, row, LIMIT, 3, -1) for row in scores], 4, 99
                ),
                lambda op, scores, boxes: op(boxes, scores, "B", LIMIT, 3, -1, 4, 99)[0],
                lengths={"C": 4},
            ),
        ],
        [
            BadInput(lambda op: op(tensor(A=2, C=4), tensor(A=2), "B"), "has no such axis"),
            BadInput(lambda op: op(tensor(A=2, C=3), tensor(A=2), "A"), "one of length 4"),
            BadInput(lambda op: op(tensor(A=2, C=4), tensor(A=3), "A"), "length"),
            BadInput(lambda op: op(tensor(A=2, C=4), tensor(A=2, K=2), "A"), "pass length="),
        ],
        takes=floating,
        gives=always(np.int32),
        specials=Specials.SCATTERED,
    ),
]
