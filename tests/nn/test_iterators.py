"""Batches, and computations that take them."""

import itertools

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn


def labelled(count):
    labels = np.arange(count)
    return {
        "image": {"data": labels[:, None, None] * np.ones((2, 3)), "axes": ("batch", "H", "W")},
        "label": {"data": labels, "axes": ("batch",)},
    }


def labels_of(batches):
    return [batch["label"].tolist() for batch in batches]


def test_an_epoch_ends_with_a_short_batch():
    batches = nn.ArrayIterator(labelled(5), 2)
    assert batches.nbatches == len(batches) == 3
    assert labels_of(batches) == [[0, 1], [2, 3], [4]]
    assert labels_of(batches) == []
    batches.reset()
    assert [batch["iteration"] for batch in batches] == [1, 2, 3]
    assert labels_of(nn.ArrayIterator(labelled(2), 5, 2)) == [[0, 1], [0, 1]]


def test_drop_last_gives_only_full_batches_and_placeholders_of_their_size():
    batches = nn.ArrayIterator(labelled(5), 2, 3, drop_last=True)
    assert labels_of(batches) == [[0, 1], [2, 3], [0, 1]]
    assert batches.make_placeholders()["label"].axes.lengths == (2,)
    with pytest.raises(ValueError, match="only 5 samples"):
        nn.ArrayIterator(labelled(5), 6, drop_last=True)


