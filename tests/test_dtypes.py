"""Result dtypes where operands differ, are literals, or are overridden by `dtype=`."""

import itertools
import operator

import ml_dtypes
import numpy as np
import pytest

import ngraph_ir as ng

SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
EXACT = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, ng.maximum]
ORDERINGS = [operator.lt, operator.le, operator.gt, operator.ge]


def tensor(dtype):
    return ng.placeholder({"A": 2}, dtype)


def run(transformer, build, *arrays):
    """The values of `build` on placeholders, so that nothing is folded away."""
    inputs = [ng.placeholder(dict(zip("AB", a.shape, strict=False)), a.dtype) for a in arrays]
    return transformer.computation(build(*inputs), *inputs)(*arrays)


def assert_same(actual, values, dtype):
    np.testing.assert_array_equal(actual, np.array(values, dtype), strict=True)


@pytest.mark.parametrize("data", [3, [1, 2], np.ones(2, np.int8), np.ones(2), [True, False]])
def test_tensors_are_float32_whatever_the_data(data):
    axes = ng.constant(data).axes
    assert ng.constant(data).dtype == np.float32
    for make in (ng.placeholder, ng.variable, ng.persistent_tensor):
        assert make(axes, initial_value=data).dtype == np.float32


@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [
        (float, np.float64),
        (int, np.int64),
        (bool, np.bool_),
        ("u1", np.uint8),
        (">f4", np.float32),
        (np.longlong, np.int64),
        ("bfloat16", ml_dtypes.bfloat16),
        (np.dtype(np.half), np.float16),
    ],
)
def test_dtype_is_anything_that_numpy_accepts(spelling, dtype):
    assert tensor(spelling).dtype == dtype
    assert ng.cast(tensor(None), spelling).dtype == dtype


def test_integers_promote_as_in_numpy():
    for a, b in itertools.product([*SIGNED, *UNSIGNED], repeat=2):
        for function in EXACT:
            assert function(tensor(a), tensor(b)).dtype == np.promote_types(a, b)


def test_a_float_wins_over_any_integer():
    for real, whole in itertools.product(FLOATS, [*SIGNED, *UNSIGNED]):
        for function in (*EXACT, operator.truediv, operator.pow, ng.dot):
            assert function(tensor(real), tensor(whole)).dtype == real
            assert function(tensor(whole), tensor(real)).dtype == real


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("float16", "bfloat16", "float32"),
        ("float16", "float32", "float32"),
        ("bfloat16", "float64", "float64"),
        ("float32", "float64", "float64"),
        ("int32", "uint32", "int64"),
    ],
)
def test_the_wider_operand_wins(a, b, result):
    for x, y in itertools.permutations([tensor(a), tensor(b)]):
        joined = [ng.stack([x, y], "S"), ng.concat_along_axis([x, y], "A"), ng.where(x, x, y)]
        assert [op.dtype for op in [x * y, ng.dot(x, y), *joined]] == [np.dtype(result)] * 5


@pytest.mark.parametrize("dtype", [*SIGNED, *UNSIGNED, *FLOATS])
def test_a_literal_takes_the_type_of_the_tensor(dtype):
    x, with_float = tensor(dtype), dtype if dtype in FLOATS else "float32"
    for function in EXACT:
        for whole in (2, np.int64(2), np.uint8(2), np.array(2)):
            assert function(x, whole).dtype == function(whole, x).dtype == dtype
        for real in (2.0, np.float64(2), np.float16(2), ml_dtypes.bfloat16(2)):
            assert function(x, real).dtype == function(real, x).dtype == with_float
    assert (x / 2).dtype == (2 / x).dtype == (x**2).dtype == (2**x).dtype == with_float
    assert ng.stack([x[0], 1], "S").dtype == ng.where(x, x, 0).dtype == dtype
    assert (x < 2).dtype == (np.float64(2) < x).dtype == ng.equal(x, x).dtype == np.bool_


def test_a_literal_keeps_all_its_digits(transformer):
    real, whole = run(
        transformer, lambda x, n: [x + 0.1, n + (2**62 + 1)], np.zeros(1), np.ones(1, np.int64)
    )
    assert_same(real, [0.1], np.float64)
    assert_same(whole, [2**62 + 2], np.int64)


def test_a_literal_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match=r"(?s)literal 256 does not fit uint8.*ng\.cast"):
        tensor("uint8") + 256


