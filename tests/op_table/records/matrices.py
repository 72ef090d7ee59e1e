"""Tensors that follow from their axes, and the triangles and diagonals of matrices."""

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
    summed,
    tensor,
)

NO_PAIR = BadInput(lambda op: op(tensor(A=2, B=2), "A"), "a matrix is a pair of axes")
NO_SUCH_AXIS = BadInput(lambda op: op(tensor(A=2, B=2), ("A", "D")), "has no such axis")
BAD_OFFSET = BadInput(lambda op: op(tensor(A=2, B=2), ("A", "B"), 0.5), "an integer", TypeError)


def filling(name, reference):
    samples = [
        Sample(["A B"], "A B", reference, lambda op, x: op(x)),
        Sample(["A B"], "A B", reference, lambda op, x: op(x.axes, x.dtype)),
        Sample(["A B"], "A B", reference, lambda op, x: op(x.axes), gives=always(np.float32)),
    ]
    return OpRecord(name, samples, [BadInput(lambda op: op((2, 3)), "expected an Axis")])


def triangle(name, reference):
    samples = [
        Sample(["A B"], "A B", reference, lambda op, x: op(x, ("A", "B"))),
        Sample(["A B"], "A B", lambda x: reference(x.T, -1).T, lambda op, x: op(x, ("B", "A"), -1)),
        Sample(["N A B"], "N A B", lambda x: reference(x, 2), lambda op, x: op(x, ("A", "B"), 2)),
        Sample(
            ["A B", Tensor("", dtype=np.int32)],
            "A B",
            lambda x, offset: reference(x, int(offset)),
            lambda op, x, offset: op(x, ("A", "B"), offset),
        ),
    ]
    bad_inputs = [
        NO_PAIR,
        NO_SUCH_AXIS,
        BAD_OFFSET,
        BadInput(lambda op: op(tensor(A=2, B=2), ("A", "B"), tensor()), "must be an integer"),
    ]
    return OpRecord(name, samples, bad_inputs, specials=Specials.PAIRED)


def spaced(start, stop, like, endpoint=True):
    return np.linspace(start, stop, len(like), endpoint)


RECORDS = [
    filling("zeros", np.zeros_like),
    filling("ones", np.ones_like),
    OpRecord(
        "full",
        [
            Sample(["A B"], "A B", lambda x: np.full(x.shape, 1), lambda op, x: op(x, 1)),
            Sample(
                ["A B", "B"],
                "A B",
                lambda x, value: np.broadcast_to(value, x.shape),
                lambda op, x, value: op(x.axes, value),
            ),
            Sample(
                ["A"],
                "A",
                lambda x: np.full(x.shape, True),
                lambda op, x: op(x.axes, True),
                gives=always(bool),
            ),
        ],
        [
            BadInput(lambda op: op({"A": 2}, [1, 2]), "takes one number or an op", TypeError),
            BadInput(lambda op: op({"A": 2}, tensor(B=2)), "[B=2] is not among [A=2]"),
            BadInput(lambda op: op({"A": 2}, 300, "uint8"), "300"),
        ],
    ),
    OpRecord(
        "eye",
        [Sample(["A B"], "A B", lambda x: np.eye(*x.shape), lambda op, x: op(x.axes, x.dtype))],
        [BadInput(lambda op: op({"A": 2}), "eye takes two axes")],
    ),
    OpRecord(
        "linspace",
        [
            Sample(["", "", "A"], "A", spaced, lambda op, a, b, x: op(a, b, x.axes)),
            Sample(
                ["B", "", "A"],
                "A B",
                lambda a, b, x: spaced(a, b, x, endpoint=False),
                lambda op, a, b, x: op(a, b, x.axes, endpoint=False),
                order=None,
            ),
            Sample(
                ["A"],
                "A",
                lambda x: spaced(-1, 0.3, x),
                lambda op, x: op(-1, 0.3, x.axes, dtype=floating(x.dtype)),
            ),
        ],
        [
            BadInput(lambda op: op(0, 1, 50), "takes an axis after its two ends"),
            BadInput(lambda op: op(0, 1, {"A": 2}, dtype="int32"), "linspace gives floats"),
            BadInput(lambda op: op(0, tensor(A=2), ng.make_axis(2, "A")), "already have its axis"),
        ],
        match=Match.ROUNDED,
        gives=floating,
        dtypes=[*FLOATS, np.dtype(np.int32)],
    ),
    triangle("tril", np.tril),
    triangle("triu", np.triu),
    OpRecord(
        "diagonal",
        [
            Sample(["A B"], "A", np.diagonal, lambda op, x: op(x, ("A", "B"))),
            Sample(["A B"], "B", lambda x: np.diagonal(x.T, 2), lambda op, x: op(x, ("B", "A"), 2)),
            Sample(
                ["A N B"],
                "N A",
                lambda x: np.diagonal(x, -1, 0, 2),
                lambda op, x: op(x, ("A", "B"), -1),
            ),
        ],
        [NO_PAIR, NO_SUCH_AXIS, BAD_OFFSET],
        specials=Specials.PAIRED,
    ),
    OpRecord(
        "trace",
        [
            Sample(["A B"], "", np.trace, lambda op, x: op(x, ("A", "B"))),
            Sample(
                ["A N B"], "N", lambda x: np.trace(x, 1, 2, 0), lambda op, x: op(x, ("B", "A"), 1)
            ),
        ],
        [NO_PAIR, NO_SUCH_AXIS, BAD_OFFSET],
        takes=summed,
        match=Match.SUMMED,
    ),
]
