"""Products whose operands are strided views, or whose kernel also computes earlier ops."""

import numpy as np
import pytest

import ngraph_ir as ng


def matrix(rows, columns, seed):
    return np.random.default_rng(seed).integers(-9, 10, (rows, columns)).astype(np.float64)


@pytest.mark.parametrize("step", [-1, 2, -3])
def test_the_last_vector_of_a_strided_operand_may_hold_one_column(transformer, step):
    a, b = matrix(33, 33, 0), matrix(33, 33 * abs(step), 1)
    x = ng.placeholder({"P": 33, "K": 33}, np.float64)
    y = ng.placeholder({"K": 33, "Q": b.shape[1]}, np.float64)
    product = transformer.computation(ng.dot(x, y[:, ::step]), x, y)(a, b)
    np.testing.assert_array_equal(product, a @ b[:, ::step])


def test_an_op_from_before_a_product_may_join_its_epilogue(transformer):
    a, b, c = matrix(17, 5, 0), matrix(5, 19, 1), matrix(17, 19, 2)
    x, y = ng.placeholder({"P": 17, "K": 5}), ng.placeholder({"K": 5, "Q": 19})
    z = ng.placeholder({"P": 17, "Q": 19})
    residual = z * z
    values = transformer.computation([residual, residual - ng.dot(x, y)], x, y, z)(a, b, c)
    np.testing.assert_equal(values, (c * c, c * c - a @ b))
