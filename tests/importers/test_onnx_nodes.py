"""The `onnx` package's own node tests: each gives the expected values, or is refused by name."""

import re
import warnings

import numpy as np
import onnx
import pytest

from ngraph_ir.importers import UnsupportedError, load_model
from ngraph_ir.transformers import make_transformer_factory

# These expect one particular draw from NumPy's generator.
RANDOM = re.compile("bernoulli")
# These allow less error than their type's rounding gives, in intermediate results or the expected
# values. They are held to two units of rounding of the output's scale instead.
TOO_EXACT = re.compile(
    "logsoftmax_small_log_probability.*expanded|attention_4d_causal_fp16|dft_inverse"
)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        return [case for case in collect_testcases(None) if not RANDOM.search(case.name)]


def plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def compare(case, actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            compare(case, *pair)
        return
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    # The package's own runner allows bfloat16 this much.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    atol = case.atol
    if TOO_EXACT.search(case.name):
        atol = 2 * float(np.finfo(expected.dtype).eps * np.abs(expected).max())
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)


def outcomes(cases, backend):
    found = {}
    for case in cases:
        try:
            net = load_model(case.model, transformer=make_transformer_factory(backend)())
            for inputs, outputs in case.data_sets:
                names = [each.name for each in case.model.graph.input]
                actual = net(dict(zip(names, map(plain, inputs), strict=True)))
                compare(case, list(actual.values()), list(map(plain, outputs)))
            found[case.name] = "right"
        except UnsupportedError:
            found[case.name] = "refused"
        except (AssertionError, ValueError) as error:
            found[case.name] = str(error)
    assert {name: how for name, how in found.items() if how not in ("right", "refused")} == {}
    return list(found.values())


@pytest.mark.slow
def test_most_are_right_and_the_rest_are_refused(cases):
    assert outcomes(cases, "numpy").count("right") >= 0.85 * len(cases)


@pytest.mark.slow
def test_one_case_of_each_op_on_compiled_code(cases):
    single = [case for case in cases if len(case.model.graph.node) == 1]
    chosen = {case.model.graph.node[0].op_type: case for case in reversed(single)}
    assert outcomes(chosen.values(), "cpu").count("right") >= 0.85 * len(chosen)


@pytest.mark.exhaustive
def test_every_case_on_compiled_code(cases):
    assert outcomes(cases, "cpu").count("right") >= 0.85 * len(cases)
