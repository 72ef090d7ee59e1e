"""What `shapes` and `run` give, for good calls and for bad ones."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from importers.onnx_models import normal

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.op_graph.ops.checks import assertion

from .graphs import cpu, tokens
from .loading import NativeError, bits, exported


def test_shapes_follow_from_the_lengths(library):
    assert library.create().shapes([7, 0]) == [[(7, 0)], [(7, 5), (7, 0, 96)]]


def test_threads_share_one_model(library):
    model, lengths = library.create(2), [(n, t) for n in (0, 1, 9, 60) for t in (0, 1, 5, 70)]
    wanted = [bits(library.python(tokens(*each))) for each in lengths]
    with ThreadPoolExecutor(4) as pool:
        got = pool.map(lambda each: bits(model(each, tokens(*each))), lengths * 10)
    assert list(got) == wanted * 10


@pytest.mark.parametrize(
    ("lengths", "text"),
    [
        ([3, -1], "one of the lengths (N=3, T=-1) is negative"),
        ([-(2**63), 1], "is negative"),
        ([2**63 - 1, 0], "are too large"),
        ([2**32, 2**32], "the lengths (N=4294967296, T=4294967296) are too large"),
        ([2**59, 1], "are too large"),
    ],
)
def test_bad_lengths(library, lengths, text):
    model = library.create()
    for attempt in lambda: model.shapes(lengths), lambda: model.run_into(lengths, [], []):
        with pytest.raises(NativeError) as caught:
            attempt()
        assert caught.value.status == "BAD_LENGTHS" and text in caught.value.text


def test_bad_buffers(library):
    model, ids = library.create(), tokens(2, 3)
    scores, hidden = np.zeros(10, np.float32), np.zeros(1000, np.float32)
    for lengths, inputs, outputs, text in [
        ([2, 2], [ids], [scores, hidden], "'ids' has 24 bytes, but at these lengths it takes 16"),
        ([2**20, 2**20], [ids], [scores, hidden], "'ids' has 24 bytes"),
        ([2, 3], [ids], [scores[1:], hidden], "the output 'scores' has 36 bytes"),
        ([2, 3], [ids], [hidden[575:], hidden], "'hidden' overlaps the output 'scores'"),
        ([2, 3], [scores[4:]], [scores, hidden], "'scores' overlaps the input 'ids'"),
    ]:
        with pytest.raises(NativeError, match=f"BAD_ARGUMENT: .*{text}"):
            model.run_into(lengths, inputs, outputs)
    assert not scores.any() and not hidden.any()
    model.run_into([2, 3], [ids], [hidden[576:], hidden])
    assert hidden[576:586].tobytes() == library.python(ids)[0].tobytes()


def test_null_pointers(library):
    model, lengths = library.create(), np.array([1, 1])
    no_data = np.array([[0, 4], [0, 384]])
    for arguments, text in [
        ((None, lengths, no_data, no_data), "the model is NULL"),
        ((model.handle, None, no_data, no_data), "the lengths are NULL"),
        ((model.handle, lengths, None, no_data), "the inputs are NULL"),
        ((model.handle, lengths, no_data, None), "the outputs are NULL"),
        ((model.handle, lengths, no_data, no_data), "the data of the input 'ids' is NULL"),
    ]:
        with pytest.raises(NativeError, match=f"BAD_ARGUMENT: {text}"):
            library.call("run", *arguments)
    with pytest.raises(NativeError, match="the path of the weights is NULL"):
        library.call("create", np.zeros(1), None, 1)
    library.function("destroy")(None)


def test_a_bad_index(library):
    model = library.create()
    for index in 50, -51, 2**31 - 1:
        text = rf"index {index} is out of range for axis 'V' of length 50 \(graphs.py:\d+\)"
        with pytest.raises(NativeError, match=f"BAD_VALUE: {text}"):
            model([1, 3], np.int32([[-50, 49, index]]))
    assert bits(model([1, 3], tokens(1, 3))) == bits(library.python(tokens(1, 3)))


def test_a_call_that_fails_changes_no_state(tmp_path):
    x = ng.placeholder({"N": None}, np.float16)
    count = ng.persistent_tensor((), np.int64)
    picked = ng.take(ng.constant(np.arange(9), {"V": 9}), "V", x)
    check = assertion(ng.less(x, 5), "100% of x must be under 5")
    model = exported(tmp_path, [ng.sequential([ng.assign(count, count + 1), check, count]), picked])
    for bad, text in (1.5, "index 1.5 is not a whole number"), (7, "100% of x must be under 5"):
        with pytest.raises(NativeError, match=f"BAD_VALUE: {text}"):
            model([2], np.float16([1, bad]))
    assert [each.tolist() for each in model([1], np.float16([4]))] == [1, [4]]


def test_memory_that_cannot_be_had(tmp_path):
    x, y = ng.placeholder({"A": None}, np.uint8), ng.placeholder({"B": None}, np.uint8)
    products = ng.cast(x, np.float64) * ng.cast(y, np.float64)
    model = exported(tmp_path, ng.max(ng.cumsum(products, "A"), out_axes=()))
    with pytest.raises(NativeError, match=r"NO_RESOURCES: cannot allocate \d+ bytes .*A=16777216"):
        model([2**24] * 2, *[np.zeros(2**24, np.uint8)] * 2)
    assert model([2, 1], np.uint8([1, 2]), np.uint8([3])) == [9]


def test_training_goes_on_from_the_transformers_state_in_each_model(tmp_path):
    x = ng.placeholder({"F": 3, "N": 8}, name="x")
    y = nn.Affine(nn.GlorotInit(), axes=())(ng.dropout(x, 0.25))
    step = cpu(seed=5).computation(nn.Adam()(ng.mean(ng.square(y - 1), out_axes=())), x)
    step(normal(3, 8))
    first = exported(tmp_path, step)
    second, wanted = first.library.create(2), [bits([step(normal(3, 8))]) for _ in range(40)]
    assert [bits(first([], normal(3, 8))) for _ in wanted] == wanted
    with ThreadPoolExecutor(4) as pool:
        got = pool.map(lambda _: bits(second([], normal(3, 8))), wanted)
    assert sorted(got) == sorted(wanted)
