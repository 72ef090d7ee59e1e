"""Signatures, Python numbers, and the refusals of a compiled function."""

import dataclasses
import gc
import math
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import shaped as ns

from .support import array, assert_close, random, total

pytestmark = pytest.mark.usefixtures("transformer_factory")


@dataclasses.dataclass
class Point:
    x: object
    y: object


def test_one_trace_for_each_signature():
    traced = []

    @ng.jit
    def shifted(x, how="up"):
        traced.append(how)
        return x + 1 if how == "up" else x - 1

    firsts = [random(A=2), random(A=3), random(B=2), ng.tensor([1, 2], "A")]
    for x in [*firsts, random(1, A=2), *firsts]:
        assert_close(shifted(x), x.numpy() + 1)
        assert (shifted(x=x).axes, shifted(x).dtype) == (x.axes, x.dtype)
    assert_close(shifted(x, how="down"), x.numpy() - 1)
    assert traced == ["up"] * 4 + ["down"]
    assert shifted.__name__ == "shifted"


def test_results_keep_their_tree_and_may_differ_in_shape():
    @ng.jit
    def parts(a, b):
        product = ns.matmul(a, b)
        return [a, b, product], {"sum": Point(total(product), "label"), "fixed": np.ones(2)}, None

    arrays, extra, nothing = parts(array(2, 3), array(3, 4))
    product = array(2, 3) @ array(3, 4)
    for actual, expected in zip(arrays, [array(2, 3), array(3, 4), product], strict=True):
        assert_close(actual, expected)
    assert_close(extra["sum"].x, product.sum())
    assert_close(extra["fixed"], [1, 1])
    assert (type(arrays), extra["sum"].y, nothing) == (list, "label", None)


def test_a_result_does_not_share_memory_with_an_array_that_was_passed():
    source = array(3)
    result = ng.jit(lambda x: x)(source)
    source[:] = 0
    assert_close(result, array(3))


def test_a_dicts_order_and_an_axis_length_are_part_of_the_signature():
    first = ng.jit(lambda named: next(iter(named.values())))
    x, y = ng.tensor(1.0), ng.tensor(2.0)
    assert [first({"a": x, "b": y}).item(), first({"b": y, "a": x}).item()] == [1, 2]
    count = ng.jit(ng.arange)
    assert [count(ng.make_axis(n, "A")).numpy().tolist() for n in (1, 2)] == [[0], [0, 1]]


def test_numbers_vary_without_a_new_trace(compiles):
    @ng.jit
    def moved(x, rate, step):
        return x - rate / (1 + step) ** 0.5 * (x > rate) + ng.cast(step, x.dtype), step + 1

    x, step = random(A=4), 0
    for rate in (0.1, 0.5, -0.2):
        expected = x.numpy() - rate / (1 + step) ** 0.5 * (x.numpy() > rate) + step
        result, step = moved(x, rate, step)
        assert_close(result, expected)
    assert (type(step), step, len(compiles)) == (int, 3, 1)


def test_numbers_are_typed_as_literals():
    scaled = ng.jit(lambda x, factor: factor * x)
    assert scaled(ng.tensor(1, dtype=np.float64), 0.1).item() == 0.1
    assert scaled(ng.tensor(1, dtype=np.float16), np.float64(0.5)).dtype == np.float16
    byte = ng.tensor(2, dtype=np.int8)
    assert [scaled(byte, 3).dtype, scaled(byte, 3.0).dtype] == [np.int8, np.float32]
    with pytest.raises(ValueError, match="300 does not fit int8"):
        scaled(byte, 300)
    below = ng.jit(lambda x, limit: x < limit)
    assert [below(byte, limit).item() for limit in (1, 300, -300, 3)] == [0, 1, 0, 1]


def test_python_code_that_reads_a_number_gets_a_trace_for_each_answer(compiles):
    @ng.jit
    def function(x, n, scale):
        if scale > 0:
            x = x * scale
        return sum(x[i] for i in range(n))

    x = ng.tensor([1.0, 2.0, 4.0], "A")
    calls = [(2, 1.0), (2, 5.0), (3, 5.0), (2, -5.0), (2, -1.0), (3, 2.0)]
    assert [function(x, *call).item() for call in calls] == [3, 15, 35, 3, 3, 14]
    assert len(compiles) == 3


@pytest.mark.parametrize(
    "use",
    [
        lambda n: math.sqrt(n),
        lambda n: np.sqrt(n) + np.float32(2) * n,
        lambda n: len([0] * n) + (np.arange(2) * n)[1],
        lambda n: {4: 1, 9: 2}[n],
        lambda n: float(f"{n}") + n.bit_length(),
        lambda n: max(n, 5) + divmod(n, 2)[1] + round(n / 5) + (n == 4),
        lambda n: 2 ** (5 - n),
        lambda n: 10**30 * n % 7,
    ],
)
@pytest.mark.parametrize("transformer_factory", ["numpy"], indirect=True)
def test_a_traced_number_behaves_as_the_number(use, transformer_factory):
    function = ng.jit(lambda x, n: x * use(n))
    for n in (4, 9, 4):
        assert_close(function(ng.tensor(1.0), n), use(n))


