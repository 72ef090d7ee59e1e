"""Each sample of the op table gives, on tensors, the value that the table expects."""

import numpy as np
import pytest
from op_table.harness import SHORT, Case
from op_table.records import RECORDS

import ngraph_ir as ng


# The op table itself compares the back ends; this is about the way from a call to a program.
@pytest.mark.parametrize("transformer_factory", ["numpy"], indirect=True)
@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_ops_compute_at_once(record, transformer_factory):
    rng = np.random.default_rng(0)
    for sample in record.samples:
        case = Case(record, sample, np.float32, SHORT)
        if record.name == "placeholder" or not case.result.placeholders():
            continue
        for _ in ("first call", "from the cache"):
            values = case.values(rng)
            tensors = [
                ng.tensor(v, x.axes, x.dtype) for v, x in zip(values, case.inputs, strict=True)
            ]
            result = sample.call(record.op, *tensors)
            assert type(result) is ng.Tensor
            assert result.axes.names == case.result.axes.names
            case.check(result.numpy(), values)
