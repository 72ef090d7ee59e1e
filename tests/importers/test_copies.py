"""Deep copies and pickles of imported models."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import load_model

from . import onnx_models
from .caffe2.support import Case
from .tensorflow.test_files import FILES, recorded


def onnx_model(**options):
    return load_model(onnx_models.resnet(), **options), {"image": onnx_models.normal(1, 3, 32, 32)}


def tensorflow_model(**options):
    return load_model(FILES / "module", **options), recorded("module")[0]


def caffe2_model(**options):
    case = Case("conv_nhwc_group")
    return load_model(case.predict, init=case.init, **options), case.inputs


def halved(load):
    """A model whose weights have been changed, its inputs, and what it gives before and after."""
    model, inputs = load(transformer=ng.transformers.make_transformer_factory("numpy")())
    before = model(inputs)
    model.transformer.computation([ng.assign(w, w / 2) for w in model.variables.values()])()
    return model, inputs, before, model(inputs)


@pytest.mark.parametrize("load", [onnx_model, tensorflow_model, caffe2_model])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_trained_weights_and_a_transformer_of_its_own(load, clone):
    model, inputs, before, after = halved(load)
    other = clone(model)
    assert other.transformer.transformer_name == "numpy"
    np.testing.assert_equal(other(inputs), after)
    other.transformer.computation([ng.assign(w, w * 2) for w in other.variables.values()])()
    np.testing.assert_equal(other(inputs), before)
    np.testing.assert_equal(model(inputs), after)
    assert any((before[name] != after[name]).any() for name in before)


@pytest.mark.slow
@pytest.mark.parametrize("load", [onnx_model, tensorflow_model, caffe2_model])
def test_a_pickle_opens_in_another_process(load):
    model, inputs, _, after = halved(load)
    code = """if True:
        import pickle, sys, numpy
        model, inputs, expected = pickle.load(sys.stdin.buffer)
        numpy.testing.assert_equal(model(inputs), expected)
    """
    sent = pickle.dumps((model, inputs, after))
    subprocess.run([sys.executable, "-P", "-c", code], input=sent, check=True, timeout=100)


def test_a_shallow_copy_shares_the_trained_weights():
    model, inputs, _, after = halved(onnx_model)
    np.testing.assert_equal(copy.copy(model)(inputs), after)
