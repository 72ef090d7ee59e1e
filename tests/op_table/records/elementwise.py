"""Functions of one, two or three elements, and ops that pass a value on."""

import numpy as np
from scipy import special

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
    joint,
    number,
    same,
    tensor,
)

POSITIVE = {"low": 0.25, "high": 4}
BOOL = always(bool)


def _write():
    return ng.assign(ng.variable({"A": 2}), 1)


def unary(name, reference, takes=same, match=Match.BITS, bounds=None, more=(), **rules):
    samples = [Sample([Tensor("A B", **(bounds or {}))], "A B", reference), *more]
    bad_inputs = [
        BadInput(lambda op: op(True), "ng.equal", TypeError),
        BadInput(lambda op: op(_write()), "assign has no value"),
    ]
    return OpRecord(
        name, samples, bad_inputs, takes, match=match, specials=Specials.PAIRED, **rules
    )


def binary(name, reference, takes=same, match=Match.BITS, left=None, right=None, **rules):
    def pair(x, y):
        return [Tensor(x, **(left or {})), Tensor(y, **(right or {}))]

    samples = [
        Sample(pair("A B", "A B"), "A B", reference, order=joint),
        Sample(
            pair("A D", "B D"), "A B D", lambda x, y: reference(x[:, None], y[None]), order=joint
        ),
        Sample(pair("B", "A B"), "A B", reference, order=joint),
    ]
    bad_inputs = [
        BadInput(
            lambda op: op(tensor(A=2), tensor(A=3)),
            "axis 'A' has length 2 on one side and 3 on the other",
            ng.IncompatibleAxesError,
        ),
        BadInput(lambda op: op(tensor(A=1), tensor(A=3)), "a length of 1 does not stretch"),
        BadInput(lambda op: op(tensor(A=2), False), "ng.equal", TypeError),
        BadInput(lambda op: op(_write(), tensor(A=2)), "assign has no value"),
    ]
    return OpRecord(
        name, samples, bad_inputs, takes, match=match, specials=Specials.PAIRED, **rules
    )


def smooth(name, reference, bounds=None, match=Match.ROUNDED, more=()):
    return unary(name, reference, floating, match, bounds, more)


def whole(function):
    return lambda x: function(x) if x.dtype in FLOATS else x


def safelog(x, limit=-50):
    return np.where(x <= 0, limit, np.maximum(np.log(x), limit))


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def cast_to(dtype, reference=same):
    return Sample(["A B"], "A B", reference, lambda op, x: op(x, dtype), gives=always(dtype))


def saturated(x):
    return np.trunc(np.clip(np.nan_to_num(x), -128, 127)) if x.dtype in FLOATS else x


COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]

RECORDS = [
    unary("negative", np.negative, number),
    unary("absolute", np.absolute, number),
    unary("sign", np.sign, number, Match.VALUE),
    unary("square", lambda x: x * x, number),
    unary("reciprocal", lambda x: 1 / x, floating, bounds=POSITIVE),
    unary("sqrt", np.sqrt, floating, bounds=POSITIVE),
    unary("floor", whole(np.floor)),
    unary("ceil", whole(np.ceil)),
    unary("round", whole(np.round)),
    unary("relu", lambda x: np.where(x < 0, 0, x), number, Match.VALUE),
    smooth("rsqrt", lambda x: 1 / np.sqrt(x), POSITIVE),
    smooth("exp", np.exp),
    smooth("expm1", np.expm1),
    smooth("log", np.log, POSITIVE),
    smooth("log1p", np.log1p, POSITIVE),
    smooth(
        "safelog",
        safelog,
        POSITIVE,
        more=[Sample(["A B"], "A B", lambda x: safelog(x, -1), lambda op, x: op(x, limit=-1))],
    ),
    smooth("sin", np.sin),
    smooth("cos", np.cos),
    smooth("tanh", np.tanh),
    smooth("erf", special.erf),
    smooth("sigmoid", lambda x: np.where(x < -40, np.exp(x), special.expit(x))),
    smooth("softplus", lambda x: -special.log_expit(-x) + 0.0),
    smooth("silu", lambda x: x * special.expit(x), match=Match.SUMMED),
    smooth(
        "gelu",
        lambda x: x * special.ndtr(x),
        match=Match.SUMMED,
        more=[Sample(["A B"], "A B", tanh_gelu, lambda op, x: op(x, approximate=True))],
    ),
    unary("isnan", np.isnan, gives=BOOL),
    unary("isfinite", np.isfinite, gives=BOOL),
    unary("logical_not", lambda x: x == 0, gives=BOOL),
    unary("value_of", same),
    unary("stop_gradient", same, blocks_gradient=True),
    unary("PrintOp", same),
    binary("add", np.add, number),
    binary("subtract", np.subtract, number),
    binary("multiply", np.multiply, number),
    binary("divide", np.divide, floating, right=POSITIVE),
    binary("floordivide", np.floor_divide, number, Match.ROUNDED),
    binary("mod", np.mod, number),
    binary("power", np.power, floating, Match.ROUNDED, left=POSITIVE),
    binary("maximum", np.maximum, match=Match.VALUE),
    binary("minimum", np.minimum, match=Match.VALUE),
    *(binary(name, getattr(np, name), gives=BOOL) for name in COMPARISONS),
    binary("logical_and", np.logical_and, gives=BOOL),
    binary("logical_or", np.logical_or, gives=BOOL),
    OpRecord(
        "where",
        [
            Sample(["A B"] * 3, "A B", lambda c, x, y: np.where(c != 0, x, y), order=joint),
            Sample(
                [Tensor("A", dtype=bool), "B", "A B"],
                "A B",
                lambda c, x, y: np.where(c[:, None], x, y),
                order=joint,
            ),
        ],
        [BadInput(lambda op: op(tensor(A=2), tensor(A=3), 0), "axis 'A' has length")],
        specials=Specials.PAIRED,
    ),
    OpRecord(
        "clip",
        [
            Sample(["A B"] * 3, "A B", np.clip, order=joint),
            Sample(
                ["A B"], "A B", lambda x: np.clip(x, 1, 2), lambda op, x: op(x, 1, 2), gives=number
            ),
            Sample(
                ["A B"], "A B", lambda x: np.minimum(x, 1), lambda op, x: op(x, max=1), gives=number
            ),
        ],
        [BadInput(lambda op: op(tensor(A=2), tensor(A=3)), "axis 'A' has length")],
        match=Match.VALUE,
        specials=Specials.PAIRED,
    ),
    OpRecord(
        "cast",
        [cast_to(np.int8, saturated), cast_to(np.float64), cast_to(bool, lambda x: x != 0)],
        [BadInput(lambda op: op(tensor(A=2), np.complex64), "complex64 is not supported")],
        specials=Specials.PAIRED,
    ),
    OpRecord(
        "sequential",
        [Sample(["D", "A B"], "A B", lambda x, y: y, lambda op, x, y: op([x, y]))],
        [BadInput(lambda op: op(tensor(A=2)), "put it in a list", TypeError)],
    ),
]
