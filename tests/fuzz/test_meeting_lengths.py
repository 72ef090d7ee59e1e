"""Axes that follow from different free lengths meet, so that guards equate random formulas.

One computation is called at many small lengths, of which some fit and most do not.
"""

import itertools
import random

import numpy as np
import pytest

import ngraph_ir as ng

from .guards import Guards

UNARY = [
    *("#[1:]", "#[:-2]", "#[::2]", "#[1::3]", "#[::-1]", "#[:3]", "#[-4:]", "#[-2::-2]", "#[2:5]"),
    *("ng.pad(#, [(1, 2)])", "ng.pad(#, [(0, 1)], mode='edge')", "ng.cumsum(#, 'T')"),
    "ng.resize(#, scales={'T': 2})",
    "ng.resize(#, scales={'T': 0.75})",
    "ng.pool(#, {'T': 3}, 'sum', 2, 'same')",
    "ng.pool(#, {'T': 2}, 'max')",
    "ng.sum(ng.split_axis(#, 'T', {'T': None, 'Q': 2}), 'Q')",
]
BINARY = [
    "ng.concat_along_axis([#, #], 'T')",
    "ng.merge_axes(# * ng.rename(#, {'T': 'U'}), ['T', 'U'], 'T')",
    "(# + #)",
    "(# * #)",
]
MEETINGS = ["# + #", "# + # + #", "# + ng.constant(1, {'T': 4})"]
NAMES, LONGEST, MOST_CALLS = "xyz", 6, 12


def expression(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(NAMES)
    return filled_in(rng.choice(UNARY if rng.random() < 0.65 else BINARY), rng, depth - 1)


def filled_in(template, rng, depth):
    first, *rest = template.split("#")
    return first + "".join(expression(rng, depth) + text for text in rest)


def outcome(run, *arguments):
    try:
        return run(*arguments)
    except (ng.AxisError, ng.OutOfRangeError) as error:
        return str(error)


def check(seed, source=None):
    """Gives how many calls fitted, and how many were refused."""
    rng = random.Random(seed)
    source = source or filled_in(rng.choice(MEETINGS), rng, 2 + seed % 2)
    code = compile(source, "<formula>", "eval")

    def build(lengths):
        xs = [ng.placeholder({"T": length}, np.float64) for length in lengths]
        return eval(code, {"ng": ng, **dict(zip(NAMES, xs, strict=True))}), xs

    y, xs = build([None] * len(NAMES))
    # Gradients meet too, which may already show that no lengths fit.
    gradients = outcome(ng.deriv, y, xs, y)
    results = [y] if isinstance(gradients, str) else [y, *gradients]
    run, reference = (
        ng.transformers.make_transformer_factory(name)().computation(results, *xs)
        for name in ("cpu", "numpy")
    )
    choices = list(itertools.product(range(LONGEST + 1), repeat=len(NAMES)))
    counts = {True: 0, False: 0}
    for lengths in rng.sample(choices, 150):
        if min(counts.values()) == MOST_CALLS:
            break
        fits = not isinstance(outcome(build, lengths), str)
        if counts[fits] < MOST_CALLS:
            counts[fits] += 1
            values = [np.arange(length) * 7.0 % 5 + n for n, length in enumerate(lengths)]
            with (guards := Guards(at_end=True)).installed():
                actual = outcome(run, *map(guards.copy, values))
            where = f"seed {seed}: {source} at {lengths}"
            np.testing.assert_equal(actual, outcome(reference, *values), where)
            assert fits != isinstance(actual, str), where
    return counts[True], counts[False]


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 120), marks=pytest.mark.slow)], ids=str
)
def test_a_call_gives_the_values_or_the_error_of_numpy(seeds):
    fitted, refused = np.sum([check(seed) for seed in seeds], 0)
    assert min(fitted, refused) > 3 * len(seeds)


def outer(x, y):
    return ng.merge_axes(x * ng.rename(y, {"T": "U"}), ["T", "U"], "T")


def joined(*pieces):
    return ng.concat_along_axis(pieces, "T")


def resized(x, scale):
    return ng.resize(x, scales={"T": scale})


def merge_of_nothing(x, y, z):
    return joined(z, x)[:3] + joined(y, z)[:3] + outer(resized(z, 2), outer(x, z))[-4:] + x


def join_of_nothing(x, y, z):
    halved = ng.sum(ng.split_axis(z, "T", {"T": None, "Q": 2}), "Q")
    first = resized(joined(x[::-1], resized(x, 2)), 0.75)
    second = joined(outer(z, z)[1::3], joined(joined(x, y), z))
    return first + second + joined(outer(joined(z, x), halved), outer(x[1:], y + x))


@pytest.mark.parametrize("build", [merge_of_nothing, join_of_nothing])
def test_a_length_that_is_found_to_be_zero_late(build):
    xs = [ng.placeholder({"T": None}) for _ in NAMES]
    y = build(*xs)
    transformer = ng.transformers.make_transformer_factory("cpu")()
    run = transformer.computation([y, *ng.deriv(y, xs, y)], *xs)
    assert [value.shape for value in run([], [], [])] == [(0,)] * 4


def test_a_length_that_equals_its_own_square():
    double, square = (template.replace("#", "x") for template in BINARY[:2])
    assert all(check(0, f"y[1:] + {double} + (x + {square})"))
