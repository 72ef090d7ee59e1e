"""The `onnx` package's own node tests: each gives the expected values, or is listed as refused."""

import re
import warnings
from fnmatch import fnmatchcase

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

# Older packages hold narrow floats and integers in other types, or expect values since corrected.
OUTDATED = re.compile(
    "cast.*(BFLOAT16|FLOAT8|INT4)|quantizelinear_(e[45]m|u?int4)|adam_multiple"
    "|qlinearmatmul_.D_int8|maxunpool_export_with_output_shape"
    "|resize_downsample_scales_(linear|cubic)_align_corners"
)
IS_OLD = np.lib.NumpyVersion(onnx.__version__) < "1.24.0"
# Each case that matches is refused, and no other. Older versions of the package lack some.
REFUSED = {
    "images are not decoded": "image_decoder_*",
    "text is not computed with": """
        ai_onnx_ml_label_encoder_* equal_string* regex_full_match_* string_concat* string_split_*
        strnormalizer_* tfidfvectorizer_* cast*_STRING*""",
    "an input is a sequence, or is left empty": """
        identity_sequence identity_opt loop13_seq loop16_seq_none optional_get_element*_sequence
        optional_has_element_empty_optional_input sequence_insert_* sequence_map_*""",
    "the standard's reference and ONNX Runtime disagree": """
        averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True""",
    "Scan had another form before opset 9": "scan_sum",
}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        found = [case for case in collect_testcases(None) if not RANDOM.search(case.name)]
    return [case for case in found if not (IS_OLD and OUTDATED.search(case.name))]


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


def check(cases, backend):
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
    patterns = [f"test_{each}" for group in REFUSED.values() for each in group.split()]
    listed = {name for name in found if any(fnmatchcase(name, each) for each in patterns)}
    expected = {name: "refused" if name in listed else "right" for name in found}
    assert {name: how for name, how in found.items() if how != expected[name]} == {}


@pytest.mark.slow
def test_every_case(cases):
    check(cases, "numpy")


@pytest.mark.slow
def test_one_case_of_each_op_on_compiled_code(cases):
    single = [case for case in cases if len(case.model.graph.node) == 1]
    check({case.model.graph.node[0].op_type: case for case in reversed(single)}.values(), "cpu")


@pytest.mark.exhaustive
def test_every_case_on_compiled_code(cases):
    check(cases, "cpu")
