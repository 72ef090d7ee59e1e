"""Convolution, pooling and resizing."""

import numpy as np

import ngraph_ir as ng

from ..record import BadInput, Match, OpRecord, Sample, Specials, dotted, floating, summed, tensor
from ..record import replacing as in_place_of
from ..sliding import pooled, reads

PLANE = {"H": 5, "W": 4, "R": 3, "S": 2}
IMAGE = {"H": 1, "W": 3}
SPACE = {**PLANE, "Z": 2, "T": 1, "K": 2}
PARAMS = {f"{kind}_{axis}": int(kind != "pad") for kind in ("pad", "str", "dil") for axis in "cdhw"}
PARAMS |= {"pad_h": 1, "str_h": 2, "dil_w": 2, "op": "max", "J": 1, "T": 2, "R": 3, "S": 2}
ROWS, COLUMNS = reads(5, 3, stride=2, padding=1), reads(4, 2, dilation=2)
PLANE_OPTIONS = {"strides": (2, 1), "padding": (1, 0), "dilation": (1, 2)}


def sliding_along(first, second, **options):
    return lambda op, x, filters: op(x, filters, {first: second}, **options)


def grouped(x, filters):
    x, filters = x.reshape(len(x), 2, 2, 5), filters.reshape(2, 3, 2, 3)
    return np.einsum("ngch,gkcr,orh->ngko", x, filters, ROWS).reshape(len(x), 6, 3)


def grouped_transpose(x, filters):
    x, filters = x.reshape(len(x), 2, 3, 3), filters.reshape(2, 3, 2, 3)
    return np.einsum("ngko,gkcr,orh->ngch", x, filters, ROWS).reshape(len(x), 4, 5)


def labels(x, channels):
    return [channels, *(ng.make_axis(name=name) for name in "MPQ"), x.axes[-1]]


def pooling_of(reduce):
    tables = [reads(2, 1), reads(2, 2), ROWS, reads(4, 2)]
    return lambda x: pooled(x, tables, reduce)


def interpolated(x, length, align_corners=False):
    """Along the last axis."""
    old = x.shape[-1]
    at = np.linspace(0, old - 1, length)
    if not align_corners:
        at = (np.arange(length) + 0.5) * old / length - 0.5
    return x @ np.array([np.interp(at, np.arange(old), unit) for unit in np.eye(old)])


def five(**lengths):
    return tensor(**lengths, **dict.fromkeys(list("DHWN")[len(lengths) - 1 :], 4))


def positional_mistakes(filters):
    result = {"K": 2, "M": 9, "P": 9, "Q": 9, "N": 4}
    return [
        BadInput(lambda op: op(PARAMS, tensor(C=2), filters, result), "inputs must have 5 axes"),
        BadInput(lambda op: op(PARAMS, five(C=2), tensor(C=2), result), "filters must have 5"),
        BadInput(lambda op: op({}, five(C=2), filters, result), "the parameters lack 'pad_d'"),
        BadInput(lambda op: op(PARAMS, five(C=2), filters, result), "differ in length"),
    ]


def with_filters(filters, **options):
    options = {"over": "W", **options}
    return lambda op: op(tensor(C=4, W=5), tensor(**filters), **options)


SLIDING_MISTAKES = [
    BadInput(with_filters({"C": 3, "W": 2}), "axis 'C' has length 4 on one side and 3"),
    BadInput(with_filters({"C": 4, "S": 2}), "cannot take the filters' taps from [W]"),
    BadInput(with_filters({"W": 2}, over="w"), "did you mean 'W'?"),
    BadInput(with_filters({"W": 2}, channel="C"), "cannot sum the channel [C]"),
    BadInput(with_filters({"W": 2}, channel="W"), "both a channel and sliding"),
    BadInput(with_filters({"W": 2, "S": 2}, over={"W": "S"}), "besides their taps"),
    BadInput(with_filters({"W": 0}), "the window along 'W' is empty"),
    BadInput(with_filters({"W": 2}, strides=0), "strides must be an integer of at least 1"),
    BadInput(with_filters({"W": 2}, dilation=(1, 2)), "dilation has 2 values"),
    BadInput(with_filters({"W": 2}, strides={"C": 2}), "the window slides along [W=5]"),
    BadInput(with_filters({"W": 2}, padding=-1), "padding must be an integer of at least 0"),
    BadInput(with_filters({"W": 2}, padding="casual"), "did you mean 'causal'?"),
    BadInput(with_filters({"W": 2, "C": 4}, groups=2), "one input and one output channel"),
]

