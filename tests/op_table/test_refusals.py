"""Where no Python runs, an op that needs it is refused by its name, its line and its cause."""

import pytest

import ngraph_ir as ng

from .reach import NEEDING_PYTHON, first_case, host_calls

pytestmark = pytest.mark.parametrize("record", NEEDING_PYTHON, ids=lambda record: record.name)


def label_of(case):
    return f"({'|'.join(call.label for call in host_calls(case.result))})"


@pytest.mark.gpu
def test_on_a_card(record):
    case = first_case(record)
    cause = rf"cannot compute {label_of(case)}, which calls .*Python.*\n  \w+\.py:\d+"
    with pytest.raises(ng.DeviceError, match=cause):
        ng.transformers.make_transformer_factory("gpu")().computation(case.result, *case.inputs)


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        (ng.export_native, r"cannot export: {} at \w+\.py:\d+ calls .*Python"),
        (ng.export_onnx, r"no form for\n  the call of Python for '{}'.*, at \w+\.py:\d+"),
    ],
    ids=["native", "onnx"],
)
def test_in_an_export(record, export, cause, tmp_path):
    case = first_case(record)
    with pytest.raises(ng.GraphError, match=cause.format(label_of(case))):
        export(tmp_path / "model", ng.computation(case.result, *case.inputs))
    assert not any(tmp_path.iterdir())
