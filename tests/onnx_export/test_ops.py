"""Each op of the table against its NumPy reference: in ONNX Runtime, and imported again."""

import dataclasses

import numpy as np
import onnxruntime
import pytest
from fuzz.oracle import compare
from op_table.harness import ODD, SHORT, Case
from op_table.reach import PORTABLE
from op_table.record import FLOATS, Match, Specials
from op_table.test_values import EDGE_LENGTHS

import ngraph_ir as ng

from .random_graphs import RUNTIME_ERRORS
from .support import exported

# ONNX Runtime's kernels for these are right to a few roundings of 1, and not of a tiny result.
APPROXIMATED = {"sigmoid", "tanh", "expm1", "erf", "sin", "cos"}
OLD_FAULTS = {
    "erf": "ONNX Runtime 1.26 gives a number for NaN",
    "dot": "ONNX Runtime 1.26 crashes on a transposed product with an empty batch",
}
TRANSFORMS = {each.name: each for each in PORTABLE if each.name.startswith("fft.")}
DRAWS = {"uniform", "normal", "dropout", "categorical", "permutation"}


@pytest.fixture(params=[r for r in PORTABLE if r.name != "PrintOp"], ids=lambda record: record.name)
def record(request):
    found = request.param
    return dataclasses.replace(found, match=Match.SUMMED) if found.name in APPROXIMATED else found


def check(case, run, values):
    (actual,) = run(*case.fed(values))
    if actual.dtype in FLOATS and case.record.match in (Match.BITS, Match.ROUNDED):
        # ONNX does not keep the sign of a zero.
        with np.errstate(all="ignore"):
            expected = case.reference(values).astype(actual.dtype)
        if actual.shape == expected.shape:
            actual = np.where((actual == 0) & (expected == 0), expected, actual)
    case.check(actual, values)


def check_both(case, folder, lengths=(), imports=True):
    rng, model = np.random.default_rng(0), exported(folder, case.result, *case.inputs)
    runs = [case.values(rng), *(case.values(rng, each) for each in lengths)]
    if case.record.specials is not Specials.NONE:
        runs.append(case.special_values(rng))
    for run in (model, model.imported()) if imports else (model,):
        for values in runs:
            check(case, run, values)


def test_free_lengths_from_zero_up(record, tmp_path):
    if record.name in OLD_FAULTS and np.lib.NumpyVersion(onnxruntime.__version__) < "1.32.0":
        pytest.skip(OLD_FAULTS[record.name])
    for number, sample in enumerate(record.samples):
        case = Case(record, sample, np.float32, ODD, unset=True, permuted=[0])
        check_both(case, tmp_path, [*EDGE_LENGTHS, dict.fromkeys(ODD, 0)], imports=number < 2)


@pytest.mark.slow
def test_every_dtype(record, tmp_path):
    for number, sample in enumerate(record.samples):
        for dtype in record.dtypes:
            if not (record.name in TRANSFORMS and dtype == np.float64):
                check_both(Case(record, sample, dtype, ODD), tmp_path, imports=not number)


@pytest.mark.parametrize("record", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transform_in_float64_is_as_exact_as_the_runtime_has_it(record, tmp_path):
    """At a length that is no power of 2, ONNX Runtime's DFT loses three digits."""
    case = Case(record, record.samples[0], np.float64, ODD)
    values = case.values(np.random.default_rng(0))
    (actual,) = exported(tmp_path, case.result, *case.inputs)(*values)
    np.testing.assert_allclose(actual, case.reference(values), 0, 1e-12, strict=True)


@pytest.mark.slow
def test_fixed_lengths_of_zero_and_one(record, tmp_path):
    for sample in record.samples:
        for lengths in EDGE_LENGTHS:
            check_both(Case(record, sample, np.float32, lengths), tmp_path, imports=False)


@pytest.mark.slow
@RUNTIME_ERRORS
def test_gradients(record, tmp_path):
    rng, transformer = np.random.default_rng(0), ng.transformers.make_transformer_factory("numpy")()
    for sample in () if record.name in DRAWS else record.samples:
        case = Case(record, sample, np.float32, SHORT, unset=True)
        xs = [x for x, tensor in zip(case.inputs, sample.tensors, strict=True) if not tensor.dtype]
        if xs and case.result.dtype in FLOATS:
            gradients = ng.deriv(ng.sum(ng.square(case.result), out_axes=()), xs)
            reference = transformer.computation(gradients, *case.inputs)
            values = case.fed(case.values(rng))
            actual = exported(tmp_path, reference)(*values)
            compare(actual, lambda reference=reference, values=values: reference(*values), SHORT)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint64, np.float32, np.float64])
def test_a_product_of_no_terms_is_zero(dtype, tmp_path):
    x = ng.placeholder({"N": 9, "F": None}, dtype)
    w = ng.placeholder([x.axes["F"], ng.make_axis(8, "G")], dtype)
    model = exported(tmp_path, ng.dot(x, w) + 1, x, w)
    for terms in (3, 0):
        assert (model(np.ones((9, terms), dtype), np.ones((terms, 8), dtype))[0] == terms + 1).all()
