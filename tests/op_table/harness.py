"""Turns a sample into a graph, values and an expected result, and compares the two."""

import itertools

import ml_dtypes
import numpy as np

import ngraph_ir as ng

from .record import FLOATS, INTEGERS, Match, Specials

# Longer than a vector and odd, for the axes that most samples have; the others stay short.
ODD = {"A": 19, "B": 37, "D": 3, "N": 5, "REC": 2}
# Longer than four vectors too, so that an unrolled loop runs and leaves a remainder.
LONG = {**ODD, "A": 37, "B": 70}
SHORT = {"A": 3, "B": 4, "D": 2, "N": 2, "REC": 2}


class Case:
    """A sample as a graph. `permuted` lists the inputs whose axes are stored in another order.

    `unset` names the axes that have no length; True is all that the sample does not need.
    """

    def __init__(self, record, sample, dtype, lengths, *, permuted=(), unset=(), op=None):
        self.record, self.sample, self.dtype = record, sample, np.dtype(dtype)
        self.lengths = self.usable(lengths)
        unset = set(lengths) - set(sample.lengths) if unset is True else unset
        self.axes = axes = {
            name: ng.make_axis(None if name in unset else length, name)
            for name, length in self.lengths.items()
        }
        self.layouts = [tensor.axes.split() for tensor in sample.tensors]
        self.orders = [
            names[1:] + names[:1] if position in permuted else names
            for position, names in enumerate(self.layouts)
        ]
        self.inputs = [
            ng.placeholder([axes[name] for name in order], tensor.dtype or self.dtype)
            for order, tensor in zip(self.orders, sample.tensors, strict=True)
        ]
        operands = self.inputs
        if sample.positional and permuted:
            operands = list(map(ng.axes_with_order, self.inputs, self.layouts))
        self.result = sample.call(op or record.op, *operands)

    def usable(self, lengths):
        floors = {name: max(lengths[name], 1) for name in self.sample.nonempty.split()}
        return {**lengths, **floors, **self.sample.lengths}

    def resize(self, lengths):
        """Assigns other lengths to the axes of the finished graph."""
        self.lengths = self.usable(lengths)
        for name, axis in self.axes.items():
            axis.length = self.lengths[name]

    @property
    def expected_axes(self):
        names = self.sample.axes.split()
        if self.sample.order is None or self.sample.positional:
            return names
        return [name for name in self.sample.order(*self.orders) if name in names]

    @property
    def expected_dtype(self):
        return (self.sample.gives or self.record.gives)(self.record.takes(self.dtype))

    def values(self, rng, lengths=None):
        return self.drawn(rng, self.lengths if lengths is None else self.usable(lengths))

    def drawn(self, rng, lengths):
        return [
            _draw(rng, tensor, lengths, x.dtype)
            for tensor, x in zip(self.sample.tensors, self.inputs, strict=True)
        ]

    def special_values(self, rng):
        values = self.values(rng)
        free = [i for i, tensor in enumerate(self.sample.tensors) if tensor.dtype is None]
        if self.record.specials is Specials.PAIRED:
            specials = special_values_of(self.dtype)
            pairs = np.array(list(itertools.product(range(len(specials)), repeat=2)))
            for column, position in enumerate(free):
                picks = pairs[:, column] if column < 2 else rng.permutation(pairs[:, 0])
                values[position] = specials[np.resize(picks, values[position].shape)]
            return values
        specials = special_values_of(self.dtype)[:5]
        if self.dtype in INTEGERS and self.record.takes(self.dtype) in FLOATS:
            # As floats they must not cancel, and sums of their squares must stay finite.
            specials = np.minimum(specials[specials >= 0].astype(np.uint64), 2**56)
        for position in free:
            # About a third of the longest lines get none, and others get several.
            chosen = rng.random(values[position].shape) < 1 / max([2, *values[position].shape])
            values[position][chosen] = rng.choice(specials, chosen.sum())
        return values

    def fed(self, values):
        """Arrays laid out as the sample says, reordered for the placeholders."""
        return list(map(reordered, values, self.layouts, self.orders))

    def reference(self, values):
        """The expected result, in the result's axis order and not yet rounded to its dtype."""
        with np.errstate(all="ignore"):
            arrays = [
                _wide(value if tensor.dtype else value.astype(self.record.takes(self.dtype)))
                for tensor, value in zip(self.sample.tensors, values, strict=True)
            ]
            result = np.asarray(self.sample.reference(*arrays))
        return reordered(result, self.sample.axes.split(), self.expected_axes)

    def check(self, actual, values):
        where = f"{self.record.name} of {self.inputs}"
        assert list(self.result.axes.names) == self.expected_axes, where
        assert self.result.dtype == actual.dtype == self.expected_dtype, where
        with np.errstate(all="ignore"):
            expected = self.reference(values).astype(actual.dtype)
        assert actual.shape == expected.shape, where
        for length, got in zip(self.result.axes.lengths, actual.shape, strict=True):
            assert length in (None, got), where
        terms = max((length for value in values for length in value.shape), default=0)
        assert_matches(self.sample.observe(actual), expected, self.record.match, terms, where)


