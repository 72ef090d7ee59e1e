"""Writes the small model files that tests/importers/tensorflow reads, with their expected values.

Run it with TensorFlow 1.15 and again with TensorFlow 2: `python make_tensorflow_files.py FOLDER`.
Each writes its own models, as `NAME/` and `NAME.npz` with the arrays `in:NAME` and `out:NAME`.
"""

import os
import sys

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
random = np.random.RandomState(0)


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def record(name, inputs, outputs):
    arrays = {"in:" + key: value for key, value in inputs.items()}
    np.savez_compressed(name, **arrays, **{"out:" + key: value for key, value in outputs.items()})


def trained_checkpoint():
    """A training graph with batch normalization, a partitioned table, Adam and summaries."""
    x = v1.placeholder(tf.float32, [None, 6, 6, 2], "images")
    words = v1.placeholder(tf.int32, [None], "words")
    training = v1.placeholder_with_default(False, [], "training")
    table = v1.get_variable("table", [70, 3], partitioner=v1.fixed_size_partitioner(2))
    y = v1.layers.batch_normalization(v1.layers.conv2d(x, 3, 3), momentum=0.5, training=training)
    y = tf.reduce_mean(tf.nn.relu(y), [1, 2], name="pooled") + tf.gather(
        tf.concat(list(table), 0), words
    )
    logits = tf.identity(v1.layers.dense(v1.layers.dropout(y, training=training), 4), "logits")
    loss = tf.reduce_mean(logits**2, name="loss")
    with tf.control_dependencies(v1.get_collection(v1.GraphKeys.UPDATE_OPS)):
        step = v1.train.AdamOptimizer(0.1).minimize(loss, v1.train.create_global_step())
    v1.summary.scalar("cost", loss)
    feeds = {"images:0": normal(3, 6, 6, 2), "words:0": np.int32([0, 69, 35])}
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        for _ in range(3):
            session.run(step, {**feeds, training: True})
        saver = v1.train.Saver(save_relative_paths=True)
        saver.save(session, "checkpoint/model", 3, strip_default_attrs=True)
        record("checkpoint", feeds, session.run({"logits": logits, "loss": loss}, feeds))


def dynamic_rnn():
    """A bidirectional layer over sequences of different lengths, as a SavedModel."""
    x = v1.placeholder(tf.float32, [None, None, 3], "x")
    lengths = v1.placeholder(tf.int32, [None], "lengths")
    cells = v1.nn.rnn_cell.LSTMCell(4, use_peepholes=True), v1.nn.rnn_cell.GRUCell(2)
    steps, last = v1.nn.bidirectional_dynamic_rnn(*cells, x, lengths, dtype=tf.float32)
    outputs = {"last": last[0].h, "steps": tf.concat(steps, 2)}
    inputs = {"lengths": np.int32([4, 2, 0]), "x": normal(3, 5, 3)}
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, "dynamic_rnn", {"x": x, "lengths": lengths}, outputs)
        values = session.run(outputs, {x: inputs["x"], lengths: inputs["lengths"]})
        record("dynamic_rnn", inputs, values)


def module():
    """Two signatures, a loop, a variable that is not trained, and one that counts calls."""
    model = tf.Module()
    model.weights = tf.Variable(normal(3, 3), name="weights")
    model.scale = tf.Variable(normal(3), trainable=False, name="scale")
    model.calls = tf.Variable(0, name="calls")

    @tf.function(input_signature=[tf.TensorSpec([None, None, 3], name="x")])
    def serve(x):
        h, steps = tf.zeros_like(x[:, 0]), tf.TensorArray(tf.float32, 0, dynamic_size=True)
        for k in tf.range(tf.shape(x)[1]):
            h = tf.tanh(h @ model.weights + x[:, k])
            steps = steps.write(k, h)
        return {"last": tf.multiply(h, model.scale, name="scaled"), "steps": steps.stack()}

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32, name="more")])
    def count(more):
        return {"calls": model.calls.assign_add(more)}

    tf.saved_model.save(model, "module", {"serving_default": serve, "count": count})
    x = normal(2, 4, 3)
    record("module", {"x": x}, serve(x))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    if tf.__version__.startswith("1."):
        for write in trained_checkpoint, dynamic_rnn:
            with tf.Graph().as_default():
                write()
    else:
        module()
