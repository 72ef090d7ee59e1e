"""What a graph may give: its value in float64, and how far rounding can move that.

The graph's conditioning is measured by running it again with random errors of a few units in the
last place, in each op that rounds. Each set of errors is also tried with the other sign, so that a
comparison that is too close to call is seen to go both ways.
"""

import math
from unittest import mock

import ml_dtypes
import numpy as np

from ngraph_ir.op_graph.control.body import Body, Output, Parameter, Region
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.dtypes import FLOAT64, is_float, widened
from ngraph_ir.op_graph.matching import aligned
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers import numpy as interpreter

# Exact on small whole numbers.
_POLYNOMIAL = {
    *("add", "subtract", "multiply", "square", "sum", "dot", "correlation", "recurrence"),
    *("scatter", "sparsedot", "towinners"),
}
# The error of each element goes with the largest of them.
_TRANSFORMS = {"fft", "ifft", "rfft", "irfft"}
_ROUNDING = _POLYNOMIAL | {
    *_TRANSFORMS,
    *("divide", "reciprocal", "sqrt", "rsqrt", "power", "prod", "variance", "exp", "expm1", "log"),
    *("log1p", "safelog", "safelog_complement", "sin", "cos", "tanh", "erf", "sigmoid", "softplus"),
    *("softmax", "logsoftmax", "logsumexp", "tan", "atan", "atan2", "asin", "acos", "sinh", "cosh"),
    *("erfc", "lgamma", "polygamma", "logaddexp"),
}
# These have no errors but that of the result; in the others, operands are moved too.
_CORRECTLY_ROUNDED = {"add", "subtract", "multiply", "divide"}
# LAPACK's errors are in proportion to the largest element, and not to each.
_NORMWISE = {
    *("cholesky", "solve", "solve_triangular", "inv", "logdet", "eigh", "svd", "qr", "lstsq"),
}
# The logarithm of a sum that is near 1 has an absolute error, and so has a difference of two.
_LOGS_OF_SUMS = {"logsoftmax", "logsumexp", "logaddexp", "lgamma", "polygamma"}
# These may give either zero.
_UNSIGNED_ZEROS = {
    *_TRANSFORMS,
    *("sum", "dot", "correlation", "recurrence", "scatter", "sparsedot", "towinners"),
    *("max", "min", "maximum", "minimum", "relu", "maxpool", "scattermax"),
}
# What may stand between a sum and the factors of its terms.
_FACTORED = {"multiply", "square", "add", "negative", "divide", "cast", "broadcast", "identity"}


class WrongValue(AssertionError):
    pass


class TooClose(Exception):
    """Rounding decides a count, and so the shape of a result or whether there is one. Or the order
    in which a long product is summed decides between an infinity and NaN."""


@np.errstate(all="ignore")
def compare(actual, reference, lengths, is_placed=False):
    """`reference()` gives what `actual` should be, from `numpy` transformers.

    The envelopes are widened only as far as needed, which saves time and changes no verdict.
    """
    centres = in_float64(reference)
    envelopes = list(map(Envelope, centres))
    outcomes = _alike(with_errors(reference, is_placed), centres)
    if _types(actual) != _types(centres):
        list(outcomes)
        raise WrongValue(f"at {lengths} the types are {_types(actual)}, and not {_types(centres)}")
    for number, (value, envelope) in enumerate(zip(actual, envelopes, strict=True)):
        while (wrong := envelope.excludes(value)).any():
            if (outcome := next(outcomes, None)) is None:
                raise WrongValue(
                    f"at {lengths} output {number} is wrong in {wrong.sum()} of {wrong.size} "
                    f"elements, first at {np.argwhere(wrong)[0]}: {value[wrong][:4]}, "
                    f"not {envelope.centre[wrong][:4]}"
                )
            for each, other in zip(envelopes, outcome, strict=True):
                each.widen(other)


def _types(values):
    return [(x.shape, x.dtype) for x in values]


def _alike(outcomes, centres):
    for outcome in outcomes:
        if [x.shape for x in outcome] != [x.shape for x in centres]:
            raise TooClose
        yield outcome


def in_float64(run):
    """`run()`, where `numpy` transformers compute every float op in float64."""
    return _Arithmetic(None, 0).applied_to(run)


def with_errors(run, is_placed):
    """Outcomes of `run()` that rounding could cause, for as long as more are asked for."""
    yield run()
    for seed, ulps in enumerate([4, 1, 4, 8, 1, 8, 2, 8, 1, 8, 8, 8]):
        for sign in (1, -1):
            yield _Arithmetic(np.random.default_rng(seed), sign * ulps, is_placed).applied_to(run)


