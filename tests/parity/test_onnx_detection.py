"""RoiAlign and DeformConv against ONNX Runtime."""

import numpy as np
import pytest
from onnx_runtime import assert_agree, one_node


def boxes_on(rng, count, *shape):
    """Some reach outside the image, and some are turned inside out."""
    starts = rng.uniform(-8, 30, (count, 2))
    return {
        "x": rng.standard_normal(shape, np.float32),
        "rois": np.float32(np.hstack([starts, starts + rng.uniform(-4, 30, (count, 2))])),
        "images": rng.integers(0, shape[0], count),
    }


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 1, 3])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel", None])
def test_roi_align(mode, ratio, coordinates):
    rng = np.random.default_rng(0)
    feeds = [
        boxes_on(rng, *sizes) for sizes in [(40, 2, 5, 14, 17), (0, 1, 5, 3, 3), (9, 3, 5, 1, 9)]
    ]
    shapes = {"x": ["n", 5, "h", "w"], "rois": ["r", 4], "images": ["r"]}
    model = one_node(
        "RoiAlign",
        {name: (feeds[0][name], shape) for name, shape in shapes.items()},
        opset=16 if coordinates else 10,
        coordinate_transformation_mode=coordinates,
        mode=mode,
        output_height=3,
        output_width=2,
        sampling_ratio=ratio,
        spatial_scale=0.5,
    )
    assert_agree(model, *feeds)


@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 3), (6, 2)])
@pytest.mark.parametrize("is_modulated", [False, True])
def test_deform_conv(group, offset_group, is_modulated):
    rng = np.random.default_rng(0)

    def feed(n, h, w):
        sizes = (h + 1 - 3) // 2 + 1, w + 3 - 2
        return {
            "x": rng.standard_normal((n, 6, h, w), np.float32),
            "offset": 2 * rng.standard_normal((n, offset_group * 12, *sizes), np.float32),
        } | (
            {"mask": rng.random((n, offset_group * 6, *sizes), np.float32)} if is_modulated else {}
        )

    first = feed(2, 7, 6)
    inputs = {
        "x": (first["x"], ["n", 6, "h", "w"]),
        "filters": rng.standard_normal((12, 6 // group, 3, 2), np.float32),
        "offset": (first["offset"], ["n", offset_group * 12, "a", "b"]),
        "bias": rng.standard_normal(12, np.float32) if is_modulated else None,
        "mask": (first["mask"], ["n", offset_group * 6, "a", "b"]) if is_modulated else None,
    }
    model = one_node(
        "DeformConv",
        inputs,
        stored=["filters", "bias"][: 1 + is_modulated],
        group=group,
        offset_group=offset_group,
        pads=[1, 2, 0, 1],
        strides=[2, 1],
        dilations=[1, 2],
    )
    assert_agree(model, first, feed(3, 10, 4))
