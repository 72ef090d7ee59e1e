"""Batches, and computations that take them."""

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


def test_batches_are_full_and_wrap_round():
    batches = nn.ArrayIterator(labelled(5), 2)
    assert batches.nbatches == len(batches) == 3
    assert labels_of(batches) == [[0, 1], [2, 3], [4, 0]]
    assert labels_of(batches) == []
    batches.reset()
    assert [batch["iteration"] for batch in batches] == [1, 2, 3]
    assert labels_of(nn.ArrayIterator(labelled(2), 5, 2)) == [[0, 1, 0, 1, 0], [1, 0, 1, 0, 1]]


@pytest.mark.parametrize("batch_size", [4, 25])
def test_each_shuffled_pass_has_every_sample_once(batch_size):
    np.random.seed(0)
    data = labelled(10)
    batches = list(nn.ArrayIterator(data, batch_size, 100 // batch_size, shuffle=True))
    passes = np.reshape(labels_of(batches), (10, 10))
    assert (np.sort(passes) == np.arange(10)).all()
    assert len({tuple(order) for order in passes}) == 10
    assert all((batch["image"][:, 1, 2] == batch["label"]).all() for batch in batches)
    assert data["label"]["data"].tolist() == list(range(10))


def test_batches_feed_a_bound_computation(transformer):
    shared_length = nn.ax.N.length
    batches = nn.ArrayIterator(labelled(4), 2)
    inputs = batches.make_placeholders()
    assert inputs["image"].axes.names == ("N", "H", "W")
    assert inputs["image"].axes.lengths == (2, 2, 3)
    assert nn.ax.N.length == shared_length
    assert batches.make_placeholders(include_iteration=True)["iteration"].axes == ()
    total = ng.sum(inputs["image"]) + inputs["label"]
    function = nn.make_bound_computation(transformer, {"total": total, "nothing": None}, inputs)
    results = [function(batch) for batch in batches]
    assert [result["total"].tolist() for result in results] == [[0, 7], [14, 21]]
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
        [[4, 5, 6], [6, 7, 0]],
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
    assert next(batches)["x"].shape == axes.lengths == (2, 3, 5)


def test_sequences_too_short_for_a_batch():
    with pytest.raises(ValueError, match="6 steps, but the sequences have only 5"):
        windows(5)
