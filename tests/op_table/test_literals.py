"""Elementwise ops with one operand known while compiling, which rewrites and kernels exploit."""

import numpy as np
import pytest

import ngraph_ir as ng

from .harness import ODD, Case, special_values_of
from .record import Specials
from .records import RECORDS

BINARY = [r for r in RECORDS if r.specials is Specials.PAIRED and len(r.samples[0].inputs) == 2]
OTHER_DTYPES = ["bool", "int8", "uint8", "int64", "uint64", "float16", "bfloat16", "float64"]


@pytest.mark.parametrize(
    "dtype", ["float32", "int32", *(pytest.param(d, marks=pytest.mark.slow) for d in OTHER_DTYPES)]
)
@pytest.mark.parametrize("record", BINARY, ids=lambda record: record.name)
def test_every_special_value_as_a_constant_on_either_side(transformer, record, dtype):
    specials = special_values_of(np.dtype(dtype))
    case = Case(record, record.samples[0], dtype, {**ODD, "A": 1, "B": len(specials)})
    row = specials[None]
    results, operands = [], []
    for known in specials:
        filled = np.full_like(row, known)
        for x, values in zip(case.inputs, [(filled, row), (row, filled)], strict=True):
            results.append(ng.substitute(case.result, {x: ng.constant(known, dtype=dtype)}))
            operands.append(values)
    computed = transformer.computation(results, *case.inputs)(row, row)
    for actual, values in zip(computed, operands, strict=True):
        case.check(actual, values)
