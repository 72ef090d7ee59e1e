import numpy as np

import ngraph_ir as ng


def array(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def random(seed=0, **lengths):
    return ng.tensor(array(*lengths.values(), seed=seed), lengths)


def total(x):
    return ng.sum(x, out_axes=())


def assert_close(actual, expected, tolerance=1e-5):
    assert type(actual) is ng.Tensor
    assert actual.axes.lengths == np.shape(expected)
    np.testing.assert_allclose(actual.numpy(), expected, tolerance, tolerance)


def slopes(function, x, step=1e-6):
    """Central differences of a scalar NumPy function."""
    x = np.asarray(x, np.float64)
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + h) - function(x - h)) / (2 * step) for h in steps], x.shape)
