"""One compiled program of each op and its gradients at many lengths, between guard pages."""

import itertools

import numpy as np
import pytest
from fuzz.guards import Guards
from fuzz.oracle import compare

import ngraph_ir as ng

from .harness import ODD, Case
from .record import FLOATS, Specials
from .records import RECORDS


def around(*boundaries):
    return sorted({boundary + step for boundary in boundaries for step in (-1, 0, 1)})


# Vectors of 4 to 64 lanes, tiles of up to 6 rows and 64 columns, few rows, and blocks of a sum.
SHORT = around(2, 4, 6, 8, 12, 16, 18, 24, 32, 48, 64, 96, 128)
# The longest blocks of a sum, and the parts of a reduction.
LONG = [*around(1024, 16384), 33_001]
# The oracle takes these one trip at a time, or their results have an axis twice.
LONGEST = {
    "jacobian": 129,
    "hessian": 129,
    "scan": 129,
    "ctc": 33,
    "non_max_suppression": 49,
    "unique": 129,
}
LONGEST |= {record.name: 129 for record in RECORDS if record.name.startswith("linalg.")}

WINDOWS = ["conv", "conv_transpose", "pool", "convolution", "deconvolution", "pooling"]
# The only ops that are compiled again, for lengths of 0 and for others.
GUARDED_AGAINST_ZERO = {
    "scan": "its first trip is taken for granted",
    "unique": "it sorts slices in a scan over their elements",
    "resize": "an empty axis can only be resized to an empty one",
    **dict.fromkeys(WINDOWS[:3], "an empty axis has no windows to pad"),
}
GUARDED = dict.fromkeys(WINDOWS, "an axis that is shorter than the stride lacks some phases")


def variable_names(sample):
    names = dict.fromkeys(name for tensor in sample.tensors for name in tensor.axes.split())
    return [name for name in names if name not in sample.lengths or name in sample.shortest]


class Sweep:
    """A sample's value and gradients, on `cpu` with the axes `free` unset."""

    def __init__(self, record, sample, free, rng):
        self._case = case = Case(record, sample, np.float32, ODD, permuted=[0], unset=free)
        self._free, self._rng = free, rng
        self._shortest = dict.fromkeys(sample.nonempty.split(), 1) | dict(sample.shortest)
        results = [y := case.result]
        xs = [x for x, tensor in zip(case.inputs, sample.tensors, strict=True) if not tensor.dtype]
        if xs and y.dtype in FLOATS:
            results += ng.deriv(y, xs, ng.uniform(y, -1, 1))
        self.computation, self._reference = (
            ng.transformers.make_transformer_factory(name, **options)().computation(
                results, *case.inputs
            )
            for name, options in [("cpu", {"threads": 2, "winograd": False}), ("numpy", {})]
        )
        self._guards = itertools.cycle([Guards(True), Guards(True), Guards(False)])

    def check(self, *numbers):
        pairs = zip(self._free, numbers, strict=True)
        lengths = {name: max(n, self._shortest.get(name, 0)) for name, n in pairs}
        values = self._case.fed(self._case.drawn(self._rng, self._case.lengths | lengths))
        guards = next(self._guards)
        with guards.installed():
            actual = _with_same_draws(self.computation, map(guards.copy, values))
        compare(actual, lambda: _with_same_draws(self._reference, values), lengths)

    def check_short(self, choices):
        """Each axis takes every length, and starts at another of them."""
        count = len(self._free)
        for turn in range(len(choices)):
            at = (turn + position * len(choices) // count for position in range(count))
            numbers = [choices[each % len(choices)] for each in at]
            while np.prod(numbers) > 30_000:
                numbers[np.argsort(numbers)[-2]] //= 2
            self.check(*numbers)

    def check_each_at(self, choices, beside):
        others = itertools.cycle(beside)
        for position, length in itertools.product(range(len(self._free)), choices):
            self.check(
                *(length if at == position else next(others) for at in range(len(self._free)))
            )


def _with_same_draws(computation, values):
    if (key := computation.transformer._key) is not None:
        computation.transformer.set(key, 1)
    return computation(*values)


def recompiles(record, sample, free, rng, short, long):
    """Why it was compiled again: for lengths that are not 0, and then for those that are."""
    sweep, longest = Sweep(record, sample, free, rng), LONGEST.get(record.name, np.inf)
    sweep.check_short([length for length in short if length <= longest])
    sweep.check_each_at([length for length in long if length <= longest], [2, 1, 3, 1, 2])
    ordinary = sweep.computation.stats.recompiled_because
    sweep.check_each_at([0], [5, 1, 17])
    sweep.check(*[0] * len(free))
    return ordinary, sweep.computation.stats.recompiled_because[len(ordinary) :]


@pytest.mark.parametrize("record", RECORDS[::4], ids=lambda record: record.name)
def test_a_few_lengths_need_one_compile(record, rng):
    sample = record.samples[0]
    if free := variable_names(sample):
        ordinary, empty = recompiles(record, sample, free, rng, [33, 1, 7], [])
        assert not ordinary or record.name in GUARDED
        assert not empty or record.name in GUARDED_AGAINST_ZERO


@pytest.mark.slow
def test_every_boundary_with_all_or_some_lengths_free(record, rng):
    found = []
    for sample in filter(variable_names, record.samples):
        names = variable_names(sample)
        # Elementwise ops share their loops, so only their first samples take every length.
        is_light = found and record.specials is Specials.PAIRED
        short, long = (SHORT[::3], LONG[2:3]) if is_light else (SHORT, LONG)
        found.append(recompiles(record, sample, names, rng, short, long))
        for first in range(2 * (len(names) > 1)):
            found.append(
                recompiles(record, sample, names[first::2], rng, short[first::3], long[2:3])
            )
    ordinary, empty = ({reason for each in found for reason in each[kind]} for kind in (0, 1))
    assert bool(ordinary) == (record.name in GUARDED), ordinary
    assert bool(empty) == (record.name in GUARDED_AGAINST_ZERO), empty
    # A guard may tell short from long, but none may pin a length.
    assert max([len(each[0]) for each in found], default=0) <= 2, ordinary
