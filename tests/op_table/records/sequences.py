"""Losses over sequences."""

import itertools

import numpy as np

import ngraph_ir as ng

from ..record import BadInput, Match, OpRecord, Sample, floating, tensor


def by_every_path(scores, labels):
    """The CTC loss of one sample, from its scores by frame and symbol."""
    chances = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    paths = itertools.product(range(scores.shape[1]), repeat=len(scores))
    spelling = [p for p in paths if [s for s, _ in itertools.groupby(p) if s] == labels]
    return -np.log(sum(chances[range(len(scores)), path].prod() for path in spelling))


def two_samples(op, x):
    lengths = [ng.constant(pair, x.axes[1], np.int32) for pair in ([100, 70], [2, 1])]
    return op(x, ng.constant([1, 1, 2, 9], {"L": 4}, np.int32), *lengths)


def with_inputs(**changes):
    arguments = {
        "activations": tensor(REC=4, N=2, V=3),
        "labels": tensor(L=4),
        "activation_lens": tensor(N=2),
        "label_lens": tensor(N=2),
    }
    return lambda op: op(**arguments | changes)


RECORDS = [
    OpRecord(
        "ctc",
        [
            Sample(
                ["T M V"],
                "M",
                lambda x: [by_every_path(x[:, 0], [1, 1]), by_every_path(x[:2, 1], [2])],
                two_samples,
                positional=True,
                lengths={"T": 4, "M": 2, "V": 3},
                shortest={"T": 4, "V": 3},
            )
        ],
        [
            BadInput(with_inputs(activations=tensor(REC=4, V=3)), "activations must have 3 axes"),
            BadInput(with_inputs(labels=tensor(N=2, L=2)), "labels must have 1 ax"),
            BadInput(with_inputs(label_lens=tensor(N=3)), "differ in length"),
            BadInput(with_inputs(max_label_len=-1), "max_label_len must be an integer"),
        ],
        floating,
        match=Match.SUMMED,
    ),
]