RECORDS = [
    OpRecord(
        "conv",
        [
            Sample(
                ["N D H W", "A D R S"],
                "N A H W",
                lambda x, f: np.einsum("ndhw,adrs,prh,qsw->napq", x, f, ROWS, COLUMNS),
                lambda op, x, f: op(x, f, {"H": "R", "W": "S"}, "D", **PLANE_OPTIONS),
                in_place_of(D="A"),
                lengths=PLANE,
                shortest=IMAGE,
            ),
            Sample(
                ["A B", "A R"],
                "A B",
                lambda x, f: np.einsum("ab,ar,orb->ao", x, f, reads(x.shape[1], 3, 2, "same")),
                sliding_along("B", "R", channel=(), strides=2, padding="same"),
                lengths=PLANE,
            ),
            Sample(
                ["N C H", "K G R"],
                "N K H",
                grouped,
                lambda op, x, f: op(
                    x, ng.rename(f, {"G": "C"}), {"H": "R"}, strides=2, padding=1, groups=2
                ),
                in_place_of(C="K"),
                lengths={**PLANE, "C": 4, "K": 6, "G": 2},
                shortest={"H": 1},
            ),
        ],
        [
            *SLIDING_MISTAKES,
            BadInput(with_filters({"W": 3}, dilation=3), "spans 7 positions does not fit W=5"),
            BadInput(with_filters({"W": 2, "C": 4, "K": 2}, groups=2), "do not make up"),
            BadInput(with_filters({"W": 2, "C": 2, "K": 3}, groups=2), "K=3 into 2 equal groups"),
        ],
        dotted,
        match=Match.SUMMED,
    ),
    OpRecord(
        "conv_transpose",
        [
            Sample(
                ["N D P Q", "A D R S"],
                "N A P Q",
                lambda x, f: np.einsum("ndpq,adrs,prh,qsw->nahw", x, f, ROWS, COLUMNS),
                lambda op, x, f: op(x, f, {"P": "R", "Q": "S"}, "D", **PLANE_OPTIONS),
                in_place_of(D="A"),
                lengths={**PLANE, "P": 3, "Q": 2},
                shortest={"P": 1, "Q": 1},
            ),
            Sample(
                ["A B", "A R"],
                "A B",
                lambda x, f: np.einsum("ao,ar,orb->ab", x, f, reads(2 * x.shape[1], 3, 2, "same")),
                sliding_along("B", "R", channel=(), strides=2, padding="same"),
                lengths=PLANE,
            ),
            Sample(
                ["N K P", "K C R"],
                "N C P",
                grouped_transpose,
                sliding_along("P", "R", strides=2, padding=1, groups=2),
                in_place_of(K="C"),
                lengths={**PLANE, "P": 3, "C": 2, "K": 6},
                shortest={"P": 1},
            ),
        ],
        [
            *SLIDING_MISTAKES,
            BadInput(with_filters({"W": 2}, padding=3), "the padding leaves nothing of W=5"),
            BadInput(with_filters({"W": 2}, padding="same", output_padding=1), "must be 0"),
        ],
        dotted,
        match=Match.SUMMED,
    ),
    OpRecord(
        "pool",
        [
            Sample(
                ["H W A"],
                "H W A",
                lambda x: pooled(x, [ROWS, COLUMNS], np.max),
                lambda op, x: op(x, {"H": 3, "W": 2}, **PLANE_OPTIONS),
                lengths=PLANE,
                shortest=IMAGE,
            ),
            *(
                Sample(
                    ["B N"],
                    "B N",
                    lambda x, reduce=reduce: pooled(x, [reads(len(x), 3, 2, "same")], reduce),
                    lambda op, x, kind=kind: op(x, {"B": 3}, kind, 2, "same"),
                    gives=gives,
                )
                for kind, reduce, gives in [("avg", np.mean, floating), ("sum", np.sum, summed)]
            ),
        ],
        [
            BadInput(lambda op: op(tensor(W=4), 2), "a dict from axes to lengths"),
            BadInput(lambda op: op(tensor(W=4), {"W": 0}), "an integer of at least 1, not 0"),
            BadInput(lambda op: op(tensor(W=4), {"W": 5}), "does not fit W=4"),
            BadInput(lambda op: op(tensor(W=4), {"H": 2}), "has no such axis"),
            BadInput(lambda op: op(tensor(W=4), {"W": 2}, "mean"), "unknown kind of pooling"),
        ],
        match=Match.SUMMED,
        specials=Specials.SCATTERED,
    ),
    OpRecord(
        "convolution",
        [
            Sample(
                ["D Z H W N", "D T R S K"],
                "K M P Q N",
                lambda x, f: np.einsum("dzhwn,dtrsk,prh,qsw->kzpqn", x, f, ROWS, COLUMNS),
                lambda op, x, f: op(PARAMS, x, f, labels(x, f.axes[-1])),
                positional=True,
                lengths=SPACE,
                shortest=IMAGE,
            )
        ],
        [
            *positional_mistakes(tensor(C=2, T=1, R=1, S=1, K=2)),
            BadInput(lambda op: op(PARAMS, five(C=2), five(A=2), ()), "the same first axis"),
        ],
        dotted,
        match=Match.SUMMED,
    ),
    OpRecord(
        "deconvolution",
        [
            Sample(
                ["D Z H W N", "K T R S D"],
                "K M P Q N",
                lambda x, f: np.einsum("dzpqn,ktrsd,prh,qsw->kzhwn", x, f, ROWS, COLUMNS),
                lambda op, x, f: op(PARAMS, x, f, labels(x, f.axes[0])),
                positional=True,
                lengths={**SPACE, "H": 3, "W": 2},
                shortest={"H": 1, "W": 1},
            )
        ],
        positional_mistakes(tensor(K=2, T=1, R=1, S=1, A=2)),
        dotted,
        match=Match.SUMMED,
    ),
    OpRecord(
        "pooling",
        [
            Sample(
                ["C Z H W N"],
                "C M P Q N",
                pooling_of(reduce),
                lambda op, x, kind=kind: op({**PARAMS, "op": kind}, x, labels(x, x.axes[0])),
                positional=True,
                lengths={**SPACE, "C": 2, "N": 1},
                shortest={"H": 1, "W": 2, "N": 0},
                gives=gives,
            )
            for kind, reduce, gives in [("max", np.max, None), ("avg", np.mean, floating)]
        ],
        [
            BadInput(lambda op: op(PARAMS, tensor(C=2), ()), "inputs must have 5 axes"),
            BadInput(lambda op: op({"op": "max"}, five(C=2), ()), "the parameters lack 'J'"),
            BadInput(lambda op: op({**PARAMS, "op": "l2"}, five(C=2), ()), "unknown pooling op"),
        ],
        match=Match.SUMMED,
    ),
    OpRecord(
        "resize",
        [
            Sample(
                ["A B"],
                "A B",
                lambda x: x[:, (2 * np.arange(7) + 1) * x.shape[1] // 14],
                lambda op, x: op(x, {"B": 7}),
                nonempty="B",
            ),
            Sample(
                ["A B"],
                "A B",
                lambda x: x.repeat(2, 0).repeat(3, 1),
                lambda op, x: op(x, scales={"A": 2, "B": 3}),
            ),
            *(
                Sample(
                    ["A B"],
                    "A B",
                    lambda x, corners=corners: interpolated(x, 7, corners),
                    lambda op, x, corners=corners: op(x, {"B": 7}, "linear", align_corners=corners),
                    nonempty="B",
                    gives=floating,
                )
                for corners in (False, True)
            ),
        ],
        [
            BadInput(lambda op: op(tensor(W=4)), "either lengths or scales"),
            BadInput(lambda op: op(tensor(W=4), {"W": 2}, scales={"W": 2}), "either lengths or"),
            BadInput(lambda op: op(tensor(W=4), {"W": 2}, "bilinear"), "did you mean 'linear'?"),
            BadInput(lambda op: op(tensor(W=4), {"W": 1.5}), "must be an integer"),
            BadInput(lambda op: op(tensor(W=4), scales={"W": 0}), "must be a positive number"),
            BadInput(lambda op: op(tensor(W=0), {"W": 2}), "it is empty"),
        ],
        match=Match.SUMMED,
    ),
]
