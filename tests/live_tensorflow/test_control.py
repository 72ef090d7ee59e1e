"""Conditions, loops, lists and writes, as both generations of TensorFlow build them."""

import numpy as np
import pytest
import tensorflow as tf

import ngraph_ir as ng
from ngraph_ir.importers.tensorflow import TFImporter

from .support import Feeds, assert_close, compare, session, v1


@pytest.fixture(autouse=True, params=[1, 2], ids=["frames", "functions"])
def generation(request):
    (v1.disable_control_flow_v2 if request.param == 1 else v1.enable_control_flow_v2)()
    yield request.param
    v1.enable_control_flow_v2()


def sequence(f):
    return f(5, 2, 3, free=[0, 1])


def recurrence(f):
    weights, x = f(3, 3), sequence(f)
    return tf.scan(lambda h, item: tf.tanh(h @ weights + item), x, tf.zeros_like(x[0]))


def backwards(f):
    return tf.scan(lambda h, item: h / 2 + item, sequence(f), reverse=True)


def folded(f):
    return tf.foldl(lambda total, item: tf.sin(total) * item, sequence(f))


def nested_maps(f):
    return tf.map_fn(
        lambda rows: tf.map_fn(lambda row: row * tf.reduce_sum(rows), rows), sequence(f)
    )


def condition_in_loop(f):
    return tf.map_fn(lambda x: tf.cond(x[0, 0] > 0, lambda: x * x, lambda: -x), sequence(f))


def loop_in_condition(f):
    x = sequence(f)
    return tf.cond(f.of(True), lambda: tf.map_fn(tf.sin, x), lambda: x * 2)


def nested_conditions(f):
    x, p = f(3), f.of(False)

    def inner():
        return tf.cond(p, lambda: (x, x * 3), lambda: (tf.exp(x), tf.exp(x) + 1))

    first, second = tf.cond(p, lambda: (x * 2, x), inner)
    return tf.cond(p, lambda: first, lambda: first * second)


def shared_work(f):
    x = f(3)
    return tf.cond(f.of(True), lambda: [y := tf.tanh(x), y * y], lambda: [x, tf.ones(3)])


def chosen_by_index(f):
    x = f(3)
    branches = [lambda: x * 2, lambda: tf.sin(x), lambda: -x]
    return [tf.switch_case(f.of(np.int32(k)), branches) for k in (1, 7, -1)]


def untaken_branch_would_fail(f):
    x, at = f(3), f.of(np.int32(9))
    return tf.cond(at < 3, lambda: x[at], lambda: x[0])


def stops_early(f):
    x, limit = sequence(f), f.of(np.int32(3))
    steps = tf.shape(x)[0]
    items = tf.TensorArray(tf.float32, steps, element_shape=x.shape[1:])

    def step(k, h, items):
        return k + 1, h * 0.5 + x[k], items.write(k, h)

    start = 0, x[0], items
    k, h, items = tf.while_loop(lambda k, *_: k < limit, step, start, maximum_iterations=steps)
    return h, k, items.gather([0, 2])


def bounded(f):
    return tf.while_loop(lambda x: tf.norm(x) < 50, lambda x: [x * 2], [f(3)], maximum_iterations=9)


def no_trips(f):
    return tf.while_loop(lambda k, x: k < 0, lambda k, x: (k + 1, x * 2), [0, f(3)])[1]


def growing_array(f):
    x, items = sequence(f), tf.TensorArray(tf.float32, 0, True, clear_after_read=False)

    def step(k, items):
        return k + 1, items.write(k, x[k] * tf.cast(k, tf.float32))

    items = tf.while_loop(lambda k, _: k < tf.shape(x)[0], step, [0, items])[1]
    return items.stack(), items.size(), items.concat()


def array_read_back(f):
    items = tf.TensorArray(tf.float32, 6, clear_after_read=False).write(0, f(2))

    def step(k, items):
        return k + 1, items.write(k, tf.sin(items.read(k - 1)))

    return tf.while_loop(lambda k, _: k <= 5, step, [1, items])[1].stack()


