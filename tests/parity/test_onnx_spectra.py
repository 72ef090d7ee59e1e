"""STFT and MelWeightMatrix against ONNX Runtime."""

import numpy as np
import pytest
from onnx_runtime import assert_agree, one_node


@pytest.mark.parametrize("length", [20, 400, 512])
@pytest.mark.parametrize(("parts", "onesided"), [((), 1), ((), 0), ((1,), 1)])
def test_stft(length, parts, onesided):
    rng = np.random.default_rng(0)
    feeds = [
        {"x": rng.standard_normal((n, t, *parts), np.float32)} for n, t in [(2, 900), (1, 1234)]
    ]
    inputs = {
        "x": (feeds[0]["x"], ["n", "t", *parts]),
        "step": np.int64(length // 4),
        "window": np.float32(np.hanning(length)),
        "length": np.int64(length),
    }
    model = one_node("STFT", inputs, stored=["step", "window", "length"], onesided=onesided)
    # ONNX Runtime computes in float32, and by convolution unless the length is a power of 2.
    assert_agree(model, *feeds, atol=2e-5 * length)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100])
def test_mel_weight_matrix(rate):
    rng = np.random.default_rng(rate)
    for length in 16, 255, 400, 512, 2048:
        for lowest in 0, 20, 125, 1000:
            inputs = {
                "bands": rng.integers(1, 129),
                "length": np.int64(length),
                "rate": np.int64(rate),
                "lowest": np.float32(lowest),
                "highest": np.float32(rate * rng.choice([0.3, 0.45, 0.499])),
            }
            assert_agree(one_node("MelWeightMatrix", inputs, stored=inputs), {})
