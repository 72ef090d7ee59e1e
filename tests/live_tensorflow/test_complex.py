"""Complex values inside graphs whose ends are real."""

import numpy as np
import pytest
import tensorflow as tf

from ngraph_ir.importers import load_model

from .support import assert_close, compare

signal = tf.signal
FUNCTIONS = "abs angle conj exp log square reciprocal reduce_sum reduce_mean cumsum"


def pair(f, *shape, free=()):
    return tf.complex(f(*shape, free=free), f(*shape, free=free))


def ends(z):
    return tf.stack([tf.math.real(z), tf.math.imag(z)]) if z.dtype.is_complex else z


def mfccs(x):
    sizes = tf.abs(signal.stft(x, 400, 160, 512))
    mels = tf.tensordot(sizes, signal.linear_to_mel_weight_matrix(40, 257, 16000, 80, 7600), 1)
    return signal.mfccs_from_log_mel_spectrograms(tf.math.log(mels + 1e-6))[..., :13]


def restored(x):
    window = signal.inverse_stft_window_fn(16)
    return signal.inverse_stft(signal.stft(x, 64, 16), 64, 16, window_fn=window)


def either(is_first, z):
    return tf.cond(is_first, lambda: z * 1j, lambda: tf.zeros(3, "complex64"))


def turned(z):
    return tf.while_loop(lambda i, _: i < 3, lambda i, z: (i + 1, z * z * 0.3j + 1), (0, z))[1]


CASES = {
    "stft": lambda f: signal.stft(f(2, 300, free=[0, 1]), 50, 20),
    "stft-padded": lambda f: signal.stft(f(2, 300, free=[0]), 60, 25, 60, pad_end=True),
    "inverse-stft": lambda f: restored(f(2, 300, free=[0, 1])),
    "mfccs": lambda f: mfccs(f(2, 1000, free=[0, 1])),
    "mdct": lambda f: signal.inverse_mdct(signal.mdct(f(2, 128, free=[0]), 32)),
    **{
        f"{way.__name__}-{kind}": lambda f, way=way, kind=kind: way(f(3, 10, free=[0]), kind)
        for way in (signal.dct, signal.idct)
        for kind in (1, 2, 3, 4)
    },
    **{
        name: lambda f, name=name: getattr(signal, name)(pair(f, 2, 3, 5, 6, free=[0]))
        for name in ["fft", "ifft", "fft2d", "ifft2d", "fft3d", "ifft3d", "fftshift", "irfft"]
    },
    "long": lambda f: signal.fft(pair(f, 2, 1031)),
    "rfft-padded": lambda f: signal.rfft(f(2, 9), [13]),
    "rfft2d-whole": lambda f: signal.rfft2d(f(2, 6, 7)),
    "irfft2d": lambda f: signal.irfft2d(pair(f, 2, 5, 4), [6, 8]),
    "double": lambda f: signal.irfft(signal.rfft(tf.cast(f(2, 8), tf.float64)) * 2j),
    "arithmetic": lambda f: (
        (pair(f, 3, 1) * pair(f, 4) - (1 + 2j)) / -pair(f, 3, 4) + [1j, 2, 3, 4]
    ),
    "broadcast-parts": lambda f: tf.complex(f(3, 1, free=[0]), f(4)),
    **{
        name: lambda f, name=name: getattr(tf.math, name)(pair(f, 3, 4, free=[0]))
        for name in FUNCTIONS.split()
    },
    "cast": lambda f: tf.cast(tf.cast(f(3), tf.complex128) * (2 + 1j), tf.float32),
    "matmul": lambda f: tf.matmul(pair(f, 3, 2), pair(f, 3, 4), transpose_a=True),
    "adjoint": lambda f: tf.matmul(pair(f, 2, 3, 2), pair(f, 4, 3), True, False, False, True),
    "einsum": lambda f: tf.einsum("bij,jk->bki", pair(f, 2, 3, 2), pair(f, 2, 4)),
    "transpose": lambda f: tf.transpose(pair(f, 2, 3), conjugate=True),
    "slices": lambda f: tf.concat(tf.split(pair(f, 4, 6, free=[0])[1:, ::-1], 2, 1), 0),
    "stack": lambda f: tf.stack(tf.unstack(tf.tile(pair(f, 2, 3), [2, 1])), 1),
    "pad": lambda f: tf.pad(pair(f, 2, 3), [[1, 0], [0, 2]], constant_values=1 - 2j),
    "gather": lambda f: tf.gather(pair(f, 2, 3), f.ints(0, 3, 5), axis=1),
    "where": lambda f: tf.where(f(3) > 0, z := pair(f, 2, 3), tf.ones_like(z)),
    "branch": lambda f: either(f() > 0, pair(f, 3)),
    "loop": lambda f: turned(pair(f, 3)),
}
# Among these are the transforms whose gradient TensorFlow cannot build.
VALUES_ONLY = {
    "irfft-odd": lambda f: signal.irfft(pair(f, 2, 7), [9]),
    "rfft2d": lambda f: signal.rfft2d(f(2, 6, 7), [4, 9]),
    "rfft-cut": lambda f: signal.rfft(f(2, 9), [6]),
    "rfft3d": lambda f: signal.rfft3d(f(2, 4, 6, 7), [3, 6, 8]),
    "irfft3d": lambda f: signal.irfft3d(signal.rfft3d(f(2, 4, 6, 8))),
    "free": lambda f: signal.irfft(signal.rfft(f(2, 10, free=[0, 1]))),
    "sign": lambda f: tf.sign(pair(f, 4) * [0, 1, 1, 1]),
    "no-nan": lambda f: tf.math.divide_no_nan(pair(f, 3), pair(f, 3) * [0, 1, 1]),
    "equal": lambda f: tf.stack([(z := pair(f, 3)) == z * [1, 1j, -1], z != tf.math.conj(z)]),
    "large": lambda f: tf.abs(pair(f, 3) * 1e25) + tf.abs(pair(f, 3) * 1e25 / (1e25 + 1e25j)),
    "axes": lambda f: tf.math.angle(tf.complex(f.of(np.float32([0, -1, 0, 1])), [0.0, 0, -1, 0])),
}


@pytest.mark.parametrize("name", [*CASES, *VALUES_ONLY])
def test_values_and_gradients(name):
    build = (CASES | VALUES_ONLY)[name]
    compare(lambda f: ends(build(f)), name in CASES, as_ops=name != "free")


@pytest.mark.parametrize("function", [mfccs, restored])
def test_a_saved_model_serves_any_length(function, tmp_path):
    module = tf.Module()
    module.run = tf.function(function, [tf.TensorSpec([None, None], name="x")])
    tf.saved_model.save(module, tmp_path, module.run)
    net, rng = load_model(tmp_path), np.random.default_rng(0)
    for shape in (2, 1600), (3, 2345):
        x = rng.standard_normal(shape, np.float32)
        assert_close(net(x=x)["output_0"], module.run(x))
    assert net.computation(x=x).stats.compiles == 1
