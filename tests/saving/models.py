"""A small training run with every kind of state. As a script, it is one process of such a run."""

import os
import signal
import sys

import numpy as np

import ngraph_ir as ng
from ngraph_ir import nn

STEPS = 6


def build():
    """Weights, running statistics, Adam's moments and count, random draws, and a free batch."""
    batch = ng.make_axis(name="N")
    x = ng.placeholder([ng.make_axis(5), batch], name="x")
    target = ng.placeholder([batch], name="target")
    net = nn.Sequential(
        [
            nn.Affine(nn.GlorotInit(), 4, activation=nn.Tanh(), batch_norm=True),
            nn.Dropout(keep=0.75),
            nn.Affine(nn.GlorotInit(), axes=()),
        ]
    )
    train = nn.Adam(0.05)(ng.mean(ng.square(net(x) - target), out_axes=()))
    with nn.Layer.inference_mode_on():
        predict = net(x)
    return ng.computation(train, x, target), ng.computation(predict, x)


def batch(step):
    rng = np.random.default_rng(step)
    return rng.normal(size=(5, 8)), rng.normal(size=8)


def losses(function, steps):
    return [function(*batch(step)).tobytes().hex() for step in steps]


def start(backend, seed):
    np.random.seed(seed)
    transformer = ng.transformers.make_transformer_factory(backend)()
    training, _ = build()
    return transformer.add_computation(training)


def _until_killed(backend, folder):
    train = start(backend, seed=0)
    losses(train, range(STEPS // 2))
    ng.save(os.path.join(folder, "run.safetensors"), train)
    saver = nn.Saver()
    saver.setup_save(train.transformer, train)
    saver.save(os.path.join(folder, "run"))
    losses(train, [STEPS // 2])

    # The next checkpoint is written, but the process dies before it takes the first one's place.
    os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
    ng.save(os.path.join(folder, "run.safetensors"), train)


if __name__ == "__main__":
    _until_killed(*sys.argv[1:])