def test_loops_and_branches_take_traced_numbers(compiles):
    @ng.jit
    def function(xs, start, limit):
        last, _ = ng.scan(lambda h, x: (h + x * limit, None), start, xs, "T")
        return ng.cond(limit > 2, lambda: last, lambda: start)

    xs = ng.tensor([1.0, 2.0], "T")
    assert [function(xs, *call).item() for call in [(0.5, 3), (1.5, 4), (2.5, 1)]] == [
        9.5,
        13.5,
        2.5,
    ]
    assert len(compiles) == 1


def test_a_python_if_on_a_traced_value_points_to_cond():
    with pytest.raises(TypeError, match=r"ng\.cond"):
        ng.jit(lambda x: x if total(x) > 0 else -x)(random(A=2))
    assert type(-random(A=2)) is ng.Tensor


def test_captured_tensors_methods_and_nested_functions(compiles):
    class Scaler:
        factor = ng.tensor([2.0, 3.0], "A")

        @ng.jit
        def once(self, x):
            return x * (self.factor + 1)

        @ng.jit
        def twice(self, x):
            return self.once(self.once(x))

    assert_close(Scaler().twice(ng.tensor(1.0)), [9, 16])
    assert len(compiles) == 1
    assert_close(ng.jit(lambda: Scaler().once(np.ones(())))(), [3, 4])
    p = ng.placeholder(())
    assert ng.evaluate(Scaler().once(p), {p: 2}).tolist() == [6, 8]


def test_threads_share_one_trace(compiles):
    function = ng.jit(lambda x, n: x * n)
    x = random(A=3)
    with ThreadPoolExecutor(4) as pool:
        for n, result in enumerate(pool.map(lambda n: function(x, n), range(16))):
            assert_close(result, n * x.numpy())
    assert len(compiles) == 1


def test_a_function_keeps_no_argument_alive():
    function, x = ng.jit(ng.negative), random(A=3)
    compiled = function.compile(x)
    compiled(x)
    alive = weakref.ref(x._buffer)
    del x
    gc.collect()
    assert alive() is None


def test_errors_name_an_argument_by_its_path():
    add = ng.jit(lambda p: p.x + p.y[0])
    with pytest.raises(ng.IncompatibleAxesError, match=r"'p\.y\[0\]' f32\[A=3\]"):
        add(Point(random(A=2), [random(A=3)]))
    with pytest.raises(ng.TreeError, match=r"cannot pass p\.y\[0\]: unhashable type: 'set'"):
        add(Point(1, [{2}]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ((1, 2), 1),
            "p is a tuple of length 2, but the compiled function has a value of type Point",
        ),
        ((Point(random(A=2), {"a": 1.0}), 1), r"p\.y\['b'\] is missing"),
        ((Point([random(A=2)], {"a": 1.0, "b": "x"}), 1), r"p\.x is a list of length 1, but"),
        ((Point(random(A=3), {"a": 1.0, "b": "x"}), 1), r"p\.x is a tensor f32\[A=3\].*f32\[A=2\]"),
        ((Point(ng.tensor([1, 2], "A"), {"a": 1.0, "b": "x"}), 1), r"p\.x is a tensor i64\[A=2\]"),
        ((Point(1.0, {"a": 1.0, "b": "x"}), 1), r"p\.x is a number of type float, but"),
        ((Point(random(A=2), {"a": 1, "b": "x"}), 1), r"p\.y\['a'\] is a number of type int, but"),
        ((Point(random(A=2), {"a": 1.0, "b": "y"}), 1), r"p\.y\['b'\] is 'y', but .* for 'x'"),
        ((Point(random(A=2), {"a": 2.0, "b": "x"}), 0), "n is 0, but .* for 1"),
        ((Point(random(A=2), {"a": 1.0, "b": "x"}),), r"arguments is \['p'\], but"),
    ],
)
def test_a_compiled_function_refuses_another_signature_by_its_path(arguments, message):
    function = ng.jit(lambda p, n: p.x[n] * p.y["a"])
    compiled = function.compile(Point(random(A=2), {"a": 1.0, "b": "x"}), 1)
    assert_close(compiled(n=1, p=Point(random(A=2), {"b": "x", "a": 3.0})), 3 * array(2)[1])
    assert "'p.x'" in compiled.ir("graph")
    assert compiled.stats.kernels > 0
    with pytest.raises(ng.TreeError, match=message):
        compiled(*arguments)
