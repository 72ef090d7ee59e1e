"""Graphs in which values decide lengths: as TensorFlow computes them, and compiled once."""

import numpy as np
import pytest
import tensorflow as tf

import ngraph_ir as ng

from .support import compare, compare_calls, v1

RANDOM = np.random.default_rng(0)
raw = tf.raw_ops


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


def with_positive_rows(rows, count):
    x = normal(rows, 4)
    x[:, 0] = abs(x[:, 0]) * np.where(RANDOM.permutation(rows) < count, 1, -1)
    return x


SELECTIONS = [[with_positive_rows(*sizes)] for sizes in [(7, 4), (3, 0), (5, 1), (12, 12)]]
# A loop over no rows, and a length that does not stretch after all, get a program of their own.
APART_WHEN_EMPTY = {"broadcast", "reductions", "sorted"}
# Each gets the whole matrix, some of its rows, and their count.
ON_SELECTED_ROWS = {
    "where": lambda x, y, n: [tf.where(x > 0), tf.where(y)],
    "masks": lambda x, y, n: [y, x[x > 0], tf.boolean_mask(y, x[0] > 0, axis=1)],
    "reshape": lambda x, y, n: [
        *[tf.reshape(y, [n, -1]), tf.reshape(y, [-1, 2]), tf.reshape(y, [tf.shape(y)[0], -1, 2])],
        tf.reshape(y, [tf.where(n > 1, -1, n), 4]),
    ],
    "broadcast": lambda x, y, n: [
        *[tf.broadcast_to(x[0], [n, 4]), tf.broadcast_to(y[:1], [2, n, 4]), y + y[:1], y * x[:n]],
        tf.broadcast_dynamic_shape(tf.shape(y), [n, 1, 1]),
    ],
    "tile_and_fill": lambda x, y, n: [tf.tile(y, [2, n]), tf.fill([n, 2], 3.0), tf.eye(n)],
    "pad": lambda x, y, n: [
        tf.pad(y, [[n, 12 - tf.shape(y)[0]], [1, 0]], constant_values=2),
        tf.pad(x, [[0, 0], [0, n % 3]], "REFLECT"),
    ],
    "split": lambda x, y, n: [
        *[tf.split(x, [n, -1]), tf.split(x, [-1 + 0 * n, n]), tf.split(y, 2, 1)],
        tf.unstack(y, axis=1),
    ],
    "slice": lambda x, y, n: [
        *[tf.slice(x, [0, 1], [n, -1]), tf.slice(x, [n, 0], [-1, 2])],
        tf.slice(y, [0, 0], [tf.where(tf.shape(y)[0] > 2, 2, -1), 4]),
        tf.slice(x, [n // 2, 0], [n - 1 - n, 4]),
    ],
    "strided_slice": lambda x, y, n: [
        *[x[:n], x[-n:], x[n::-1], x[:: n + 1, None], x[n - 1, ..., : n % 4]],
        *[y[1:], y[::-1], y[-2:, 0], y[: tf.shape(y)[0] - 1]],
    ],
    "range": lambda x, y, n: [
        *[tf.range(n), tf.range(n, -2, -2), tf.range(0.0, tf.cast(n, tf.float32), 0.7)],
        tf.linspace(0.0, 1.0, n + 1),
    ],
    "top_k": lambda x, y, n: [
        *[tf.math.top_k(x[:, 1], n), tf.math.top_k(y[:, 1], tf.minimum(n, 3)), tf.argsort(y[:, 1])],
        tf.math.in_top_k(tf.zeros_like(x[:, 0], tf.int32), x, n - 1),
    ],
    "reductions": lambda x, y, n: [
        *[tf.reduce_max(y, 0), tf.reduce_sum(y), tf.reduce_all(y > 0, 0), tf.reduce_mean(y, 0)],
        *[tf.cumsum(y, exclusive=True), tf.math.cumprod(y), tf.argmax(y, 1), tf.nn.softmax(y, 0)],
    ],
    "products": lambda x, y, n: [y @ tf.transpose(x), tf.transpose(y) @ y, tf.nn.bias_add(y, x[0])],
    "moves": lambda x, y, n: [
        *[tf.roll(y, 1, 0), tf.concat([y, x], 0), tf.stack([y, x[:n]]), tf.one_hot([0, 2], n)],
        *[tf.squeeze(y[:, :1], 1), tf.where(y > 0, y, x[:n]), v1.where(y[:, 1] > 0, y, -y)],
    ],
    "scatter": lambda x, y, n: [
        tf.scatter_nd(tf.where(x[:, 0] > 0), y, tf.shape(x, tf.int64)),
        tf.tensor_scatter_nd_update(x, tf.where(x[:, 0] > 0), -y),
    ],
    "diagonal": lambda x, y, n: [
        *[tf.linalg.diag(y[:, 0], k=1), tf.linalg.diag_part(y), tf.linalg.band_part(y, -1, 0)],
        *[tf.linalg.diag(x[0], k=1, num_rows=-1 + 0 * n, num_cols=c) for c in (-1, n + 5)],
    ],
    "partition": lambda x, y, n: [
        parts := tf.dynamic_partition(x, side := tf.cast(x[:, 0] > 0, tf.int32), 3),
        tf.dynamic_stitch(tf.dynamic_partition(tf.range(tf.size(side)), side, 3), parts),
    ],
    "layers": lambda x, y, n: [
        image := tf.reshape(tf.tile(y, [1, 8]), [-1, 4, 4, 2]),
        tf.nn.max_pool2d(tf.nn.conv2d(image, np.ones((3, 3, 2, 2), "f"), 1, "SAME"), 2, 2, "VALID"),
        tf.nn.conv2d_transpose(image, np.ones((2, 2, 1, 2), "f"), [n, 8, 8, 1], 2),
        tf.nn.depth_to_space(tf.concat([image, image], 3), 2),
        tf.space_to_batch(image, [2, 2], [[0, 0], [0, 2]]),
        tf.nn.sparse_softmax_cross_entropy_with_logits(tf.argmax(y, 1), y),
    ],
    "images": lambda x, y, n: [
        image := tf.reshape(x[:3], [1, 3, 4, 1]),
        tf.image.crop_and_resize(image, tf.sigmoid(y), tf.zeros([n], tf.int32), [2, 3]),
        *[tf.image.resize(image, [n + 1, 3], method) for method in ("bilinear", "nearest")],
    ],
    "stated_shape": lambda x, y, n: tf.ensure_shape(tf.concat([y, x[n:]], 0)[:3], [3, 4]),
}


@pytest.mark.parametrize("name", ON_SELECTED_ROWS)
def test_on_none_one_or_more_selected_rows(name):
    def build(x):
        count = tf.reduce_sum(tf.cast(x[:, 0] > 0, tf.int32))
        return ON_SELECTED_ROWS[name](x, tf.boolean_mask(x, x[:, 0] > 0), count)

    compare_calls(build, *SELECTIONS, compiles=1 + (name in APART_WHEN_EMPTY))


def test_gradients_flow_through_what_is_selected():
    def build(f):
        x, ids = f(6, 3, free=[0]), f.of(ints(0, 2, 2, 0, 1, 0), free=[0])
        first, *others = tf.dynamic_partition(tf.sin(x), ids, 3)
        pieces = [tf.repeat(x, ids, 0), tf.math.segment_mean(x, tf.sort(ids)), x[: ids[1]]]
        chosen = tf.cond(ids[0] > 0, lambda: first, lambda: tf.concat(others, 0))
        return tf.concat([tf.boolean_mask(x * x, ids > 0), chosen, *pieces], 0)

    compare(build, back_end="cpu")


IDS = [ints(3, 0, 3, 1, 5, 0), ints(0, 0), ints(2, 2, 7, 1)]
ON_IDS = {
    "unique": lambda x, ids: [
        *[tf.unique(ids), tf.unique_with_counts(tf.round(x[:, 0]), tf.int64)],
        tf.unique(tf.sqrt(tf.round(x[:, 0]))),
        *[raw.UniqueWithCountsV2(x=tf.sign(x), axis=[axis]) for axis in (0, 1)],
    ],
    "difference": lambda x, ids: v1.setdiff1d(tf.range(6), ids),
    "repeat": lambda x, ids: [tf.repeat(x, ids, 0), tf.repeat(x, ids[0])],
    "sequence_mask": lambda x, ids: tf.sequence_mask(ids),
    "bincount": lambda x, ids: [
        *[tf.math.bincount(ids), tf.math.bincount(ids, x[:, 0], maxlength=3)],
        tf.math.bincount(tf.stack([ids, ids // 2]), axis=-1, binary_output=True),
        tf.math.bincount(ids[ids > 0], minlength=2),
    ],
    "unsorted": lambda x, ids: [
        getattr(tf.math, f"unsorted_segment_{kind}")(x, ids - 1, tf.reduce_max(ids))
        for kind in ("sum", "max", "min", "prod", "mean")
    ],
    "sorted": lambda x, ids: [
        getattr(tf.math, f"segment_{kind}")(x[ids > 0], tf.sort(ids[ids > 0]))
        for kind in ("sum", "max", "min", "prod", "mean")
    ],
    "sparse": lambda x, ids: [
        getattr(tf.sparse, f"segment_{kind}")(x, ids % 2, tf.sort(ids), count)
        for kind, count in [("sum", None), ("mean", None), ("sqrt_n", 9)]
    ],
}


@pytest.mark.parametrize("name", ON_IDS)
def test_on_ids(name):
    calls = [[normal(len(ids), 3), ids] for ids in IDS]
    compare_calls(ON_IDS[name], *calls, compiles=1 + (name in APART_WHEN_EMPTY))


@pytest.mark.parametrize(
    ("build", "bad", "error"),
    [
        (lambda x, k: tf.slice(x, k[:1], k[1:]), (3, 2), ng.OutOfRangeError),
        (lambda x, k: tf.slice(x, [1], k[1:]), (0, 3), ng.AxisError),
        (lambda x, k: tf.reshape(x, k * [1, 3]), (2, 1), ng.AxisError),
        (lambda x, k: tf.split(x, k * [1, 2]), (2, 1), ng.AxisError),
        (lambda x, k: tf.broadcast_to(x[: k[0]], k[1:]), (3, 1), ng.AxisError),
        (lambda x, k: tf.pad(x, [[0, 2 - tf.size(x[: k[0]])]]), (3, 0), ng.AxisError),
        (lambda x, k: tf.fill([tf.size(x[: k[0]]) - 1], 1.0), (0, 0), ng.AxisError),
        (lambda x, k: tf.slice(x, [tf.size(x[: k[0]]) - 1], [1]), (0, 0), ng.AxisError),
        (lambda x, k: tf.ensure_shape(x[: k[0]], [1]), (2, 0), ng.AxisError),
        (lambda x, k: tf.math.segment_sum(x[:2], k), (1, 0), ng.CheckError),
        (lambda x, k: tf.dynamic_partition(x[:2], k, 2), (0, 2), ng.OutOfRangeError),
        (lambda x, k: tf.math.bincount(k), (2, -1), ng.OutOfRangeError),
    ],
)
def test_what_does_not_fit_is_an_error_of_the_call(build, bad, error):
    model = compare_calls(build, [normal(3), ints(1, 1)])
    with pytest.raises(error):
        model({"Placeholder": normal(3), "Placeholder_1": ints(*bad)})


def test_what_cannot_be_built_on_a_count_is_built_on_fed_values():
    def build(x, flags):
        return tf.reduce_sum(x, tf.where(flags)[:, 0]), tf.unique(tf.cast(flags, tf.int32))[0]

    compare_calls(
        build, [normal(2, 3), [True, False]], [normal(2, 3), [True, True]], compiles=2, as_ops=False
    )


def boxes(*shape):
    centres, sizes = RANDOM.uniform(0, 1, (2, *shape, 2)).astype(np.float32)
    return np.concatenate([centres - sizes, centres + sizes], -1)


def scored(count, shift=0.0):
    corners = boxes(count)
    corners[::5] = corners[::5, [2, 1, 0, 3]]
    corners[1::7, 2] = corners[1::7, 0]
    return corners, normal(count) + np.float32(shift)


SUPPRESSIONS = {
    "first": lambda b, s, k: raw.NonMaxSuppression(boxes=b, scores=s, max_output_size=k),
    "second": lambda b, s, k: raw.NonMaxSuppressionV2(
        boxes=b, scores=tf.round(s), max_output_size=100, iou_threshold=0.3
    ),
    "third": lambda b, s, k: tf.image.non_max_suppression(b, s, k, 0.3, -0.5),
    "padded": lambda b, s, k: [
        raw.NonMaxSuppressionV4(
            boxes=b,
            scores=s,
            max_output_size=most,
            iou_threshold=0.4,
            score_threshold=0.0,
            pad_to_max_output_size=pads,
        )
        for most, pads in [(k, True), (6, True), (6, False)]
    ],
    "with_scores": lambda b, s, k: tf.image.non_max_suppression_with_scores(b, s, k, 0.3, 0.1),
    "soft": lambda b, s, k: [
        tf.image.non_max_suppression_with_scores(b, s, 50, 0.3, floor, 0.2) for floor in (0.1, -2.0)
    ],
    "soft_by_input": lambda b, s, k: raw.NonMaxSuppressionV5(
        boxes=b,
        scores=s,
        max_output_size=20,
        iou_threshold=0.3,
        score_threshold=0.0,
        soft_nms_sigma=tf.cast(k % 2, tf.float32),
        pad_to_max_output_size=True,
    ),
    "by_table": lambda b, s, k: tf.image.non_max_suppression_overlaps(
        tf.sin(9 * b[:, :1] + 5 * b[:, 1]), s, k, 0.7, -1.0
    ),
    "in_tiles": lambda b, s, k: tf.image.non_max_suppression_padded(
        b, s, 8, 0.4, 0.0, pad_to_max_output_size=True, tile_size=16
    ),
}


@pytest.mark.parametrize("name", SUPPRESSIONS)
def test_suppression(name):
    sizes = [(40, 0, 9), (6, -9, 4), (25, 1, 30), (9, 0, 0)]
    calls = [[*scored(count, shift), np.int32(most)] for count, shift, most in sizes]
    compare_calls(SUPPRESSIONS[name], *calls)


@pytest.mark.parametrize(("shared", "per_class"), [(True, False), (False, True)])
def test_suppression_of_batches_and_classes(shared, per_class):
    def build(corners, scores):
        return tf.image.combined_non_max_suppression(
            corners, scores, 4, 14 - 4 * shared, 0.4, 0.2, per_class, clip_boxes=shared
        )

    sizes = [(2, 30, 0), (3, 2, 0), (4, 9, -9)]
    calls = [[boxes(b, n, 1 if shared else 3), normal(b, n, 3) + k] for b, n, k in sizes]
    compare_calls(build, *calls)
