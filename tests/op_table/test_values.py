"""Each op's value, dtype and axes against its reference."""

import numpy as np
import pytest

from .harness import ODD, SHORT, Case, compile_cases
from .record import Specials

ONES = dict.fromkeys(ODD, 1)
EDGE_LENGTHS = [ONES, {**SHORT, "A": 0}, {**SHORT, "B": 0, "N": 0}]
MORE_LENGTHS = [
    dict.fromkeys(ODD, 0),
    {**ODD, "A": 1},
    {**ODD, "B": 1},
    {**ODD, "D": 1, "N": 1},
    {**SHORT, "D": 0},
    {**SHORT, "A": 16, "B": 32},
]


def check_once(transformer, cases, rng):
    compile_cases(transformer, cases)([case.values(rng) for case in cases])


def test_every_dtype_on_ordinary_and_special_values(transformer, record, rng):
    cases = [Case(record, record.samples[0], dtype, ODD) for dtype in record.dtypes]
    check = compile_cases(transformer, cases)
    check([case.values(rng) for case in cases])
    if record.specials is not Specials.NONE:
        check([case.special_values(rng) for case in cases])


@pytest.mark.slow
def test_every_sample_in_every_dtype(transformer, record, rng):
    cases = [
        Case(record, sample, dtype, ODD) for sample in record.samples[1:] for dtype in record.dtypes
    ]
    check_once(transformer, cases, rng)


def test_permuted_axis_orders(transformer, record, rng):
    cases = [
        Case(record, sample, np.float32, ODD, permuted=[position])
        for sample in record.samples
        for position, tensor in enumerate(sample.tensors)
        if position == 0 or " " in tensor.axes
    ]
    check_once(transformer, cases, rng)


def test_lengths_zero_and_one(transformer, record, rng):
    cases = [
        Case(record, sample, np.float32, lengths)
        for sample in record.samples
        for lengths in EDGE_LENGTHS
    ]
    check_once(transformer, cases, rng)


@pytest.mark.slow
def test_mixed_lengths(transformer, record, rng):
    cases = [
        Case(record, sample, np.float32, lengths)
        for sample in record.samples
        for lengths in MORE_LENGTHS
    ]
    check_once(transformer, cases, rng)


def test_unset_lengths_are_bound_by_each_call(transformer, record, rng):
    for sample in record.samples:
        case = Case(record, sample, np.float32, ODD, unset=True)
        check = compile_cases(transformer, [case])
        for lengths in (ODD, *EDGE_LENGTHS, ODD):
            check([case.values(rng, lengths)])
