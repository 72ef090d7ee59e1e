"""Assertions, replaced gradients and loading, as TensorFlow writes them."""

import numpy as np
import pytest
import tensorflow as tf

import ngraph_ir as ng
from ngraph_ir.importers import load_model

from .support import assert_close, compare, session, v1


def checked(x):
    return tf.debugging.assert_positive(x, message="not positive")


def plainly(x):
    with tf.control_dependencies([checked(x)]):
        return x * 2.0


def in_a_branch(x):
    return tf.cond(x[0] < 100, lambda: plainly(x), lambda: x)


def in_a_loop(x):
    def step(i, total):
        return i + 1, total + plainly(x[i])

    return tf.while_loop(lambda i, _: i < tf.size(x), step, [0, 0.0])[1]


def in_an_open_loop(x):
    return tf.while_loop(lambda t: t < 20, lambda t: [t + tf.reduce_max(plainly(x))], [0.0])[0]


def as_a_statement(x):
    @tf.function
    def inner(x):
        tf.debugging.check_numerics(tf.math.log(x), "not positive")
        tf.print(x[:0])
        return x + 1

    return inner(x) * inner(x)


def in_an_unused_loop(x):
    @tf.function
    def inner(x):
        tf.while_loop(lambda i: i < tf.size(x), lambda i: [(checked(x[i]), i + 1)[1]], [0])
        return x + 1

    return inner(x)


@pytest.mark.parametrize("is_v2", [False, True])
@pytest.mark.parametrize(
    "build", [plainly, in_a_branch, in_a_loop, in_an_open_loop, as_a_statement, in_an_unused_loop]
)
def test_an_assertion_fails_where_it_does_in_tensorflow(build, is_v2):
    (v1.enable_control_flow_v2 if is_v2 else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, [None], "x")
            y, run = tf.identity(build(x), "y"), session().run
    finally:
        v1.enable_control_flow_v2()
    model = load_model(graph.as_graph_def(), outputs=["y"])
    as_ops = model.transformer.computation(model.outputs["y"], model.inputs["x"])
    for call in as_ops, lambda x: model(x=x)["y"]:
        assert_close(call([1, 2, 3]), run(y, {x: [1, 2, 3]}))
        with pytest.raises(tf.errors.InvalidArgumentError):
            run(y, {x: [1, -2, 3]})
        with pytest.raises(ng.CheckError, match="not positive"):
            call([1, -2, 3])


def test_a_weighted_loss_with_free_shapes():
    def loss(feeds):
        labels, logits = feeds.ints(0, 4, 5, free=[0]), feeds(5, 4, free=[0])
        return v1.losses.sparse_softmax_cross_entropy(
            labels, plainly(tf.exp(logits)), feeds(5, free=[0])
        )

    compare(loss)


@pytest.mark.parametrize("beta", [1.0, 1.7])
def test_silu_has_its_gradient(beta):
    compare(lambda feeds: tf.nn.silu(feeds(3, 4), beta))


def test_a_saved_custom_gradient_is_refused(tmp_path):
    @tf.custom_gradient
    def reversed_gradient(x):
        return tf.identity(x), lambda dy: -dy

    module = tf.Module()
    module.w, module.v = tf.Variable([1.0, 2.0], name="w"), tf.Variable([3.0, 4.0], name="v")
    module.f = tf.function(
        lambda x: {"y": tf.reduce_sum(tf.nn.silu(module.v) * reversed_gradient(module.w * x))},
        [tf.TensorSpec([], name="x")],
    )
    tf.saved_model.save(module, tmp_path, signatures=module.f)
    model = load_model(tmp_path)
    assert_close(model(x=2)["y"], module.f(2.0)["y"])
    ng.deriv(model.outputs["y"], model.variables["v"])
    with pytest.raises(ng.GraphError, match="replaces its gradient"):
        ng.deriv(model.outputs["y"], model.variables["w"])


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_saved_model_loads_as_in_tensorflow(use_resource, tmp_path):
    with tf.Graph().as_default(), session() as live:
        x = v1.placeholder(tf.float32, [2], "x")
        w = v1.get_variable("w", [2], use_resource=use_resource)
        local = {"collections": [v1.GraphKeys.LOCAL_VARIABLES], "use_resource": use_resource}
        scaled = v1.get_variable("scaled", [2], trainable=False, **local)
        averages = tf.train.ExponentialMovingAverage(0.9)
        averages.apply([w])
        v1.train.Saver(averages.variables_to_restore())
        live.run(w.initializer)
        live.run(v1.global_variables_initializer())
        live.run(w.assign([11, 21]))
        main = tf.group(scaled.assign(w * 2), v1.tables_initializer())
        v1.saved_model.simple_save(live, str(tmp_path / "m"), {"x": x}, {"y": x * scaled + w}, main)
    np.testing.assert_array_equal(load_model(tmp_path / "m")(x=[1, 2])["y"], [33, 105])
