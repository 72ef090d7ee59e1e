"""Loops and branches."""

import numpy as np

import ngraph_ir as ng

from ..record import FLOATS, BadInput, Match, OpRecord, Sample, Tensor, tensor

WIDE = FLOATS[2:]


def rnn(scan, x, h, w):
    def step(h, x):
        h = ng.tanh(x + ng.dot(w, ng.rename(h, {"B": "D"})) / 8)
        return h, h * x

    return scan(step, h, x, "A", reverse=True)[1]


def rnn_reference(x, h, w):
    ys = np.zeros_like(x)
    for t in reversed(range(len(x))):
        h = np.tanh(x[t] + w @ h / 8)
        ys[t] = h * x[t]
    return ys


def last_above(scan, x, start):
    return scan(lambda best, x: (ng.where(x > start, x, best), None), start, x, "A")[0]


def last_above_reference(x, start):
    best = start
    for row in x:
        best = np.where(row > start, row, best)
    return best


def branch(cond, pred, x, y):
    return cond(pred, lambda: ng.sin(x) * y, lambda: x * x)


def three_steps(while_loop, x, y, max_trips):
    def advance(state):
        return ng.sin(state[0]) * y, state[1] + 1

    return while_loop(lambda state: state[1] < 3, advance, (x, 0), max_trips)[0]


def steps_reference(x, y, count):
    for _ in range(count):
        x = np.sin(x) * y
    return x


def keep(carry, x):
    return carry, x


RECORDS = [
    OpRecord(
        "scan",
        [
            Sample(["A B", "B"], "B", last_above_reference, last_above, order=None),
            Sample(
                ["A B", "B", "B D"],
                "A B",
                rnn_reference,
                rnn,
                order=None,
                lengths={"B": 3, "D": 3},
            ),
        ],
        [
            BadInput(lambda op: op(keep, 0, tensor(A=2), "B"), "no such axis"),
            BadInput(lambda op: op(keep, 0, [tensor(A=2), tensor(A=3)], "A"), "length 2"),
            BadInput(lambda op: op(keep, 0, None, "A"), "only an Axis can give the length"),
            BadInput(lambda op: op(lambda c, x: c, 0, tensor(A=2), "A"), "a pair (carry, y)"),
            BadInput(lambda op: op(keep, 0, np.ones(2), "A"), "xs must be an op", TypeError),
            BadInput(
                lambda op: op(lambda c, x: ([x], x), [0, 0], tensor(A=2), "A"),
                "the new carry is a list of length 1, but init has a list of length 2",
            ),
            BadInput(
                lambda op: op(lambda c, x: ({"h": x}, x), {"h": tensor()}, tensor(A=2, B=3), "A"),
                "carry['h'] must keep its axes from trip to trip, but gains [B=3]",
            ),
            BadInput(
                lambda op: op(lambda c, x: (x, x), tensor(B=2), tensor(A=2, B=3), "A"),
                "cannot pass carry to the next trip: axis 'B' has length 2",
            ),
            BadInput(
                lambda op: op(lambda c, x: (x, x), tensor(np.int8), tensor(A=2), "A"),
                "turns from int8 into float32",
            ),
            BadInput(
                lambda op: op(lambda c, x: (c, c), tensor(A=2), tensor(A=2), "A"),
                "cannot stack y along 'A': it already has that axis",
            ),
        ],
        match=Match.SUMMED,
        dtypes=WIDE,
    ),
    OpRecord(
        "cond",
        [
            Sample(
                [Tensor("", pred_value, pred_value, np.int32), "A B", "B"],
                "A B",
                lambda pred, x, y: np.sin(x) * y if pred else x * x,
                branch,
                order=lambda pred, x, y: x,
            )
            for pred_value in (1, 0)
        ],
        [
            BadInput(lambda op: op(tensor(A=2), lambda: 1, lambda: 2), "must be a scalar"),
            BadInput(lambda op: op(True, lambda: 1, lambda: 2), "ng.equal", TypeError),
            BadInput(lambda op: op(tensor(), lambda: [1], lambda: [2, 3]), "a list of length 2"),
            BadInput(
                lambda op: op(tensor(), lambda: tensor(A=2), lambda: tensor(B=2)), "different axes"
            ),
            BadInput(lambda op: op(tensor(), lambda: tensor(A=2), lambda: tensor(A=3)), "length"),
            BadInput(
                lambda op: op(tensor(), lambda: ng.fill(tensor(), 1), lambda: 2),
                "only one branch of cond gives a value",
            ),
        ],
        match=Match.SUMMED,
        dtypes=WIDE,
    ),
    OpRecord(
        "while_loop",
        [
            Sample(
                ["A B", Tensor("B", -1, 1)],
                "A B",
                lambda x, y: steps_reference(x, y, 3),
                lambda op, x, y, bound=bound: three_steps(op, x, y, bound),
                order=lambda x, y: x,
            )
            for bound in (5, 3)
        ],
        [
            BadInput(lambda op: op(lambda x: x > 0, abs, tensor(A=2)), "must be a scalar"),
            BadInput(lambda op: op(lambda x: x > 0, abs, tensor(), -1), "cannot be negative"),
        ],
        match=Match.SUMMED,
        dtypes=WIDE,
    ),
    OpRecord(
        "checkpoint",
        [
            Sample(
                ["A B", "B"],
                "A B",
                lambda x, y: np.sin(x * y) * x,
                lambda op, x, y: op(lambda z: ng.sin(z * y) * z, x),
                order=lambda x, y: x,
            )
        ],
        [BadInput(lambda op: op(tensor(A=2)), "takes a function", TypeError)],
        match=Match.SUMMED,
        dtypes=WIDE,
    ),
]
