"""Convolution, pooling and resizing follow PyTorch's conventions, in value and gradient."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import ngraph_ir as ng

IMAGE, WINDOW = ["H", "W"], {"H": 3, "W": 2}
STEPS = (2, 3), (1, 0)
FILTERS = np.random.default_rng(0).normal(size=(4, 2, 3, 2))


def filters(names):
    return ng.constant(FILTERS, dict(zip(names, FILTERS.shape, strict=True)), np.float64)


PAIRS = {
    "conv": (
        lambda x: ng.conv(x, filters("KCHW"), IMAGE, "C", *STEPS, 2, groups=2),
        lambda x: functional.conv2d(x, torch.tensor(FILTERS), None, *STEPS, 2, groups=2),
    ),
    "conv_transpose": (
        lambda x: ng.conv_transpose(x, filters("CKHW"), IMAGE, "C", *STEPS, 2, 2, (1, 2)),
        lambda x: functional.conv_transpose2d(x, torch.tensor(FILTERS), None, *STEPS, (1, 2), 2, 2),
    ),
    "max": (
        lambda x: ng.pool(x, WINDOW, "max", *STEPS, 2, ceil_mode=True),
        lambda x: functional.max_pool2d(x, (3, 2), *STEPS, 2, ceil_mode=True),
    ),
    "avg": (
        lambda x: ng.pool(x, WINDOW, "avg", *STEPS, ceil_mode=True),
        lambda x: functional.avg_pool2d(x, (3, 2), *STEPS, True, count_include_pad=False),
    ),
    "avg with padding": (
        lambda x: ng.pool(x, WINDOW, "avg", *STEPS, ceil_mode=True, count_padding=True),
        lambda x: functional.avg_pool2d(x, (3, 2), *STEPS, True, count_include_pad=True),
    ),
    "nearest": (
        lambda x: ng.resize(x, {"H": 13, "W": 4}),
        lambda x: functional.interpolate(x, (13, 4), mode="nearest-exact"),
    ),
    "linear": (
        lambda x: ng.resize(x, {"H": 13, "W": 4}, "linear"),
        lambda x: functional.interpolate(x, (13, 4), mode="bilinear"),
    ),
    "linear with corners": (
        lambda x: ng.resize(x, {"H": 13, "W": 4}, "linear", align_corners=True),
        lambda x: functional.interpolate(x, (13, 4), mode="bilinear", align_corners=True),
    ),
}


@pytest.mark.parametrize(("ours", "theirs"), PAIRS.values(), ids=PAIRS)
def test_value_and_gradient(transformer, ours, theirs):
    values = np.random.default_rng(1).normal(size=(2, 4, 8, 10))
    tensor = torch.tensor(values, requires_grad=True)
    expected = theirs(tensor)
    expected.square().sum().backward()

    x = ng.placeholder(dict(zip("NCHW", values.shape, strict=True)), np.float64)
    y = ours(x)
    run = transformer.computation([y, ng.deriv(ng.squared_L2(y, out_axes=()), x)], x)
    for actual, wanted in zip(run(values), [expected.detach(), tensor.grad], strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-10)
