"""Seeded random programs of stateful calls: one `jit` function agrees with one call at a time."""

import random

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .support import array, total

AXES = {"REC": 2, "N": 3, "F": 2}
SLOTS = 3


class Model:
    """Each step takes a value with `AXES` and a small integer, and gives another such value."""

    def __init__(self):
        np.random.seed(0)
        self.u, self.v = (ng.variable({"F": 2}, initial_value=array(2, seed=i)) for i in (1, 2))
        self.tied = ng.tanh(self.u)
        self.norm = nn.BatchNorm(rho=0.5, eps=0.5)
        self.rnn = nn.Recurrent(2, nn.GlorotInit(), activation=nn.Tanh(), reset_cells=False)
        self.attention, self.cache = nn.MultiHeadAttention(1, causal=True), nn.KeyValueCache(5)
        schedule = {"name": "exp", "base_lr": 0.2, "gamma": 0.8}
        self.optimisers = [nn.GradientDescentMomentum(schedule, 0.5), nn.Adam(0.1, epsilon=0.1)]

    def read(self, x, k):
        return x * self.u + self.v if k else x + self.tied

    def assign(self, x, k):
        ng.assign([self.u, self.v][k % 2], ng.sin(self.u - self.v + ng.mean(x, ["REC", "N"])))
        return x - self.u

    def assign_part(self, x, k):
        ng.set_item(self.v, k % 2, self.v[1 - k % 2] + ng.mean(x, out_axes=()))
        ng.fill(self.u[1:], k / 2)
        return x

    def swap(self, x, k):
        swapped = ng.doall([ng.assign(self.u, self.v), ng.assign(self.v, self.u + k)])
        return ng.sequential([swapped, x * self.v])

    def normalise(self, x, k):
        if k:
            return self.norm(x)
        with nn.Layer.inference_mode_on():
            return self.norm(x)

    def recur(self, x, k):
        y = self.rnn(x)
        return x + ng.rename(y, {(y.axes - ["REC", "N"])[0]: "F"}) if "F" not in y.axes else x + y

    def decode(self, x, k):
        return x + self.attention(x, cache=self.cache, position=k)

    def train(self, x, k):
        # A tensor that an earlier call has given keeps no record of the weights behind it.
        x = ng.stop_gradient(x)
        cost = ng.mean(ng.sin(self.norm(x * self.tied) + self.v), out_axes=())
        return x + self.optimisers[k % 2](cost, [self.u, self.v, self.norm.gamma])

    def descend(self, x, k):
        return x - ng.grad(lambda x: total(ng.sin(self.assign(x, k)) * self.v))(x)


def random_step(rng, depth):
    """A function of the model and a value."""
    kind, k = rng.randrange(14 if depth else 9), rng.randrange(SLOTS)
    if kind < 9:
        name = [name for name in vars(Model) if not name.startswith("_")][kind]
        return lambda model, x, run: run(lambda x: getattr(model, name)(x, k), x)
    first, second = random_step(rng, depth - 1), random_step(rng, depth - 1)

    def step(model, x, run):
        def body(x):
            first(model, x, run)
            return ng.broadcast(ng.tanh(second(model, x, run)), x.axes)

        if kind == 9:
            chosen = ng.mean(x, out_axes=()) > 0
            branches = body, lambda x: first(model, x, run)
            if run is alone:
                return branches[not chosen](x)
            return ng.cond(chosen, *branches, x)
        if run is alone:
            return body(body(x)) if kind < 12 else body(x)
        if kind == 10:
            return ng.scan(lambda x, _: (body(x), None), x, None, ng.make_axis(2))[0]
        if kind == 11:
            return ng.while_loop(lambda s: s[1] < 2, lambda s: (body(s[0]), s[1] + 1), (x, 0))[0]
        return ng.checkpoint(body, x) if kind == 12 else ng.jit(body)(x)

    return step


def alone(function, x):
    return ng.jit(function)(x)


def inline(function, x):
    return function(x)


def history(seed, run):
    """What two calls of a program give, and the state after each."""
    rng, model = random.Random(seed), Model()
    steps = [(random_step(rng, 2), rng.randrange(i + 1)) for i in range(5)]
    returned = rng.sample(range(1, 6), rng.randrange(4))
    x = ng.tensor(array(*AXES.values(), seed=seed), AXES)
    layers = [model.norm, model.rnn, model.attention, model.cache]
    # Weights are drawn in one order, whichever branches run.
    ng.jit(lambda x: model.decode(model.recur(model.norm(x), 0), 0)).compile(x)
    state = [model.u, model.v, *(op for layer in layers for _, op in layer._walk(set()))]

    def program(x):
        values = [x]
        for step, source in steps:
            values.append(step(model, values[source], run))
        return [ng.broadcast(values[i], x.axes) for i in returned]

    function = program if run is alone else ng.jit(program)
    for _ in range(2):
        yield from function(x)
        yield from ng.jit(lambda: state)()


def check(seed):
    for actual, expected in zip(history(seed, inline), history(seed, alone), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("on_numpy")
@pytest.mark.parametrize("seed", range(6))
def test_a_function_agrees_with_its_steps(seed):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6, 26))
def test_on_each_back_end(transformer_factory, seed):
    check(seed)
