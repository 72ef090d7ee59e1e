"""Seeded random programs of nested loops and branches, with gradients: cpu against numpy."""

import random

import numpy as np
import pytest

import ngraph_ir as ng


class Program:
    """Every value has the axes A and N, in some order."""

    def __init__(self, seed):
        self.choose = choose = random.Random(seed)
        self.A, self.N = ng.make_axis(3, "A"), ng.make_axis(choose.choice([1, 2, 16]), "N")
        self.B, self.T = ng.make_axis(3, "B"), ng.make_axis(choose.choice([1, 3, 8]), "T")
        shapes = [self.A, self.N], [self.N, self.T, self.A], [self.A, self.B], [self.A]
        self.inputs = self.x, self.xs, self.w, self.b = [
            ng.placeholder(shape, np.float64) for shape in shapes
        ]
        self.state = ng.variable([self.N, self.A], np.float64, initial_value=0.25)

    def block(self, values, depth, count):
        """`count` results, computed from `values`."""
        values = list(values)
        for _ in range(self.choose.randint(1, 5)):
            x, y = (self.choose.choice(values[-6:] + values[:1]) for _ in range(2))
            if depth and self.choose.random() < 0.4:
                kind = self.choose.choice([self.scan, self.scan, self.cond, self.repeat, self.redo])
                values += kind(values, [x, y], depth - 1)
            else:
                values.append(self.plain(x, y))
        return [values[-1], *(self.choose.choice(values[-5:]) for _ in range(count - 1))]

    def plain(self, x, y):
        A, B, index = self.A, self.B, ng.argmax(ng.sum(y, self.N) + ng.arange(self.A) / 7, self.A)
        return self.choose.choice(
            [
                lambda: ng.sin(x) * y,
                lambda: ng.tanh(x - y + self.b),
                lambda: ng.dot(self.w, ng.rename(x, {A: B})) / 2,
                lambda: ng.dot(ng.rename(x, {A: B}), ng.cos(self.w) * self.b) / 3 + y / 2,
                lambda: ng.flip(x, A),
                lambda: ng.softmax(x, A),
                lambda: ng.put(x, A, index, ng.take(y, A, index - 1)),
                lambda: x * ng.take(self.b, A, index),
                lambda: ng.where(self.b > 0, x, ng.slice_along_axis(self.xs, self.T, 0)),
                lambda: x * ng.uniform(x, dtype=np.float64),
                lambda: ng.sequential(
                    [ng.assign(self.state, (self.state + x) / 2), y * self.state]
                ),
                lambda: ng.sequential([ng.assign(self.state[:, 1:], ng.max(x, A)), self.state]),
            ]
        )()

    def scan(self, values, init, depth):
        def step(carry, x):
            *carry, y = self.block([*values, *carry, x], depth, 3)
            return carry, y

        xs = self.xs * self.choose.choice([1, values[-1]])
        last, ys = ng.scan(step, init, xs, self.T, reverse=self.choose.random() < 0.5)
        return [*last, ng.mean(ys * self.xs, self.T)]

    def cond(self, values, operands, depth):
        def branch(*given):
            return self.block([*values, *given], depth, 2)

        other = self.choose.choice([branch, lambda *given: list(given)])
        return ng.cond(ng.sum(operands[0], out_axes=()) > 0.1, branch, other, *operands)

    def repeat(self, values, init, depth):
        return ng.while_loop(
            lambda s: ng.logical_and(ng.max(s[0][0], out_axes=()) > 0.01, s[1] < 3),
            lambda s: (self.block([*values, *s[0]], depth, 2), s[1] + 1),
            (init, 0),
            max_trips=3,
        )[0]

    def redo(self, values, operands, depth):
        return ng.checkpoint(lambda *given: self.block([*values, *given], depth, 2), *operands)


def check(seed, depth):
    program = Program(seed)
    results = program.scan([program.x], [program.x, ng.cos(program.x)], depth)
    cost = sum(ng.sum(ng.sin(result), out_axes=()) for result in results)
    results += [*ng.deriv(cost, [*program.inputs, program.state]), program.state]
    rng = np.random.default_rng(seed)
    values = [rng.uniform(-1, 1, x.axes.lengths) for x in program.inputs]
    native, reference = (
        ng.transformers.make_transformer_factory(name, seed=seed)().computation(
            results, *program.inputs
        )
        for name in ("cpu", "numpy")
    )
    for _ in range(2):
        for got, wanted in zip(native(*values), reference(*values), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed):
    check(seed, depth=1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 200))
def test_deeper_random_programs(seed):
    check(seed, depth=2)
