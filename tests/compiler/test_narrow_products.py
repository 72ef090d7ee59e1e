"""Products that read 16-, 8- and 4-bit operands as they are stored, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.op_graph.dtypes import named
from ngraph_ir.transformers.cpu.targets import usable_targets
from ngraph_ir.transformers.loops.factors import factors_of
from ngraph_ir.transformers.loops.statements import Kind

BEST = next(iter(usable_targets().values()))
TARGETS = dict(usable_targets())
if BEST.extensions:
    TARGETS[f"{BEST.name} alone"] = replace(BEST, extensions=frozenset())
if "+avxvnni" in BEST.features.split(",") and BEST.name != "avx2":
    TARGETS["avxvnni"] = replace(
        TARGETS["avx2"], features="+avxvnni", extensions=frozenset({"avxvnni"})
    )
EVERY_TARGET = [
    pytest.param(name, marks=[] if each is BEST else pytest.mark.slow)
    for name, each in TARGETS.items()
]
FORMS = ["bfloat16", "float16", (8, None), (8, 32), (4, None), (4, 32), (4, 20), (4, 3)]


def native(target=BEST.name, **options):
    transformer = ng.transformers.make_transformer_factory("cpu", **options)()
    transformer._target = TARGETS[target]
    return transformer


def exactly(op):
    oracle = ng.transformers.make_transformer_factory("numpy")()
    return ng.evaluate(op, transformer=oracle).astype(np.float64)


def narrow_weight(rng, form, axes):
    values = rng.normal(size=tuple(axes.values())).astype(np.float32)
    if isinstance(form, str):
        return ng.constant(values.astype(named(form)), axes, form)
    return ng.quantize(ng.constant(values, axes), form[0], "I", form[1])


def assert_product(got, x, w):
    assert (abs(got - x @ w) <= 2e-6 * (abs(x) @ abs(w))).all()


def products(run):
    plan = run._program().plan
    return [launch.kernel for launch in plan.launches() if launch.kernel.kind is Kind.CONTRACT]


def stored_types(kernel):
    return {kernel.instructions[factor.load].dtype.name for factor in factors_of(kernel)}


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_narrow_constant_serves_any_count_of_rows_from_one_kernel(form, target):
    rng = np.random.default_rng(0)
    w = narrow_weight(rng, form, {"O": 83, "I": 1101})
    x = ng.placeholder({"N": None, "I": 1101})
    run, values = native(target).computation(ng.dot(x, w), x), exactly(w).T
    for rows in (1, 2, 3, 0, 29):
        given = rng.normal(size=(rows, 1101)).astype(np.float32)
        assert_product(run(given), given.astype(np.float64), values)
    assert (run.stats.kernels, run.stats.arena_bytes) == (1, 0)
    assert sum(each.nbytes for each in run._program().plan.constants) <= values.size * 2


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize(("rows", "axes"), [(1, {"I": 64, "O": 40}), (7, {"I": 45, "O": 130})])
def test_fixed_rows_and_columns_that_lie_side_by_side(form, target, rows, axes):
    rng = np.random.default_rng(1)
    w, x = narrow_weight(rng, form, axes), ng.placeholder({"N": rows, "I": axes["I"]})
    given = rng.normal(size=(rows, axes["I"])).astype(np.float32)
    run = native(target).computation(ng.dot(x, w), x)
    assert_product(run(given), given.astype(np.float64), exactly(w))
    assert (len(products(run)), run.stats.arena_bytes) == (1, 0)


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("form", ["bfloat16", (8, None), (4, 32), (4, 20)], ids=str)
def test_a_gradient_and_a_lookup_make_no_wide_copy(form, target):
    rng = np.random.default_rng(2)
    w = narrow_weight(rng, form, {"O": 200, "I": 96})
    x, dy = ng.placeholder({"N": 9, "I": 96}), ng.placeholder({"N": 9, "O": 200})
    rows = ng.placeholder({"N": 9}, np.int32)
    y = ng.dot(x, w)
    run = native(target).computation([y, ng.deriv(y, x, dy), ng.take(w, "O", rows)], x, dy, rows)
    given, error = (rng.normal(size=op.axes.lengths).astype(np.float32) for op in (x, dy))
    picked, values = rng.integers(200, size=9), exactly(w)
    result, gradient, found = run(given, error, picked)
    assert_product(result, given.astype(np.float64), values.T)
    assert_product(gradient, error.astype(np.float64), values)
    np.testing.assert_array_equal(found, values[picked])
    assert run.stats.arena_bytes < 1024


@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_narrow_state_is_decoded_where_it_lies(dtype, rows):
    rng = np.random.default_rng(3)
    values = rng.integers(-100, 100, (70, 150)).astype(dtype)
    w = ng.persistent_tensor({"I": 70, "O": 150}, dtype, values)
    x = ng.placeholder({"N": None, "I": 70})
    run = native().computation(ng.dot(x, 0.5 * ng.cast(w, np.float32)), x)
    given = rng.normal(size=(rows, 70)).astype(np.float32)
    assert_product(run(given), given.astype(np.float64), values.astype(np.float64) / 2)
    assert run.stats.arena_bytes == 0


@pytest.mark.parametrize("loop", ["scan", "while_loop"])
def test_a_weight_stays_narrow_in_a_loop(loop):
    rng = np.random.default_rng(4)
    w = narrow_weight(rng, (4, 32), {"O": 128, "I": 128})
    x = ng.placeholder({"N": 3, "I": 128})

    def step(h):
        return ng.tanh(ng.rename(ng.dot(h, w), {"O": "I"}) / 16)

    if loop == "scan":
        last, _ = ng.scan(lambda h, _: (step(h), ()), x, ng.arange(ng.make_axis(3, "T")), "T")
    else:
        _, last = ng.while_loop(
            lambda c: c[0] < 3, lambda c: (c[0] + 1, step(c[1])), (ng.constant(0), x)
        )
    run, expected = native().computation(last, x), rng.normal(size=(3, 128)).astype(np.float32)
    got = run(expected)
    for _ in range(3):
        expected = np.tanh(expected @ exactly(w).T / 16)
    np.testing.assert_allclose(got, expected, atol=1e-5)
    assert run.stats.arena_bytes < 128 * 128


def test_an_axis_of_two_nibbles_has_one_byte():
    rng = np.random.default_rng(9)
    w = ng.quantize(ng.constant(rng.normal(size=(64, 2, 20)), {"I": 64, "G": 2, "O": 20}), 4, "G")
    x, given = ng.placeholder({"N": 3, "I": 64}), rng.normal(size=(3, 64)).astype(np.float32)
    got = native().computation(ng.dot(x, w), x)(given)
    assert_product(got.reshape(3, 40), given.astype(np.float64), exactly(w).reshape(64, 40))


def extreme_bytes(rng, dtype, shape):
    """Mostly the ends of the range, where a sum in 16 bits would saturate."""
    limits = np.iinfo(dtype)
    choices = [limits.min, limits.max, limits.max, limits.min + 1, 1, 77]
    return rng.choice(choices, shape).astype(dtype)


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("dtypes", [("u1", "i1"), ("i1", "i1"), ("u1", "u1")], ids="-".join)
def test_products_of_bytes_are_exact(dtypes, is_constant, target):
    rng = np.random.default_rng(5)
    depth = 4203 if is_constant else None
    x = ng.placeholder({"N": None, "I": depth}, dtypes[0])
    values = extreme_bytes(rng, dtypes[1], (4203, 70))
    if is_constant:
        w = ng.constant(values, {"I": depth, "O": 70}, dtypes[1])
    else:
        w = ng.placeholder([x.axes[1], ng.make_axis(70, "O")], dtypes[1])
    run = native(target).computation(ng.dot(x, w), x, *[w] * (not is_constant))
    for rows, terms in [(21, 4203), (1, 4203)] if is_constant else [(21, 1030), (40, 7), (19, 1)]:
        given = extreme_bytes(rng, dtypes[0], (rows, terms))
        got = run(given) if is_constant else run(given, values[:terms])
        np.testing.assert_array_equal(got, given.astype(np.int64) @ values[:terms].astype(np.int64))
    assert [stored_types(kernel) <= {"int8", "uint8", "int16"} for kernel in products(run)] == [
        True
    ]


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 3), ("i1", 20)])
def test_a_convolution_of_dequantised_tensors_is_summed_as_integers(dtype, channels, target):
    rng = np.random.default_rng(6)
    codes = ng.placeholder({"N": None, "C": channels, "H": 9, "W": 11}, dtype)
    zero, shape = ng.placeholder((), dtype), {"K": 40, "C": channels, "H": 3, "W": 3}
    filters = ng.constant(extreme_bytes(rng, "i1", tuple(shape.values())), shape, "i1")
    zeros = ng.constant(rng.integers(-9, 9, 40) * (dtype == "u1"), {"K": 40}, "i1")
    scales = ng.constant(rng.uniform(0.5, 2, 40), {"K": 40})

    def centred(x, zero):
        return ng.cast(x, np.float32) - ng.cast(zero, np.float32)

    y = ng.conv(
        centred(codes, zero) * 0.25, scales * centred(filters, zeros), ["H", "W"], padding=1
    )
    given = extreme_bytes(rng, dtype, (2, channels, 9, 11)), 100
    run = native(target).computation(y, codes, zero)
    oracle = ng.transformers.make_transformer_factory("numpy")().computation(y, codes, zero)
    expected = oracle(*given)
    np.testing.assert_allclose(run(*given), expected, atol=1e-6 * abs(expected).max())
    assert [stored_types(kernel) <= {"int8", "uint8", "int16"} for kernel in products(run)] == [
        True
    ]


def test_a_scale_along_the_sum_keeps_the_product_in_floats():
    rng = np.random.default_rng(7)
    x, scales = ng.placeholder({"N": 5, "I": 64}, "i1"), rng.uniform(1, 2, 64).astype(np.float32)
    values = extreme_bytes(rng, "i1", (64, 48))
    w = ng.cast(ng.constant(values, {"I": 64, "O": 48}, "i1"), "f4") * ng.constant(
        scales, {"I": 64}
    )
    run, given = (
        native().computation(ng.dot(ng.cast(x, "f4"), w), x),
        extreme_bytes(rng, "i1", (5, 64)),
    )
    assert_product(
        run(given), given.astype(np.float64), values * scales[:, None].astype(np.float64)
    )
    assert [stored_types(kernel) for kernel in products(run)] == [{"float32", "int8"}]


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("is_constant", [True, False])
def test_products_of_bfloat16_are_summed_in_float32(is_constant, target):
    rng, dtype = np.random.default_rng(8), named("bfloat16")
    given, values = (rng.normal(size=shape).astype(dtype) for shape in [(33, 301), (301, 70)])
    x, axes = ng.placeholder({"N": None, "I": 301}, dtype), {"I": 301, "O": 70}
    w = (
        ng.constant(values, axes, dtype)
        if is_constant
        else ng.persistent_tensor(axes, dtype, values)
    )
    run = native(target).computation(ng.dot(x, w, dtype=np.float32), x)
    assert_product(run(given), given.astype(np.float64), values.astype(np.float64))
    assert [stored_types(kernel) for kernel in products(run)] == [{"bfloat16"}]


def test_a_product_of_bytes_of_which_one_is_repeated_along_the_sum():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(256, size=shape, dtype=np.uint8) for shape in [(9, 2), (30,)])
    x, y = ng.placeholder({"row": 9, "K": 2}, np.uint8), ng.placeholder({"column": 30}, np.uint8)
    product = ng.dot(x, ng.broadcast(y, [*y.axes, x.axes["K"]]), "K")
    found = ng.transformers.make_transformer_factory("cpu")().computation(product, x, y)(a, b)
    np.testing.assert_array_equal(found, np.outer(a.sum(1), b))