class _Arithmetic:
    def __init__(self, rng, ulps, is_placed=False):
        self._rng, self._ulps, self._is_placed = rng, ulps, is_placed
        self._first_summed = {}

    def applied_to(self, run):
        def evaluate(body, arguments):
            values = dict(zip(body.parameters, arguments, strict=True))
            for op in body.ops[len(values) :]:
                values[op] = self._compute(op, [values[x] for x in op.args])
            results = [values[op] for op in body.results]
            # What a scan adds up over its trips is moved, as the terms of any sum are.
            for at in range(self._first_summed.get(body, len(results)), len(results)):
                if is_float(dtype := results[at].dtype):
                    error = self._ulps * np.finfo(widened(dtype)).eps
                    results[at] = self._moved(results[at], error).astype(dtype)
            return results

        with (
            mock.patch.object(interpreter, "_compute", self._compute),
            mock.patch.object(Body, "evaluate", evaluate),
        ):
            return run()

    def _compute(self, op, values):
        primitive, label = op._primitive, op._primitive.label
        if isinstance(primitive, Output) and is_float(op.dtype) and abs(self._ulps) in (1, 2):
            # An infinite factor may be taken out of a sum over the trips of a loop.
            result = primitive.reference(op, *values)
            infinities = self._noise(result, self._ulps) * np.inf
            return np.where(result != result, infinities, result).astype(op.dtype)
        if self._rng is not None and isinstance(primitive, Scan):
            self._first_summed[primitive.body] = primitive.stack_positions.stop
        if isinstance(primitive, Region | Output) or not op.args:
            return np.asarray(primitive.reference(op, *values))
        if self._rng is None:
            return _wide(op, values)
        if label in _NORMWISE:
            result = _wide(op, values)
            largest = np.where(np.isfinite(result), abs(result), 0).max(initial=label == "logdet")
            error = self._ulps * np.finfo(op.dtype).eps * max([1, *op.args[0].axes.lengths[-2:]])
            return np.asarray(result + self._noise(result, error) * largest).astype(op.dtype)
        if not is_float(op.dtype):
            return np.asarray(primitive.reference(op, *values))
        if label in ("sum", "dot") and _meets_infinity_in_any_order(op, values):
            raise TooClose
        if label in _ROUNDING and not _is_exact(op, values):
            error = self._ulps * np.finfo(widened(self._precision(op))).eps * math.sqrt(_terms(op))
            is_moved = label not in _CORRECTLY_ROUNDED
            moved = [self._moved(x, error) if is_moved and is_float(x.dtype) else x for x in values]
            # A whole exponent must stay whole, or a negative base would give NaN.
            result = _wide(op, [moved[0], values[1]] if label == "power" else moved)
            result = self._moved(result, error) + self._noise(
                result, error * (label in _LOGS_OF_SUMS)
            )
            if label in _TRANSFORMS:
                result += self._noise(
                    result, error * abs(result[np.isfinite(result)]).max(initial=0)
                )
            # A 16-bit float is rounded from float32, but not where a rewrite fuses two ops.
            if op.dtype.itemsize == 2:
                result = self._moved(result, np.sign(error) * float(ml_dtypes.finfo(op.dtype).eps))
        else:
            result = np.asarray(primitive.reference(op, *values))
        if label == "correlation" and self._ulps > 0 and not np.isfinite(values[1]).all():
            # An infinite filter or error may meet the zeros of the padding.
            is_traced = self._ulps == 1 and primitive.gives != "input"
            # Only some results do, and a sort puts those in another order than all or none.
            some = self._ulps != 8 or self._noise(result, 1) > 0
            result = np.where(_meets_padding(op, *values) if is_traced else some, np.nan, result)
        if label == "prod" and self._ulps > 0:
            # In some orders the other factors overflow before they meet a zero.
            large = np.fmax(abs(values[0].astype(FLOAT64)), 1)
            overflows = _wide(op, [large]) > np.finfo(widened(op.dtype)).max
            has_zero = _wide(op, [(values[0] != 0).astype(FLOAT64)]) == 0
            result = np.where(overflows & has_zero, np.nan, result)
        if label in _UNSIGNED_ZEROS:
            result = np.where(result == 0, self._noise(result, self._ulps) * 0, result)
        return np.asarray(result).astype(op.dtype)

    def _precision(self, op):
        """The devices' shares of a mean travel in the type of its operand, and not in float64."""
        x = op.args[0]
        if self._is_placed and op._primitive.label == "sum" and isinstance(x._primitive, Cast):
            source = x.args[0].dtype
            if is_float(source) and source.itemsize < op.dtype.itemsize:
                return source
        return op.dtype

    def _moved(self, x, error):
        return np.asarray(x.astype(FLOAT64) * (1 + self._noise(x, error)))

    def _noise(self, x, error):
        return self._rng.uniform(-1, 1, np.shape(x)) * error


