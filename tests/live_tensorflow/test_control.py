"""Conditions, loops, lists and writes, as both generations of TensorFlow build them."""

import numpy as np
import pytest
import tensorflow as tf

import ngraph_ir as ng
from ngraph_ir.importers.tensorflow import TFImporter

from .support import Feeds, assert_close, compare, compare_calls, session, v1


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


def roomy_array_read_back(f):
    x = sequence(f)
    items = tf.TensorArray(tf.float32, tf.shape(x)[0], True, clear_after_read=False).write(0, x[0])

    def step(k, items):
        return k + 1, items.write(k, tf.sin(items.read(k - 1)) * x[k])

    return tf.while_loop(lambda k, _: k < tf.shape(x)[0], step, [1, items])[1].stack()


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
    roomy_array_read_back,
]


@pytest.mark.parametrize("build", DIFFERENTIABLE)
def test_values_and_gradients(build):
    compare(build, back_end="cpu")


def test_a_carry_may_change_its_shape():
    compare(growing_carry, gradients=False)


def test_a_list_that_stops_growing_early_has_a_gradient():
    def build(f):
        def step(k, x, items):
            return k + 1, x * 2, items.write(k, tf.sin(x))

        start = 0, f(3), growing()
        ends = tf.while_loop(lambda k, x, _: tf.norm(x) < 9, step, start, maximum_iterations=20)
        return ends[2].stack()

    compare(build, back_end="cpu")


def test_slices_at_a_counter_have_known_lengths_in_a_loop_of_known_trips():
    def build(f):
        x = f(2, 5)
        return tf.map_fn(lambda k: tf.sin(x[:, k : k + 2]), tf.range(3), tf.float32), tf.while_loop(
            lambda k, _: k < 5,
            lambda k, h: (k + 1, tf.reshape(h * tf.squeeze(x[:, k : k + 1]), [2])),
            [0, x[:, 0]],
        )[1]

    compare(build, back_end="cpu")


def growing(dtype=tf.float32, size=0, **options):
    return tf.TensorArray(dtype, size, True, clear_after_read=False, **options)


def loose(*ranks):
    return [tf.TensorShape(None if rank is None else [None] * rank) for rank in ranks]


def branches_of_different_lengths(x, n):
    return [
        tf.cond(n > 2, lambda: x[:1], lambda: tf.concat([x, x], 0)),
        tf.cond(tf.size(y := x[x > 1]) > 0, lambda: y - y[tf.argmax(y)], lambda: tf.zeros(2)),
        tf.switch_case(n, [lambda: x, lambda: tf.ones([5, 1]), lambda: x[:n]]),
    ]


def decoding(x, n, most=None):
    def step(k, h, items):
        return k + 1, h + abs(x[0]) + 0.01, items.write(k, h)

    start = 0, x[0] * 0, growing(element_shape=[3])
    far = tf.cast(n, tf.float32)
    ends = tf.while_loop(lambda k, h, _: h[0] < far, step, start, maximum_iterations=most)
    return ends[2].stack(), ends[2].size()


def decoding_up_to_a_constant(x, n):
    return decoding(x, n, 7), decoding(x, n, 10**9)


def decoding_up_to_an_input(x, n):
    return decoding(x, n, n), decoding(x, n, tf.shape(x)[0])


def trips_from_an_input(x, n):
    def step(k, items, more):
        return k + 1, items.write(k, x * tf.cast(k, tf.float32)), more.write(k, k)

    start = 0, tf.TensorArray(tf.float32, n + 1), growing(tf.int32, 1)
    ends = tf.while_loop(lambda k, *_: k <= n, step, start)
    return ends[1].stack(), ends[2].stack()


def carries_that_grow_and_shrink(x, n):
    def step(k, rows, left, behind):
        return k + 1, tf.concat([rows, x[:1] + tf.reduce_sum(rows)], 0) / 4, left[1:], left

    return tf.while_loop(lambda k, *_: k < n, step, [0, x[:0], x, x], loose(0, 2, 2, 2))


def list_beside_a_carry_that_grows(x, n):
    def step(k, rows, items):
        return [k + 1, tf.concat([rows, x[k][None]], 0), items.write(k, tf.reduce_sum(rows, 0))]

    count = tf.shape(x)[0]
    start = [0, x[:1], tf.TensorArray(tf.float32, count, element_shape=[3])]
    shapes = loose(0, 2, None)
    ends = tf.while_loop(lambda k, *_: k < n, step, start, shapes, maximum_iterations=count)
    return ends[1], ends[2].stack()


def doubling(x, n):
    def step(k, rows):
        return k + 1, tf.concat([rows, -rows], 0)

    return tf.while_loop(lambda k, _: k < tf.shape(x)[0], step, [0, x], loose(0, 2))


def items_added_in_a_branch(x, n):
    def step(k, items):
        return k + 1, tf.cond(x[k, 0] > 0, lambda: items.write(items.size(), x[k]), lambda: items)

    start = 0, growing(element_shape=[3])
    return tf.while_loop(lambda k, _: k < tf.shape(x)[0], step, start)[1].stack()


