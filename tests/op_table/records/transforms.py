"""Functions of functions."""

import numpy as np

import ngraph_ir as ng

from ..record import FLOATS, BadInput, Match, OpRecord, Sample, Tensor, tensor

WIDE = FLOATS[2:]
# The sine of a large sum would magnify its rounding.
SMALL = Tensor("B", -0.1, 0.1)


def each_gradient(vmap, x, w):
    return vmap(ng.grad(lambda w, x: ng.sin(ng.dot(w, x))), "A")(w, x)


def each_branch(vmap, x, w):
    def one(x):
        return ng.cond(ng.dot(x, w) > 0, lambda: ng.sin(x) * w, lambda: x * x)

    return vmap(one, "A")(x)


def sine_rule(error, result, x, y):
    return error * ng.cos(x) * y, error * ng.sin(x)


def diagonal(x):
    return x[..., None] * np.eye(x.shape[-1])


RECORDS = [
    OpRecord(
        "vmap",
        [
            Sample(
                ["A B", SMALL], "A B", lambda x, w: np.cos(x @ w)[:, None] * x, each_gradient, None
            ),
            Sample(
                ["A B", SMALL],
                "A B",
                lambda x, w: np.where((x @ w > 0)[:, None], np.sin(x) * w, x * x),
                each_branch,
                order=None,
            ),
        ],
        [
            BadInput(lambda op: op(tensor(), "A"), "takes a function", TypeError),
            BadInput(lambda op: op(abs, 0), "an axis or its name, not 0", TypeError),
            BadInput(lambda op: op(abs, "AA")(tensor(A=2)), "no argument has an axis of that name"),
            BadInput(lambda op: op(ng.add, "A")(tensor(A=2), tensor(A=3)), "length 2"),
            BadInput(lambda op: op(lambda x: tensor(A=2), "A")(tensor(A=2)), "already has that"),
            BadInput(lambda op: op(lambda x: x[x > 0], "A")(tensor(A=2, B=2)), "another length"),
            BadInput(
                lambda op: op(lambda x: ng.assign(ng.variable(()), x), "A")(tensor(A=2)),
                "would write its own value to this variable",
            ),
        ],
        match=Match.SUMMED,
        dtypes=WIDE,
    ),
    OpRecord(
        "jacobian",
        [
            Sample(
                ["A B", SMALL],
                "A B",
                lambda w, x: np.cos(w @ x)[:, None] * w,
                lambda op, w, x: op(lambda x: ng.sin(ng.dot(w, x)))(x),
                order=None,
            ),
            Sample(
                ["B"],
                "B B'",
                lambda x: diagonal(np.cos(x)),
                lambda op, x: op(ng.sin)(x),
                order=None,
            ),
        ],
        [
            BadInput(lambda op: op(abs)(tensor(np.int32)), "its dtype is int32"),
            BadInput(lambda op: op(tensor(), "x"), "must be an op", TypeError),
        ],
        match=Match.SUMMED,
        dtypes=WIDE,
    ),
    OpRecord(
        "hessian",
        [
            Sample(
                ["B", SMALL],
                "B B'",
                lambda x, w: -np.sin(x @ w) * np.outer(w, w),
                lambda op, x, w: op(lambda x: ng.sin(ng.dot(x, w)))(x),
                order=None,
            )
        ],
        [BadInput(lambda op: op(abs)(tensor(A=2)), "must give a scalar cost")],
        match=Match.SUMMED,
        dtypes=WIDE,
    ),
    OpRecord(
        "custom_vjp",
        [
            Sample(
                ["A B", "B"],
                "A B",
                lambda x, y: np.sin(x) * y,
                lambda op, x, y: op(lambda x, y: ng.sin(x) * y, sine_rule)(x, y),
                order=lambda x, y: x,
            )
        ],
        [
            BadInput(lambda op: op(abs, None), "the backward of ng.custom_vjp must be", TypeError),
            BadInput(
                lambda op: op(ng.add, lambda dy, *_: dy)(tensor(), tensor()),
                "one gradient for each of its 2 arguments, not 1",
            ),
            BadInput(
                lambda op: op(ng.sin, lambda *_: tensor(B=2))(tensor(A=2)), "which no argument or"
            ),
            BadInput(lambda op: op(ng.sin, lambda *_: tensor(A=3))(tensor(A=2)), "length 2"),
            BadInput(
                lambda op: op(ng.sin, lambda dy, *_: ng.PrintOp(dy))(tensor()), "cannot write or"
            ),
        ],
        match=Match.SUMMED,
        dtypes=WIDE,
    ),
]
