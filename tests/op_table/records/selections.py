"""Ops that look up or draw positions."""

import numpy as np

from ..record import (
    BadInput,
    OpRecord,
    Sample,
    Specials,
    Tensor,
    always,
    axis_of,
    floating,
    tensor,
)

ENTRIES = Tensor("N", 0, 4, np.int32)


def looking_up(*arguments):
    return lambda op: op(tensor(V=3, F=2), *arguments)


RECORDS = [
    OpRecord(
        "lookuptable",
        [
            Sample(
                ["V B", ENTRIES],
                "N B",
                lambda table, i: table[i],
                lambda op, table, i: op(table, i, i.axes + axis_of(table, "B")),
                order=None,
                lengths={"V": 5},
                shortest={"V": 5},
            ),
            Sample(
                ["B V", ENTRIES],
                "B N",
                lambda table, i: table[:, i],
                lambda op, table, i: op(table, i, axis_of(table, "B") + i.axes),
                order=None,
                lengths={"V": 5},
                shortest={"V": 5},
            ),
        ],
        [
            BadInput(lambda op: op(tensor(V=3), tensor(N=2), {"N": 2}), "must have 2 axes"),
            BadInput(looking_up(tensor(N=2, A=2), {"N": 2, "F": 2}), "idx must have 1 ax"),
            BadInput(looking_up(tensor(N=2), {"A": 2, "B": 2}), "which axis of the table"),
            BadInput(looking_up(tensor(N=2), {"N": 2, "F": 3}), "differ in length"),
            BadInput(looking_up(tensor(N=2), {"N": 2, "F": 2}, True, 3), "pad_idx 3 is out of"),
        ],
        specials=Specials.SCATTERED,
    ),
    OpRecord(
        "dropout",
        [
            Sample(["A B"], "A B", lambda x: x, lambda op, x: op(x, 0)),
            Sample(["A B"], "A B", np.zeros_like, lambda op, x: op(x, 1, axes="B")),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), 1.5), "lies between 0 and 1"),
            BadInput(lambda op: op(tensor(A=2), tensor(B=2)), "[B=2] is not among [A=2]"),
            BadInput(lambda op: op(tensor(A=2), axes="B"), "has no such axis"),
        ],
        floating,
    ),
    OpRecord(
        "categorical",
        [
            Sample(
                [Tensor("A B", dtype=np.float32)],
                "A",
                lambda x: x.argmax(1),
                lambda op, x: op(x * 1e9, "B"),
                nonempty="B",
            ),
            *(
                Sample(
                    [Tensor("A B", dtype=np.float32)],
                    "A",
                    lambda x: x.argmax(1),
                    lambda op, x, limits=limits: op(x, "B", **limits),
                    nonempty="B",
                )
                for limits in ({"top_k": 1}, {"top_k": 4, "top_p": 0})
            ),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), "B"), "has no such axis"),
            BadInput(lambda op: op(tensor(A=0)), "it is empty"),
            BadInput(lambda op: op(tensor(A=0), top_k=2), "it is empty"),
            BadInput(lambda op: op(tensor(A=2), top_k=0), "top_k must be at least 1"),
            BadInput(lambda op: op(tensor(A=2), top_p=90), "top_p lies between 0 and 1"),
            BadInput(lambda op: op(tensor(A=2), top_p=tensor(A=2)), "[A=2] is not among"),
        ],
        gives=always(np.int32),
    ),
    OpRecord(
        "permutation",
        [
            Sample(
                ["B"], "B", lambda x: np.arange(len(x)), lambda op, x: op(x.axes), observe=np.sort
            )
        ],
        [
            BadInput(lambda op: op({"A": 2, "B": 3}), "cannot tell which"),
            BadInput(lambda op: op({"A": 2}, "B"), "has no such axis"),
        ],
        gives=always(np.int32),
    ),
]