def arrays_without_a_loop(f):
    items = tf.TensorArray(tf.float32, 3, clear_after_read=False).scatter([2, 0], f(2, 4))
    items = items.write(1, f(4))
    return items.stack(), items.read(f.of(np.int32(2)))


def growing_carry(f):
    def step(k, x):
        return k + 1, tf.concat([x, tf.sin(x[-1:])], 0)

    shapes = [tf.TensorShape([]), tf.TensorShape([None, 2])]
    return tf.while_loop(lambda k, _: k < 3, step, [0, f(1, 2)], shapes)[1]


DIFFERENTIABLE = [
    *[recurrence, backwards, folded, nested_maps, condition_in_loop, loop_in_condition],
    *[nested_conditions, shared_work, chosen_by_index, untaken_branch_would_fail, stops_early],
    *[bounded, no_trips, growing_array, array_read_back, arrays_without_a_loop],
]


@pytest.mark.parametrize("build", DIFFERENTIABLE)
def test_values_and_gradients(build):
    compare(build, back_end="cpu")


def test_a_carry_may_change_its_shape():
    compare(growing_carry, gradients=False)


def test_a_loop_without_a_bound():
    def collatz(f):
        def step(n, trips):
            return tf.cond(tf.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), trips + 1

        return tf.while_loop(lambda n, _: n > 1, step, [f.of(np.int32(27)), 0])

    compare(collatz, back_end="cpu")


def test_a_fed_value_chooses_between_shapes():
    def build(f):
        x = f(4)
        return tf.cond(f.of(True), lambda: x[:2], lambda: x)

    compare(build, as_ops=False)


def test_a_recurrence_is_one_scan():
    kinds = [op._primitive.label for op in ng.Op.ordered_ops([compare(recurrence)])]
    assert kinds.count("scan") == 1


def read_before_write(f, v):
    old, x = v.read_value() * 10, f(3)
    with tf.control_dependencies([old]):
        write = v.assign_add(x)
    with tf.control_dependencies([write]):
        return old + v.read_value()


def writes_in_turn(f, v):
    x = f(3)
    with tf.control_dependencies([v.assign(v * 2)]):
        second = v.assign_sub(x)
    with tf.control_dependencies([second]):
        return tf.reshape(v.read_value(), [tf.size(v), 1]), tf.constant(4)


def write_in_branch(f, v):
    def taken():
        with tf.control_dependencies([v.assign_add(tf.ones(3))]):
            return tf.constant(1.0), tf.constant(2.0)

    results = tf.cond(f.of(True), taken, lambda: (0.0, 0.0))
    with tf.control_dependencies(results):
        return *results, v.read_value()


def write_in_loop(f, v):
    def step(k, total):
        with tf.control_dependencies([total]):
            write = v.assign(v.read_value() * 2)
        with tf.control_dependencies([write]):
            return k + 1, total + v.read_value()

    with tf.control_dependencies([v.assign_add(f(3))]):
        return tf.while_loop(lambda k, _: k < 3, step, [0, tf.zeros(3)], parallel_iterations=1)[1]


def write_in_function(f, v):
    @tf.function(autograph=False)
    def bump(x):
        before = v.read_value()
        v.scatter_add(tf.IndexedSlices(x, [2, 2]))
        return before + v

    return bump(bump(f(2))[:2])


@pytest.mark.parametrize(
    "build", [read_before_write, writes_in_turn, write_in_branch, write_in_loop, write_in_function]
)
def test_reads_and_writes_keep_their_order(build):
    feeds = Feeds()
    with tf.Graph().as_default() as graph, session() as run:
        variable = v1.Variable([1.0, 2.0, 3.0], use_resource=True)
        outputs = [tf.identity(each) for each in tf.nest.flatten(build(feeds, variable))]
        run.run(variable.initializer)
        expected = [[*run.run(outputs, feeds), run.run(variable)] for _ in range(2)]
    importer, transformer = TFImporter(), ng.transformers.make_transformer()
    importer.import_graph_def(graph.as_graph_def())
    results = importer.get_op_handle([*outputs, variable])
    step = transformer.computation(results, *importer.get_op_handle(list(feeds)))
    for wanted in expected:
        for got, want in zip(step(*feeds.values()), wanted, strict=True):
            assert_close(got, want)
