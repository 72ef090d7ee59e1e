"""Whole Jacobians and Hessians, against formulas and central differences."""

import numpy as np
import pytest

import ngraph_ir as ng

from .support import assert_close, random, slopes, total


def numeric(function, x):
    shape = np.shape(function(x))
    rows = [slopes(lambda x, at=at: function(x)[at], x) for at in np.ndindex(shape)]
    return np.reshape(rows, shape + np.shape(x))


@pytest.mark.parametrize("outputs", [1, 40], ids=["reverse", "forward"])
def test_the_results_axes_come_first_and_second_copies_are_primed(outputs):
    x, w = random(i=2, j=3), random(j=3, k=outputs)
    found = ng.jacobian(lambda x: ng.cumsum(ng.tanh(ng.dot(x, w)), "i"))(x)
    assert found.axes.names == ("i", "k", "i'", "j")
    assert_close(found, numeric(lambda x: np.tanh(x @ w.numpy()).cumsum(0), x.numpy()))


def test_the_mode_follows_the_smaller_side():
    x = ng.placeholder({"i": 2})
    wide = ng.jacobian(ng.sin(ng.dot(x, ng.placeholder({"i": 2, "k": 500}))), x)
    narrow = ng.jacobian(ng.sin(ng.dot(w := ng.placeholder({"k": 500}), x * w)), w)
    assert max(op.axes.size for op in ng.Op.ordered_ops([wide, narrow])) <= 2000


def test_each_order_adds_a_prime():
    third = ng.jacobian(ng.hessian(lambda x: total(x**4)))(x := random(i=3))
    assert third.axes.names == ("i", "i'", "i''")
    assert_close(third, np.einsum("i,ij,ik->ijk", 24 * x.numpy(), np.eye(3), np.eye(3)))


def test_trees_give_a_tree_of_trees():
    model = {"w": random(i=2), "b": ng.tensor(0.5), "heads": 3}
    found, note = ng.hessian(lambda m: (total(m["w"] ** 2) * m["b"] ** 3, "aux"), has_aux=True)(
        model
    )
    w = model["w"].numpy()
    assert_close(found["w"]["w"], np.eye(2) / 4)
    assert_close(found["w"]["b"], 1.5 * w)
    assert_close(found["b"]["w"], 1.5 * w)
    assert_close(found["b"]["b"], 3 * w @ w)
    assert (found["heads"], found["w"]["heads"], note) == (None, None, "aux")


def test_several_arguments_and_results_that_do_not_depend_on_them():
    x, y = random(i=2), random(j=3)
    (by_x, by_y), (none, _) = ng.jacobian(lambda x, y: [x * total(y), y], ["x", "y"])(x, y)
    assert_close(by_x, np.eye(2) * y.numpy().sum())
    assert_close(by_y, np.outer(x.numpy(), np.ones(3)))
    assert_close(none, np.zeros((3, 2)))


@pytest.mark.parametrize("stacks", [False, True], ids=["reverse", "forward"])
def test_through_loops_and_branches(stacks):
    def ours(x):
        def step(h, _):
            h = ng.cond(h[0] > 0, ng.sin, lambda h: h * h - 0.3, h * ng.flip(x, "i"))
            return h, h

        return ng.scan(step, x, None, ng.make_axis(3, "T"))[stacks]

    def reference(x):
        states = [x]
        for _ in range(3):
            h = states[-1] * x[::-1]
            states.append(np.sin(h) if states[-1][0] > 0 else h * h - 0.3)
        return np.array(states[1:]) if stacks else states[-1]

    x = random(i=3)
    assert_close(ng.jacobian(ours)(x), numeric(reference, x.numpy()))


def test_free_lengths_and_one_hessian_for_each_example():
    each = ng.jit(ng.vmap(ng.hessian(lambda x: ng.logsumexp(x, "i")), "N"), free="i")
    for n, size in [(2, 3), (4, 5), (1, 1), (0, 2)]:
        x = random(N=n, i=size)
        p = np.exp(x.numpy()) / np.exp(x.numpy()).sum(1, keepdims=True)
        assert_close(each(x), p[:, :, None] * (np.eye(size) - p[:, None]))
    assert (each.stats.traces, each.stats.compiles) == (1, 1)


def test_several_free_axes():
    f = ng.jit(ng.jacobian(lambda x: x * total(x)), free=["i", "j"])
    for rows, columns in [(2, 3), (3, 2), (0, 2)]:
        x = random(i=rows, j=columns)
        wanted = numeric(lambda x: x * x.sum(), x.numpy()) if rows else np.zeros((0, 2, 0, 2))
        assert_close(f(x), wanted)
    assert f.stats.traces == 1


def test_a_result_whose_length_the_data_decides():
    x = ng.tensor([1.0, -2, 3], "i")
    assert_close(ng.jacobian(lambda x: x[x > 0] ** 2)(x), [[2, 0, 0], [0, 0, 6]])


def test_all_rows_share_one_draw():
    y, slope = ng.jit(lambda x: (y := ng.dropout(x, 0.5), ng.jacobian(y, x)))(x := random(i=20))
    assert_close(slope, np.diag(y.numpy() / x.numpy()))


def test_ops_of_a_graph_see_the_values_from_before_a_write(transformer):
    w, b = ng.variable({"i": 2}, initial_value=[1, 2]), ng.variable((), initial_value=3)
    cost = total(w**3) * b
    (ww, wb), (_, bb) = ng.hessian(cost, [w, b])
    step = ng.sequential([cost, ng.assign(w, 0), ww])
    found = transformer.computation([step, wb, bb])()
    assert [x.tolist() for x in found] == [[[18, 0], [0, 36]], [3, 12], 0]
