"""Imported nets give the values and the gradients that Caffe2 gave."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import load_model
from ngraph_ir.importers.caffe2 import C2Importer

from .support import CASES, Case

NAMES = sorted(path.parent.name for path in CASES.glob("*/case.json"))
QUICK_ON_CPU = {
    *("blobs_in_place", "bn_training", "conv_nhwc_group", "deconv_stride_pad_adj", "grad_mlp_loss"),
    *("maxpool_caffe_ceil", "net_dlrm", "net_squeezenet", "net_style_transfer"),
}
# Their shapes follow from the sides of an image by more than a window's rule.
RESIZING = ("conv_same_negative", "maxpool_same_negative", "resize_nearest", "upsample_bilinear")


def marked(is_quick):
    return [pytest.param(name, marks=() if is_quick(name) else pytest.mark.slow) for name in NAMES]


def check_importer(case, backend, inputs):
    importer = C2Importer()
    importer.parse_net_def(case.predict, case.init, inputs=inputs)
    fed, outputs, wanted = (
        importer.get_op_handle(list(blobs)) for blobs in (case.inputs, case.outputs, case.gradients)
    )
    gradients = [ng.deriv(ng.sum(outputs[0], out_axes=()), x) for x in wanted]
    for ops, expected in (outputs, case.outputs), (gradients, case.gradients):
        transformer = ng.transformers.make_transformer_factory(backend)()
        case.check(transformer.computation(ops, *fed)(*case.inputs.values()), expected)


def examples(case):
    return {blob: np.zeros_like(x) for blob, x in case.inputs.items()}


@pytest.mark.parametrize("name", marked(lambda name: "net_" not in name))
def test_on_numpy(name):
    check_importer(case := Case(name), "numpy", examples(case))


@pytest.mark.parametrize("name", marked(QUICK_ON_CPU.__contains__))
def test_on_cpu(name):
    check_importer(case := Case(name), "cpu", examples(case))


@pytest.mark.parametrize("name", marked(lambda name: name in ("net_dlrm", "net_alexnet")))
def test_with_free_lengths(name):
    """The batch is free, and so are the sides of an image."""
    case = Case(name)
    inputs = examples(case)
    for blob, x in case.inputs.items():
        is_image = x.ndim == 4 and name.startswith(
            ("net_", "conv", "deconv", "max", "avg", *RESIZING)
        )
        if x.dtype == np.float32 and (x.shape[0] > 1 or (is_image and name.startswith(RESIZING))):
            sides = (1, 2) if "nhwc" in name else (2, 3)
            free = (0, *sides) if is_image else (0,)
            inputs[blob] = [None if place in free else n for place, n in enumerate(x.shape)]
    check_importer(case, "numpy", inputs)


@pytest.mark.parametrize("name", marked(lambda name: name.startswith(("blobs_", "fill_"))))
def test_plain_calls_need_no_shapes(name):
    case = Case(name)
    transformer = ng.transformers.make_transformer_factory("numpy")()
    results = load_model(case.folder, transformer=transformer)(**case.inputs)
    assert list(results) == list(case.outputs)
    case.check(results.values(), case.outputs)
