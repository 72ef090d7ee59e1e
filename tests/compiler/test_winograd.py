import functools

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.cpu.targets import usable_targets

# The bounds that docs/accuracy.md states, as a share of a window's products' magnitudes.
USUAL_ERROR, WORST_ERROR = 2e-5, 1e-3


def direct(images, filters):
    padded = np.pad(images.astype(float), [(0, 0), (1, 1), (1, 1), (0, 0)])
    height, width = images.shape[1:3]
    with np.errstate(invalid="ignore"):
        return sum(
            np.tensordot(padded, filters[r, s].astype(float), 1)[:, r : r + height, s : s + width]
            for r, s in np.ndindex(3, 3)
        )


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
    # Only this method asks whether any lane fails a test.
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
    assert is_used
    assert_within(USUAL_ERROR, actual, images, filters)


def assert_within(share, actual, images, filters):
    bound = share * direct(np.abs(images), np.abs(filters))
    assert (np.abs(actual - direct(images, filters)) <= bound).all()


IMAGES, FILTERS = data(16, 16, 15, 130, 24)


@functools.cache
def convolver(instruction_set=None, threads=3, is_gradient=False):
    x = ng.placeholder(dict(zip("NHWC", IMAGES.shape, strict=True)))
    w = ng.placeholder(dict(zip("HWCK", FILTERS.shape, strict=True)))
    if is_gradient:
        source = ng.placeholder([*x.axes[:3], w.axes[3]])
        flipped = ng.conv(source, ng.flip(w, ["H", "W"]), ["H", "W"], "K", padding=1)
        y = ng.deriv(flipped, source, x)
    else:
        y = ng.conv(x, w, ["H", "W"], padding=1)
    options = {"threads": threads, "instruction_set": instruction_set}
    f = ng.transformers.make_transformer_factory("cpu", **options)().computation(y, x, w)
    assert "llvm.vector.reduce.or" in f.ir("llvm")
    return f


def uneven(images):
    """Each image has a fault of its own, of which the first ten are outliers of growing size."""
    rng, images = np.random.default_rng(1), images.copy()
    for image, size in zip(
        images[:10], [1e1, 1e2, 3e2, 1e3, 3e3, 1e4, 1e5, 1e9, 1e20, 1e37], strict=True
    ):
        image[tuple(rng.integers(image.shape, size=(3, 3)).T)] = size
    images[10, :, 9:] *= 30
    images[11, :, 6:] = -1e9
    images[12, 3:, :9] = 0
    images[13] *= rng.random(images[13].shape) < 0.02
    images[14, 5:] *= 1e-12
    images[15, 7, 7, :2] = 1e15, -1e15
    return images


def scales(axis):
    return np.expand_dims(
        np.logspace(-6, 0, FILTERS.shape[axis], dtype="f"), tuple(range(1, 4 - axis))
    )


@pytest.mark.parametrize(
    "filters",
    [
        FILTERS,
        FILTERS * np.tril(np.ones((3, 3), "f"))[..., None, None],
        FILTERS * np.float32([1, 1e-7, 1])[:, None, None],
        FILTERS * scales(2),
        FILTERS * scales(3),
        FILTERS * (np.arange(24) % 5 > 0),
    ],
    ids=["plain", "masked", "faint taps", "input scales", "output scales", "dead outputs"],
)
@pytest.mark.parametrize("is_gradient", [False, True])
def test_each_result_errs_by_a_share_of_its_own_window(filters, is_gradient):
    images = uneven(IMAGES)
    assert_within(USUAL_ERROR, convolver(is_gradient=is_gradient)(images, filters), images, filters)


def test_equal_numbers_which_all_round_one_way_stay_within_the_worst_bound():
    images, filters = uneven(np.full_like(IMAGES, 0.7)), np.full_like(FILTERS, 0.03)
    assert_within(WORST_ERROR, convolver()(images, filters), images, filters)
    filters[0, 0] = 0.75
    assert_within(WORST_ERROR, convolver()(images, filters), images, filters)


@pytest.mark.parametrize("instruction_set", usable_targets())
def test_direct_patches_are_right_whatever_the_threads(instruction_set):
    images = uneven(IMAGES)
    one, three = (convolver(instruction_set, threads)(images, FILTERS) for threads in (1, 3))
    assert_within(USUAL_ERROR, one, images, FILTERS)
    np.testing.assert_array_equal(one, three)


def test_rectified_images_and_gradients_of_pooling_keep_the_method():
    whole, filters = np.round(IMAGES * 8), np.round(FILTERS * 500)
    winners = np.random.default_rng(2).integers(4, size=(16, 8, 1, 8, 1, 130))
    won = (winners == np.arange(4).reshape(2, 1, 2, 1)).reshape(16, 16, 16, 130)[:, :, :15]
    for images in np.maximum(whole, 0), whole * won:
        # The direct method is exact on these.
        is_rounded = convolver()(images, filters) != direct(images, filters)
        assert is_rounded.any(axis=3)[:, 4:12, 4:12].mean() > 0.9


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
