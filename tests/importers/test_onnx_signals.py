"""Fourier transforms, and reading between pixels, against NumPy."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import ModelError, load_model

from .onnx_models import normal, parse


def on_numpy(model):
    return load_model(model, transformer=ng.transformers.make_transformer_factory("numpy")())


def paired(z):
    return np.stack([z.real, z.imag], -1)


def test_stft_of_a_signal_without_its_last_dimension():
    window = np.float32(np.hanning(20))
    text = "g (float[b, n] x) => (float[b, t, 11, 2] y) { y = STFT (x, step, window) }"
    net = load_model(parse(text, 17, step=5, window=window))
    for x in normal(1, 100), normal(2, 37):
        frames = np.lib.stride_tricks.sliding_window_view(x, 20, 1)[:, ::5]
        np.testing.assert_allclose(net(x=x)["y"], paired(np.fft.rfft(frames * window)), atol=1e-5)
    assert net.computation(x=x).stats.compiles == 1


@pytest.mark.parametrize("length", [7, 600])
@pytest.mark.parametrize(("inverse", "onesided"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_a_transform_of_any_length(length, inverse, onesided):
    parts = 1 if onesided and not inverse else 2
    x = normal(1, length - 2, parts)
    text = f"""g (float[b, {length - 2}, {parts}] x) => (float[b, f, p] y) {{
        y = DFT <inverse = {inverse}, onesided = {onesided}> (x, length) }}"""
    function = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    expected = paired(function(x @ np.array([1, 1j] if parts == 2 else [1.0]), length))
    actual = on_numpy(parse(text, 17, length=length))(x=x)["y"]
    expected = expected[..., :1] if inverse and onesided else expected
    np.testing.assert_allclose(actual, np.float32(expected), 1e-6, 1e-9, strict=True)


def test_free_lengths_share_a_transform():
    net = load_model(parse("g (float[b, n, 2] x) => (float[b, n, 2] y) { y = DFT (x) }", 17))
    for length in 5, 128, 1, 300, 511:
        x = normal(2, length, 2)
        expected = paired(np.fft.fft(x @ [1, 1j]))
        np.testing.assert_allclose(net(x=x)["y"], expected, 1e-6, 1e-9)
    assert net.computation(x=x).stats.compiles == 1


def roi_align(ratio):
    return parse(f"""g (float[1, 1, h, w] x, float[r, 4] rois, int64[r] at)
        => (float[r, 1, 2, 1] y) {{
        y = RoiAlign <output_height = 2, sampling_ratio = {ratio}> (x, rois, at) }}""")


@pytest.mark.parametrize("ratio", [0, 2])
def test_the_mean_of_a_slope_over_a_bin_is_its_value_in_the_middle(ratio):
    x = np.float32(10 * np.arange(9)[:, None] + np.arange(8))[None, None]
    net = on_numpy(roi_align(ratio))
    y = net(x=x, rois=[[1.5, 0.5, 6.5, 8.5], [2.5, 2.5, 3.5, 3.5]], at=[0, 0])["y"]
    np.testing.assert_allclose(y[:, 0, :, 0], [[23.5, 63.5], [25, 30]], 1e-6)
    assert net(x=x, rois=np.zeros((0, 4)), at=np.zeros(0, int))["y"].shape == (0, 1, 2, 1)
    with pytest.raises(ng.OutOfRangeError):
        net(x=x, rois=[[0, 0, 1, 1]], at=[1])


@pytest.mark.parametrize("ratio", [0, 2])
def test_each_bin_shares_a_gradient_of_one_among_its_pixels(ratio):
    net = on_numpy(roi_align(ratio))
    slope = ng.deriv(ng.sum(net.outputs["y"], out_axes=()), net.inputs["x"])
    run = net.transformer.computation(slope, *net.inputs.values())
    shares = run(np.zeros((1, 1, 9, 8)), [[2, 1, 4, 5]], [0])[0, 0]
    np.testing.assert_allclose(shares, np.pad(np.full((4, 2), 0.25), [(1, 4), (2, 4)]))


def test_deform_conv_refuses_offsets_of_another_shape():
    text = """g (float[1, 1, 4] x, float[1, 2, n] by) => (float[1, 1, n] y) {
        y = DeformConv (x, w, by) }"""
    net = on_numpy(parse(text, 19, w=np.float32([[[1, 10]]])))
    y = net(x=[[[1, 2, 3, 4]]], by=np.full((1, 2, 3), 0.5))["y"]
    np.testing.assert_allclose(y, [[[26.5, 37.5, 23.5]]])
    with pytest.raises(ModelError, match=r"expected the shape \(1, 2, 3\)"):
        net(x=[[[1, 2, 3, 4]]], by=np.zeros((1, 2, 4)))
