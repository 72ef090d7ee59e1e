"""Each op's value, dtype and axes against its reference."""

import numpy as np
import pytest

import ngraph_ir as ng

from .harness import LONG, ODD, SHORT, Case, compile_cases
from .record import FLOATS, Specials
from .records import RECORDS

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
LARGE = {**ODD, "A": 130, "B": 517}


def check_once(transformer, cases, rng):
    compile_cases(transformer, cases)([case.values(rng) for case in cases])


def dtypes_to_try(transformer, record, turn):
    """Where an op first makes floats of integers, their kernels differ only in that cast.

    `test_casts` has each cast, so a back end that compiles takes those types in turn.
    """
    cast = [d for d in record.dtypes if d not in FLOATS and record.takes(d) in FLOATS]
    if not cast or transformer.transformer_name == "numpy":
        return record.dtypes
    chosen = cast[(RECORDS.index(record) + turn) % len(cast)]
    return [dtype for dtype in record.dtypes if dtype == chosen or dtype not in cast]


def check_every_dtype(transformer, record, samples, rng):
    cases = [
        Case(record, sample, dtype, LONG)
        for turn, sample in enumerate(samples)
        for dtype in dtypes_to_try(transformer, record, turn)
    ]
    check = compile_cases(transformer, cases)
    check([case.values(rng) for case in cases])
    if record.specials is not Specials.NONE:
        check([case.special_values(rng) for case in cases])


def test_every_dtype_on_ordinary_and_special_values(transformer, record, rng):
    check_every_dtype(transformer, record, record.samples[:1], rng)


@pytest.mark.slow
def test_every_sample_in_every_dtype(transformer, record, rng):
    check_every_dtype(transformer, record, record.samples[1:], rng)


def test_permuted_axis_orders_and_lengths_that_are_assigned_later(transformer, record, rng):
    cases = [
        Case(record, sample, np.float32, SHORT, permuted=[position])
        for sample in record.samples
        for position in range(max(len(sample.tensors), 1))
        if position == 0 or " " in sample.tensors[position].axes
    ]
    for case in cases:
        case.resize(ODD)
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


def test_constant_operands(transformer, record, rng):
    """These are folded, where they are short."""
    cases = [Case(record, sample, np.float32, SHORT) for sample in record.samples]
    values = [case.values(rng) for case in cases]
    results = [
        ng.substitute(
            case.result,
            {x: ng.constant(a, x.axes, x.dtype) for x, a in zip(case.inputs, own, strict=True)},
        )
        for case, own in zip(cases, values, strict=True)
    ]
    for case, actual, own in zip(cases, transformer.computation(results)(), values, strict=True):
        case.check(actual, own)


@pytest.mark.slow
def test_operands_that_are_strided_views(transformer, record, rng):
    for sample in record.samples:
        case = Case(record, sample, np.float32, ODD)
        values = case.values(rng)
        doubled = [
            ng.placeholder({axis.name: 2 * axis.length for axis in x.axes}, x.dtype)
            for x in case.inputs
        ]
        steps = [(slice(None, None, -2),) * len(x.axes) for x in doubled]
        fed = [np.ones(x.axes.lengths, x.dtype) for x in doubled]
        for array, step, value in zip(fed, steps, values, strict=True):
            array[step] = value
        views = {x: big[step] for x, big, step in zip(case.inputs, doubled, steps, strict=True)}
        case.check(
            transformer.computation(ng.substitute(case.result, views), *doubled)(*fed), values
        )


@pytest.mark.slow
def test_lengths_that_threads_share(transformer, record, rng):
    check_once(transformer, [Case(record, s, np.float32, LARGE) for s in record.samples], rng)
