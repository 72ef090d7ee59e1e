"""The spellings that stand for public ops: methods, `@` and indexing by name."""

import inspect
import typing

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.op_graph.methods import Methods

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def cube():
    return ng.tensor(CUBE, ["N", "REC", "F"])


@pytest.mark.parametrize("name", Methods.__annotations__)
def test_a_method_is_its_op_and_has_its_declared_parameters(name):
    function = getattr(ng, {"abs": "absolute", "astype": "cast"}.get(name, name))
    assert getattr(ng.Op, name) is function

    def parameters(f):
        found = list(inspect.signature(f).parameters.values())[1:]
        return [
            (p.name, p.default) for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ]

    declared = typing.get_origin(typing.get_type_hints(Methods)[name])
    assert parameters(declared.__call__) == parameters(function)


def test_methods_chain_eagerly_and_under_jit():
    def f(x):
        return x.rename({"F": "G"}).clip(max=20).sum("G").astype("int32").max("N")

    for result in f(cube()), ng.jit(f)(cube()):
        np.testing.assert_array_equal(result, CUBE.clip(max=20).sum(2).max(0))


@pytest.mark.parametrize(
    "name", ["sum", "prod", "max", "min", "mean", "std", "any", "all", "argmax", "cumsum", "round"]
)
def test_numpy_still_sees_an_array(name):
    np.testing.assert_array_equal(getattr(np, name)(cube()), getattr(np, name)(CUBE))


def test_numpy_takes_tensors_in_lists_and_keywords():
    assert np.stack([cube(), cube()]).shape == (2, *CUBE.shape)
    assert np.sum(a=cube(), axis=1).tolist() == CUBE.sum(1).tolist()


def test_matmul_is_dot():
    w = ng.tensor(CUBE[0], ["G", "F"])
    assert (cube() @ w).axes.names == ("N", "REC", "G")
    np.testing.assert_array_equal(cube() @ w, CUBE @ CUBE[0].T)
    with pytest.raises(TypeError, match="give an array its axes"):
        cube() @ CUBE


def test_matmul_refuses_positional_matrices_that_it_would_misread():
    square = ng.tensor(np.eye(4))
    with pytest.raises(ng.AxisError, match="only positional names"):
        square @ square
    np.testing.assert_array_equal(ng.tensor(CUBE) @ ng.tensor(CUBE[0, 0]), CUBE @ CUBE[0, 0])


def integers(values, *names):
    return ng.tensor(values, names, "int32")


@pytest.mark.parametrize(
    ("item", "names", "expected"),
    [
        (lambda: {}, "N REC F", CUBE),
        (lambda: {"REC": -1}, "N F", CUBE[:, -1]),
        (lambda: {"F": slice(None, None, -2), ng.make_axis(2, "N"): 0}, "REC F", CUBE[0, :, ::-2]),
        (lambda: {"F": slice(integers(3)), "N": 1}, "REC F", CUBE[1, :, :3]),
        (lambda: {"REC": integers([2, 0], "N")}, "N F", CUBE[[0, 1], [2, 0]]),
        (lambda: {"REC": integers([0, 1, 1], "REC") > 0, "F": 0}, "N REC", CUBE[:, 1:, 0]),
        (
            lambda: {"REC": integers([2, 0], "F"), "F": integers([1, 3], "F")},
            "N F",
            CUBE[:, [2, 0], [1, 3]],
        ),
    ],
)
def test_indexing_by_name(item, names, expected):
    def f(x):
        return x[item()]

    turned = cube().axes_with_order(["F", "N", "REC"])
    assert f(cube()).axes.names == tuple(names.split())
    for result in f(cube()), ng.jit(f)(cube()), f(turned).axes_with_order(names.split()):
        np.testing.assert_array_equal(result, expected)


def test_set_item_by_name(transformer):
    state = ng.persistent_tensor({"i": 2, "j": 2})
    written = ng.sequential([ng.set_item(state, {"j": -1}, 5), state])
    assert transformer.computation(written)().tolist() == [[0, 5], [0, 5]]


@pytest.mark.parametrize(
    ("item", "error", "text"),
    [
        ({"RECC": 0}, ng.AxisError, "did you mean 'REC'"),
        ({0: 0}, ng.AxisError, "by name, not by position"),
        ({"N": 0, ng.make_axis(2, "N"): 1}, ng.AxisError, "is repeated"),
        ({"N": 2}, ng.OutOfRangeError, "out of range"),
        ({"N": None}, TypeError, "an integer or a slice"),
        (("REC", 0), TypeError, "give a dict"),
    ],
)
def test_bad_items(item, error, text):
    with pytest.raises(error, match=text):
        cube()[item]
