"""Ops that combine the elements along axes: reductions, softmax and losses."""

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
    same,
    summed,
    tensor,
)
from .elementwise import safelog

BAD_AXES = [
    BadInput(lambda op: op(tensor(features=2), "feature"), "did you mean 'features'?"),
    BadInput(lambda op: op(tensor(A=2), 0), "axes are picked by name, not by position"),
]
BAD_REDUCTIONS = [
    *BAD_AXES,
    BadInput(lambda op: op(tensor(A=2), out_axes="B"), "[B]: the operand has no such axis"),
    BadInput(lambda op: op(tensor(A=2), "A", ()), "both reduction_axes and out_axes"),
]


def reduction(
    name, reduce, takes=same, match=Match.SUMMED, *, over_rec=False, draw=None, empty=True, **rules
):
    """`reduce(array, positions)`. With `over_rec`, only N is left by default."""

    def sample(layout, axes, reference, call, **more):
        nonempty = "" if empty else " ".join(set(layout.split()) - set(axes.split()))
        return Sample([Tensor(layout, draw=draw)], axes, reference, call, nonempty=nonempty, **more)

    samples = [
        sample("A B", "A", lambda x: reduce(x, (1,)), lambda op, x: op(x, "B")),
        sample(
            "D A B",
            "B D",
            lambda x: reduce(x, (1,)).T,
            lambda op, x: op(x, out_axes=["B", "D"]),
            order=None,
        ),
        sample(
            "REC A N",
            "N" if over_rec else "REC N",
            lambda x: reduce(x, (0, 1) if over_rec else (1,)),
            lambda op, x: op(x),
        ),
        sample(
            "N D",
            "",
            lambda x: reduce(x, (0, 1)),
            lambda op, x: op(x, out_axes=()),
            positional=name.startswith("arg"),
        ),
    ]
    bad_inputs = BAD_REDUCTIONS
    if not empty:
        bad_inputs = [*bad_inputs, BadInput(lambda op: op(tensor(A=0)), "it is empty")]
    return OpRecord(
        name, samples, bad_inputs, takes, match=match, specials=Specials.SCATTERED, **rules
    )


def total(x, over):
    return np.sum(x, over, x.dtype)


def factors(rng, shape, dtype):
    """Their product is neither tiny nor, even when it wraps round, zero."""
    sizes = np.exp(rng.uniform(-0.1, 0.1, shape)) if dtype in FLOATS else rng.choice([1, 3], shape)
    return sizes * rng.choice([-1, 1], shape)


def count(x, over):
    return np.prod([x.shape[position] for position in over])


def mean(x, over):
    return total(x, over) / count(x, over)


def variance(x, over):
    return mean((x - np.expand_dims(mean(x, over), over)) ** 2, over)


def l2_norm(x, over):
    return np.sqrt(total(x * x, over) + 1e-8)


def logsumexp(x, over):
    shift = np.max(x, over, initial=0, where=np.isfinite(x), keepdims=True)
    return np.log(np.exp(x - shift).sum(over)) + shift.squeeze(over)


def position_of(find):
    return lambda x, over: find(x, over[0] if len(over) == 1 else None)


def normalisation(name, normalise):
    def reference(over):
        return lambda x: normalise(x, over) if x.size else x

    samples = [
        Sample(["A B"], "A B", reference(1), lambda op, x: op(x, "B")),
        Sample(["REC A D N"], "REC A D N", reference((1, 2))),
    ]
    return OpRecord(
        name, samples, BAD_AXES, floating, match=Match.SUMMED, specials=Specials.SCATTERED
    )


def log_softmax(x, over):
    shifted = x - x.max(over, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(over, keepdims=True))


def binary_entropy(y, t):
    return -(t * safelog(y) + (1 - t) * safelog(1 - y))


def multi_entropy(y, t):
    return -t * safelog(y)


def target_first(y, t):
    return joint(t, y)


def probabilities(*layouts):
    return [Tensor(layout, 0.05, 1 - 0.05) for layout in layouts]


def loss(name, samples):
    bad_inputs = [
        BadInput(
            lambda op: op(tensor(A=2), tensor(B=2)),
            "only the prediction has [A=2], and only the target has [B=2]",
            ng.UnmatchedAxesError,
        ),
        BadInput(lambda op: op(tensor(A=2), tensor(A=3)), "axis 'A' has length"),
    ]
    return OpRecord(name, samples, bad_inputs, floating, match=Match.SUMMED)


def summed_loss(name, terms, activation, activate):
    return loss(
        name,
        [
            Sample(probabilities("A N", "A N"), "N", lambda y, t: terms(y, t).sum(0), order=joint),
            Sample(
                probabilities("A N", "A"),
                "",
                lambda y, t: terms(y, t[:, None]).sum() / np.log(2),
                lambda op, y, t: op(y, t, usebits=True, out_axes=()),
            ),
            Sample(
                ["A N", *probabilities("A N")],
                "N",
                lambda x, t: terms(activate(x) if x.size else x, t).sum(0),
                lambda op, x, t: op(activation(x), t),
            ),
        ],
    )


RECORDS = [
    reduction("sum", total, summed),
    reduction("prod", lambda x, over: np.prod(x, over, x.dtype), summed, draw=factors),
    reduction("max", np.max, match=Match.VALUE, empty=False),
    reduction("min", np.min, match=Match.VALUE, empty=False),
    reduction("mean", mean, floating),
    reduction("variance", variance, floating),
    reduction("logsumexp", logsumexp, floating),
    reduction("argmax", position_of(np.argmax), empty=False, gives=always(np.int32)),
    reduction("argmin", position_of(np.argmin), empty=False, gives=always(np.int32)),
    reduction("squared_L2", lambda x, over: total(x * x, over), summed, over_rec=True),
    reduction("L1_norm", lambda x, over: total(abs(x), over), summed, over_rec=True),
    reduction("L2_norm", l2_norm, floating, over_rec=True),
    OpRecord(
        "tensor_size",
        [
            Sample(["REC A N"], "", lambda x: count(x, (0, 1))),
            Sample(["A B"], "", lambda x: x.shape[1], lambda op, x: op(x, "B")),
            Sample(["A N"], "", np.size, lambda op, x: op(x, out_axes=())),
        ],
        BAD_REDUCTIONS,
        gives=always(np.int64),
    ),
    OpRecord(
        "batch_size",
        [Sample(["A N"], "", lambda x: x.shape[1])],
        [BadInput(lambda op: op(tensor(A=2)), "[N]: the operand has no such axis")],
        gives=always(np.int64),
    ),
    OpRecord(
        "cumsum",
        [
            Sample(["A B"], "A B", lambda x: np.cumsum(x, 1, x.dtype), lambda op, x: op(x, "B")),
            Sample(["A B"], "A B", lambda x: np.cumsum(x, 0, x.dtype), lambda op, x: op(x, "A")),
        ],
        BAD_AXES,
        summed,
        match=Match.SUMMED,
        specials=Specials.SCATTERED,
    ),
    normalisation("softmax", lambda x, over: np.exp(log_softmax(x, over))),
    normalisation("log_softmax", log_softmax),
    summed_loss("cross_entropy_multi", multi_entropy, ng.softmax, lambda x: special.softmax(x, 0)),
    summed_loss("cross_entropy_binary", binary_entropy, ng.sigmoid, special.expit),
    loss(
        "cross_entropy_binary_inner",
        [
            Sample(probabilities("A B", "A B"), "A B", binary_entropy, order=target_first),
            Sample(probabilities("B", "A B"), "A B", binary_entropy, order=target_first),
        ],
    ),
]
