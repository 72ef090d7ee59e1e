"""Each op's derivatives against central differences in float64."""

import ml_dtypes
import numpy as np
import pytest

import ngraph_ir as ng

from .harness import ODD, SHORT, Case, reordered
from .record import FLOATS

STEP = 1e-6
TOLERANCE = {"rtol": 1e-6, "atol": 1e-6}


class Derivatives:
    """A case, with an error for its result and a tangent for each input that can move."""

    def __init__(self, case):
        self.case = case
        self.free = [i for i, tensor in enumerate(case.sample.tensors) if tensor.dtype is None]
        self.xs = [case.inputs[i] for i in self.free]
        axes = [ng.make_axis(name=a.name) if a._counts else a for a in case.result.axes]
        self.error = ng.placeholder(axes, case.dtype)
        self.tangents = [ng.placeholder(x.axes, case.dtype) for x in self.xs]
        self.gradients = ng.deriv(case.result, self.xs, self.error)
        for gradient, x in zip(self.gradients, self.xs, strict=True):
            assert (gradient.axes, gradient.dtype) == (x.axes, x.dtype)

    def point(self, rng, lengths=None):
        """Values of the inputs, the error and the tangents."""
        values = self.case.values(rng, lengths)
        error = np.array(rng.uniform(-1, 1, self.case.reference(values).shape))
        tangents = [np.array(rng.uniform(-1, 1, values[i].shape)) for i in self.free]
        return values, error.astype(self.case.dtype), tangents

    def compiled(self, transformer, results):
        computation = transformer.computation(
            results, *self.case.inputs, self.error, *self.tangents
        )
        return lambda values, error, tangents: computation(
            *self.case.fed(values), error, *self.stored(tangents)
        )

    def stored(self, arrays):
        """One array for each free input, in the order of its placeholder."""
        pairs = zip(self.free, arrays, strict=True)
        return [reordered(a, self.case.layouts[i], self.case.orders[i]) for i, a in pairs]

    def moved(self, values, tangents, step):
        moves = dict(zip(self.free, tangents, strict=True))
        return [np.array(x + step * moves[i]) if i in moves else x for i, x in enumerate(values)]

    def slope(self, values, tangents):
        """How the reference moves along the tangents."""
        ahead, behind = (
            self.case.reference(self.moved(values, tangents, step)).astype(np.float64)
            for step in (STEP, -STEP)
        )
        if self.case.record.blocks_gradient:
            return np.zeros_like(ahead)
        # A result that is not finite, such as the mean of nothing, does not move.
        finite = np.isfinite(ahead)
        return (np.where(finite, ahead, 0) - np.where(finite, behind, 0)) / (2 * STEP)

    def numeric_gradients(self, values, error):
        basis = [np.zeros(values[i].shape) for i in self.free]
        gradients = [np.zeros(values[i].shape) for i in self.free]
        for unit, gradient in zip(basis, gradients, strict=True):
            for index in np.ndindex(unit.shape):
                unit[index] = 1
                gradient[index] = np.sum(error * self.slope(values, basis))
                unit[index] = 0
        return self.stored(gradients)


def derivatives(record, dtype=np.float64, lengths=SHORT, **options):
    movable = [s for s in record.samples if any(tensor.dtype is None for tensor in s.tensors)]
    return [Derivatives(Case(record, sample, dtype, lengths, **options)) for sample in movable]


def assert_all_close(actual, expected, **tolerance):
    for got, wanted in zip(actual, expected, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got.astype(np.float64), wanted, equal_nan=False, **tolerance)


def test_first_and_second_derivatives_and_the_jvp(transformer, record, rng):
    """Hessian times tangent is how the gradient moves; its part for the error is the jvp.

    Both come of applying the rules twice, whatever the back end. So one that compiles takes them
    for the first sample alone.
    """
    for number, d in enumerate(derivatives(record, permuted=[0])):
        values, error, tangents = point = d.point(rng)
        first, slope = d.compiled(transformer, d.gradients), d.slope(values, tangents)
        assert_all_close(first(*point), d.numeric_gradients(values, error), **TOLERANCE)
        if number and transformer.transformer_name != "numpy":
            continue

        forward = ng.jvp(d.case.result, d.xs, d.tangents)
        assert forward.axes == d.case.result.axes
        assert_all_close(d.compiled(transformer, [forward])(*point), [slope], **TOLERANCE)

        pairing = sum(map(ng.dot, d.gradients, d.tangents))
        second = d.compiled(transformer, ng.deriv(pairing, [*d.xs, d.error]))
        ahead, behind = (
            first(d.moved(values, tangents, step), error, tangents) for step in (STEP, -STEP)
        )
        expected = [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)]
        assert_all_close(second(*point), [*expected, slope], **TOLERANCE)


def check_on_unset_lengths(transformer, record, rng, choices):
    for d in derivatives(record, unset=True, permuted=[0]):
        gradients = d.compiled(transformer, d.gradients)
        for lengths in choices:
            values, error, tangents = d.point(rng, lengths)
            actual = gradients(values, error, tangents)
            assert_all_close(actual, d.numeric_gradients(values, error), **TOLERANCE)


def test_first_derivatives_on_unset_lengths(transformer, record, rng):
    check_on_unset_lengths(transformer, record, rng, [SHORT])


@pytest.mark.slow
def test_first_derivatives_on_lengths_zero_and_one(transformer, record, rng):
    choices = [dict.fromkeys(SHORT, 1), {**SHORT, "A": 0}, {**SHORT, "B": 0, "N": 0}]
    check_on_unset_lengths(transformer, record, rng, choices)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_narrow_gradients_are_near_those_in_float64(transformer, record, rng, dtype):
    reference = ng.transformers.make_transformer_factory("numpy")()
    pairs = zip(derivatives(record, dtype, ODD), derivatives(record, lengths=ODD), strict=True)
    for narrow, wide in pairs:
        point = narrow.point(rng)
        actual = narrow.compiled(transformer, narrow.gradients)(*point)
        expected = wide.compiled(reference, wide.gradients)(*point)
        for got, wanted in zip(actual, expected, strict=True):
            bound = 16 * float(ml_dtypes.finfo(dtype).eps) * np.abs(wanted).max(initial=1e-3)
            assert_all_close([got], [wanted], rtol=0, atol=bound)
