"""Making tensors, looking at them, and exchanging them."""

import copy
import pickle

import numpy as np
import pytest

import ngraph_ir as ng

from .support import array, random


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("f8", "f4"),
        (">f8", "f4"),
        ("f2", "f2"),
        ("i8", "i8"),
        (">i2", "i2"),
        ("u1", "u1"),
        ("?", "?"),
    ],
)
def test_only_float64_changes_its_dtype(given, kept):
    x = ng.tensor(np.array([0, 1], given), ["A"])
    assert x.dtype == x.numpy().dtype == kept
    assert x.numpy().tolist() == [0, 1]
    assert ng.tensor([0, 1], ["A"], np.float64).dtype == np.float64


def test_the_ways_to_give_axes():
    n, f = ng.make_axis(name="N"), ng.make_axis(3, "F")
    for axes in ([n, f], ["N", "F"], {"N": 2, "F": None}, ["N", f]):
        x = ng.tensor(array(2, 3), axes)
        assert (x.axes, x.axes.lengths, x.device) == ([n, f], (2, 3), "cpu")
    assert n.length is None
    assert ng.tensor(array(2, 3)).axes.names == ("POS_1", "POS_0")
    assert ng.tensor(2.0, f).numpy().tolist() == [2, 2, 2]
    assert ng.tensor([1], "rows").axes.names == ("rows",)
    np.testing.assert_array_equal(ng.tensor(x, ["F", "N"]), array(2, 3).T)


def test_a_tensor_never_changes():
    source, axis = np.zeros(2, np.float32), ng.make_axis(2, "A")
    x = ng.tensor(source, axis)
    source[0] = x.numpy()[1] = 1
    axis.length, axis.name = 5, "B"
    assert (x.numpy().tolist(), str(x.axes)) == ([0, 0], "[A=2]")
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[0] = 1
    with pytest.raises(ng.AxisError, match="cannot resize"):
        x.axes[0].length = 3
    with pytest.raises(ng.AxisError, match="cannot rename"):
        x.axes[0].name = "B"
    with pytest.raises(ng.GraphError, match="cannot assign to"):
        ng.assign(x, 1)


def test_repr_shows_the_type_the_device_and_the_values():
    assert repr(ng.tensor([1, 2], ["A"])) == "<tensor int64[A=2] shape=(2,) on cpu: [1, 2]>"
    text = repr(random(N=2, F=10_000))
    assert text.startswith("<tensor float32[N=2, F=10000] shape=(2, 10000) on cpu:\n[[")
    assert len(text) < 400


def test_one_element_is_a_python_number():
    x = ng.tensor(2.5)
    assert (float(x), int(x), bool(x), x.item(), f"{x:.2f}") == (2.5, 2, True, 2.5, "2.50")
    assert not ng.tensor([0])
    with pytest.raises(ValueError, match="2 elements is not one number"):
        bool(ng.tensor([1, 2]))
    with pytest.raises(TypeError, match=r"ng\.equal"):
        x == 2.5  # noqa: B015
    assert x in [None, ng.tensor(2.5), x]


def test_numpy_sees_an_array_but_its_scalars_are_literals(transformer_factory):
    x = ng.tensor([1.0, 4.0], "A")
    assert (np.sqrt(x).tolist(), np.max(x), (np.ones(2) - x).tolist()) == ([1, 2], 4, [0, -3])
    results = [np.float64(2) - x, np.int8(2) < x]
    assert [(y.numpy().tolist(), y.dtype) for y in results] == [([1, -2], "f4"), ([0, 1], "?")]
    with pytest.raises(TypeError, match="never changes"):
        np.sqrt(x, out=x)


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


def test_dlpack_needs_no_copy_in_either_direction():
    source = array(2, 3)
    shared = ng.tensor(OnlyDLPack(source), ["N", "F"], copy=False)
    assert shared.__dlpack_device__() == (1, 0)
    assert np.shares_memory(np.from_dlpack(shared), source)
    backwards = np.from_dlpack(shared[::-1, 1:])
    assert (backwards.flags.c_contiguous, backwards.tolist()) == (True, source[::-1, 1:].tolist())
    assert not np.shares_memory(np.from_dlpack(ng.tensor(OnlyDLPack(source))), source)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(clone):
    x = clone(ng.tensor([[0.1], [2]], ["A", "B"], np.float64))
    assert (str(x.axes), x.dtype, x.numpy().tolist()) == ("[A=2, B=1]", np.float64, [[0.1], [2]])


def test_in_a_graph_a_tensor_is_a_constant_or_a_value_that_goes_by_name(transformer):
    x, p = random(A=2, B=2), ng.placeholder({"B": 2, "A": 2}, name="p")
    w = ng.variable(p.axes, initial_value=x)
    y = ng.axes_with_order(x * p + w, x.axes)
    assert type(y) is ng.Op
    expected = x.numpy() ** 2 + x.numpy()
    np.testing.assert_allclose(transformer.computation(y, p)(x), expected, 1e-6)
    transformer.set(w, -x)
    np.testing.assert_array_equal(transformer.get(w), -x.numpy().T)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: ng.tensor(array(2, 3), {"A": 3, "B": 2}), ValueError, "looks transposed"),
        (lambda: ng.tensor(array(2, 3), ["A"]), ValueError, "2 dimensions, for 1 axes"),
        (lambda: ng.tensor(array(2, 2), ["A", "A"]), ValueError, "'A' is repeated"),
        (lambda: ng.tensor(1.0, ["A"]), ValueError, "length of axis 'A' is not set"),
        (lambda: ng.tensor(["a"]), ValueError, "real numbers"),
        (lambda: ng.tensor(ng.placeholder(())), TypeError, "none until it is computed"),
        (lambda: ng.tensor(1, device="gpu:99"), ng.DeviceError, "there is no"),
    ],
)
def test_refusals(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
