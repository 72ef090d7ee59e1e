"""The CTC loss against a sum over every path, and at its limits."""

import numpy as np
import pytest
from op_table.records.sequences import by_every_path

import ngraph_ir as ng


def loss_and_gradient(transformer, **options):
    samples = ng.make_axis(name="N")
    x = ng.placeholder([ng.make_axis(name="REC"), samples, ng.make_axis(3, "V")])
    others = [ng.placeholder(axes, np.int32) for axes in ({"L": None}, samples, samples)]
    cost = ng.ctc(x, *others, **options)
    return transformer.computation([cost, ng.deriv(cost, x, 1.0)], x, *others)


def test_samples_of_different_lengths(transformer):
    spelt = [[1, 2, 1], [2, 2], [], [], [1, 1], [1, 2, 1, 2, 1, 2], [1]]
    percentages, frames = [100, 79, 40, 0, 40, 100, 19], [5, 3, 2, 0, 2, 5, 0]
    x = np.random.default_rng(0).normal(size=(5, 7, 3))
    for n, used in enumerate(frames):
        x[used:, n] = np.nan
    labels = [label for each in spelt for label in each] + [-7, 99]
    cost, gradient = loss_and_gradient(transformer)(x, labels, percentages, list(map(len, spelt)))

    for n in range(3):
        scores = x[: frames[n], n]
        assert cost[n] == pytest.approx(by_every_path(scores, spelt[n]), rel=1e-6)
        slope = ng.testing.numeric_derivative(
            lambda s, n=n: by_every_path(s, spelt[n]), scores, 1e-5
        )
        np.testing.assert_allclose(gradient[: frames[n], n], slope, atol=1e-6)
    assert cost[3:].tolist() == [0, np.inf, np.inf, np.inf]
    assert not gradient[:, 3:].any()
    assert not gradient[np.isnan(x)].any()


def test_symbols_that_are_ruled_out(transformer):
    x = np.zeros((2, 2, 3))
    x[:, :, 2] = -np.inf
    cost, gradient = loss_and_gradient(transformer)(x, [1, 2], [100, 100], [1, 1])
    np.testing.assert_allclose(cost, [-np.log(3 / 4), np.inf], rtol=1e-6)
    assert np.isfinite(gradient).all()


def test_no_labels_at_all(transformer):
    cost, _ = loss_and_gradient(transformer)(np.zeros((4, 1, 3)), [], [100], [0])
    assert cost[0] == pytest.approx(4 * np.log(3))


@pytest.mark.parametrize(
    ("labels", "lengths", "message"),
    [
        ([1, 3, 1], [1, 1], "index 3 is out of range for axis V=3"),
        ([1, -1, 1], [1, 1], "index -1 is out of range for axis V=3"),
        ([1, 1, 1], [2, 2], "index 4 is out of range for axis sum of label_lens"),
        ([1, 1, 1], [1, -1], "index -1 is out of range for axis label_lens"),
        ([1, 1, 1], [3, 0], "index 3 is out of range for axis label_lens"),
    ],
)
def test_bad_labels(transformer, labels, lengths, message):
    with pytest.raises(ng.OutOfRangeError, match=message):
        loss_and_gradient(transformer, max_label_len=2)(np.zeros((4, 2, 3)), labels, 100, lengths)