@pytest.mark.parametrize("batch_size", [4, 25])
def test_each_shuffled_epoch_has_every_sample_once(batch_size):
    np.random.seed(0)
    data = labelled(10)
    batches = list(nn.ArrayIterator(data, batch_size, 10 * -(-10 // batch_size), shuffle=True))
    epochs = np.concatenate(labels_of(batches)).reshape(10, 10)
    assert (np.sort(epochs) == np.arange(10)).all()
    assert len({tuple(order) for order in epochs}) == 10
    assert all((batch["image"][:, 1, 2] == batch["label"]).all() for batch in batches)
    assert data["label"]["data"].tolist() == list(range(10))


@pytest.mark.parametrize(
    ("given", "fed"),
    [
        ("u1", "int32"),
        ("u4", "int64"),
        ("u8", "uint64"),
        (">i8", "int64"),
        ("f8", "float32"),
        ("?", "float32"),
    ],
)
def test_integers_get_integer_placeholders(given, fed):
    array = np.ones(4, given)
    for batches in (
        nn.ArrayIterator({"x": {"data": array}}, 2),
        nn.SequentialArrayIterator({"x": array}, 2, 2),
    ):
        assert batches.make_placeholders()["x"].dtype == fed


def test_a_leaky_rectifier_passes_unsigned_pixels():
    assert ng.evaluate(nn.Rectlin(0.5)(ng.constant(200, (), np.uint8))) == 200


def test_batches_feed_a_bound_computation(transformer):
    shared_length = nn.ax.N.length
    batches = nn.ArrayIterator(labelled(5), 2)
    inputs = batches.make_placeholders()
    assert inputs["image"].axes.names == ("N", "H", "W")
    assert inputs["image"].axes.lengths == (None, 2, 3)
    assert nn.ax.N.length == shared_length
    assert batches.make_placeholders(include_iteration=True)["iteration"].axes == ()
    total = ng.sum(inputs["image"]) + inputs["label"]
    function = nn.make_bound_computation(transformer, {"total": total, "nothing": None}, inputs)
    results = [function(batch) for batch in batches]
    assert [result["total"].tolist() for result in results] == [[0, 7], [14, 21], [28]]
    assert results[0]["nothing"] is None
    with pytest.raises(ValueError, match=r"(?s)input 'label'.*did you mean 'labels'"):
        function({"image": 0, "labels": 0})


@pytest.mark.parametrize(
    ("data", "batch_size", "text"),
    [
        ({"a": {"data": [1, 2]}, "b": {"data": [1]}}, 1, "'a': 2, 'b': 1"),
        ({"a": {"data": []}}, 1, "at least one"),
        ({}, 1, "at least one"),
        ({"a": [1, 2]}, 1, "needs the form"),
        ({"a": {"data": 1}}, 1, "scalar"),
        ({"a": {"data": ["x"]}}, 1, "batches of 'a'"),
        ({"a": {"data": [[1]], "axes": ("N",)}}, 1, "name every dimension"),
        ({"a": {"data": [[1]], "axes": ("F", "N")}}, 1, "beginning with the samples"),
        ({"iteration": {"data": [1]}}, 1, "is taken"),
        ({"a": {"data": [1]}}, 0, "batch_size"),
    ],
)
def test_bad_data(data, batch_size, text):
    with pytest.raises(ValueError, match=text):
        nn.ArrayIterator(data, batch_size)


def windows(length, **options):
    batches = nn.SequentialArrayIterator({"x": np.arange(length)}, 3, 2, **options)
    return [batch["x"].tolist() for batch in batches]


def test_windows_in_order():
    assert windows(14, shuffle=False) == [[[0, 1, 2], [3, 4, 5]], [[6, 7, 8], [9, 10, 11]]]
    assert windows(9, shuffle=False, stride=2, total_iterations=3) == [
        [[0, 1, 2], [2, 3, 4]],
        [[4, 5, 6], [6, 7, 8]],
        [[0, 1, 2], [2, 3, 4]],
    ]


def test_shuffled_rows_go_on_from_batch_to_batch():
    assert windows(14, total_iterations=3) == [
        [[0, 1, 2], [6, 7, 8]],
        [[3, 4, 5], [9, 10, 11]],
        [[6, 7, 8], [0, 1, 2]],
    ]


def test_windows_of_vectors_fit_their_placeholders():
    batches = nn.SequentialArrayIterator({"x": np.zeros((20, 5))}, time_steps=3, batch_size=2)
    axes = batches.make_placeholders()["x"].axes
    assert axes.names[:2] == ("N", "REC")
    assert (next(batches)["x"].shape, axes.lengths) == ((2, 3, 5), (None, 3, 5))


def test_sequences_too_short_for_a_window():
    with pytest.raises(ValueError, match="3 steps, but the sequences have only 2"):
        windows(2)


@pytest.mark.parametrize("shuffle", [False, True])
def test_every_epoch_has_each_window_once(shuffle):
    for length, stride, size in itertools.product([3, 17, 24], [1, 2, 3, 7], [1, 4, 5]):
        batches = nn.SequentialArrayIterator({"x": np.arange(length)}, 3, size, None, stride)
        batches.shuffle = shuffle
        fitting = {at for at in range(0, length, stride) if at + min(3, stride) <= length}
        for _ in range(3):
            epoch = [batch["x"] for batch in batches]
            rows = np.concatenate(epoch)
            assert sorted(rows[:, 0]) == sorted(fitting)
            assert (rows == (rows[:, :1] + np.arange(3)) % length).all()
            assert all(len(batch) == size for batch in epoch[:-1])
            batches.total_iterations += batches.nbatches


def summing(kind):
    options = {"activation": None, "reset_cells": False}
    if kind == "layer":
        return nn.Recurrent(1, 1.0, return_sequence=False, **options)
    cell = nn.RNNCell(1, 1.0, **options)
    if kind == "cell":
        return lambda x: cell(ng.sum(x, "REC"))[0]
    return lambda x: nn.unroll(cell, None, x, return_sequence=False)


@pytest.mark.parametrize("kind", ["layer", "cell", "unroll"])
def test_the_rows_of_a_short_batch_go_on_from_their_state(transformer, kind):
    batches = nn.SequentialArrayIterator({"x": np.arange(10)[:, None]}, 2, 3, total_iterations=3)
    x = batches.make_placeholders()["x"]
    run = transformer.computation(summing(kind)(x), x)
    totals = np.zeros(3)
    for batch, size in zip(batches, [3, 2, 3], strict=True):
        totals[:size] += batch["x"].sum((1, 2))
        assert run(batch["x"]).ravel().tolist() == totals[:size].tolist()


def test_under_jit_a_short_batch_goes_on_from_the_first_rows():
    windows = nn.SequentialArrayIterator({"x": np.ones((6, 1))}, time_steps=2, batch_size=2)
    summing = ng.jit(nn.Recurrent(1, 1.0, reset_cells=False))
    results = [summing(ng.tensor(batch["x"], ["N", "REC", "F"])) for batch in windows]
    assert results[-1].numpy().ravel().tolist() == [3, 4]


def test_a_cache_takes_a_short_batch(transformer):
    data = np.random.default_rng(0).normal(size=(3, 2, 2))
    batches = nn.ArrayIterator({"x": {"data": data, "axes": ["N", "REC", "F"]}}, 2)
    x, attention = batches.make_placeholders()["x"], nn.MultiHeadAttention(1, causal=True)
    both = [attention(x, cache=nn.KeyValueCache(4), position=0), attention(x)]
    run = transformer.computation(both, x)
    for batch in batches:
        np.testing.assert_allclose(*run(batch["x"]), atol=1e-6)
