"""Seeded random graphs, with shared subgraphs, views, state and derivatives.

Rounding differences would flip a comparison, so there are two families. Smooth graphs have no
comparisons. Exact graphs have them, but hold only small whole numbers, which nothing rounds.
"""

import random

import numpy as np

import ngraph_ir as ng

LENGTHS = [1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 32, 33, 49, 64, 70, 130]
MAX_SIZE = 60_000


class RandomGraph:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.is_exact = seed % 2 == 1
        kinds = ["f4", "f4", "f8", "i4", "i8"] if self.is_exact else ["f8"]
        self.dtype = np.dtype(self.random.choice(kinds))
        lengths = self.random.choices(LENGTHS, k=3)
        # Two axes of one length can stand in for each other.
        self.axes = [ng.make_axis(n, name) for n, name in zip(lengths * 2, "abcd", strict=False)]
        self.feeds, self.variables, self.pool, self.gradients = {}, [], [], []
        for _ in range(3):
            self.pool.append(self.leaf(self.some(self.axes, most=3)))
        moves = COMMON + (EXACT if self.is_exact else SMOOTH)
        for _ in range(self.random.randint(3, 22)):
            op = self.random.choice(moves)(self, self.operand())
            if op is not None and op.axes.size <= MAX_SIZE:
                self.pool.append(ng.cast(op, self.dtype))
        self.results = [self.pool[-1], *self.random.sample(self.pool, 2)]
        if self.dtype.kind == "f" and self.random.random() < 0.6:
            self.differentiate()
        self.results += self.gradients
        self.results += [self.update(w) for w in self.variables if self.random.random() < 0.8]

    def some(self, items, least=0, most=9):
        items = list(items)
        count = self.random.randint(least, max(least, min(most, len(items))))
        return self.random.sample(items, max(count, min(len(items), self.random.randint(0, 2))))

    def operand(self):
        return self.random.choice(self.pool[-3:] if self.random.random() < 0.6 else self.pool)

    def values(self, axes):
        shape = ng.make_axes(axes).lengths
        if self.is_exact:
            return self.numbers.integers(-3, 4, shape).astype(self.dtype)
        return self.numbers.uniform(-1, 1, shape)

    def leaf(self, axes):
        while ng.make_axes(axes).size > MAX_SIZE:
            axes = axes[1:]
        kind = self.random.random()
        if kind < 0.1:
            return ng.constant(self.values(axes), axes, self.dtype)
        if kind < 0.5:
            self.variables.append(ng.variable(axes, self.dtype, self.values(axes)))
            return self.variables[-1]
        op = ng.placeholder(axes, self.dtype)
        self.feeds[op] = self.values(axes)
        return op

    def partner(self, x):
        y = self.operand() if self.random.random() < 0.7 else self.leaf(self.some(self.axes, 0, 3))
        return y if (x.axes | y.axes).size <= 40 * MAX_SIZE else x

    def tamed(self, x):
        return ng.clip(x, -4, 4) if self.is_exact else ng.sin(x)

    def indices(self, axis, axes):
        op = ng.placeholder(axes, np.int32)
        self.feeds[op] = self.numbers.integers(-axis.length, axis.length, op.axes.lengths)
        return op

    def differentiate(self):
        cost = ng.sum(self.pool[-1] * self.partner(self.pool[-1]), out_axes=())
        inputs = self.random.sample(self.pool, 2) + self.variables[:2]
        gradients = ng.deriv(cost, inputs)
        if not self.is_exact and self.random.random() < 0.3:
            gradients.append(ng.deriv(ng.mean(ng.sin(gradients[0]), out_axes=()), inputs[1]))
        self.gradients = gradients

    def update(self, w):
        # An exact graph's gradients may be fractions.
        values = self.pool if self.is_exact else self.pool + self.gradients
        step = self.random.choice([x for x in [w, *values] if x.axes.is_sub_set(w.axes)])
        new = self.random.choice([w - step, step, swap(self, w), along(reverse)(self, w)])
        is_usable = new is not None and new.axes.is_sub_set(w.axes)
        return ng.assign(w, self.tamed(new)) if is_usable else None


