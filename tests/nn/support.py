"""What the tests of the layers share."""

import numpy as np


def draw(*shape):
    """Normal values that depend only on the shape."""
    return np.random.default_rng(shape).normal(size=shape)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
