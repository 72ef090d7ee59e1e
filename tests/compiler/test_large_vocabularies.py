"""Cross entropy holds its logits once, since kernels write over what they are the last to read."""

import numpy as np
import pytest
from importers.onnx_models import parse
from numpy.testing import assert_allclose

import ngraph_ir as ng
from importers.tensorflow import text as tf
from ngraph_ir import nn
from ngraph_ir.importers import ModelError, load_model

N, T, F, V = 4, 32, 3, 1001
LOGITS_BYTES = N * T * V * 4
rng = np.random.default_rng(0)
X, W = rng.normal(size=(N, T, F)).astype("f4"), rng.normal(size=(F, V)).astype("f4")
LABELS = rng.integers(V, size=(N, T))
LABELS[0, :3] = 0, V - 1, 7


def make(name):
    return ng.transformers.make_transformer_factory(name)()


@pytest.fixture(params=["cpu", "gpu"])
def transformer_factory(request):
    return ng.transformers.make_transformer_factory(request.param)


def expected(shares=1.0, smoothing=0.0):
    """The weighted total of the losses, and its gradient by W."""
    logits = X.astype("f8") @ W
    logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    targets = (1 - smoothing) * np.eye(V)[LABELS] + smoothing / V
    shares = np.broadcast_to(shares, (N, T))[..., None]
    gradient = np.einsum("ntf,ntv->fv", X, shares * (np.exp(logs) - targets))
    return -(shares * targets * logs).sum(), gradient


def merged(z, y):
    return nn.cross_entropy(*(ng.merge_axes(each, ["N", "T"], "M") for each in (z, y)))


LOSSES = {
    "labels": (nn.cross_entropy, {}),
    "ignored and smoothed": (
        lambda z, y: nn.cross_entropy(z, y, ignore_index=7, label_smoothing=0.1),
        {"shares": LABELS != 7, "smoothing": 0.1},
    ),
    "take": (lambda z, y: -ng.take(ng.log_softmax(z, "V"), "V", y), {}),
    "logsumexp": (lambda z, y: ng.logsumexp(z, "V") - ng.take(z, "V", y), {}),
    "one-hot": (
        lambda z, y: ng.cross_entropy_multi(
            ng.softmax(z, "V"), ng.one_hot(y, z.axes["V"]), out_axes=y.axes
        ),
        {},
    ),
    "merged": (merged, {}),
}


def check_step(transformer, loss, is_free, needs_total):
    rows = ng.make_axes({"N": None if is_free else N, "T": None if is_free else T})
    x, y = ng.placeholder(rows + ng.make_axis(F, "F")), ng.placeholder(rows, np.int64)
    w = ng.variable({"F": F, "V": V}, initial_value=W)
    build, options = LOSSES[loss]
    cost = ng.sum(build(ng.dot(x, w), y), out_axes=())
    # The gradient of a square cannot be computed before every row's loss is.
    run = transformer.computation([cost, ng.deriv(cost * cost if needs_total else cost, w)], x, y)
    (actual, gradient), (wanted, slope) = run(X, LABELS), expected(**options)
    assert_allclose(actual, wanted, 1e-5)
    assert_allclose(gradient / (2 * wanted if needs_total else 1), slope, 1e-4, 1e-4)
    assert LOGITS_BYTES <= run.stats.arena_bytes < 1.05 * LOGITS_BYTES


@pytest.mark.parametrize(
    ("loss", "needs_total"),
    [
        *((loss, False) for loss in LOSSES),
        *((loss, True) for loss in ("take", "one-hot", "merged")),
    ],
)
def test_a_loss_and_its_gradient_hold_the_logits_once(transformer, loss, needs_total):
    check_step(transformer, loss, False, needs_total)


@pytest.mark.parametrize(
    ("loss", "needs_total"), [("ignored and smoothed", True), ("merged", False)]
)
def test_at_free_lengths(loss, needs_total):
    check_step(make("cpu"), loss, True, needs_total)


def test_a_step_with_a_tied_output_layer_and_an_evaluation():
    ids, layer = ng.placeholder({"N": N, "T": T}, np.int64), nn.Embedding(V, F, init=W.T)
    cost = nn.cross_entropy(layer.logits(layer(ids)), ids)
    step, transformers = nn.GradientDescentMomentum(0.1)(cost), [make("cpu"), make("numpy")]
    for result in step, cost:
        actual, wanted = (each.computation(result, ids) for each in transformers)
        assert_allclose(actual(LABELS), wanted(LABELS), 1e-4, 1e-4)
        assert actual.stats.arena_bytes < 1.1 * LOGITS_BYTES


