"""Mistakes with axes that would otherwise give a plausible number."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir import shaped as ns

BINARY = [
    *("add", "subtract", "multiply", "divide", "floordivide", "mod", "power", "maximum", "minimum"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("logical_and", "logical_or", "clip"),
]
MADE_UP = {
    "bare constant": lambda: ng.constant(np.ones((2, 3))),
    "bare tensor": lambda: ng.tensor(np.ones((2, 3))),
    "shaped": lambda: ns.ones([2, 3]),
    "renamed in part": lambda: ng.rename(ns.ones([2, 3]), {"POS_1": "N"}),
    "nout": lambda: nn.Affine(1.0, 3)(ng.placeholder({"N": 2, "F": 4})),
    "sliced": lambda: ng.constant(np.ones((2, 4)))[:, 1:],
    "flattened": lambda: ng.flatten(ng.constant(np.ones((2, 3)))),
}


def named():
    return ng.placeholder({"N": 2, "Y": 3})


@pytest.mark.parametrize("name", BINARY)
def test_every_elementwise_op_refuses_an_outer_product_with_a_made_up_axis(name):
    for pair in (named(), ns.ones([3])), (ns.ones([3]), named()):
        with pytest.raises(ng.UnmatchedAxesError, match=r"(?s)outer product.*'POS_0'.*broadcast"):
            getattr(ng, name)(*pair)


@pytest.mark.parametrize("make", MADE_UP.values(), ids=MADE_UP)
def test_every_made_up_axis_is_known_as_one(make):
    x = make()
    for mistake in (
        lambda: x - named(),
        lambda: ng.where(named() > 0, x, 0),
        lambda: ng.where(1, x=named(), y=x),
        lambda: ng.scan(lambda c, _: (c, x * named()), 0, None, ng.make_axis(2, "T")),
    ):
        with pytest.raises(ng.UnmatchedAxesError, match="outer product"):
            mistake()


def test_a_bare_array_beside_a_tensor_is_refused_eagerly_and_in_functions():
    y, values = ng.tensor(np.arange(4.0), ["N"]), np.arange(4.0)

    def cost(y, target):
        return ng.mean((y - target) ** 2, out_axes=())

    for call in ng.jit(cost), ng.grad(cost), lambda y, t: cost(y, ng.tensor(t)):
        with pytest.raises(ng.UnmatchedAxesError, match="outer product"):
            call(y, values)


def test_a_saved_graph_remembers_which_axes_were_made_up(tmp_path):
    ng.save(tmp_path / "m.safetensors", [ng.constant([1, 2]), ng.constant([1, 2], ng.make_axis(2))])
    bare, held = ng.load(tmp_path / "m.safetensors").results
    assert len((held + named()).axes) == 3
    with pytest.raises(ng.UnmatchedAxesError):
        bare + named()


def test_outer_products_that_are_meant():
    a, b = ng.constant([1, 2], ng.make_axis(2)), ng.constant([3, 4, 5], {"B": 3})
    bare = ng.constant([1, 2])
    results = [
        a * b,
        ng.broadcast(bare, bare.axes + b.axes) * b,
        ns.multiply(ns.constant([[1], [2]]), ns.constant([[3, 4, 5]])),
        ng.dot(bare, b, ()),
        ng.where(bare > 0, ng.dot(bare, b, ()), b),
    ]
    for result in ng.evaluate(results):
        np.testing.assert_array_equal(result, np.outer([1, 2], [3, 4, 5]))
    assert ng.evaluate(ng.dot(2, b)).tolist() == [6, 8, 10]


def test_dot_refuses_tensors_that_share_no_axis():
    w = ng.placeholder({"f": 3, "H": 2})
    for x in ng.placeholder({"N": 4, "F": 3}), ng.sparse_placeholder({"N": 4, "F": 3}):
        with pytest.raises(ng.UnmatchedAxesError, match=r"(?s)share no axis.*reduction_axes=\(\)"):
            ng.dot(x, w)


OVER_FEATURES = [
    *(ng.sum, ng.prod, ng.mean, ng.variance, ng.max, ng.min, ng.argmax, ng.argmin),
    *(ng.softmax, ng.log_softmax, ng.logsumexp, ng.categorical),
]
OVER_SAMPLE = [ng.squared_L2, ng.L1_norm, ng.L2_norm, ng.tensor_size]


@pytest.mark.parametrize("op", OVER_FEATURES + OVER_SAMPLE)
def test_a_default_that_picks_no_axis_is_refused(op):
    for names in [["N"]] if op in OVER_SAMPLE else [["N"], ["REC"], ["REC", "N"]]:
        x = ng.placeholder(dict.fromkeys(names, 3))
        with pytest.raises(ng.AxisError, match=r"(?s)default axes.*name the axes"):
            op(x)
        op(x, names)
        op(x, ())
    assert not op(ng.placeholder(())).axes


def test_cross_entropies_still_give_one_value_a_sample():
    y, t = ng.constant([0.25, 0.5], {"N": 2}), ng.constant([1, 0], {"N": 2})
    binary, multi = ng.evaluate([ng.cross_entropy_binary(y, t), ng.cross_entropy_multi(y, t)])
    np.testing.assert_allclose([binary, multi], -np.log([[0.25, 0.5], [0.25, 1]]), 1e-6)


@pytest.mark.parametrize("label", [3, -1, 0.5, np.nan])
def test_one_hot_raises_for_what_is_no_position(transformer, label):
    labels = ng.placeholder({"N": 2})
    run = transformer.computation(ng.one_hot(labels, {"Y": 3}), labels)
    assert run([0, 2]).tolist() == [[1, 0], [0, 0], [0, 1]]
    with pytest.raises(ng.OutOfRangeError, match="Y=3"):
        run([1, label])


@pytest.mark.parametrize(
    "layer",
    [
        nn.LSTM(3, 1.0),
        nn.BiRNN(3, 1.0, sum_out=True),
        lambda x: nn.unroll(nn.RNNCell(3, 1.0), None, x),
        lambda x: nn.Embedding(4, 3)(ng.argmax(x)),
    ],
)
def test_a_name_that_a_layer_gave_to_a_length_is_made_up(layer):
    y = layer(ng.placeholder({"N": 2, "REC": 4, "F": 5}))
    assert len((y - ng.placeholder({"N": 2, "F": 3})).axes) == 3
    with pytest.raises(ng.UnmatchedAxesError, match="outer product"):
        y - ng.placeholder({"N": 2, "REC": 4, "Y": 3})


def test_so_are_an_iterator_s_own_axes():
    x, y = (
        nn.ArrayIterator({key: {"data": np.eye(3)} for key in "xy"}, 3).make_placeholders().values()
    )
    with pytest.raises(ng.UnmatchedAxesError, match="outer product"):
        x - y


def test_bare_labels_and_indices_are_not_paired_by_chance():
    bare, scores = ng.tensor([0, 0, 1]), np.eye(3)
    with pytest.raises(ng.UnmatchedAxesError, match="outer product"):
        ng.scatter_add(ng.tensor([1.0, 2, 3], "N"), {"K": 2}, bare)
    for logits in ng.tensor(scores), ng.tensor(scores, ["N", "POS_0"]):
        with pytest.raises(ng.UnmatchedAxesError, match="may not hold the classes"):
            nn.cross_entropy(logits, bare)
    assert nn.cross_entropy(ng.tensor(scores, ["POS_0", "Y"]), bare).axes == bare.axes
