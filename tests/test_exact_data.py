"""Numbers that users give are held exactly, or refused, by every way in."""

import itertools
import math

import numpy as np
import pytest
import scipy.sparse

import ngraph_ir as ng
from ngraph_ir import shaped as ns
from ngraph_ir.op_graph.dtypes import NAMES, is_float, named
from ngraph_ir.op_graph.user_data import convert_exactly


def numpy_transformer():
    return ng.transformers.make_transformer_factory("numpy")()


def fed(values, dtype):
    x = ng.placeholder({"A": None}, dtype)
    return numpy_transformer().computation(x, x)(values)


def stored(values, dtype):
    x, transformer = ng.variable({"A": 2}, dtype), numpy_transformer()
    transformer.set(x, values)
    return transformer.get(x)


def assigned(values, dtype):
    x = ng.variable({"A": 2}, dtype)
    return numpy_transformer().computation([ng.assign(x, values), x])()[1]


WAYS_IN = {
    "feed": fed,
    "set": stored,
    "assign": assigned,
    "constant": lambda x, dtype: numpy_transformer().computation(ng.constant(x, dtype=dtype))(),
    "shaped": lambda x, dtype: numpy_transformer().computation(ns.constant(x, dtype))(),
    "initial": lambda x, dtype: numpy_transformer().get(ng.variable({"A": 2}, dtype, x)),
    "function": lambda x, dtype: numpy_transformer().get(ng.variable({"A": 2}, dtype, lambda _: x)),
    "tensor": lambda x, dtype: ng.tensor(x, ["A"], dtype).numpy(),
}


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize(
    ("values", "dtype", "cause"),
    [
        ([1, 0.9], "int32", "int32 cannot hold 0.9"),
        (np.float32([1, np.nan]), "int64", "int64 cannot hold nan"),
        (np.int64([0, 2**32 + 1]), "int32", "int32 cannot hold 4294967297"),
        ([-100, 3], "uint8", "uint8 cannot hold -100"),
        ([0, 0.5], "bool", "bool cannot hold 0.5"),
        ([1, 2**24 + 1], "float32", "float32 would round the integer 16777217"),
        (np.int16([0, 257]), "bfloat16", "bfloat16 would round the integer 257"),
        (np.ma.array([1, 2], mask=[0, 1]), "float32", "masked array"),
        (np.ma.array([1, 2], np.float32, mask=[0, 1]), "float32", "masked array"),
        ([1.0, np.ma.masked], "float32", "masked array"),
    ],
)
def test_a_number_that_would_change_is_refused(way, values, dtype, cause):
    with pytest.raises(ValueError, match=cause):
        WAYS_IN[way](values, dtype)


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize(
    ("values", "dtype"),
    [([-128.0, 127.0], "int8"), ([0, 1], "bool"), ([2**40, -(2**24)], "float32")],
)
def test_a_number_that_the_type_holds_is_taken(way, values, dtype):
    assert WAYS_IN[way](values, dtype).tolist() == values


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(NAMES, 2)))
def test_exactly_the_numbers_that_survive_a_cast_are_accepted(source, target):
    edges = [s * (2**n + d) for n in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
             for d in (-1, 0, 1) for s in (1, -1)]  # fmt: skip
    source, target = named(source), named(target)
    if is_float(source):
        with np.errstate(all="ignore"):
            given = np.array([*map(float, edges), 0.5, -0.5, np.nan, np.inf]).astype(source)
    else:
        low, high = (0, 1) if source.kind == "b" else (np.iinfo(source).min, np.iinfo(source).max)
        given = np.array([edge for edge in edges if low <= edge <= high], source)
    for value in given.reshape(-1, 1):
        with np.errstate(all="ignore"):
            cast = value.astype(target)
        number = value.item()
        if is_float(target):
            is_held = is_float(source) or cast.item() == number
        else:
            is_whole = math.isfinite(number) and number == int(number)
            is_held = is_whole and (
                target.kind == "b" or np.iinfo(target).min <= number <= np.iinfo(target).max
            )
        if is_held:
            assert convert_exactly(value, target).tobytes() == cast.tobytes()
        else:
            with pytest.raises(ValueError, match=target.name):
                convert_exactly(value, target)


def test_python_integers_are_not_rounded_on_the_way_to_an_array():
    assert fed([2**63 + 1, 1.0], "uint64").tolist() == [2**63 + 1, 1]
    assert fed([2**70, 1], "float32").tolist() == [2**70, 1]
    for values in [2**53 + 1, 0.5], [2**70 + 1, 1]:
        with pytest.raises(ValueError, match="would round the integer"):
            fed(values, "float64")


def test_a_fed_python_int_is_checked():
    x = ng.placeholder(())
    run = numpy_transformer().computation(x, x)
    assert run(2**30) == 2**30
    with pytest.raises(ng.GraphError, match="would round"):
        run(2**24 + 1)


def test_a_sparse_matrix_is_checked():
    x = ng.sparse_placeholder({"N": 1, "F": 1})
    run = numpy_transformer().computation(ng.dot(x, ng.constant(1, {"F": 1})), x)
    with pytest.raises(ng.GraphError, match="would round"):
        run(scipy.sparse.csr_array(np.array([[2**24 + 1]])))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ng.put(x, "A", 0, 0.5),
        lambda x: ng.fill(x, np.nan),
        lambda x: ng.pad(x, [1], value=-np.inf),
    ],
)
def test_a_literal_that_an_integer_tensor_cannot_hold_is_refused(build):
    with pytest.raises(ng.GraphError, match="int32"):
        build(ng.variable({"A": 2}, "int32"))


def test_an_int_in_arithmetic_is_a_literal_with_or_without_jit():
    x, count = ng.tensor(1.0), 10**10 + 1
    assert ng.jit(lambda x, n: x * n)(x, count).item() == (x * count).item() == np.float32(count)


def test_an_integer_among_floats_is_not_rounded_either():
    assert ng.evaluate(ng.constant([1e30, 2**24 + 2, 0.5]))[1] == 2**24 + 2
    with pytest.raises(ng.GraphError, match="would round the integer 16777217"):
        ng.constant([2**24 + 1, 0.5])