def _wide(op, values):
    """The op's value, with float64 in place of every float."""
    primitive = op._primitive
    if isinstance(primitive, Cast) and is_float(op.dtype):
        return values[0].astype(FLOAT64)
    if any(is_float(x.dtype) for x in op.args):
        dtypes = [FLOAT64 if is_float(x.dtype) else x.dtype for x in op.args]
        op = Op(
            primitive, *(Op(Parameter(x.axes, t)) for x, t in zip(op.args, dtypes, strict=True))
        )
        values = [x.astype(t, copy=False) for x, t in zip(values, dtypes, strict=True)]
    return np.asarray(primitive.reference(op, *values))


def _meets_infinity_in_any_order(op, values):
    """Whether a sum takes an outer product that is not finite, which the compiler may regroup."""
    if all(np.isfinite(x.astype(FLOAT64)).all() for x in values):
        return False

    def parts(x):
        primitive = x._primitive
        is_outer = primitive.label == "dot" and not primitive.over
        return x.args if is_outer or primitive.label in _FACTORED else ()

    found = [[x for x in post_order([arg], parts) if not parts(x)] for arg in op.args]
    return any(
        len(factors) > 1 and all(len(x.axes) < len(arg.axes) for x in factors)
        for arg, factors in zip(op.args, found, strict=True)
    )


def _meets_padding(op, x, factors):
    """For each result, whether a tap or an error that is not finite multiplies the padding."""
    axes, marked = op.args[1].axes, (~np.isfinite(factors)).astype(FLOAT64)
    summed = axes & (op._primitive.sliding | op._primitive.over)
    everywhere = marked.sum(tuple(map(axes.index, summed)))
    return _wide(op, [np.ones(x.shape), marked]) < aligned(everywhere, axes - summed, op.axes)


def _is_exact(op, values):
    label = op._primitive.label
    if label in _CORRECTLY_ROUNDED and _are_whole([*values, _wide(op, values)], below=2**20):
        return op.dtype.itemsize > 2
    return label in _POLYNOMIAL and _are_whole(values, below=100)


def _are_whole(arrays, below):
    wide = (x.astype(FLOAT64) for x in arrays)
    return all(((x == np.round(x)) & (abs(x) < below) | ~np.isfinite(x)).all() for x in wide)


def _terms(op):
    """Roughly how many terms each element adds up; errors grow with the root of that."""
    label, x = op._primitive.label, op.args[0]
    if label in ("dot", "softmax", "logsoftmax"):
        return max(1, (x.axes & op._primitive.over).size)
    if label == "recurrence":
        return max(1, op._primitive.axis.length)
    sizes = [arg.axes.size for arg in op.args]
    if label == "correlation":
        return max(1, math.sqrt(math.prod(sizes) / max(1, op.axes.size)))
    return max(1, max(sizes) / max(1, op.axes.size))


class Envelope:
    """The values that one result may have."""

    def __init__(self, centre):
        self.centre = centre
        self._is_float = is_float(centre.dtype)
        self._low = self._high = centre.astype(FLOAT64) if self._is_float else centre
        self._may_be_nan = self._low != self._low

    def widen(self, other):
        other = other.astype(self._low.dtype)
        self._low, self._high = np.fmin(self._low, other), np.fmax(self._high, other)
        # A factor that rounding can give either sign can also be 0, and infinity times that is NaN.
        spans_all = (self._low == -np.inf) & (self._high == np.inf)
        self._may_be_nan = self._may_be_nan | (other != other) | spans_all

    def excludes(self, actual):
        """A mask of the elements that are wrong."""
        low, high, actual = self._low, self._high, actual.astype(self._low.dtype)
        if self._is_float:
            info = ml_dtypes.finfo(self.centre.dtype)
            margin = high - low + float(info.eps) * abs(low) + float(info.smallest_subnormal)
            margin = np.where(np.isfinite(margin), margin, 0)
            low, high = low - margin, high + margin
        elif low.dtype.kind == "i" and low.dtype.itemsize >= 4:
            # Once a rounding error has wrapped around, it can give any integer.
            has_wrapped = high.astype(FLOAT64) - low > np.iinfo(low.dtype).max
            low, high = (np.where(has_wrapped, actual, end) for end in (low, high))
        return ~((low <= actual) & (actual <= high) | self._may_be_nan & (actual != actual))
