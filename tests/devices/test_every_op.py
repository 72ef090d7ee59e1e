"""Each op of the table, and its gradients, with each of its axes split in turn."""

import numpy as np
import pytest
from op_table.harness import SHORT, Case
from op_table.records import RECORDS

import ngraph_ir as ng

from .support import assert_same, group, make

# On three devices, the shards are uneven, and along the shortest axes one is empty.
LENGTHS = {**SHORT, "A": 5}


def outcomes(record, sample, dtype, axis, transformers, differentiate):
    rng = np.random.default_rng(0)
    with group(3, axis):
        case = Case(record, sample, dtype, LENGTHS)
        results = [case.result]
        if differentiate and case.result.dtype.kind == "f":
            free = [x for x, t in zip(case.inputs, sample.tensors, strict=True) if t.dtype is None]
            results += ng.deriv(case.result, free, ng.cos(case.result))
    fed = case.fed(case.values(rng))
    return [each.computation(results, *case.inputs)(*fed) for each in transformers]


def axes_of(sample):
    names = " ".join([sample.axes, *(tensor.axes for tensor in sample.tensors)])
    return list(dict.fromkeys(names.split()))


@pytest.mark.slow
@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_a_split_op_gives_the_values_of_one_device(record):
    dtype = np.float64 if np.float64 in record.dtypes else record.dtypes[0]
    for sample in record.samples:
        for axis in axes_of(sample):
            transformers = make(device="numpy"), make("numpy")
            assert_same(*outcomes(record, sample, dtype, axis, transformers, True), 1e-6)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "argmax", "dot", "scatter_add"])
def test_partial_results_combine_in_every_dtype(name):
    (record,) = [each for each in RECORDS if each.name == name]
    sample = record.samples[0]
    for dtype in record.dtypes:
        for axis in axes_of(sample):
            transformers = make(device="numpy"), make("numpy")
            (split,), (whole,) = outcomes(record, sample, dtype, axis, transformers, False)
            assert split.dtype == whole.dtype
            np.testing.assert_allclose(split.astype(float), whole.astype(float), 1e-6, 1e-6)
