"""Rebuilding a graph on other inputs."""

import copy

import numpy as np
import pytest

import ngraph_ir as ng

F, H = ng.make_axis(3, "F"), ng.make_axis(2, "H")
WEIGHTS = np.arange(6.0).reshape(3, 2)


def batch(length):
    return np.arange(length * 3.0).reshape(length, 3)


@pytest.fixture
def model():
    x, w = ng.placeholder({"N": 2, "F": 3}), ng.variable([F, H], initial_value=WEIGHTS)
    return x, w, ng.dot(x, w)


def test_the_copy_shares_the_variables_and_the_original_is_unchanged(transformer, model):
    x, w, y = model
    other = ng.placeholder(x.axes)
    copy = ng.substitute(y, {x: other})
    assert (list(copy.variables()), list(copy.placeholders())) == ([w], [other])
    assert y.args == (x, w)
    transformer.set(w, -WEIGHTS)
    values = transformer.computation([y, copy], x, other)(batch(2), 1)
    np.testing.assert_equal(values, (batch(2) @ -WEIGHTS, np.ones((2, 3)) @ -WEIGHTS))


def test_what_does_not_depend_on_a_replaced_op_is_not_copied(model):
    x, w, y = model
    penalty = ng.sum(w * w)
    assert ng.substitute(y + penalty, {x: x * 2}).args[1] is penalty
    assert ng.substitute(y, {}) is y


def test_results_keep_their_containers_and_their_shared_ops(model):
    x, w, y = model
    copies = ng.substitute({"a": [y, None], "b": (-y, w)}, {x: 1})
    copy = copies["a"][0]
    assert copy is not y
    assert copies == {"a": [copy, None], "b": (copies["b"][0], w)}
    assert copies["b"][0].args == (copy,)


@pytest.mark.parametrize("length", [5, None])
def test_a_new_length_reaches_means_positions_and_gradients(transformer, model, length):
    x, w, y = model
    cost = ng.mean(y[1:] * ng.arange(x.axes["N"])[1:], out_axes=())
    longer = ng.placeholder({"F": 3, "N": length})
    copies = ng.substitute([y, cost, ng.deriv(cost, w)], {x: longer})
    value, mean, gradient = transformer.computation(copies, longer)(batch(5).T)
    weighted = (batch(5) * np.arange(5)[:, None])[1:]
    np.testing.assert_allclose(value, batch(5) @ WEIGHTS)
    np.testing.assert_allclose(mean, (weighted @ WEIGHTS).mean())
    np.testing.assert_allclose(gradient, np.outer(weighted.sum(0), [1, 1]) / 8)


def test_replacements_happen_at_once_and_may_use_what_they_replace(transformer):
    a, b = ng.constant(10), ng.constant(1)
    inner = a - b
    copies = [
        ng.substitute(inner, {a: b, b: a}),
        ng.substitute(inner, {a: a * a}),
        ng.substitute(inner * 2, {inner: 4}),
    ]
    assert transformer.computation(copies)() == (-9, 99, 8)


def test_a_replacement_is_broadcast_and_takes_the_old_dtype(transformer, model):
    x, _, y = model
    copy = ng.substitute(y, {x: ng.constant([1, 0, 0], [F], np.int8)})
    expected = np.array([WEIGHTS[0]] * 2, np.float32)
    np.testing.assert_array_equal(transformer.computation(copy)(), expected, strict=True)


def test_a_training_step_keeps_its_order(transformer):
    x, other, w = ng.placeholder(()), ng.placeholder(()), ng.variable((), initial_value=3)
    cost = w * x
    step = ng.sequential([ng.assign(w, w - ng.deriv(cost, w)), cost])
    assert transformer.computation(ng.substitute(step, {x: other}), other)(2) == 6
    assert transformer.get(w) == 1


def test_a_deep_graph_needs_no_recursion():
    x = y = ng.placeholder(())
    for _ in range(3000):
        y = -y
    other = ng.placeholder(())
    assert list(ng.substitute(y, {x: other}).placeholders()) == [other]


def test_a_replacement_that_does_not_fit_is_refused(model):
    x, _, y = model
    with pytest.raises(ng.IncompatibleAxesError, match=r"extra axes \[G=3\]"):
        ng.substitute(y, {x: ng.placeholder({"N": 2, "G": 3})})
    with pytest.raises(ng.IncompatibleAxesError, match="'F' has length 4 on one side and 3"):
        ng.substitute(y, {x: ng.placeholder({"N": 2, "F": 4})})
    with pytest.raises(TypeError, match="replaces ops"):
        ng.substitute(y, {"x": x})
    with pytest.raises(TypeError, match="rebuilds ops"):
        ng.substitute("y", {x: x})


def test_copied_writes_keep_their_order(transformer):
    x, other, held = ng.placeholder(()), ng.placeholder(()), ng.variable(())
    first = ng.sequential([ng.assign(held, x), x])
    second = ng.sequential([ng.assign(held, held * 2 + x), x])
    both = second + first
    for y, fed in (both, x), (ng.substitute(both, {x: other}), other):
        transformer.computation(y, fed)(1)
        assert transformer.get(held) == 3
        transformer.set(held, 0)
    with transformer.as_source():
        both, x, held = copy.deepcopy((both, x, held))
    transformer.computation(both, x)(1)
    assert transformer.get(held) == 3
