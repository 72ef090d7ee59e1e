"""What convolutional nets cost on cpu, and that their faster forms give the reference's values."""

import math

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.loops.instructions import Store
from ngraph_ir.transformers.loops.planner import make_plan
from ngraph_ir.transformers.machine import TYPICAL_CPU
from ngraph_ir.transformers.passes.simplify import simplify

IMAGE = ["H", "W"]


def make(name):
    return ng.transformers.make_transformer_factory(name)()


def weights(dtype=None, **lengths):
    values = np.random.default_rng(len(lengths)).normal(0, 0.3, list(lengths.values()))
    return ng.variable(lengths, dtype, values)


def convolved(x, channels, taps=3, **options):
    own = x.axes[x.axes.index("C")].length
    filters = weights(x.dtype, K=channels, C=own // options.get("groups", 1), H=taps, W=taps)
    return ng.rename(ng.conv(x, filters, IMAGE, padding="same", **options), {"K": "C"})


def normalised(x):
    mean, variance = ng.mean(x, out_axes="C"), ng.variance(x, out_axes="C")
    gain = weights(x.dtype, C=mean.axes.size)
    return ng.relu(gain * ng.rsqrt(variance + 1e-3) * (x - mean) + gain)


def with_gradients(y, x):
    cost = ng.squared_L2(y, out_axes=())
    return [cost, *ng.deriv(cost, [x, *cost.variables()])]


def writes(results, x):
    """For each store of each kernel: how many elements, and the length of its contiguous loop."""
    graph = make("numpy").computation(results, x)._pure.graph
    for launch in make_plan(simplify(graph), TYPICAL_CPU).launches():
        for store in launch.kernel.instructions:
            if isinstance(store, Store):
                loops = dict(zip(store.strides, launch.kernel.extents, strict=True))
                yield math.prod(n for stride, n in loops.items() if stride), loops.get(1)


@pytest.mark.parametrize("options", [{}, {"strides": 2}, {"groups": 16}], ids=str)
def test_nothing_is_stored_for_each_tap(options):
    x = ng.placeholder({"N": 4, "C": 16, "H": 48, "W": 48})
    step = make("cpu").computation(with_gradients(convolved(x, 16, 7, **options), x), x)
    # A copy for each tap would be 49 times the input, or 12 times at stride 2.
    assert step.stats.arena_bytes < 5 * x.axes.size * 4


def test_normalising_rectifying_and_pooling_store_nothing_of_full_size():
    """That leaves the convolution's result and the gradients before and after normalising."""
    x = ng.placeholder({"N": 16, "C": 1, "H": 32, "W": 32})
    y = convolved(x, 32)
    cost = ng.squared_L2(ng.pool(normalised(y), {"H": 2, "W": 2}), out_axes=())
    full = [size for size, _ in writes(ng.deriv(cost, list(cost.variables())), x) if size > 2**18]
    assert full == [y.axes.size] * 3


def residual_net(x):
    x = ng.pool(normalised(convolved(x, 16)), {"H": 3, "W": 3}, strides=2, padding=1)
    x = ng.relu(x + convolved(ng.relu(convolved(x, 16)), 16))
    return ng.pool(normalised(convolved(x, 20, strides=2)), {"H": 2, "W": 2}, ceil_mode=True)


def separable_net(x):
    x = normalised(convolved(x, 16, 1))
    x = ng.conv(x, weights(x.dtype, C=16, H=3, W=3), IMAGE, (), padding=1)
    x = ng.pool(ng.relu(x), {"H": 2, "W": 2}, padding=1)
    return ng.pool(convolved(convolved(x, 16, strides=2, groups=16), 8, groups=2), {"H": 2}, "avg")


@pytest.mark.parametrize("net", [residual_net, separable_net])
def test_cpu_agrees_with_the_reference_at_sizes_that_take_the_faster_forms(net):
    x = ng.placeholder({"N": 9, "C": 3, "H": 33, "W": 31}, np.float64)
    results, values = (
        with_gradients(net(x), x),
        np.random.default_rng(0).normal(size=x.axes.lengths),
    )
    native, reference = (make(name).computation(results, x)(values) for name in ("cpu", "numpy"))
    for actual, expected in zip(native, reference, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-10 * np.abs(expected).max())


def test_windows_inside_a_loop(transformer):
    frames = ng.placeholder({"REC": 3, "N": 2, "C": 3, "H": 6, "W": 5}, np.float64)
    inner, outer = (weights(np.float64, K=3, C=3, H=taps, W=3) for taps in (2, 3))

    def step(state, frame):
        seen = ng.conv(frame, outer, IMAGE, strides=2, padding=1)
        seen += ng.rename(ng.pool(frame, {"H": 2, "W": 2}, ceil_mode=True), {"C": "K"})
        state = ng.tanh(seen + ng.conv(state, inner, IMAGE, padding="same"))
        return ng.rename(state, {"K": "C"}), None

    unrolled = start = ng.constant(0.5, {"N": 2, "C": 3, "H": 3, "W": 3}, np.float64)
    for time in range(3):
        unrolled, _ = step(unrolled, frames[time])
    scanned, _ = ng.scan(step, start, frames, "REC")
    values = np.random.default_rng(0).normal(size=frames.axes.lengths)
    actual, expected = (
        on.computation(ng.deriv(last, [frames, inner, outer], 1.0), frames)(values)
        for on, last in [(transformer, scanned), (make("numpy"), unrolled)]
    )
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-12)


@pytest.mark.parametrize("order", ["NCHW", "CHWN"])
def test_images_are_laid_out_channel_last_whatever_the_input_s_order(order):
    lengths = {"N": 16, "C": 3, "H": 32, "W": 32}
    x = ng.placeholder({name: lengths[name] for name in order})
    y = ng.pool(normalised(convolved(x, 48)), {"H": 2, "W": 2}, "avg")
    y = ng.pool(normalised(convolved(y, 48)), {"H": 2, "W": 2})
    cost = ng.squared_L2(ng.dot(y, weights(Y=10, C=48, H=8, W=8)), out_axes=())
    runs = [run for size, run in writes(ng.deriv(cost, list(cost.variables())), x) if size > 2**16]
    # Neighbouring loops may have merged with the channel's.
    assert runs
    assert all(run % 48 == 0 for run in runs), runs
