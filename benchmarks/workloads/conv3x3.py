"""One padded 3x3 convolution of NHWC images. The filters are an input, as in training.

`torch.compile` would call the kernel that PyTorch calls, so it is left out.
"""

from typing import Any

import numpy as np

from harness.operations import jax_operation, named_output
from harness.workload import Step

SIZES = {
    "standard": {"batch": 32, "side": 32, "inputs": 64, "outputs": 64},
    "awkward": {"batch": 19, "side": 28, "inputs": 49, "outputs": 77},
}

Data = tuple[np.ndarray, np.ndarray]


def float_operations(batch: int, side: int, inputs: int, outputs: int) -> int:
    """Those of the direct method, with the products by the padding."""
    return 2 * batch * side**2 * 9 * inputs * outputs


def make_data(rng: np.random.Generator, batch: int, side: int, inputs: int, outputs: int) -> Data:
    """The filters are HWIO."""
    images = rng.standard_normal((batch, side, side, inputs), np.float32)
    return images, rng.standard_normal((3, 3, inputs, outputs), np.float32)


def with_ngraph_ir(data: Data) -> Step:
    import ngraph_ir as ng

    images, filters = data
    x = ng.placeholder(dict(zip("NHWC", images.shape, strict=True)))
    w = ng.placeholder(dict(zip("HWCK", filters.shape, strict=True)))
    y = ng.axes_with_order(ng.conv(x, w, ["H", "W"], padding=1), list("NHWK"))
    f = ng.transformers.make_transformer().computation(y, x, w)
    return Step(lambda: f(images, filters), named_output)


def with_torch(data: Data) -> Step:
    import torch

    x = torch.tensor(data[0]).permute(0, 3, 1, 2)
    w = torch.tensor(data[1]).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return Step(
        lambda: torch.conv2d(x, w, padding=1), lambda y: named_output(y.permute(0, 2, 3, 1).numpy())
    )


def with_jax(data: Data) -> Step:
    import jax

    def convolve(x: Any, w: Any) -> Any:
        layouts = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layouts)

    return jax_operation(convolve, *data)
