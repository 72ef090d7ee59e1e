"""What every op's function has in common: a record, its keywords and its errors."""

import re

import numpy as np
import pytest

import ngraph_ir as ng

from .harness import SHORT, Case
from .not_ops import NOT_OPS
from .records import RECORDS


def with_keywords(record, sample, **keywords):
    return Case(
        record,
        sample,
        np.float32,
        SHORT,
        op=lambda *args, **own: record.op(*args, **own, **keywords),
    )


def test_every_public_op_has_one_record():
    exports = {name: getattr(ng, name) for name in ng.__all__}
    for space in {"fft", "linalg"} & exports.keys():
        module = exports[space]
        exports |= {f"{space}.{name}": getattr(module, name) for name in module.__all__}
    functions = {name for name, f in exports.items() if callable(f) and not isinstance(f, type)}
    assert functions >= NOT_OPS
    assert sorted(record.name for record in RECORDS) == sorted(functions - NOT_OPS)


def test_name_goes_to_the_result_alone(record):
    case = with_keywords(record, record.samples[0], name="chosen")
    named = [op for op in ng.Op.ordered_ops(case.result) if op.name.startswith("chosen")]
    assert named == [case.result]
    assert case.result not in case.inputs


def test_metadata_goes_to_the_result_and_not_to_the_inputs(record):
    for sample in record.samples:
        case = with_keywords(record, sample, metadata={"layer": 3})
        assert case.result.metadata == {"layer": 3}
        assert not any(x.metadata for x in case.inputs)


def test_unknown_keyword(record):
    name = record.name.rpartition(".")[2]
    message = rf"^{name}\(\) got an unexpected keyword argument 'nmae'.*'name'"
    with pytest.raises(TypeError, match=message):
        with_keywords(record, record.samples[0], nmae="chosen")


def test_bad_inputs(record):
    assert record.bad_inputs
    for bad in record.bad_inputs:
        with pytest.raises(bad.error, match=re.escape(bad.text)):
            bad.call(record.op)