def test_only_the_picked_element_counts(transformer):
    """Infinities elsewhere in a row, or in the error, make no NaN of the other elements."""
    z, y = ng.placeholder({"N": 2, "V": 3}), ng.placeholder({"N": 2}, np.int32)
    picked = ng.take(z - ng.min(z, "V"), "V", y)
    gradient = ng.deriv(ng.take(z, "V", y), z, ng.constant([np.inf, 2], {"N": 2}))
    run = transformer.computation([picked, gradient], z, y)
    values = run([[np.inf, 5, 1], [3, np.inf, 4]], [1, -1])
    assert [each.tolist() for each in values] == [[4, 1], [[0, np.inf, 0], [0, 0, 2]]]
    with pytest.raises(ng.OutOfRangeError):
        run(np.zeros((2, 3)), [0, 3])


def check_import(net, labels, wanted, copies):
    cost, w = ng.sum(net.outputs["y"], out_axes=()), net.variables["w"]
    run = net.transformer.computation([cost, ng.deriv(cost, w)], *net.inputs.values())
    for actual, value in zip(run(X.reshape(*labels.shape, F), labels), wanted, strict=True):
        assert_allclose(actual, value, 1e-4, 1e-5)
    assert run.stats.arena_bytes < copies * LOGITS_BYTES


@pytest.mark.parametrize(
    "nodes",
    [
        "y = SoftmaxCrossEntropyLoss <ignore_index = 7> (t, labels, shares)",
        "p = LogSoftmax <axis = 1> (t) y = NegativeLogLikelihoodLoss <ignore_index = 7> "
        "(p, labels, shares)",
    ],
    ids=["scores", "logarithms"],
)
def test_the_losses_of_onnx(nodes):
    weights = np.linspace(1, 2, V, dtype="f4")
    source = f"""g (float[B, T, {F}] x, int64[B, T] labels) => (float y) {{
        z = MatMul (x, w) t = Transpose <perm = [0, 2, 1]> (z) {nodes} }}"""
    net = load_model(parse(source, w=W, shares=weights), trainable=["w"])
    shares = weights[LABELS] * (LABELS != 7)
    check_import(net, LABELS, expected(shares / shares.sum()), 1.3)


@pytest.mark.parametrize(
    ("shape", "attribute", "cause"),
    [
        ([2], "<ignore_index = [1, 2]>", "one number"),
        ([2, 3], "", "do not fit"),
        ([1], "", "length"),
    ],
)
def test_an_onnx_loss_refuses_what_does_not_fit(shape, attribute, cause):
    source = f"""g (float[2, 3] x, int64{shape} t) => (float y) {{
        y = NegativeLogLikelihoodLoss {attribute} (x, t) }}"""
    with pytest.raises(ModelError, match=cause):
        load_model(parse(source))(x=np.zeros((2, 3), "f4"), t=np.zeros(shape, "i8"))


def test_the_sparse_loss_of_tensorflow():
    graph = tf.graph(
        tf.placeholder("x", -1, F),
        tf.placeholder("labels", -1, kind="DT_INT64"),
        tf.constant("w", W),
        tf.node("z", "MatMul", "x", "w"),
        tf.node("y", "SparseSoftmaxCrossEntropyWithLogits", "z", "labels"),
    )
    net = load_model(graph, outputs=["y"], trainable=["w"])
    check_import(net, LABELS.ravel(), expected(), 1.05)


FOLLOWERS = {
    "softmax": (lambda z: ng.softmax(z, "B"), lambda z: np.exp(z) / np.exp(z).sum(1)[:, None], 1),
    "flipped": (
        lambda z: ng.softmax(z, "B") + ng.flip(z, "B"),
        lambda z: np.exp(z) / np.exp(z).sum(1)[:, None] + z[:, ::-1],
        2,
    ),
    "transposed": (
        lambda z: z - ng.max(z, "B") + ng.rename(z, {"A": "B", "B": "A"}),
        lambda z: z - z.max(1)[:, None] + z.T,
        2,
    ),
}


@pytest.mark.parametrize("follower", FOLLOWERS)
def test_a_buffer_is_overwritten_only_where_it_is_read(transformer, follower):
    build, reference, copies = FOLLOWERS[follower]
    a, b = rng.normal(size=(2, 200, F)).astype("f4")
    x, y = ng.placeholder({"A": 200, "F": F}), ng.placeholder({"B": 200, "F": F})
    # With a constant it is not attention, which would store no such buffer at all.
    run = transformer.computation(ng.dot(build(ng.dot(x, y)), ng.constant(b, y.axes)), x, y)
    assert_allclose(run(a, b), reference(a.astype("f8") @ b.T) @ b, 1e-4, 1e-3)
    assert round(run.stats.arena_bytes / (200 * 200 * 4)) == copies
