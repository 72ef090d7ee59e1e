"""Products whose lengths each call decides, at the edges of tiles, panels, blocks and variants."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import ngraph_ir as ng

from .guarded import INSTRUCTION_SETS, cpu, guarded_call, whole_numbers

# Batches, rows, columns and the steps of the sum, of which j and p are a second loop.
LENGTHS = {
    "b": [2, 1, 3, 0, 17],
    "m": [13, 1, 2, 0, 3, 4, 5, 6, 7, 8, 11, 12, 15, 16, 17, 25, 97, 300, 1400],
    "n": [33, 1, 3, 4, 0, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 47, 48, 49, 63, 64, 65, 200],
    "k": [37, 1, 2, 3, 7, 0, 8, 9, 16, 95, 96, 97, 127, 128, 129, 1023, 1024, 1025, 1365, 2100],
    "j": [5, 1, 2, 40, 0, 9, 130],
    "p": [3, 1, 7, 0],
}
FIXED = {"b": 3, "m": 29, "n": 53, "k": 150, "j": 3, "p": 2}
MATRICES = [f"{x},{y}->{z}" for x in ("mk", "km") for y in ("kn", "nk") for z in ("mn", "nm")]
OTHERS = [
    *("bmk,bkn->bmn", "bmk,bnk->bmn", "mbk,nbk->bmn", "bmn,nbk->mbk", "kmb,knb->mnb"),
    *("bmk,kn->bmn", "jkm,jkn->mn", "kmj,njk->mn", "mjk,kpjn->pmn", "mk,k->m", "k,kn->n"),
]
MAX_PRODUCTS = 10**7
ON_EACH_SET = pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)


def sets_of_lengths(names, free, count):
    """Every length comes once in 24 sets. Those beside a long one are halved to fit."""
    for turn in range(count):
        lengths = {x: LENGTHS[x][turn % len(LENGTHS[x])] if x in free else FIXED[x] for x in names}
        while math.prod(lengths.values()) > MAX_PRODUCTS:
            lengths[sorted(free, key=lengths.get)[-2:][0]] //= 2
        yield lengths


def check(formula, free, dtype="f4", constant=None, count=48, **options):
    """A bias and a maximum follow the product, so that the epilogue's edges are checked too."""
    left, right, out = layouts = formula.replace("->", ",").split(",")
    axes = {x: ng.make_axis(None if x in free else FIXED[x], x) for x in sorted({*left, *right})}
    x, y, bias = inputs = [ng.placeholder([axes[x] for x in each], dtype) for each in layouts]
    operands, stored = [x, y], {}
    if constant is not None:
        own = inputs[constant].axes
        stored[constant] = whole_numbers(own.lengths, dtype, constant)
        operands[constant] = ng.constant(stored[constant], own, dtype)
    product = ng.dot(*operands, [name for name in left if name not in out])
    result = ng.axes_with_order(ng.maximum(product + bias, -3), list(out))
    run = cpu(**{"threads": 3, **options}).computation(result, *inputs)
    for lengths in sets_of_lengths(axes, free, count):
        shapes = ([lengths[name] for name in each] for each in layouts)
        values = [whole_numbers(shape, dtype, seed) for seed, shape in enumerate(shapes)]
        sums = np.einsum(formula, *(each.astype("f8") for each in values[:2]), optimize=True)
        expected = np.maximum(sums.astype(result.dtype) + values[2], -3).astype(result.dtype)
        np.testing.assert_array_equal(guarded_call(run, *values), expected, str(lengths))
    assert run.stats.compiles == 1, run.stats.recompiled_because


def subsets(names):
    sizes = range(1, len(names) + 1)
    return ["".join(each) for size in sizes for each in itertools.combinations(names, size)]


def names_in(formula):
    return "".join(sorted(set(formula) - set(",->")))


@ON_EACH_SET
def test_a_layer_with_free_rows(instruction_set):
    check("bmk,kn->bmn", "bm", constant=1, count=19, instruction_set=instruction_set)


@pytest.mark.parametrize("formula", ["mbk,nbk->bmn", "km,kn->mn"])
def test_every_length_is_free(formula):
    check(formula, names_in(formula), count=24)


@pytest.mark.slow
@ON_EACH_SET
@pytest.mark.parametrize("formula", MATRICES + OTHERS)
def test_every_layout(formula, instruction_set):
    names = names_in(formula)
    for free in dict.fromkeys([names, *names, names[::2], names[1:]]):
        check(formula, free, count=48 if free == names else 24, instruction_set=instruction_set)


@pytest.mark.slow
@ON_EACH_SET
@pytest.mark.parametrize("constant", [0, 1])
@pytest.mark.parametrize("formula", MATRICES[::2] + OTHERS[5:9])
def test_a_constant_operand(formula, constant, instruction_set):
    own = formula.replace("->", ",").split(",")[constant]
    for free in subsets([name for name in names_in(formula) if name not in own]):
        check(formula, free, constant=constant, count=24, instruction_set=instruction_set)


@pytest.mark.slow
@ON_EACH_SET
@pytest.mark.parametrize("dtype", ["f8", "f2", ml_dtypes.bfloat16, "i1", "i4", "i8"])
def test_other_types(dtype, instruction_set):
    for formula, free, constant in [
        ("mk,kn->mn", "mkn", None),
        ("bmk,bnk->bmn", "bmkn", None),
        ("km,kn->mn", "k", None),
        ("mk,nk->mn", "m", 1),
    ]:
        check(formula, free, dtype, constant, 24, instruction_set=instruction_set)
