"""Products of many tensors: their values, and the order that they are computed in."""

import itertools
import math

import numpy as np
import pytest
from onnx_export.support import exported

import ngraph_ir as ng
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.transformers.passes.purify import purify
from ngraph_ir.transformers.passes.simplify import simplify


def chain(*lengths, dtype=None):
    axes = [ng.make_axis(length, f"a{at}") for at, length in enumerate(lengths)]
    return [ng.placeholder(pair, dtype) for pair in itertools.pairwise(axes)]


def summed_in_turn(y):
    dots = (op for op in ng.Op.ordered_ops(y) if isinstance(op._primitive, Dot))
    return [name for op in dots for name in op._primitive.over.names]


def largest_value(results, parameters):
    graph = simplify(purify(results, parameters, None).graph)
    return max(op.axes.size for op in graph.ops())


@pytest.mark.parametrize(
    ("lengths", "order"),
    [
        ((50, 50, 50, 50), ["a1", "a2"]),
        ((500, 500, 500, 4), ["a2", "a1"]),
        ((500, 4, 500, 4), ["a2", "a1"]),
        ((None, None, None, 1), ["a2", "a1"]),
        ((*[100] * 12, 1), [f"a{at}" for at in range(11, 0, -1)]),
    ],
)
def test_dot_takes_the_cheapest_order(lengths, order):
    assert summed_in_turn(ng.dot(*chain(*lengths))) == order


def test_dot_of_hundreds_of_operands():
    factors = chain(*[2] * 201, dtype="int64")
    run = ng.transformers.make_transformer_factory("numpy")().computation(
        ng.dot(*factors), *factors
    )
    assert run(*[[[1, 1], [0, 1]]] * 200).tolist() == [[1, 200], [0, 1]]


def test_eager_tensors_are_ordered_by_their_real_lengths():
    """From left to right, the first product would have 2**36 elements."""
    a, b, c = (
        ng.tensor(np.ones(shape), list(names))
        for shape, names in [((2**18, 1), "ij"), ((1, 2**18), "jk"), ((2**18, 1), "kl")]
    )
    assert (ng.dot(a, b, c).numpy() == 2**18).all()


def test_sixteen_bit_floats_are_rounded_once(transformer):
    factors = chain(1, 2, 2, 1, dtype="float16")
    run = transformer.computation(ng.dot(*factors), *factors)
    assert run([[2**10] * 2], [[2**10] * 2] * 2, [[2**-20]] * 2).item() == 4


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_agree_with_einsum(seed):
    rng = np.random.default_rng(seed)
    lengths = dict(zip("abcde", rng.integers(5, 9, 5).tolist(), strict=True))
    layouts = ["".join(rng.permutation(list(lengths))[:count]) for count in rng.integers(1, 4, 5)]
    xs = [ng.placeholder({name: lengths[name] for name in each}, "float64") for each in layouts]
    values = [rng.normal(size=x.axes.lengths) for x in xs]
    names = list(dict.fromkeys("".join(layouts)))
    over = [name for name in names if rng.random() < 0.7]
    shared = [name for name in over if "".join(layouts).count(name) > 1]
    results = [ng.sum(-math.prod(xs) / 3, over), ng.dot(*xs, shared)]
    run = ng.transformers.make_transformer().computation(results, *xs)
    for y, actual, scale in zip(results, run(*values), (-1 / 3, 1), strict=True):
        expected = np.einsum(f"{','.join(layouts)}->{''.join(y.axes.names)}", *values)
        np.testing.assert_allclose(actual, scale * expected, 1e-10, 1e-10)


@pytest.mark.parametrize("reduce", [ng.sum, ng.mean])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_a_sum_of_a_product_and_two_orders_of_its_gradients_stay_small(reduce, order):
    xs = chain(20, 20, 20, 20)
    y = reduce(math.prod(xs[at] for at in order), ["a1", "a2"])
    first = ng.deriv(ng.squared_L2(y, out_axes=()), xs)
    second = ng.deriv(sum(map(ng.squared_L2, first)), xs)
    assert largest_value([y, *first, *second, ng.jvp(y, xs, xs)], xs) == 20 * 20


def test_the_gradients_of_a_sum_over_all_axes_stay_small():
    xs = chain(20, 20, 20, 20, 20)
    y = ng.sum(math.prod(xs))
    assert largest_value([y, *ng.deriv(y, xs)], xs) == 20 * 20


def test_a_sum_of_a_product_compiles_once_for_free_lengths():
    xs = chain(None, None, None, None)
    y = ng.sum(math.prod(xs), ["a1", "a2"])
    run = ng.transformers.make_transformer().computation(y, *xs)
    for lengths in [(3, 4, 5, 6), (40, 1, 2, 9), (2, 0, 3, 1)]:
        values = [np.ones(shape) for shape in itertools.pairwise(lengths)]
        np.testing.assert_array_equal(run(*values), np.linalg.multi_dot(values))
    assert not run(np.ones((2, 0)), np.ones((0, 3)), np.full((3, 1), np.inf)).any()
    assert (run.stats.compiles, run.ir("simplified").count("dot(")) == (1, 2)


@pytest.mark.parametrize(
    "term",
    [
        lambda x, y: ng.square(x - y),
        lambda x, y: (x * y + y * x) * (y * x + x * y) + x,
        lambda x, y: ng.cast(ng.cast(x, "int8") * ng.cast(y, "int8"), "int32"),
    ],
    ids=["differences", "products of sums", "products that wrap round"],
)
def test_what_is_not_multiplied_out(term):
    x, y = chain(30, 30, 30)
    assert largest_value([ng.sum(term(x, y), "a1")], [x, y]) == 30**3


def test_the_onnx_export_of_a_sum_of_a_product_is_two_products(tmp_path):
    xs = chain(20, 20, 20, 20)
    model = exported(tmp_path, ng.sum(math.prod(xs[1:], start=xs[0]), ["a1", "a2"]), *xs)
    values = [np.random.default_rng(0).random((20, 20), np.float32) for _ in xs]
    np.testing.assert_allclose(model(*values)[0], np.linalg.multi_dot(values), 1e-5)
    assert [node.op_type for node in model.proto.graph.node] == ["MatMul", "MatMul"]
