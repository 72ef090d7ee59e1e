"""Ops that read or write at computed positions, and those that sort."""

import numpy as np

import ngraph_ir as ng

from ..record import (
    DTYPES,
    BadInput,
    Match,
    OpRecord,
    Sample,
    Specials,
    Tensor,
    always,
    replacing,
    same,
    summed,
    tensor,
)


def indices(axes, into, dtype=np.int32):
    return Tensor(axes, dtype=dtype, indexes=into)


def added_rows(base, rows, x):
    result = base.copy()
    for row, values in zip(rows.ravel(), x.reshape(rows.size, base.shape[1]), strict=True):
        result[int(row)] += values
    return result


def added_in_columns(x, rows, base):
    result = base.copy()
    for (n, column), row in np.ndenumerate(rows):
        result[row, column] += x[n, column]
    return result


def put_in_turn(x, indices, values):
    x = x.copy()
    for at, row in zip(indices, values, strict=True):
        x[at] = row
    return x


def put_in_columns(x, rows, values):
    result = x.copy()
    result[rows, np.arange(x.shape[1])] = values
    return result


def ranked(x, descending=False):
    """Positions along the last axis, by Python's stable sort."""
    rows = [
        sorted(
            range(len(row)),
            key=lambda i, row=row: (1, 0) if row[i] != row[i] else (0, row[i]),
            reverse=descending,
        )
        for row in x.tolist()
    ]
    return np.array(rows, np.int64).reshape(x.shape)


def in_rank_order(x, descending=False):
    return np.take_along_axis(x, ranked(x, descending), 1)


def sorting(name, reference, gives):
    samples = [
        Sample(["A B"], "A B", reference, lambda op, x: op(x, "B")),
        Sample(["A B"], "A B", lambda x: reference(x.T, True).T, lambda op, x: op(x, "A", True)),
    ]
    bad_inputs = [BadInput(lambda op: op(tensor(A=2), "B"), "cannot sort along [B]")]
    return OpRecord(name, samples, bad_inputs, gives=gives, specials=Specials.PAIRED)


RECORDS = [
    OpRecord(
        "take",
        [
            Sample(
                ["A B", indices("N", "A")],
                "N B",
                lambda x, i: x[i],
                lambda op, x, i: op(x, "A", i),
                replacing(A="N"),
                nonempty="A",
            ),
            Sample(
                ["A B", indices("N D", "B", np.float32)],
                "A N D",
                lambda x, i: x[:, i.astype(int)],
                lambda op, x, i: op(x, "B", i),
                lambda x, i: replacing(B=" ".join(i))(x),
                nonempty="B",
            ),
            Sample(
                ["A B", indices("A", "B", np.uint8)],
                "A",
                lambda x, i: x[np.arange(len(i)), i],
                lambda op, x, i: op(x, "B", i),
                nonempty="B",
            ),
            Sample(["A B"], "B", lambda x: x[-1], lambda op, x: op(x, "A", -1), nonempty="A"),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), "B", 0), "cannot take along [B]"),
            BadInput(lambda op: op(tensor(A=2), "A", tensor(bool)), "indices cannot be bool"),
            BadInput(lambda op: op(tensor(A=2), "A", 2), "index 2 is out of range", IndexError),
            BadInput(lambda op: op(tensor(A=2), "A", 0.5), "is not a whole number"),
            BadInput(lambda op: op(tensor(A=2, B=3), "A", tensor(B=4)), "axis 'B' has length"),
        ],
        specials=Specials.SCATTERED,
    ),
    OpRecord(
        "scatter_add",
        [
            Sample(
                ["A B", indices("A", "V")],
                "V B",
                lambda x, i: added_rows(np.zeros((7, x.shape[1]), x.dtype), i, x),
                lambda op, x, i: op(x, ng.make_axis(7, "V"), i),
                replacing(A="V"),
                lengths={"V": 7},
            ),
            Sample(
                ["N B", indices("N B", "D"), "D B"],
                "D B",
                added_in_columns,
                lambda op, x, i, base: op(x, "D", i, into=base),
                lambda x, i, base: base,
                nonempty="D",
            ),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), {"V": 3}, tensor(A=3)), "axis 'A' has length"),
            BadInput(lambda op: op(tensor(A=2), "V", 0, tensor(A=2)), "cannot scatter along [V]"),
        ],
        summed,
        match=Match.SUMMED,
        specials=Specials.SCATTERED,
    ),
    OpRecord(
        "put",
        [
            Sample(
                ["A B", indices(axes, "A"), "B"],
                "A B",
                put_in_columns,
                lambda op, x, i, value: op(x, "A", i, value),
                nonempty="A",
            )
            for axes in ("B", "")
        ]
        + [
            Sample(
                ["A B", indices("N", "A"), "N B"],
                "A B",
                put_in_turn,
                lambda op, x, i, value: op(x, "A", i, value),
                nonempty="A",
            ),
            Sample(
                ["A B", "A B"],
                "A B",
                lambda x, new: np.concatenate([x[:1], new[:-1]]),
                lambda op, x, new: op(x, "A", 1, ng.slice_along_axis(new, "A", slice(-1))),
                nonempty="A",
            ),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), "A", tensor(bool), tensor(A=1)), "cannot be bool"),
            BadInput(lambda op: op(tensor(A=2), "A", 0, tensor(B=2)), "[B=2] is not among"),
            BadInput(lambda op: op(tensor(A=2), "A", -3, 0), "index -3 is out of range"),
        ],
        specials=Specials.SCATTERED,
    ),
    OpRecord(
        "one_hot",
        [
            Sample(
                ["A B"],
                "V A B",
                lambda x: np.stack([np.clip(np.floor(x), 0, 2) == at for at in range(3)]),
                lambda op, x: op(ng.clip(ng.floor(x), 0, 2), ng.make_axis(3, "V")),
                lambda x: ["V", *x],
            ),
            Sample(
                ["B", indices("N", "B")],
                "B N",
                lambda like, i: np.arange(len(like))[:, None] == i % len(like),
                lambda op, like, i: op(i % ng.tensor_size(like), like.axes),
                nonempty="B",
            ),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), {"A": 2}), "the operand already has it"),
            BadInput(lambda op: op(2, {"A": 2}), "index 2 is out of range"),
            BadInput(lambda op: op(tensor(bool), {"A": 2}), "indices cannot be bool"),
        ],
        gives=always(np.float32),
        dtypes=DTYPES[1:],
    ),
    sorting("sort", in_rank_order, same),
    sorting("argsort", ranked, always(np.int32)),
    OpRecord(
        "top_k",
        [
            Sample(
                ["A B"],
                "A B",
                lambda x: in_rank_order(x, True)[:, :3],
                lambda op, x: op(x, "B", 3)[0],
                lengths={"B": 37},
                shortest={"B": 3},
            ),
            Sample(
                ["A B"],
                "A B",
                lambda x: ranked(x, True)[:, :1],
                lambda op, x: op(x, "B", 1)[1],
                nonempty="B",
                gives=always(np.int32),
            ),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), "A", 3), "cannot take the top 3 along A=2"),
            BadInput(lambda op: op(tensor(A=2), "A", -1), "cannot take the top -1"),
        ],
        specials=Specials.PAIRED,
    ),
]
