"""Sums of products."""

import numpy as np

from ..record import BadInput, Match, OpRecord, Sample, Specials, dotted, tensor


def product(x, y, result, **keywords):
    formula = f"{x},{y}->{result}".replace(" ", "")
    return Sample(
        [x, y], result, lambda x, y: np.einsum(formula, x, y), lambda op, x, y: op(x, y, **keywords)
    )


RECORDS = [
    OpRecord(
        "dot",
        [
            product("A D", "D B", "A B"),
            product("A B", "N B", "A N"),
            product("A B", "B", "A"),
            product("A", "B", "A B", reduction_axes=()),
            product("N D", "D N", ""),
            product("D A N", "N B D", "A B"),
            product("A N D", "D N B", "A N B", reduction_axes="D"),
            product("A D", "D A", "A D", reduction_axes=()),
        ],
        [
            BadInput(lambda op: op(tensor(A=2), tensor(A=3)), "axis 'A' has length 2 on one side"),
            BadInput(lambda op: op(tensor(A=2), tensor(B=2)), "share no axis"),
            BadInput(lambda op: op(tensor(A=2), tensor(B=2), "A"), "one operand has no such axis"),
            BadInput(lambda op: op(tensor(A=2), tensor(B=2), "B"), "one operand has no such axis"),
        ],
        dotted,
        match=Match.SUMMED,
        specials=Specials.SCATTERED,
    ),
]
