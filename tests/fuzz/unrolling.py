"""A program without its counts, as an oracle that shares nothing with how counts are run.

Each count is computed as soon as it is made, and becomes a fixed length. Loops and branches are
taken in Python.
"""

import re
from types import SimpleNamespace
from unittest import mock

import ngraph_ir as ng
from ngraph_ir.op_graph.ops import counting
from ngraph_ir.op_graph.primitive import IDENTITY

from .program import Built

# These would not act on a count that is fixed, or would act otherwise once it is out of its body.
_UNFIT = re.compile(
    r"ng\.(sequential|substitute|uniform|normal|dropout|categorical|permutation)\("
    r"|^ .*ng\.(deriv|jvp)\(",
    re.MULTILINE,
)


def can_unroll(program):
    return not _UNFIT.search("\n".join(program.lines))


class Unrolled(Built):
    def __init__(self, program):
        self._is_typing = False
        self._counted_axis = counting.CountedAxis
        regions = {
            name: self._unless_typing(getattr(ng, name), getattr(self, f"_{name}"))
            for name in ("scan", "cond", "while_loop", "checkpoint")
        }
        with mock.patch.object(counting, "CountedAxis", self._axis):
            super().__init__(program, language=SimpleNamespace(**vars(ng) | regions))

    def _value(self, op):
        transformer = ng.transformers.make_transformer_factory("numpy")()
        for variable, value in self.state.items():
            transformer.set(variable, value)
        return transformer.computation(op, *self.parameters)(*self.arguments(self)).item()

    def _axis(self, count, name):
        if self._is_typing:
            return self._counted_axis(count, name)
        return ng.make_axis(self._value(count), name)

    def _unless_typing(self, region, unrolled):
        """The region itself is built too, for the dtypes and the axis orders of its results."""

        def call(*args, **options):
            if self._is_typing:
                return region(*args, **options)
            with mock.patch.object(self, "_is_typing", True):
                typed = region(*args, **options)
            return ng.tree_map(_as_output, _like(unrolled(typed, *args), typed), strict=False)

        return call

    def _scan(self, typed, step, carry, xs, name, reverse):
        axis, ys = xs.axes[name], []
        if not axis.length:
            return carry, ng.constant(0, typed[1].axes)
        for trip in range(axis.length)[:: -1 if reverse else 1]:
            carry, y = step(_like(carry, typed[0]), ng.slice_along_axis(xs, name, trip))
            ys.append(y)
        return carry, ng.stack(ys[:: -1 if reverse else 1], axis)

    def _cond(self, typed, predicate, if_true, if_false, x):
        return (if_true if self._value(predicate) else if_false)(x)

    def _while_loop(self, typed, goes_on, advance, carry):
        while self._value(goes_on(carry := _like(carry, typed))):
            carry = advance(carry)
        return carry

    def _checkpoint(self, typed, function, x):
        return function(x)


def _as_output(x):
    """No gradient flows into a region through a bool."""
    return ng.stop_gradient(x) if x.dtype == bool else x


def _like(tree, typed):
    def leaf(x, like):
        return ng.Op(IDENTITY, ng.axes_with_order(ng.cast(x, like.dtype), like.axes.names))

    return ng.tree_map(leaf, tree, typed, strict=False)
