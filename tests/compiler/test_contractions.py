"""Products at the edges of tiles, panels and blocks. Whole numbers make every result exact."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.cpu.targets import usable_targets

CASES = [
    ("mk,kn->mn", {"m": 13, "k": 1100, "n": 131}),
    ("mk,nk->mn", {"m": 67, "k": 1061, "n": 70}),
    ("bmk,bkn->bmn", {"b": 40, "m": 101, "k": 23, "n": 81}),
    ("km,kn->mn", {"m": 700, "k": 300, "n": 65}),
    ("km,kn->mn", {"m": 2101, "k": 100, "n": 130}),
    ("mk,kn->mn", {"m": 9, "k": 333, "n": 203}),
    ("km,nk->nm", {"m": 5, "k": 3, "n": 2}),
    ("mbk,knb->mnb", {"b": 3, "m": 17, "k": 33, "n": 18}),
    ("mjk,kpjn->pmn", {"m": 9, "j": 40, "k": 37, "n": 20, "p": 3}),
    ("kmj,njk->mn", {"m": 29, "j": 400, "k": 3, "n": 50}),
    ("ajm,njb->amnb", {"a": 3, "j": 21, "m": 7, "n": 33, "b": 2}),
]


def check(formula, lengths, dtype, constant=None, **options):
    """The product is added to a variable in place, so a row stored twice would show."""
    names = formula.replace("->", ",").split(",")
    left, right, out = ({name: lengths[name] for name in each} for each in names)
    rng, total = np.random.default_rng(0), ng.variable(out, dtype)
    values = [rng.integers(-2, 3, tuple(axes.values())) for axes in (left, right)]
    operands = inputs = [ng.placeholder(axes, dtype) for axes in (left, right)]
    if constant is not None:
        operands = inputs.copy()
        operands[constant] = ng.constant(values[constant], inputs[constant].axes, dtype)
    product = ng.dot(*operands, [name for name in left if name not in out])
    transformer = ng.transformers.make_transformer_factory("cpu", **options)()
    add = transformer.computation(ng.assign(total, total + product), *inputs)
    add(*values)
    add(*values)
    expected = 2 * np.einsum(formula, *values)
    np.testing.assert_array_equal(transformer.get(total), expected.astype(dtype))


@pytest.mark.parametrize("instruction_set", usable_targets())
@pytest.mark.parametrize(("formula", "lengths"), CASES)
def test_every_layout(formula, lengths, instruction_set):
    check(formula, lengths, "f4", instruction_set=instruction_set, threads=3)


@pytest.mark.parametrize("dtype", ["f8", "f2", "i1", "i8"])
@pytest.mark.parametrize(("formula", "lengths"), CASES[:3])
def test_other_types(formula, lengths, dtype):
    check(formula, lengths, dtype, threads=1)


@pytest.mark.parametrize("constant", [0, 1])
@pytest.mark.parametrize(("formula", "lengths"), CASES)
def test_a_constant_operand(formula, lengths, constant):
    check(formula, lengths, "f4", constant, threads=2)


@pytest.mark.parametrize("length", [9000, 8209])
def test_a_long_sum_whether_or_not_its_length_divides(length):
    check("jkm,njk->mn", {"j": 1, "k": length, "m": 5, "n": 18}, "f4", threads=2)