def growing_list_that_is_read(x, n):
    def step(k, items):
        return k + 1, items.write(k, tf.sin(items.read(k - 1)))

    return tf.while_loop(lambda k, _: k < n, step, [1, growing().write(0, x)])[1].stack()


def items_of_different_lengths(x, n):
    def step(k, items):
        return k + 1, items.write(k, tf.boolean_mask(x, x[:, 0] > x[k, 1]))

    ends = [
        tf.while_loop(lambda k, _, end=end: k < end, step, [0, growing(infer_shape=False)])[1]
        for end in (tf.shape(x)[0], 2)
    ]
    return [(items.concat(), items.read(1)) for items in ends]


def list_that_a_branch_makes_room_in(x, n):
    """Older releases of TensorFlow 2 write a list of dynamic size in this way."""

    def step(k, items):
        def longer():
            return tf.raw_ops.TensorListResize(input_handle=items, size=k + 1)

        room = tf.raw_ops.TensorListLength(input_handle=items)
        roomy = tf.cond(k >= room, longer, lambda: items)
        return k + 1, tf.raw_ops.TensorListSetItem(input_handle=roomy, index=k, item=x[k % 2])

    kind = {"element_shape": [3], "element_dtype": tf.float32}
    start = 0, tf.raw_ops.TensorListReserve(num_elements=0, **kind)
    items = tf.while_loop(lambda k, _: k < n, step, start)[1]
    return tf.raw_ops.TensorListStack(input_handle=items, **kind)


def python_loop_with_a_break(x, n):
    @tf.function
    def until_negative(x):
        items = growing(element_shape=[3])
        for row in x:
            if row[0] < -0.5:
                break
            items = items.write(items.size(), row * 2)
        return items.stack()

    return until_negative(x)


def windows(x, n):
    return tf.map_fn(lambda k: x[k : k + 2], tf.range(tf.shape(x)[0] - 1), tf.float32)


def map_over_a_selection(x, n):
    rows = tf.concat([x[x[:, 0] > 0], x[:1]], 0)
    return tf.map_fn(lambda row: tf.reduce_sum(row[row > 0]), rows), tf.scan(tf.add, rows)


@pytest.mark.parametrize(
    "build",
    [
        *[branches_of_different_lengths, decoding, decoding_up_to_a_constant],
        *[decoding_up_to_an_input, trips_from_an_input, carries_that_grow_and_shrink, doubling],
        *[items_added_in_a_branch, growing_list_that_is_read, items_of_different_lengths],
        *[list_that_a_branch_makes_room_in, python_loop_with_a_break, windows],
        *[map_over_a_selection, list_beside_a_carry_that_grows],
    ],
)
def test_lengths_that_the_data_decides(build):
    feeds = Feeds()
    calls = [[feeds.normal(rows, 3), np.int32(n)] for rows, n in [(4, 3), (6, 0), (2, 1), (5, 70)]]
    compare_calls(build, *calls)


def test_items_of_different_shapes_cannot_be_stacked():
    model = compare_calls(
        lambda x: tf.map_fn(lambda row: row[row > 0], x, infer_shape=False),
        [np.eye(2)],
        [np.eye(3)],
    )
    with pytest.raises(ng.CheckError, match="differ in shape"):
        model(Placeholder=np.tri(3))


def test_the_end_of_a_detector():
    """Suppression for each image and class, and the best of all, padded, as SSD exports have it."""

    def padded(x, length):
        room = tf.shape(x)[0] - length
        sizes = [tf.where(room > 0, length, -1), *[-1] * (len(x.shape) - 1)]
        cut = tf.slice(x, [0] * len(sizes), sizes)
        return tf.pad(cut, [[0, length - tf.shape(cut)[0]], *[[0, 0]] * (len(sizes) - 1)])

    def of_image(pair):
        found = []
        for label, scores in enumerate(tf.unstack(pair[1], axis=1)):
            good = tf.reshape(tf.where(scores > 0.5), [-1])
            boxes, scores = tf.gather(pair[0], good), tf.gather(scores, good)
            kept = tf.image.non_max_suppression(boxes, scores, tf.minimum(4, tf.size(good)), 0.4)
            scores = tf.gather(scores, kept)
            found.append([tf.gather(boxes, kept), scores, tf.zeros_like(scores) + label])
        columns = [tf.concat(each, 0) for each in zip(*found, strict=True)]
        count = tf.shape(columns[1])[0]
        order = tf.cond(count > 0, lambda: tf.math.top_k(columns[1], count)[1], lambda: tf.range(0))
        return *(padded(tf.gather(x, order), 6) for x in columns), tf.minimum(count, 6)

    def build(centres, logits):
        half = tf.exp(centres[..., 2:] / 4)
        boxes = tf.concat([centres[..., :2] - half, centres[..., :2] + half], -1)
        kinds = (*[tf.float32] * 3, tf.int32)
        return tf.map_fn(of_image, (boxes, tf.sigmoid(logits)), fn_output_signature=kinds)

    f = Feeds()
    sizes = [(2, 30, 0), (3, 7, -1), (1, 50, -9)]
    compare_calls(build, *[[f.normal(b, n, 4), f.normal(b, n, 2) + k] for b, n, k in sizes])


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

    compare(build, gradients=False)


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
