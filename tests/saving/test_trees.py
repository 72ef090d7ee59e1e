"""What a saved tree holds besides ops comes back as it was, or is refused before it is written."""

import collections
import dataclasses
import enum
import pathlib
import sys
from typing import Any, Generic, NamedTuple, TypeVar

import ml_dtypes
import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from .editing import edit, refusal

T = TypeVar("T")
RUN = []


class Point(NamedTuple):
    x: Any
    y: Any = 0


@dataclasses.dataclass
class Box(Generic[T]):
    transformer: Any

    def __call__(self):
        raise AssertionError("a callable dataclass is still a tree")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: Any


@dataclasses.dataclass
class Watched:
    value: Any

    def __new__(cls, *args):
        RUN.append("new")
        return super().__new__(cls)

    def __post_init__(self):
        self.doubled = 2 * self.value

    def __setattr__(self, name, value):
        RUN.append("set")
        super().__setattr__(name, value)

    def __hash__(self):
        RUN.append("hash")
        return 0


@dataclasses.dataclass
class Finalised:
    value: Any

    def __del__(self):
        RUN.append("del")


@dataclasses.dataclass
class Failure(Exception):
    code: int


class Level(enum.IntEnum):
    LOW = 1


VALUES = [
    *(None, True, False, 0, -1, 2**24 + 1, 2**63, -(2**64), 10**400, 0.1, -0.0, 1.0, 5e-324),
    *(float("nan"), -float("inf"), complex(-0.0, float("inf")), "", "é\0\ud800", b"\0\xff"),
    *(np.float32(0.1), np.float64(0.1), np.uint64(2**64 - 1), np.True_, np.str_("a")),
    *(np.float16("nan"), ml_dtypes.bfloat16(3), np.array(2), np.arange(6).reshape(2, 3).T),
    *(np.zeros((0, 2), bool), [], (), {}, set(), {3}, frozenset(["a"]), [1, (2, [3])]),
    {1: "a", "1": "b", None: 2, 2.5: 3, (1, "x"): 4, Point(1): 5, np.int8(3): 6, b"k": 7},
    *(collections.OrderedDict(b=1, a=2), Point(1, Point("a")), Box[int]([Frozen(1.5)])),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: ascii(value)[:30])
def test_a_value_comes_back_as_it_was(value, round_trip):
    loaded = round_trip({"w": ng.tensor(1.0), "value": value})
    for got in loaded.results, loaded(), round_trip(loaded).results:
        assert type(got["value"]) is type(value)
        assert repr(got["value"]) == repr(value)


def test_an_integer_too_long_to_print(round_trip):
    assert round_trip([ng.constant(1), 7**10_000]).results[1] == 7**10_000


def test_arrays_alone_come_back_as_arrays_of_their_own(round_trip):
    array = np.arange(3, dtype=">i2")
    first, second = round_trip([array, array]).results
    first += 1
    assert (first.tolist(), second.tolist()) == ([1, 2, 3], [0, 1, 2])


def test_records_hold_tensors_and_ops(round_trip):
    @dataclasses.dataclass
    class Local:
        weights: Any
        y: Any

    x = ng.placeholder((), name="x")
    loaded = round_trip(Box(Local(Point(ng.tensor([1, 2], "F"), "name"), Frozen(x * 2))))
    local = loaded.results.transformer
    assert type(local) is Local
    assert (local.weights.x.numpy().tolist(), local.weights.y) == ([1, 2], "name")
    assert loaded(x=4).transformer.y == Frozen(8)
    assert isinstance(local.y.value, ng.Op)


def test_other_collections_of_ops_are_tuples(round_trip):
    ops = [ng.constant(1), ng.constant(2)]
    for given in ng.OrderedSet(ops), dict(enumerate(ops)).values(), (op for op in ops):
        assert round_trip(given)() == (1, 2)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (lambda: Box(pathlib.PurePosixPath("a")), r"\[1\]\.transformer: .* type PurePosixPath"),
        (lambda: {"level": Level.LOW}, r"results\[1\]\['level'\]: a value of type Level"),
        (lambda: print, "builtin_function_or_method"),
        (lambda: range(3), "type range"),
        (lambda: np.array(["a"]), "NumPy's <U1"),
        (lambda: np.ma.array([1]), "MaskedArray"),
        (lambda: nn.Linear(1, 2), "for a layer, pass what it gives"),
        (lambda: {(Frozen(1),): 2}, "a Frozen cannot be stored as a key"),
        (lambda: Finalised(1), "type Finalised"),
        (lambda: Failure(1), "type Failure"),
        (lambda: (cycle := [], cycle.extend([cycle, cycle])), "nested more than 32"),
    ],
)
def test_what_would_not_come_back_is_refused(value, text, path):
    with pytest.raises(ng.GraphError, match=text):
        ng.save(path, [ng.constant(1), value()])
    assert not path.exists()


def test_loading_runs_no_code_of_a_class(path):
    ng.save(path, [ng.constant(1), Watched(2)])
    RUN.clear()
    got = ng.load(path).results[1]
    assert (type(got), vars(got), RUN) == (Watched, {"value": 2, "doubled": 4}, [])

    def as_key(graph):
        graph["results"] = {"set": graph["results"]["list"][1:]}

    edit(path, as_key)
    assert (refusal(ng.load, path).reason, RUN) == ("damaged", [])


@pytest.mark.parametrize("value", [Frozen(3), Point(3, 4)], ids=repr)
@pytest.mark.parametrize("name", ["Unknown", "Finalised", "print"])
def test_a_class_that_is_not_there_is_not_imported(name, value, path, monkeypatch, round_trip):
    (path.parent / "model_code.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(path.parent)
    ng.save(path, [ng.constant(1), value])

    def rename(graph):
        graph["results"]["list"][1]["record"].update(module="model_code", name=name)

    edit(path, rename)
    loaded = ng.load(path)
    for got in loaded.results[1], round_trip(loaded).results[1]:
        assert repr(got) == repr(value).replace(type(value).__name__, name)
        assert type(got).__module__ == "model_code"
    assert "model_code" not in sys.modules


def test_a_class_is_found_in_another_module(path):
    ng.save(path, [ng.constant(1), Frozen(3)])
    edit(path, lambda graph: graph["results"]["list"][1]["record"].update(module="__main__"))
    assert ng.load(path).results[1] == Frozen(3)
