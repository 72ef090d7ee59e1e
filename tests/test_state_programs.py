"""Seeded random programs of reads and writes. `cpu` updates in place, and must not be seen to."""

import random

import numpy as np
import pytest

import ngraph_ir as ng

SHAPES = ["PQ", "QP", "PQ", "P", "Q", ""]
SWAPPED = {"P": "Q", "Q": "P"}

# Most of these read other positions than they write, which rules out an update in place.
ALONG_AN_AXIS = [
    ng.flip,
    ng.mean,
    ng.cumsum,
    ng.softmax,
    lambda x, axis: ng.slice_along_axis(x, axis, -1),
    lambda x, axis: ng.pad(x[1:], [(0, 1)] + [0] * (len(x.axes) - 1)),
    lambda x, axis: ng.put(x, axis, 1, 0.5),
    lambda x, axis: ng.take(x, axis, ng.arange(axis) // 2),
    lambda x, axis: ng.rename(x, {name: SWAPPED[name] for name in x.axes.names}),
]


class Programs:
    """Square tensors, so that any value fits any target, transposed or not."""

    def __init__(self, seed, lengths):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.length = self.random.choice(lengths)
        self.state = [ng.variable(self.axes(), np.float64, self.array) for _ in range(4)]
        self.inputs = [ng.placeholder(self.axes(), np.float64) for _ in range(2)]
        self.values = [*self.state, *self.inputs]

    def axes(self):
        return dict.fromkeys(self.random.choice(SHAPES), self.length)

    def array(self, axes):
        return self.numbers.uniform(-1, 1, axes.lengths)

    def value(self, depth):
        if not depth or self.random.random() < 0.2:
            return self.random.choice(self.values)
        x, kind = self.value(depth - 1), self.random.randrange(6)
        if kind < 3 and x.axes:
            result = self.random.choice(ALONG_AN_AXIS)(x, self.random.choice(x.axes))
        elif kind == 3:
            result = ng.deriv(ng.mean(ng.sin(x)), self.random.choice(self.state))
        else:
            combine = self.random.choice([ng.subtract, ng.multiply, self.product])
            result = combine(x, self.value(depth - 1))
        self.values.append(result)
        return result

    def product(self, x, y):
        if len(x.axes) == len(y.axes) == 2:
            x, y = ng.rename(x, {"Q": "K"}), ng.rename(y, {"P": "K"})
        return ng.dot(x, y, x.axes & y.axes) / self.length

    def write(self):
        target, value = self.random.choice([*self.state, self.inputs[0]]), self.value(3)
        value, kind = ng.mean(value, value.axes - target.axes), self.random.randrange(4)
        if kind == 0 and target.axes:
            axis = self.random.choice(target.axes)
            to, of = self.random.choice([(0, -1), (slice(1, None), slice(-1))])
            target = ng.slice_along_axis(target, axis, to)
            value = ng.slice_along_axis(value, axis, of) if axis in value.axes else value
        return ng.assign(target, target - 0.1 * value if kind == 1 else value)

    def statement(self, depth):
        kind = self.random.randrange(5)
        if depth and kind < 2:
            return [ng.sequential, ng.doall][kind]([self.statement(depth - 1) for _ in range(2)])
        return self.value(2) if kind == 2 else self.write()

    def results(self):
        return [self.statement(2), self.statement(2), *self.random.sample(self.values, 2)]


def check(seed, lengths, threads):
    programs = Programs(seed, lengths)
    described = [ng.computation(programs.results(), *programs.inputs) for _ in range(2)]
    feeds = [[np.asarray(programs.array(x.axes)) for x in programs.inputs] for _ in range(4)]
    untouched = [[array.copy() for array in feed] for feed in feeds]

    def history(name, **options):
        transformer = ng.transformers.make_transformer_factory(name, **options)()
        computations = list(map(transformer.add_computation, described))
        for computation, feed in zip(computations * 2, feeds, strict=True):
            yield from (value for value in computation(*feed) if value is not None)
            yield from map(transformer.get, programs.state)

    for actual, expected in zip(history("cpu", threads=threads), history("numpy"), strict=True):
        scale = max(1, np.abs(expected).max())
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9 * scale, strict=True)
    np.testing.assert_equal(feeds, untouched)


@pytest.mark.parametrize("seed", range(16))
def test_cpu_follows_numpy_over_several_calls(seed):
    check(seed, [2, 3, 7, 17, 33], threads=1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_cpu_follows_numpy_where_threads_share_the_work(seed):
    check(seed, [130, 257, 400], threads=3)