def compile_cases(transformer, cases):
    """One computation for all the cases, as a function that runs it and checks each result."""
    computation = transformer.computation(
        [case.result for case in cases], *(x for case in cases for x in case.inputs)
    )

    def check(values):
        fed = [a for case, own in zip(cases, values, strict=True) for a in case.fed(own)]
        for case, actual, own in zip(cases, computation(*fed), values, strict=True):
            case.check(actual, own)

    return check


def reordered(array, names, wanted):
    return array.transpose([names.index(name) for name in wanted])


def assert_matches(actual, expected, match, terms, where):
    if expected.dtype not in FLOATS:
        np.testing.assert_array_equal(actual, expected, where)
        return
    stored = ml_dtypes.finfo(expected.dtype)
    computed = np.finfo(np.float64 if stored.bits == 64 else np.float32)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    rtol = atol = 0
    if match in (Match.ROUNDED, Match.SUMMED):
        rtol = float(stored.eps) + 4 * float(computed.eps)
        atol = 2 * float(stored.smallest_subnormal)
    if match is Match.SUMMED:
        # A sum has about as many terms as the longest axis, each about 3 in magnitude.
        rtol, atol = rtol + 16 * float(computed.eps), max(100, 3 * terms) * float(computed.eps)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=where)
    if match in (Match.BITS, Match.ROUNDED):
        zeros = (actual == 0) & (expected == 0)
        np.testing.assert_array_equal(
            np.signbit(actual[zeros]), np.signbit(expected[zeros]), f"signs of zeros: {where}"
        )


def _wide(array):
    return array.astype(np.float64) if array.dtype in FLOATS else array


def _draw(rng, tensor, lengths, dtype):
    shape = [lengths[name] for name in tensor.axes.split()]
    if tensor.draw:
        return np.array(tensor.draw(rng, shape, dtype)).astype(dtype)
    if tensor.indexes:
        length = lengths[tensor.indexes]
        return np.array(rng.integers(0 if dtype.kind == "u" else -length, length, shape), dtype)
    if dtype in FLOATS:
        return np.array(rng.uniform(tensor.low, tensor.high, shape)).astype(dtype)
    if dtype.kind == "b":
        return np.array(rng.random(shape) < 0.5)
    low = max(int(tensor.low), 0) if dtype.kind == "u" else int(tensor.low)
    return np.array(rng.integers(low, int(tensor.high), shape, endpoint=True), dtype)


def special_values_of(dtype):
    """The first five can go into a sum or a product in any order."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype not in FLOATS:
        info = np.iinfo(dtype)
        values = [info.min, info.max, 0, 1, info.max - 1, info.min + 1, 2, 7, info.max // 2 + 1]
        return np.array(values + ([-1, -2, -7] if info.min else []), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [info.max, info.tiny, info.smallest_subnormal, 1e-4, 0.5, 1, 2.5, 3, 100]
    signed = [sign * float(size) for size in sizes for sign in (1, -1)]
    return np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, *signed, 2, 88.5, -745]).astype(dtype)
