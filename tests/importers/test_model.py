"""What every format's model does, on a small format of the tests' own."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.known import Lengths
from ngraph_ir.importers.net import Input, Net
from ngraph_ir.importers.nodes import NetNode, Weight
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.importers.registry import Operators

toy = Operators("toy")
toy("MatMul")(lambda a, b: ps.matmul(a, b))
toy("Scale", statistics=[1])(lambda x, by: ps.elementwise(ng.multiply, x, by))


@toy("Reshape")
def reshape(x, shape: Lengths):
    return ps.reshape(x, shape)


X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
LINEAR = [NetNode("Scale", "scale", ["h", "s"], ["y"]), NetNode("MatMul", "dot", ["x", "w"], ["h"])]


def model(nodes=LINEAR, **options):
    inputs = {"x": Input(X.dtype, ["batch", 3]), "shape": Input(np.dtype("int64"), [2])}
    weights = {"w": Weight(W), "s": Weight(np.full(4, 2, np.float32))}
    return OpenedModel(Net(toy, nodes, inputs, ["y"], weights), **options)


def test_plain_calls_fold_the_weights_and_still_see_training(transformer):
    net = model(transformer=transformer, axes={"y": [None, "Y"]})
    assert list(net.variables) == ["w"]
    assert net.outputs["y"].axes.names == ("N", "Y")
    np.testing.assert_allclose(net(x=X)["y"], 2 * X @ W, atol=1e-5)
    assert not net.computation(x=X)._pure.tensors
    step = ng.nn.GradientDescentMomentum(0.5)(ng.sum(net.outputs["y"]))
    net.transformer.computation(step, net.inputs["x"])(X)
    trained = W - X.mean(0)[:, None]
    np.testing.assert_allclose(net(x=X)["y"], 2 * X @ trained, atol=1e-5)


def test_an_input_that_decides_a_shape_is_read_at_each_call(transformer):
    net = model([NetNode("Reshape", "view", ["x", "shape"], ["y"])], transformer=transformer)
    for shape in ([3, 2], [1, 6]):
        np.testing.assert_array_equal(net(x=X, shape=shape)["y"], X.reshape(shape), strict=True)


def test_an_inner_tensor_can_be_fed(transformer):
    assert model(transformer=transformer)(h=np.ones((1, 4)))["y"].tolist() == [[2] * 4]


def test_all_that_is_unsupported_is_reported_at_once():
    nodes = [
        NetNode("Odd", "first", ["x"], ["a"]),
        NetNode("Odd", "second", ["a"], ["b"]),
        NetNode("MatMul", "dot", ["b", "w"], ["y"], {"fused": 1}),
        NetNode("Unused", "aside", ["x"], ["c"]),
    ]
    with pytest.raises(UnsupportedError, match=r"Odd \(2 nodes\): 'first', 'second'") as caught:
        model(nodes).require_supported()
    assert set(caught.value.ops) == {"Odd", "MatMul with the attribute 'fused'"}


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([LINEAR[0], NetNode("MatMul", "dot", ["y", "w"], ["h"])], "cycle"),
        (LINEAR[:1], "the tensor 'h' is missing"),
        ([*LINEAR, NetNode("MatMul", "again", ["x", "w"], ["h"])], "both compute"),
        ([NetNode("MatMul", "dot", ["w", "w"], ["y"])], r"'dot' \(MatMul\).*\(3, 4\) and \(3, 4\)"),
    ],
)
def test_a_bad_graph_is_refused_by_cause(nodes, cause):
    with pytest.raises(ModelError, match=cause):
        model(nodes)(x=X)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [({}, "needs a value for 'x'"), ({"X": X}, "did you mean 'x'"), ({"x": X.T}, "has the shape")],
)
def test_a_bad_call_is_refused_by_cause(arrays, cause):
    with pytest.raises(ModelError, match=cause):
        model()(**arrays)


@pytest.mark.parametrize(
    "shape", [[3, np.nan], [3, 2.5], np.uint64([3, 2**63]), np.ma.array([3, 2], mask=[0, 1])]
)
def test_a_feed_that_would_change_is_refused_by_every_way_in(shape):
    net = model([NetNode("MatMul", "dot", ["shape", "shape"], ["y"])])
    for call in net, net.computation:
        with pytest.raises(ModelError, match="cannot feed 'shape'"):
            call(shape=shape)
    with pytest.raises(ng.GraphError, match="shape"):
        net.transformer.computation(net.outputs["y"], net.inputs["shape"])(shape)
    assert net(shape=[3.0, 2.0])["y"] == 13


@pytest.mark.parametrize(
    ("take", "origin"),
    [
        (lambda net: net.inputs["x"], "from the model's inputs"),
        (lambda net: net.outputs["y"], "from node 'scale' (Scale)"),
        (lambda net: net.tensor("h"), "from node 'dot' (MatMul)"),
        (lambda net: net.variables["w"], "'w' f32[POS_1=3, POS_0=4], made at test_model.py"),
    ],
)
def test_an_error_says_where_an_imported_op_is_from(take, origin):
    with pytest.raises(ng.AxisError) as caught:
        take(model()) + ng.constant(1, {"POS_0": 5})
    assert origin in str(caught.value)