def along(move):
    """A move that needs an axis of its operand."""
    return lambda g, x: move(g, x, g.random.choice(x.axes)) if x.axes else None


def binary(function):
    def move(g, x):
        y = g.partner(x)
        return g.tamed(function(x, y)) if (x.axes | y.axes).size <= MAX_SIZE else None

    return move


def reduction(function):
    return lambda g, x: g.tamed(function(x, g.some(x.axes)))


def product(g, x):
    y = g.partner(x)
    shared = x.axes & y.axes
    return g.tamed(ng.dot(x, y, shared if g.random.random() < 0.5 else g.some(shared)))


def layer(g, x, axis):
    others = [each for each in g.axes if each not in x.axes]
    if not others:
        return None
    weights = g.leaf(g.some([axis, g.random.choice(others)], least=2))
    return g.tamed(ng.dot(x, weights))


def reorder(g, x):
    return ng.axes_with_order(x, g.some(x.axes, least=len(x.axes)))


def spread(g, x):
    return ng.broadcast(x, x.axes | g.some(g.axes, most=1))


def swap(g, x):
    a, d = g.axes[0], g.axes[3]
    names = {old: new for old, new in [(a, d), (d, a)] if old in x.axes}
    return ng.rename(x, names) if names else None


def reverse(g, x, axis):
    return ng.flip(x, axis)


def pick(g, x, axis):
    return ng.slice_along_axis(x, axis, g.random.randrange(axis.length))


def rotate(g, x, axis):
    cut = g.random.randint(0, axis.length)
    parts = [ng.slice_along_axis(x, axis, part) for part in (slice(cut, None), slice(cut))]
    return ng.concat_along_axis(parts, axis)


def thin_and_pad(g, x, axis):
    thin = ng.slice_along_axis(x, axis, slice(None, None, g.random.choice([2, 3, 5, -2])))
    missing = axis.length - thin.axes.lengths[x.axes.index(axis)]
    before = g.random.randint(0, missing)
    paddings = [(before, missing - before) if own == axis else 0 for own in x.axes]
    return ng.pad(thin, paddings, mode=g.random.choice(["constant", "edge"]))


def reshape(g, x):
    if len(x.axes) < 2:
        return None
    parts = g.random.sample(list(x.axes), 2)
    return ng.split_axis(ng.merge_axes(x, parts, "both") * 1, "both", g.some(parts, least=2))


def gather(g, x, axis):
    return ng.take(x, axis, g.indices(axis, g.some([a for a in g.axes if a != axis], most=2)))


def scatter(g, x, axis):
    return g.tamed(ng.scatter_add(x, axis, g.indices(axis, [axis])))


def replace(g, x, axis):
    at = g.indices(axis, g.some(x.axes - axis))
    return ng.put(x, axis, at, g.tamed(ng.sum(x, axis)))


def centre(g, x):
    over = g.some(x.axes)
    return g.tamed(x - (ng.max(x, over) if g.is_exact else ng.mean(x, over)))


COMMON = [
    *[binary(function) for function in (ng.add, ng.subtract, ng.multiply)] * 2,
    *[reduction(ng.sum), product, along(layer), centre] * 2,
    *[reorder, spread, swap, reshape, lambda g, x: -x],
    *map(along, [reverse, pick, rotate, thin_and_pad, gather, scatter, replace]),
    along(lambda g, x, axis: g.tamed(ng.cumsum(x, axis))),
]
SMOOTH = [
    *[lambda g, x, f=f: f(x) for f in (ng.tanh, ng.sigmoid, ng.gelu, ng.cos, ng.softplus)],
    lambda g, x: ng.softmax(x, g.some(x.axes)),
    binary(lambda x, y: x / (2 + y * y)),
    reduction(ng.variance),
    reduction(ng.logsumexp),
]
EXACT = [
    *map(binary, [ng.maximum, ng.minimum, ng.less, lambda x, y: ng.where(x > y, x, -y)]),
    *map(reduction, [ng.max, ng.min, ng.argmax]),
    lambda g, x: ng.relu(x),
    lambda g, x: x % 3,
    along(lambda g, x, axis: ng.sort(x, axis, descending=g.random.random() < 0.5)),
]
