"""Predicates as bool, and integer results that are wide enough."""

import operator

import numpy as np
import pytest

import ngraph_ir as ng

VALUES = np.float32([1, -2, 3, -4, 0])


def test_bools_count_as_float32_in_arithmetic(transformer):
    x = ng.placeholder({"A": 5})
    formulas = [
        lambda a, b, m: a + b,
        lambda a, b, m: a - b,
        lambda a, b, m: a * b,
        lambda a, b, m: 1 - 3 * a,
        lambda a, b, m: -a,
        lambda a, b, m: m.sum(a),
        lambda a, b, m: m.dot(a, b),
        lambda a, b, m: m.where(b, a, 2),
    ]
    results = transformer.computation([f(x > 0, x > -3, ng) for f in formulas], x)(VALUES)
    for formula, result in zip(formulas, results, strict=True):
        expected = formula(np.float32(VALUES > 0), np.float32(VALUES > -3), np)
        np.testing.assert_array_equal(result, expected, strict=True)


def test_a_bool_neither_wraps_narrow_integers_nor_rounds_wide_ones(transformer):
    narrow, wide = ng.placeholder((), "uint8"), ng.placeholder((), "int64")
    run = transformer.computation([narrow + (wide > 0), wide * (narrow > 0)], narrow, wide)
    assert [each.item() for each in run(255, 2**60 + 1)] == [256, 2**60 + 1]


def test_an_integer_count_of_bools_is_exact(transformer):
    flags = ng.placeholder({"A": 2**24 + 1}, bool)
    assert transformer.computation(ng.sum(flags, dtype="int32"), flags)(1).item() == 2**24 + 1


@pytest.mark.parametrize("combine", [operator.and_, operator.or_, operator.xor])
def test_logical_operators(combine):
    x = ng.tensor(VALUES, ["A"])
    expected = combine(VALUES > 0, ~(VALUES > 2))
    np.testing.assert_array_equal(combine(x > 0, ~(x > 2)).numpy(), expected, strict=True)
    for mistake in lambda: combine(x > 0, x), lambda: combine(0, x > 0), lambda: ~x:
        with pytest.raises(TypeError, match="takes bool tensors"):
            mistake()


def test_a_predicate_is_no_index():
    x = ng.tensor(VALUES, ["A"])
    for mistake in (
        lambda: ng.take(x, "A", x > 0),
        lambda: ng.scatter_add(x, {"V": 2}, x > 0),
        lambda: ng.put(x, "A", x[0] > 0, 1),
    ):
        with pytest.raises(ng.GraphError, match="cannot be bool"):
            mistake()
    with pytest.raises(TypeError, match="compress a mask"):
        ng.slice_along_axis(x, "A", x > 0)


def test_a_carry_may_turn_between_a_predicate_and_numbers(transformer):
    x = ng.placeholder({"A": 5})
    count, _ = ng.scan(lambda c, v: (c + (v > 0), None), x[0] > 0, x, "A")
    last, _ = ng.scan(lambda c, v: (v >= 0, None), x[1], x, "A")
    assert transformer.computation([count, last], x)(VALUES) == (3, 1)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_integers_widen_in_sums_and_products(transformer, dtype):
    x, top = ng.placeholder({"A": 3}, dtype), np.iinfo(dtype).max
    pairs = [
        (ng.sum(x), 3 * top),
        (ng.prod(x), top**3),
        (ng.cumsum(x, "A")[2], 3 * top),
        (ng.squared_L2(x), 3 * top**2),
        (ng.scatter_add(x, {"V": 1}, ng.constant(0, x.axes))[0], 3 * top),
        (ng.pool(x, {"A": 3}, "sum")[0], 3 * top),
        (ng.dot(x[:1], x[:1]), top**2),
        (ng.conv(x, x[:1], "A")[0], top**2),
    ]
    results = transformer.computation([op for op, _ in pairs], x)(top)
    assert [each.item() for each in results] == [value for _, value in pairs]


def test_positions_take_a_type_that_holds_them():
    x = ng.placeholder({"A": 2**31 + 1}, "int8")
    positions = [ng.argmax(x), ng.argmin(x), ng.argsort(x, "A"), ng.top_k(x, "A", 1)[1]]
    positions += [*ng.nonzero(x, "A"), ng.arange(x.axes)]
    assert {op.dtype.name for op in positions} == {"int64"}
    assert ng.argmax(x[1:]).dtype == np.int32
    for dtype in "int32", "float32":
        with pytest.raises(ng.GraphError, match="cannot hold every position"):
            ng.argmax(x, dtype=dtype)


@pytest.mark.parametrize(
    "build", [lambda x: ng.argmax(x, dtype="uint8"), lambda x: ng.arange(x.axes, "uint8")[-1]]
)
def test_the_type_of_positions_is_checked_when_a_length_is_bound(transformer, build):
    x = ng.placeholder({"A": None})
    run = transformer.computation(build(x), x)
    assert run(np.arange(256)) == 255
    with pytest.raises(ng.GraphError, match="uint8 cannot hold every position"):
        run(np.arange(257))


@pytest.mark.slow
def test_argmax_reaches_past_two_to_the_31():
    values = np.zeros((2**16 + 3, 2**15), np.int8)  # Untouched pages cost no memory.
    values[-1, -2] = 5
    x = ng.placeholder({"A": 2**16 + 3, "B": 2**15}, "int8")
    assert ng.evaluate(ng.argmax(x), {x: values}) == values.size - 2


def test_a_predicate_less_an_unsigned_integer_does_not_wrap():
    x = ng.constant([2, 0], {"F": 2}, np.uint32)
    assert ng.evaluate((x > 0) - x).tolist() == [-1, 0]
