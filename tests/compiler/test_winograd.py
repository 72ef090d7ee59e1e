import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ngraph_ir as ng
from ngraph_ir.transformers.cpu.targets import usable_targets

# The bound that docs/performance.md states, as a share of the largest result.
ERROR = 1e-5


def direct(images, filters):
    windows = sliding_window_view(np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    with np.errstate(invalid="ignore"):
        return np.einsum("nhwcrs,rsck->nhwk", windows.astype(float), filters, optimize=True)


def compiled(images, filters, is_constant, **options):
    """The result is added to a variable in place, so a position stored twice would show."""
    x = ng.placeholder(dict(zip("NHWC", images.shape, strict=True)))
    axes = dict(zip("HWCK", filters.shape, strict=True))
    w = ng.constant(filters, axes) if is_constant else ng.variable(axes, initial_value=filters)
    y = ng.conv(x, w, ["H", "W"], padding=1)
    total = ng.variable(y.axes)
    transformer = ng.transformers.make_transformer_factory("cpu", threads=3, **options)()
    f = transformer.computation(ng.assign(total, total + y), x)
    f(images)
    # Only this method looks for results that are not finite.
    return transformer.get(total), "llvm.vector.reduce.or" in f.ir("llvm")


def data(batch, height, width, channels, outputs):
    rng = np.random.default_rng(0)
    shapes = (batch, height, width, channels), (3, 3, channels, outputs)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize("instruction_set", usable_targets())
@pytest.mark.parametrize(
    ("shape", "is_constant"),
    [((1, 14, 14, 256, 128), True), ((3, 17, 22, 33, 49), True), ((9, 23, 21, 35, 77), False)],
)
def test_the_error_stays_within_its_bound(shape, is_constant, instruction_set):
    images, filters = data(*shape)
    actual, is_used = compiled(images, filters, is_constant, instruction_set=instruction_set)
    expected = direct(images, filters)
    assert is_used
    assert np.abs(actual - expected).max() <= ERROR * np.abs(expected).max()


def test_infinities_and_nans_reach_only_their_own_windows():
    images, filters = data(3, 17, 22, 33, 49)
    images[0, 5, 6, 7], images[1, 16, 21, 32], images[2, 8, 8, 0] = np.inf, np.nan, -np.inf
    actual, is_used = compiled(images, filters, True)
    assert is_used
    np.testing.assert_allclose(actual, direct(images, filters), atol=1e-3)


def test_it_can_be_turned_off_for_exact_sums():
    images, filters = (np.round(x) for x in data(3, 17, 22, 33, 49))
    actual, _ = compiled(images, filters, True, winograd=False)
    np.testing.assert_array_equal(actual, direct(images, filters))