@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint64"])
def test_comparisons_take_literals_beyond_the_range(transformer, dtype):
    info = np.iinfo(dtype)
    cases = list(itertools.product(ORDERINGS, [info.min - 1, info.min, info.max, info.max + 1]))
    results = run(
        transformer,
        lambda x: [ng.stack([compare(x, literal) for compare, literal in cases], "S")],
        np.array([info.min, info.max], dtype),
    )
    expected = [[compare(x, literal) for x in (info.min, info.max)] for compare, literal in cases]
    assert_same(results[0], expected, np.bool_)


def test_integers_stay_exact_beyond_the_digits_of_a_float(transformer):
    x, y = [2**60 + 1, -(2**60) - 3, 7], [3, 3, -2]
    *elementwise, total, product, dot = run(
        transformer,
        lambda x, y: [*(f(x, y) for f in EXACT), ng.sum(x), ng.prod(x[::2]), ng.dot(x, y)],
        np.array(x),
        np.array(y),
    )
    for function, actual in zip([*EXACT[:-1], max], elementwise, strict=True):
        assert_same(actual, list(map(function, x, y)), np.int64)
    assert (int(total), int(product), int(dot)) == (5, 7 * x[0], -20)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_floats_accumulate_in_float32(transformer, dtype):
    # A 16-bit running sum of ones stalls at 2048 or at 256.
    def build(x):
        everything = ng.scatter_add(x, {"V": 1}, ng.constant(0, x.axes))
        return [ng.sum(x), ng.dot(x, x), ng.cumsum(x, "A")[-1], everything[0], ng.mean(x * 64) * 64]

    for total in run(transformer, build, np.ones(4096, dtype)):
        assert_same(total, 4096, dtype)


def test_float16_intermediates_do_not_overflow(transformer):
    def build(x, n):
        return [ng.L2_norm(x), ng.variance(x / 2), ng.logsumexp(x), x / n]

    x = np.array([300, 400], np.float16)
    norm, variance, largest, ratio = run(transformer, build, x, np.array([76800, 102400]))
    assert (norm, variance, largest) == (500, 625, 400)
    assert_same(ratio, [1 / 256] * 2, np.float16)


def test_dtype_overrides_before_integers_overflow(transformer):
    def build(x):
        wide = {"dtype": np.int32}
        return [
            ng.add(x, x, **wide)[0],
            ng.multiply(x, 1000, **wide)[0],
            ng.sum(x, **wide),
            ng.prod(x, **wide),
            ng.dot(x, x, **wide),
            ng.cumsum(x, "A", **wide)[1],
        ]

    results = run(transformer, build, np.array([100, 100], np.int8))
    assert_same(np.stack(results), [200, 100000, 200, 10000, 20000, 200], np.int32)


def test_dtype_overrides_the_precision(transformer):
    def build(n):
        return [
            ng.divide(n, 3, dtype=np.float64),
            ng.mean(n, dtype=np.float64),
            ng.cumsum(n % 4096 + 2048, "A", dtype=np.float16),
            ng.less(n, 2, dtype=bool),
            ng.argmax(n, dtype=np.int64),
        ]

    ratio, mean, running, below, position = run(transformer, build, np.array([2**24 + 1, 1]))
    assert_same(ratio, [(2**24 + 1) / 3, 1 / 3], np.float64)
    assert_same(mean, 2**23 + 1, np.float64)
    assert_same(running, [2049, 4098], np.float16)
    assert_same(below, [False, True], bool)
    assert_same(position, 0, np.int64)


def test_a_narrower_dtype_applies_to_the_result_alone(transformer):
    def build(x):
        return [ng.sum(x, dtype=np.int32), ng.subtract(x * 1e6, x * 1e6 - 3, dtype=np.float16)]

    total, difference = run(transformer, build, np.array([0.5, 0.75], np.float32))
    assert_same(total, 1, np.int32)
    assert_same(difference, [3, 3], np.float16)


def test_mixed_signs_compare_by_value(transformer):
    signed, unsigned = np.array([-1, 5], np.int32), np.array([2**32 - 1, 5], np.uint32)
    less, equal = run(transformer, lambda a, b: [a < b, ng.equal(a, b)], signed, unsigned)
    assert (less.tolist(), equal.tolist()) == ([1, 0], [0, 1])


def test_an_error_names_the_operand_and_not_its_conversion():
    counts = ng.placeholder({"A": 3}, np.int32, name="counts")
    for build in (ng.add, ng.logical_and, lambda n, x: ng.stack([n, x], "S")):
        with pytest.raises(ng.IncompatibleAxesError, match=r"'counts' i32\[A=3\], made at"):
            build(counts, tensor("float32"))
