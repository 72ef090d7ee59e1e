"""`to_device` and `tree_map`."""

import collections
import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import ngraph_ir as ng

from .support import array, random


@dataclasses.dataclass(frozen=True, slots=True)
class Pair:
    left: object
    right: object = None


@dataclasses.dataclass
class Checked:
    value: object

    def __post_init__(self):
        assert isinstance(self.value, np.ndarray)
        self.doubled = 2 * self.value


Named = collections.namedtuple("Named", "first second")


@pytest.mark.parametrize(
    "tree",
    [
        3.5,
        14,
        True,
        None,
        "text",
        [],
        [1.0, 2],
        (9, 5.0),
        {"b": 1, "a": [2.0]},
        Pair(2.0),
        Named(1, 2),
    ],
    ids=repr,
)
def test_python_values_stay_as_they_are(tree):
    assert repr(ng.to_device(tree, "cpu")) == repr(tree)


def test_arrays_at_any_depth_become_tensors():
    source, there = array(2, 3), random(A=2)
    tree = {"z": [Pair(source, Named(there, np.int16(3)))], "a": (Checked(source),)}
    moved = ng.to_device(tree, "cpu")
    pair, checked = moved["z"][0], moved["a"][0]
    source[:] = 0
    assert list(moved) == ["z", "a"]
    assert (type(pair), type(checked), pair.left.device) == (Pair, Checked, "cpu")
    assert pair.right.first is there
    assert (pair.right.second.dtype, pair.right.second.item()) == (np.int16, 3)
    np.testing.assert_array_equal(pair.left.numpy(), array(2, 3))
    np.testing.assert_array_equal(checked.doubled.numpy(), 2 * array(2, 3))
    assert tree["z"][0].left is source


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("gpu:99", "there is no (NVIDIA driver|card gpu:99)"),
        ("gpu:", "spelt 'cpu', 'gpu' and 'gpu:1'"),
        ("cuda", "there is no device 'cuda'"),
    ],
)
def test_an_absent_device_is_refused_even_with_nothing_to_move(device, message):
    with pytest.raises(ng.DeviceError, match=message):
        ng.to_device([], device)


def test_an_array_that_holds_no_numbers_is_refused_by_its_path():
    with pytest.raises(ng.TreeError, match=r"cannot move tree\[0\]\.left: expected real numbers"):
        ng.to_device([Pair(np.array(["a"]))], "cpu")


def test_tree_map_pairs_leaves_and_keeps_settings():
    axis = ng.make_axis(2)
    first = {"a": Pair(1.0, [2, "relu", axis, ng.tanh]), "b": np.ones(1), "heads": 4}
    second = {"b": 5, "heads": None, "a": Pair(10.0, [20, "relu", axis, ng.tanh])}
    mapped = ng.tree_map(lambda x, y: x + y, first, second)
    assert mapped == {"a": Pair(11.0, [22, "relu", axis, ng.tanh]), "b": 6, "heads": 4}
    made = ng.tree_map(ng.tensor, {"w": array(2, 3)}, {"w": ["N", "F"]})
    assert str(made["w"].axes) == "[N=2, F=3]"


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ([], r"others\[0\] is a list of length 0, but tree has a dict with the keys \['k'\]"),
        ({"k": [Pair(random(A=2))], "j": 1}, r"others\[0\]\['j'\] is not expected"),
        ({"k": (Pair(random(A=2)),)}, r"\['k'\] is a tuple of length 1, but tree has a list"),
        ({"k": [Named(1, None)]}, r"\['k'\]\[0\] is a value of type Named, but .* type Pair"),
        ({"k": [Pair(1, 2)]}, r"\['k'\]\[0\]\.right is a value of type int, but tree has None"),
        ({"k": [Pair(None)]}, r"\['k'\]\[0\]\.left is None, but .* is a tensor"),
        ({"k": [Pair(ng.tensor([1, 2], "A"))]}, r"\['k'\]\[0\]\.left has the dtype int64"),
        ({"k": [Pair(random(B=2))]}, r"\['k'\]\[0\]\.left has the axes \[B=2\], but .* \[A=2\]"),
        ({"k": [Pair(random(A=3))]}, r"\['k'\]\[0\]\.left has the axes \[A=3\]"),
    ],
)
def test_a_mismatch_gives_the_path(other, message):
    with pytest.raises(ng.TreeError, match=message):
        ng.tree_map(ng.add, {"k": [Pair(random(A=2))]}, other)


def test_tensors_may_differ_on_request_and_scalars_always():
    x, y, scalar = random(A=2), random(B=3), random()
    assert ng.tree_map(lambda _, other: other, [x], [y], strict=False) == [y]
    assert ng.tree_map(lambda _, other: other, [x], [scalar]) == [scalar]


def test_an_error_of_the_function_gets_the_path():
    with pytest.raises(ZeroDivisionError, match=r"at the leaf tree\[1\]\.left"):
        ng.tree_map(lambda x: 1 / x, [1, Pair(0)])


def test_optree_is_imported_on_first_use_and_leaves_quietly():
    code = (
        "import sys, ngraph_ir as ng; ng.tensor([1.0]); assert 'optree' not in sys.modules; "
        "ng.tree_map(abs, [1]); assert 'optree' in sys.modules"
    )
    assert not subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stderr


def test_tree_leaves_are_the_data_in_the_order_of_tree_map():
    x, visited = ng.tensor(1.0), []
    tree = {"b": [x, None, "text", True], "a": (2, np.ones(1), 0.5)}
    ng.tree_map(visited.append, tree)
    assert len(visited) == 4
    assert all(a is b for a, b in zip(ng.tree_leaves(tree), visited, strict=True))
