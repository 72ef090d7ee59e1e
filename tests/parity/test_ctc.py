"""The CTC loss and its gradient against PyTorch's in float64."""

import numpy as np
import pytest
import torch

import ngraph_ir as ng


@pytest.mark.parametrize(
    ("frames", "samples", "symbols", "longest", "scale"),
    [(12, 7, 3, 9, 1), (50, 4, 29, 20, 10), (600, 3, 40, 120, 3)],
)
def test_value_and_gradient(transformer, frames, samples, symbols, longest, scale):
    rng = np.random.default_rng(0)
    scores = rng.normal(0, scale, (frames, samples, symbols)).astype(np.float32)
    label_lens = rng.integers(0, longest + 1, samples)
    labels = rng.integers(1, symbols, label_lens.sum())
    percentages = rng.integers(50, 101, samples)
    error = rng.uniform(0.5, 1, samples)

    theirs = torch.tensor(scores, dtype=torch.float64, requires_grad=True)
    arguments = [torch.tensor(a) for a in (labels, percentages * frames // 100, label_lens)]
    expected, finite = (
        torch.nn.functional.ctc_loss(
            theirs.log_softmax(2), *arguments, reduction="none", zero_infinity=zeroes
        )
        for zeroes in (False, True)
    )
    finite.backward(torch.tensor(error))

    x = ng.placeholder({"REC": frames, "N": samples, "V": symbols})
    others = [ng.placeholder(axes, np.int32) for axes in ({"L": None}, x.axes[1], x.axes[1])]
    cost = ng.ctc(x, *others)
    run = transformer.computation(
        [cost, ng.deriv(cost, x, ng.constant(error, cost.axes))], x, *others
    )
    actual, gradient = run(scores, labels, percentages, label_lens)
    np.testing.assert_allclose(actual, expected.detach(), rtol=1e-5)
    np.testing.assert_allclose(gradient, theirs.grad, rtol=0, atol=1e-5)
