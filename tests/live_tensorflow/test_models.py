"""Whole models, in the files that TensorFlow writes."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import ngraph_ir as ng
from ngraph_ir.importers import load_model
from ngraph_ir.importers.tensorflow import TFImporter

from .support import assert_close, session, v1

layers, random = keras.layers, np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def exported(model, folder, **options):
    model.export(folder, verbose=False)
    return load_model(folder, **options)


def only(values):
    (value,) = values.values()
    return value


@pytest.mark.parametrize(
    ("name", "size"),
    [("ResNet50", 224), ("MobileNetV2", 224), ("InceptionV3", 299), ("EfficientNetB0", 224)],
)
def test_an_application_with_random_weights(name, size, tmp_path):
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    x = normal(2, size, size, 3) * (60 if name == "EfficientNetB0" else 1)
    # With the statistics that a new net starts with, the signal fades away before the logits.
    # Centred on the ReLUs' kink it turns chaotic: one ULP of input moves Inception's by 1e-4.
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(np.ones(layer.beta.shape))
    model(x, training=True)
    expected = np.asarray(model(x))
    assert np.abs(expected[0] - expected[1]).max() > 0.01 * np.abs(expected).max()
    imported = exported(model, tmp_path)
    assert len(imported.variables) == len(model.trainable_weights)
    assert_close(only(imported({next(iter(imported.inputs)): x})), expected)
    assert only(imported.outputs).axes.lengths == (None, 1000)


def stacked_lstm():
    x = keras.Input((None, 5))
    y = layers.Dense(3)(layers.LSTM(16)(layers.LSTM(12, return_sequences=True)(x)))
    return keras.Model(x, y), lambda *shape: normal(*shape, 5)


def masked_gru():
    x = keras.Input((None,), dtype="int32")
    y = layers.Bidirectional(layers.GRU(6))(layers.Embedding(4, 5, mask_zero=True)(x))
    return keras.Model(x, y), lambda *shape: random.integers(0, 4, shape, np.int32)


def attention():
    x = keras.Input((None, 8))
    y = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    y = layers.GroupNormalization(2)(layers.Conv1D(4, 3, padding="causal", dilation_rate=2)(y))
    return keras.Model(x, layers.GlobalMaxPooling1D()(y)), lambda *shape: normal(*shape, 8)


@pytest.mark.parametrize("build", [stacked_lstm, masked_gru, attention])
def test_a_sequence_model_runs_at_any_length_and_has_the_same_gradients(build, tmp_path):
    model, sample = build()
    imported = exported(model, tmp_path)
    (name, fed), y = *imported.inputs.items(), only(imported.outputs)
    weights = list(imported.variables.values())
    cost = ng.sum(y * y, out_axes=())
    slopes = imported.transformer.computation([ng.deriv(cost, w) for w in weights], fed)
    for shape in (2, 7), (3, 4):
        x = sample(*shape)
        with tf.GradientTape() as tape:
            expected = model(x)
            total = tf.reduce_sum(expected**2)
        assert_close(only(imported({name: x})), expected)
        wanted = tape.gradient(total, model.trainable_weights)
        squares = [np.sum(np.square(tf.convert_to_tensor(each))) for each in wanted]
        assert_close(np.sort([np.sum(each**2) for each in slopes(x)]), np.sort(squares))


def test_a_frozen_model_trains_its_weights_and_not_its_statistics():
    x = keras.Input((8, 8, 3))
    y = layers.BatchNormalization()(layers.Conv2D(4, 3)(x))
    model = keras.Model(x, layers.Dense(3)(layers.LSTM(5)(layers.Reshape((36, 4))(y))))
    for weight in model.weights:
        weight.assign(np.abs(normal(*weight.shape)) / 4)
    traced = tf.function(model).get_concrete_function(tf.TensorSpec(x.shape))
    imported = load_model(convert_variables_to_constants_v2(traced).graph.as_graph_def())
    images = normal(2, 8, 8, 3)
    assert len(imported.inputs) == 1
    assert_close(only(imported({next(iter(imported.inputs)): images})), model(images))
    sizes = [weight.axes.size for weight in imported.variables.values()]
    assert sorted(sizes) == sorted(np.prod(weight.shape) for weight in model.trainable_weights)


def test_softmax_regression_follows_the_losses_of_tensorflow():
    batches = [
        (random.random((16, 784), np.float32), np.eye(10)[random.integers(0, 10, 16)])
        for _ in range(10)
    ]
    with tf.Graph().as_default() as graph, session() as run:
        x, t = v1.placeholder(tf.float32, [16, 784]), v1.placeholder(tf.float32, [16, 10])
        logits = x @ v1.Variable(tf.zeros([784, 10])) + v1.Variable(tf.zeros([10]))
        cost = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(t, logits))
        init, step = (
            v1.global_variables_initializer(),
            v1.train.GradientDescentOptimizer(0.01).minimize(cost),
        )
        run.run(init)
        expected = [run.run([cost, step], {x: a, t: b})[0] for a, b in batches]
    importer, transformer = TFImporter(), ng.transformers.make_transformer()
    importer.import_graph_def(graph.as_graph_def())
    x, t, cost, init = importer.get_op_handle([x, t, cost, init])
    updates = ng.nn.CommonSGDOptimizer(0.01).minimize(cost, cost.variables())
    train = transformer.computation(ng.sequential([updates, cost]), x, t)
    for _ in range(2):
        transformer.computation(init)()
        assert_close(np.array([train(a, b) for a, b in batches]), expected)
