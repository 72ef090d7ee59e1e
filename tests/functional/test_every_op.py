"""Each sample of the op table gives, on tensors, the value that the table expects."""

import numpy as np
import pytest
from op_table.harness import SHORT, Case
from op_table.records import RECORDS

import ngraph_ir as ng

OTHER = {"A": 5, "B": 7, "D": 3, "N": 4, "REC": 3}


def tensors_of(case, values):
    return [ng.tensor(v, x.axes, x.dtype) for v, x in zip(values, case.inputs, strict=True)]


# The op table itself compares the back ends; this is about the way from a call to a program.
@pytest.mark.parametrize("transformer_factory", ["numpy"], indirect=True)
@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_ops_compute_at_once(record, transformer_factory):
    rng = np.random.default_rng(0)
    for sample in record.samples:
        case = Case(record, sample, np.float32, SHORT)
        if record.name == "placeholder" or not case.result.placeholders():
            continue
        for lengths in (SHORT, OTHER):
            case = Case(record, sample, np.float32, lengths)
            values = case.values(rng)
            result = sample.call(record.op, *tensors_of(case, values))
            if record.name == "quantize":  # As a tensor it would be wide again.
                result = result * ng.tensor(1.0)
            assert type(result) is ng.Tensor
            assert result.axes.names == case.result.axes.names
            assert result.axes.lengths == case.reference(values).shape
            case.check(result.numpy(), values)


@pytest.mark.parametrize("transformer_factory", ["numpy"], indirect=True)
@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_no_op_or_gradient_pins_a_length(record, transformer_factory):
    rng = np.random.default_rng(0)
    for sample in record.samples:
        cases = [Case(record, sample, np.float32, lengths) for lengths in (SHORT, OTHER)]
        if record.name == "placeholder" or not cases[0].result.placeholders():
            continue

        def with_gradients(*inputs, sample=sample):
            result = sample.call(record.op, *inputs)
            floats = [x for x in inputs if x.dtype == result.dtype == np.float32]
            return result, [ng.deriv(ng.sum(result, out_axes=()), x) for x in floats]

        names = {name for x in cases[0].inputs for name in x.axes.names}
        function = ng.jit(with_gradients, free=names - set(sample.lengths))
        for case in cases:
            values = case.values(rng)
            result, _ = function(*tensors_of(case, values))
            assert result.axes.lengths == case.reference(values).shape
            case.check(result.numpy(), values)
        assert function.stats.traces == 1, function.stats.retraced_because
