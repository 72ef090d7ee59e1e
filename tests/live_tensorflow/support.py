"""Builds a graph in TensorFlow, and compares its results there with those of its import."""

import numpy as np
import tensorflow as tf

import ngraph_ir as ng
from ngraph_ir.importers import load_model
from ngraph_ir.importers.tensorflow import TFImporter

v1 = tf.compat.v1


class Feeds(dict):
    """Makes placeholders, and keeps a value for each."""

    def __init__(self):
        self.random = np.random.default_rng(0)

    def of(self, value, free=()):
        value = np.asarray(value)
        shape = [None if place in free else n for place, n in enumerate(value.shape)]
        tensor = v1.placeholder(value.dtype, shape)
        self[tensor.name] = value
        return tensor

    def normal(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def __call__(self, *shape, free=()):
        return self.of(self.normal(*shape), free)

    def ints(self, low, high, *shape, free=()):
        return self.of(self.random.integers(low, high, shape, np.int32), free)


def assert_close(got, want, tolerance=1e-4):
    """To `tolerance` of the scale of `want`."""
    want = np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want)
    scale = np.abs(want[np.isfinite(want) & (np.abs(want) < 1e30)]).max(initial=0)
    return np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


def session():
    # In the caller's thread: in parallel, an op that another's failure cancels may report first.
    options = v1.ConfigProto(inter_op_parallelism_threads=-1)
    options.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(config=options)


def compare(build, gradients=True, as_ops=True, back_end="numpy"):
    """A plain call, and with `as_ops` the graph with its free lengths, and its gradients."""
    feeds = Feeds()
    with tf.Graph().as_default() as graph:
        outputs = [tf.identity(each) for each in tf.nest.flatten(build(feeds))]
        expected = session().run(outputs, feeds)
        probe = feeds.random.normal(size=np.shape(expected[0])).astype(expected[0].dtype)
        slopes = {}
        if gradients and as_ops and outputs[0].dtype.is_floating:
            floats = [graph.get_tensor_by_name(n) for n, v in feeds.items() if v.dtype.kind == "f"]
            found = zip(floats, tf.gradients(outputs[0], floats, probe), strict=True)
            slopes = {x.name: tf.convert_to_tensor(dx) for x, dx in found if dx is not None}
            slopes = session().run(slopes, feeds)
    # It has TensorFlow's own gradient too, for which loops and branches keep more results.
    names, graph_def = [each.name for each in outputs], graph.as_graph_def()
    transformer = ng.transformers.make_transformer_factory(back_end)()
    called = load_model(graph_def, outputs=names, transformer=transformer)(feeds)
    for got, want in zip(called.values(), expected, strict=True):
        assert_close(got, want)
    if not as_ops:
        return None
    importer = TFImporter()
    importer.import_graph_def(graph_def)
    results, inputs = importer.get_op_handle(names), importer.get_op_handle(list(feeds))
    error = ng.constant(probe, results[0].axes, results[0].dtype)
    results += [ng.deriv(results[0], x, error) for x in importer.get_op_handle(list(slopes))]
    values = transformer.computation(results, *inputs)(*feeds.values())
    for got, want in zip(values, [*expected, *slopes.values()], strict=True):
        assert_close(got, want)
    return results[0]


def compare_calls(function, *calls, compiles=1, as_ops=True):
    """`function` of placeholders, free where `calls` differ: by plain calls, and as ops."""
    calls = [[np.asarray(x) for x in call] for call in calls]
    with tf.Graph().as_default() as graph:
        inputs = []
        for column in zip(*calls, strict=True):
            lengths = zip(*(x.shape for x in column), strict=True)
            shape = [ns[0] if len(set(ns)) == 1 else None for ns in lengths]
            inputs.append(v1.placeholder(column[0].dtype, shape))
        outputs = [tf.identity(each) for each in tf.nest.flatten(function(*inputs))]
        feeds = [{x.name: value for x, value in zip(inputs, call, strict=True)} for call in calls]
        expected = [session().run(outputs, feed) for feed in feeds]
    names = [each.name for each in outputs]
    if as_ops:
        importer = TFImporter()
        importer.import_graph_def(graph.as_graph_def())
        transformer = ng.transformers.make_transformer_factory("numpy")()
        run = transformer.computation(
            importer.get_op_handle(names), *importer.get_op_handle(inputs)
        )
        for call, wanted in zip(calls, expected, strict=True):
            for got, want in zip(run(*call), wanted, strict=True):
                assert_close(got, want)
    model = load_model(graph.as_graph_def(), outputs=names)
    for feed, wanted in zip(feeds, expected, strict=True):
        for got, want in zip(model(feed).values(), wanted, strict=True):
            assert_close(got, want)
    stats = model.computation(feeds[-1]).stats
    assert stats.compiles <= compiles, stats.recompiled_because
    return model
