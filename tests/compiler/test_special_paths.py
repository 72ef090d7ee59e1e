"""Shapes that get code of their own: large transposes, and a few largest out of many."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.cpu.targets import usable_targets


@pytest.mark.parametrize("instruction_set", usable_targets())
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2"])
@pytest.mark.parametrize("shape", [(2, 65, 50), (7, 9, 83)])
def test_a_transpose_added_in_place(shape, dtype, instruction_set):
    lengths = dict(zip("bij", shape, strict=True))
    x = ng.placeholder({name: lengths[name] for name in "jbi"}, dtype)
    total = ng.variable(lengths, dtype, initial_value=1)
    factory = ng.transformers.make_transformer_factory(
        "cpu", threads=2, instruction_set=instruction_set
    )
    transformer = factory()
    values = np.random.default_rng(0).integers(-99, 99, x.axes.lengths)
    add = transformer.computation(ng.assign(total, total + x), x)
    add(values)
    np.testing.assert_array_equal(transformer.get(total), 1 + values.transpose(1, 2, 0))
    assert "gather" not in add.ir("llvm")


@pytest.mark.parametrize(("length", "k"), [(1000, 1), (1003, 5), (640, 10)])
@pytest.mark.parametrize("dtype", ["f4", "i1", "?"])
def test_top_k_of_a_long_row_keeps_ties_in_order(length, k, dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(-100, 100, (length, 4)).astype(dtype)
    values[:, 0] = {"f4": -np.inf, "i1": -128, "?": False}[dtype]
    values[-1, 0] = 1
    if dtype == "f4":
        values[[700 % length, 3], 1] = np.nan
        values[:, 2] = rng.choice([0.0, -0.0], length)
    x = ng.placeholder({"i": length, "row": 4}, dtype)
    cpu, reference = (
        ng.transformers.make_transformer_factory(name)().computation(ng.top_k(x, "i", k), x)
        for name in ("cpu", "numpy")
    )
    for actual, expected in zip(cpu(values), reference(values), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert cpu.ir("simplified").count("argsort") == 3
