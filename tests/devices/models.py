"""Training steps, each placed on `count` devices. With a count of 0 they have no tags."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

import ngraph_ir as ng
from ngraph_ir import nn

from .support import group

STEPS = 20


class Model(NamedTuple):
    step: ng.Op
    inputs: list
    batches: list

    def losses(self, transformer, steps=range(STEPS)):
        f = transformer.computation(self.step, *self.inputs)
        return np.array([f(*self.batches[i % len(self.batches)]).mean() for i in steps]), f


def over(count, axis):
    return group(count, axis) if count else nullcontext()


def labelled(x, classes):
    rng, length = np.random.default_rng(0), x.axes["N"].length
    return [(rng.normal(size=x.axes.lengths), rng.integers(classes, size=length)) for _ in range(3)]


def mlp(count, seed=0):
    np.random.seed(seed)
    with over(count, "N"):
        x, t = ng.placeholder({"N": 23, "F": 12}), ng.placeholder({"N": 23}, np.int64)
        hidden = nn.Affine(nn.GlorotInit(), 40, activation=ng.tanh)(x)
        cost = nn.cross_entropy(nn.Affine(nn.GlorotInit(), 5)(ng.dropout(hidden, 0.9)), t)
    return Model(nn.Adam(0.02, gradient_clip_norm=0.5)(cost), [x, t], labelled(x, 5))


def cnn(count, seed=0):
    np.random.seed(seed)
    init = nn.KaimingInit()
    layers = [
        nn.Convolution((3, 3, 8), init, padding=1, activation=ng.relu, batch_norm=True),
        nn.Pooling((2, 2), strides=2),
        nn.Convolution((3, 3, 12), init, strides=2, activation=ng.relu, batch_norm=True),
        nn.Affine(init, 10),
    ]
    with over(count, "N"):
        x = ng.placeholder({"N": 16, "C": 3, "H": 14, "W": 12})
        t = ng.placeholder({"N": 16}, np.int64)
        cost = nn.cross_entropy(nn.Sequential(layers)(x), t)
    return Model(nn.GradientDescentMomentum(0.02, 0.9)(cost), [x, t], labelled(x, 10))


def transformer_block(count, seed=0):
    np.random.seed(seed)
    heads, wide, init = ng.make_axis(4, "heads"), ng.make_axis(50, "wide"), nn.GlorotInit()
    with over(count, heads):
        x, t = (ng.placeholder({"N": 3, "REC": 7, "F": 16}) for _ in range(2))
        y = x + nn.MultiHeadAttention(heads, causal=True)(nn.LayerNorm()(x))
    with over(count, wide):
        inner = nn.Affine(init, axes=wide, activation=ng.gelu)(nn.LayerNorm()(y))
        y += nn.Affine(init, axes=x.axes["F"])(inner)
        cost = ng.mean(ng.square(y - t), ["REC", "F"])
    batches = list(np.random.default_rng(0).normal(size=(2, 2, *x.axes.lengths)))
    return Model(nn.AdamW(0.01, wdecay=0.1)(cost), [x, t], batches)


MODELS = [mlp, cnn, transformer_block]

# Batch sizes and sequence lengths. Some batches do not divide, and some leave a device nothing.
RAGGED_SHAPES = [(7, 5), (2, 3), (12, 1), (1, 6), (3, 17), (4, 2), (35, 4), (7, 5)]


def ragged(count, seed, *layers):
    np.random.seed(seed)
    with over(count, "N"):
        axes = ng.make_axes({"N": None, "REC": None})
        x, t = ng.placeholder(axes, np.int64), ng.placeholder(axes, np.int64)
        network = nn.Sequential([nn.Embedding(7, 8), *layers, nn.Affine(nn.GlorotInit(), 7)])
        cost = ng.mean(nn.cross_entropy(network(x), t), out_axes=())
    rng = np.random.default_rng(0)
    tokens = [rng.integers(7, size=shape) for shape in RAGGED_SHAPES]
    step = nn.GradientDescentMomentum(0.1, 0.9)(cost)
    return Model(step, [x, t], [(each, (each + 1) % 7) for each in tokens])


def ragged_mlp(count, seed=0):
    hidden = nn.Affine(nn.GlorotInit(), 16, activation=ng.tanh, batch_norm=True)
    return ragged(count, seed, hidden, lambda x: ng.dropout(x, 0.9))


def ragged_lstm(count, seed=0):
    return ragged(count, seed, nn.LSTM(6, nn.GlorotInit(), activation=ng.tanh))


def assert_follows(losses, expected):
    assert expected[-1] < 0.8 * expected[0]
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
