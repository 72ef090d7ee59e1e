import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ngraph_ir as ng
from ngraph_ir.transformers.cpu import stencils
from ngraph_ir.transformers.cpu.targets import usable_targets
from ngraph_ir.transformers.cpu.vectorising import vector_loop
from ngraph_ir.transformers.loops.planner import make_plan
from ngraph_ir.transformers.machine import TYPICAL_CPU
from ngraph_ir.transformers.passes.simplify import simplify

IMAGE = ["H", "W"]


def added_to_zeros(y, x, images, instruction_set):
    """It is added to a variable in place, so a position that is stored twice would show."""
    total = ng.variable(y.axes, y.dtype)
    options = {"threads": 3, "instruction_set": instruction_set}
    transformer = ng.transformers.make_transformer_factory("cpu", **options)()
    f = transformer.computation(ng.assign(total, total + y), x)
    f(images)
    target = usable_targets()[instruction_set]
    kernels = [
        launch.kernel for launch in make_plan(simplify(f._pure.graph), TYPICAL_CPU).launches()
    ]
    loops = [(kernel, vector_loop(kernel, target)) for kernel in kernels if kernel.inner]
    assert any(stencils.find_stencil(kernel, target, vector) for kernel, vector in loops)
    return transformer.get(total)


def windows(images, taps, stride):
    return sliding_window_view(images, taps, (0, 1))[::stride, ::stride]


@pytest.mark.parametrize("instruction_set", usable_targets())
@pytest.mark.parametrize(
    ("shape", "taps", "stride", "dtype"),
    [
        ((12, 21, 37), (3, 3), 1, np.float32),
        ((19, 27, 17), (5, 5), 2, np.float64),
        ((3, 43, 24), (1, 31), 1, np.float32),
    ],
)
def test_depthwise_convolution(shape, taps, stride, dtype, instruction_set):
    rng = np.random.default_rng(0)
    images, filters = (rng.integers(-9, 9, s).astype(dtype) for s in (shape, (shape[2], *taps)))
    x = ng.placeholder(dict(zip("HWC", shape, strict=True)), dtype)
    w = ng.constant(filters[:, None], dict(zip("KCHW", filters[:, None].shape, strict=True)), dtype)
    y = ng.conv(x, w, IMAGE, strides=stride, groups=shape[2])
    y = ng.axes_with_order(ng.relu(y), ["H", "W", "K"])
    expected = np.maximum((windows(images, taps, stride) * filters).sum((-2, -1)), 0)
    np.testing.assert_array_equal(added_to_zeros(y, x, images, instruction_set), expected)


@pytest.mark.parametrize("instruction_set", usable_targets())
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_overlapping_maxima(dtype, instruction_set):
    images = np.random.default_rng(0).integers(-99, 99, (23, 27, 33)).astype(dtype)
    if dtype != np.int8:
        images[4, 26, 32] = np.nan
    x = ng.placeholder(dict(zip("HWC", images.shape, strict=True)), dtype)
    y = ng.pool(x, {"H": 3, "W": 3}, strides=2)
    expected = windows(images, (3, 3), 2).max((-2, -1))
    np.testing.assert_array_equal(added_to_zeros(y, x, images, instruction_set), expected)
