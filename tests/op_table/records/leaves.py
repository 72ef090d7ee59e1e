"""Ops that make a tensor. The input of a sample supplies only axes and a dtype."""

import numpy as np

from ..record import DTYPES, BadInput, OpRecord, Sample, Tensor, always, axis_of, floating, tensor

GRID = np.arange(12).reshape(3, 4)
GRID_LENGTHS = {"A": 3, "B": 4}
UNSUPPORTED = BadInput(lambda op: op({"A": 2}, dtype=complex), "complex128 is not supported")


def storage(name):
    samples = [
        Sample(
            ["A B"],
            "A B",
            lambda x, value=value: np.broadcast_to(value, x.shape),
            lambda op, x, value=value: op(x.axes, x.dtype, initial_value=value),
            positional=True,
            lengths=GRID_LENGTHS,
        )
        for value in (GRID, GRID[1], 2)
    ]
    bad_inputs = [
        UNSUPPORTED,
        BadInput(lambda op: op({"A": 4, "B": 3}, initial_value=GRID), "looks transposed"),
        BadInput(lambda op: op({"A": 2}, initial_value=tensor(A=2)), "must be a constant"),
    ]
    return OpRecord(name, samples, bad_inputs)


def draw(name, *parameters, observe):
    """The parameters keep every draw near 3."""
    samples = [
        Sample(
            ["A B"],
            "A B",
            lambda x: np.full(x.shape, 3),
            lambda op, x: op(x, *parameters, dtype=floating(x.dtype)),
            observe=observe,
        )
    ]
    bad_inputs = [
        BadInput(lambda op: op(tensor(A=2), dtype=np.int32), "random draws are floats"),
        BadInput(lambda op: op(tensor(A=2), tensor(B=2)), "[B=2] is not among [A=2]"),
    ]
    return OpRecord(name, samples, bad_inputs, gives=floating)


RECORDS = [
    OpRecord(
        "constant",
        [
            Sample(
                ["A B"],
                "A B",
                lambda x: GRID,
                lambda op, x: op(GRID, x.axes, x.dtype),
                positional=True,
                lengths=GRID_LENGTHS,
            ),
            Sample(["A B"], "A B", np.ones_like, lambda op, x: op(1, x.axes, x.dtype)),
        ],
        [
            BadInput(lambda op: op(GRID, {"A": 4, "B": 3}), "looks transposed"),
            BadInput(lambda op: op(GRID, {"A": 12}), "the array has 2 dimensions, for 1 axes"),
            BadInput(lambda op: op("one"), "expected real numbers"),
        ],
    ),
    storage("placeholder"),
    storage("variable"),
    storage("persistent_tensor"),
    OpRecord(
        "temporary",
        [Sample(["A B"], "A B", np.zeros_like, lambda op, x: op(x.axes, x.dtype))],
        [UNSUPPORTED],
    ),
    OpRecord(
        "arange",
        [
            Sample(["B"], "B", lambda x: np.arange(len(x)), lambda op, x: op(x.axes, x.dtype)),
            Sample(
                ["A B"],
                "A",
                lambda x: np.arange(len(x)),
                lambda op, x: op(axis_of(x, "A")),
                gives=always(np.int32),
            ),
            Sample(
                [Tensor("", 0, 40, np.uint8)],
                "A",
                np.arange,
                lambda op, count: op({"A": count}),
                order=None,
                gives=always(np.int32),
            ),
        ],
        [
            BadInput(lambda op: op({"A": 2, "B": 3}), "arange takes one axis"),
            BadInput(lambda op: op({"A": 257}, "uint8"), "uint8 cannot hold every position"),
        ],
        dtypes=DTYPES[1:],
    ),
    draw("uniform", 3, 4, observe=np.floor),
    draw("normal", 3, 0.01, observe=np.rint),
]
