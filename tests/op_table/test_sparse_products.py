"""The table's sweeps for `dot` with a sparse operand, which no record's dense input can be."""

import numpy as np
import pytest
import scipy.sparse

import ngraph_ir as ng

from .harness import LONG, ODD
from .record import DTYPES, dotted
from .test_values import EDGE_LENGTHS, MORE_LENGTHS

# The sparse operand's axes, the dense one's and the result's.
LAYOUTS = ["AD,DB->AB", "DA,BD->AB", "AB,B->A", "BA,NBD->AND"]


def check(transformer, rng, formula, lengths, dtype):
    """Small whole numbers keep every sum exact, in any order and in any dtype."""
    layouts = formula.replace("->", ",").split(",")
    sparse, dense, result = ({name: lengths[name] for name in names} for names in layouts)
    matrix, array, error = (
        rng.integers(0, 4, list(axes.values())) for axes in (sparse, dense, result)
    )
    matrix *= rng.random(matrix.shape) < 0.2
    matrix, array = (a.astype(dtype).astype(int) for a in (matrix, array))
    s, x = ng.sparse_placeholder(sparse, dtype), ng.placeholder(dense, dtype)
    y = ng.dot(s, x)
    results = [y, ng.deriv(y, x, ng.constant(error, result)), ng.jvp(y, x, x)]
    actual = transformer.computation(results, s, x)(scipy.sparse.csr_array(matrix), array)
    product = np.einsum(formula, matrix, array)
    backward = np.einsum("{0},{2}->{1}".format(*layouts), matrix, error)
    assert y.dtype == dotted(np.dtype(dtype))
    for got, wanted in zip(actual, [product, backward, product], strict=True):
        np.testing.assert_array_equal(got, wanted.astype(got.dtype), strict=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(transformer, rng, dtype):
    check(transformer, rng, LAYOUTS[0], LONG, dtype)


@pytest.mark.parametrize("formula", LAYOUTS)
def test_axis_orders_and_lengths(transformer, rng, formula):
    for lengths in (ODD, *EDGE_LENGTHS, *MORE_LENGTHS):
        check(transformer, rng, formula, lengths, np.float32)
