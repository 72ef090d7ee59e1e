"""Embeddings, and the loss on integer labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ngraph_ir as ng
from ngraph_ir import nn

from .support import draw, log_softmax

TOKENS = np.array([[0, 3, 3], [1, 0, 4]])


@pytest.mark.parametrize(("update", "pad_idx"), [(True, None), (True, 0), (False, None)])
def test_a_lookup_table_gives_rows_and_sums_their_gradients(transformer, update, pad_idx):
    table, error = draw(5, 4), draw(4, 3, 2)
    layer, x = nn.LookupTable(5, 4, table, update, pad_idx), ng.placeholder({"N": 2, "REC": 3})
    y = layer(x)
    assert y.axes.names == ("F", "REC", "N") and layer.W.axes.names == ("V", "F")
    gradient = ng.deriv(y, layer.W, ng.constant(error, y.axes))
    found, gradient = transformer.computation([y, gradient], x)(TOKENS)
    expected = np.zeros((5, 4))
    np.add.at(expected, TOKENS, error.T * update)
    if pad_idx is not None:
        table[pad_idx] = expected[pad_idx] = 0
    assert_allclose(found, table[TOKENS].T, rtol=1e-6)
    assert_allclose(gradient, expected, atol=1e-6)
    assert layer(ng.placeholder({"N": 7})).axes.names == ("F", "N")


def test_an_embedding_ties_its_output_layer(transformer):
    vocabulary, width = ng.make_axis(5, "token"), ng.make_axis(4, "width")
    table = draw(5, 4)
    layer, x = nn.Embedding(vocabulary, width, table), ng.placeholder({"A": 2, "B": 3}, np.int32)
    vectors = layer(x)
    logits = layer.logits(vectors)
    by_linear = nn.Linear(layer.W, axes=vocabulary, keep_axes=x.axes)(vectors)
    assert vectors.axes == x.axes + width and logits.axes == x.axes + vocabulary
    assert list(logits.variables()) == list(by_linear.variables()) == [layer.W]
    run = transformer.computation([logits, ng.axes_with_order(by_linear, logits.axes)], x)
    assert_allclose(run(TOKENS), [table[TOKENS] @ table.T] * 2, atol=1e-5)
    for bad in -1, 5:
        with pytest.raises(ng.OutOfRangeError, match=f"index {bad} is out of range"):
            run(np.full((2, 3), bad))


def test_unusable_tables_are_refused():
    with pytest.raises(ValueError, match="pad_idx 5 is outside V=5"):
        nn.Embedding(5, 4, pad_idx=5)(ng.placeholder({"N": 2}))
    with pytest.raises(ValueError, match=r"the indices have \[F=2\]"):
        nn.Embedding(5, 4)(ng.placeholder({"F": 2}))


def test_cross_entropy_on_integer_labels(transformer):
    logits = ng.placeholder({"REC": 3, "Y": 5, "N": 2})
    labels = ng.placeholder({"N": 2, "REC": 3}, np.int32)
    plain = nn.cross_entropy(logits, labels)
    smooth = nn.cross_entropy(logits, labels, "Y", ignore_index=3, label_smoothing=0.2)
    gradient = ng.deriv(ng.sum(plain, out_axes=()), logits)
    value = 100 * draw(3, 5, 2)
    surprise, hot = -log_softmax(value.transpose(2, 0, 1), 2), np.eye(5)[TOKENS]
    run = transformer.computation([plain, smooth, gradient], logits, labels)
    plain, smooth, gradient = run(value, TOKENS)
    assert_allclose(plain, (surprise * hot).sum(2), atol=1e-4)
    assert_allclose(smooth, (surprise * (0.8 * hot + 0.04)).sum(2) * (TOKENS != 3), atol=1e-4)
    assert_allclose(gradient.transpose(2, 0, 1), np.exp(-surprise) - hot, atol=1e-5)
    with pytest.raises(ng.OutOfRangeError, match="index -1 is out of range for axis Y=5"):
        run(value, TOKENS - 1)


def test_an_ignored_label_may_lie_outside_the_classes(transformer):
    loss = nn.cross_entropy(
        ng.constant(0, {"Y": 4, "N": 2}), ng.constant([-100, 1], {"N": 2}), ignore_index=-100
    )
    assert_allclose(transformer.computation(loss)(), [0, np.log(4)], rtol=1e-6)


@pytest.mark.parametrize("axes", [{"Y": 4, "N": 2}, {"M": 2}, {}])
def test_labels_need_all_axes_but_the_classes(axes):
    with pytest.raises(ng.UnmatchedAxesError, match="labels are class numbers"):
        nn.cross_entropy(ng.placeholder({"Y": 4, "N": 2}), ng.placeholder(axes))
