"""Under `jit`, one trace trains each layer at all lengths, as traces with exact ones do."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

INIT = nn.UniformInit(-0.5, 0.5)
SEQUENCES, IMAGES = ["N", "REC", "F"], ["N", "H", "W", "C"]
LENGTHS = [(3, 5), (1, 4), (6, 9)]


def attention(use, **options):
    layer = nn.MultiHeadAttention(2, init=INIT, **options)
    return lambda x: use(layer, x)


def unrolled(steps):
    cell = nn.RNNCell(3, INIT, activation=nn.Tanh())
    return lambda x: nn.unroll(cell, steps, x)


def embedded(layer):
    return lambda x: layer(ng.argmax(x, "F"))


def labels(x):
    return ng.argmin(x, "F")


def one_hot(x):
    return ng.one_hot(labels(x), x.axes["F"])


ON_SEQUENCES = {
    "affine": lambda: nn.Affine(INIT, 3, bias_init=0.1, activation=nn.Rectlin()),
    "bias": lambda: nn.Bias(0.1),
    "activations": lambda: nn.Sequential(
        [nn.Explin(), nn.Logistic(), nn.Rectlinclip(), nn.Normalizer(), nn.Softmax()]
    ),
    "batch norm": nn.BatchNorm,
    "layer norm": nn.LayerNorm,
    "rms norm": nn.RMSNorm,
    "dropout": lambda: nn.Dropout(keep=0.5),
    "element dropout": lambda: nn.ElementDropout(keep=0.5),
    "embedding": lambda: embedded(nn.Embedding(4, 3, INIT, pad_idx=0)),
    "lookup table": lambda: embedded(nn.LookupTable(4, 3, INIT)),
    "recurrent": lambda: nn.Recurrent(3, INIT, activation=nn.Tanh(), batch_norm=True),
    "lstm": lambda: nn.LSTM(3, INIT, return_sequence=False),
    "gru": lambda: nn.GRU(3, INIT, backward=True),
    "birnn": lambda: nn.BiRNN(3, INIT, activation=nn.Tanh(), concat_out=True),
    "unroll all": lambda: unrolled(None),
    "unroll some": lambda: unrolled(4),
    "attention": lambda: attention(lambda layer, x: layer(x), keep=0.9),
    "causal": lambda: attention(lambda layer, x: layer(x), causal=True),
    "memory": lambda: attention(lambda layer, x: layer(x, x[:, 1:], x[:, 1:, 0] > -0.5)),
    "cross entropy": lambda: lambda x: nn.cross_entropy(x, labels(x), None, 1, 0.1),
    "multi": lambda: lambda x: ng.cross_entropy_multi(ng.softmax(x), one_hot(x)),
    "binary": lambda: lambda x: ng.cross_entropy_binary(ng.sigmoid(x), one_hot(x)),
}
ON_IMAGES = {
    "convolution": lambda: nn.Convolution((3, 3, 2), INIT, 2, "same", batch_norm=True),
    "deconvolution": lambda: nn.Deconvolution((2, 3, 2), INIT, 2),
    "max pooling": lambda: nn.Pooling((2, 2), 2),
    "mean pooling": lambda: nn.Pooling((3, 3), 1, 1, "avg"),
    "group norm": lambda: nn.GroupNorm(2),
}
OPTIMISERS = {
    "momentum": lambda: nn.GradientDescentMomentum(0.1, 0.9, gradient_clip_norm=1.0),
    "adam": nn.Adam,
    "adamw": nn.AdamW,
    "adagrad": nn.Adagrad,
    "rmsprop": nn.RMSProp,
}


def trained(make_layer, make_optimiser, names, free, lengths=LENGTHS):
    np.random.seed(0)
    layer, optimiser = make_layer(), make_optimiser()
    scale = ng.variable((), initial_value=1)

    @ng.jit(transformer=ng.transformers.make_transformer_factory("numpy", seed=0)(), free=free)
    def step(x):
        y = layer(x * scale)
        cost = ng.mean(ng.sin(y), out_axes=())
        slope = ng.deriv(cost, x)
        optimiser(cost)
        return y, slope

    rng, results = np.random.default_rng(0), []
    for n, steps in lengths:
        shape = [n, steps, steps + 2][: len(names) - 1]
        results += step(ng.tensor(rng.uniform(-1, 1, [*shape, 4]), names))
    return results, step.stats


def assert_as_with_exact_lengths(*model, free=(), traces=1, **options):
    results, stats = trained(*model, free, **options)
    assert stats.traces == traces, stats.retraced_because
    for free, exact in zip(results, trained(*model, False, **options)[0], strict=True):
        assert free.axes.lengths == exact.axes.lengths
        np.testing.assert_allclose(free, exact, 1e-5, 1e-6)


@pytest.mark.parametrize("name", ON_SEQUENCES)
def test_layers_and_losses_on_sequences(name):
    assert_as_with_exact_lengths(ON_SEQUENCES[name], OPTIMISERS["momentum"], SEQUENCES)


@pytest.mark.parametrize("name", ON_IMAGES)
def test_layers_on_images(name):
    assert_as_with_exact_lengths(ON_IMAGES[name], OPTIMISERS["momentum"], IMAGES, free=["H", "W"])


@pytest.mark.parametrize("name", OPTIMISERS)
def test_optimisers(name):
    assert_as_with_exact_lengths(ON_SEQUENCES["affine"], OPTIMISERS[name], SEQUENCES)


def test_carried_state_needs_one_more_trace_for_all_shorter_batches():
    def carrying():
        return nn.GRU(3, INIT, reset_cells=False)

    lengths = [(5, 3), (5, 4), (2, 2), (4, 6), (5, 1)]
    assert_as_with_exact_lengths(carrying, nn.Adam, SEQUENCES, traces=2, lengths=lengths)


def test_a_cache_leaves_the_count_of_steps_free():
    def caching():
        cache = nn.KeyValueCache(9)
        return attention(lambda layer, x: layer(x, cache=cache, position=1), causal=True)

    assert_as_with_exact_lengths(caching, nn.Adam, SEQUENCES, lengths=[(2, 5), (2, 1), (2, 3)])
