"""`ng.vmap` against Python loops. `tests/fuzz` does the same for random graphs."""

import numpy as np
import pytest

import ngraph_ir as ng

from .support import array, assert_close, random, slopes, total


def looped(function, axis, *args):
    (length,) = {x.axes[axis].length for x in args if axis in x.axes}
    rows = [
        function(*(ng.slice_along_axis(x, axis, i) if axis in x.axes else x for x in args))
        for i in range(length)
    ]
    return np.stack([row.numpy() for row in rows])


def test_the_axis_is_hidden_and_comes_back_first():
    def centred(x, scale):
        assert (x.axes.names, scale.axes.names) == (("F",), ())
        return {"y": (x - ng.mean(x, out_axes=())) * scale, "same": scale, "half": 0.5, "note": 3}

    x = random(F=3, N=4)
    result = ng.vmap(centred, "N")(x, scale=ng.tensor(2.0))
    assert_close(result["y"], 2 * (x.numpy() - x.numpy().mean(0)).T)
    assert_close(result["same"], [2] * 4)
    assert_close(result["half"], [0.5] * 4)
    assert result["note"] == 3


def test_gradients_for_each_example_with_one_trace_and_one_compile():
    def loss(model, x, label):
        return -ng.take(ng.log_softmax(ng.dot(ng.tanh(x), model["w"]), "Y"), "Y", label)

    each, w = ng.jit(ng.vmap(ng.grad(loss), "N")), random(F=3, Y=2)
    for n in (4, 1, 0, 7):
        x, labels = random(N=n, F=3), ng.tensor(np.arange(n) % 2, "N")
        hidden = np.tanh(x.numpy())
        p = np.exp(hidden @ w.numpy())
        error = p / p.sum(1, keepdims=True) - np.eye(2)[labels.numpy()]
        assert_close(each({"w": w}, x, labels)["w"], hidden[:, :, None] * error[:, None])
    assert (each.stats.traces, each.stats.compiles) == (1, 1)


def test_the_function_may_use_an_axis_of_the_same_name():
    x = random(N=4, F=2)

    def density(point):
        return ng.sum(ng.exp(-ng.sum((x - point) ** 2, "F")), "N")

    points = random(1, N=3, F=2)
    assert_close(ng.vmap(density, "N")(points), looped(density, "N", points))


def test_several_axes_and_the_same_name_twice():
    x, y = random(A=2, F=3), random(B=4, F=3)
    assert_close(ng.vmap(ng.dot, ["A", "B"])(x, y), x.numpy() @ y.numpy().T)
    nearest = ng.vmap(lambda a: ng.max(ng.vmap(lambda b: ng.dot(a, b), "A")(x), "A"), "A")
    assert_close(nearest(x), (x.numpy() @ x.numpy().T).max(1))


def test_an_axis_that_the_data_has_counted():
    x = random(N=6, F=3)
    kept = ng.jit(lambda x: ng.vmap(ng.grad(lambda v: total(v**3)), "N")(x[x[:, 0] > 0]))(x)
    assert_close(kept, 3 * x.numpy()[x.numpy()[:, 0] > 0] ** 2)


def test_lengths_that_each_position_decides():
    def largest_gap(x):
        ordered = ng.sort(x[x > -0.5], "F")
        return ng.sum(ordered * ng.arange(ordered.axes["F"]), "F")

    x = random(N=3, F=7)
    assert_close(ng.vmap(largest_gap, "N")(x), looped(largest_gap, "N", x))


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: ng.uniform(x),
        lambda x: ng.scan(lambda c, _: (c + ng.uniform(()) / 3, None), 0.0, x, "F")[0] + 0 * x,
        lambda x: ng.cond(x[0] > 0, lambda: ng.uniform(x), lambda: ng.uniform(x)),
    ],
    ids=["plain", "in a loop", "in a branch"],
)
def test_each_position_and_each_call_has_its_own_draws(draw):
    f, x = ng.jit(ng.vmap(draw, "N")), random(N=500, F=3)
    first, second = f(x).numpy()[:, 0], f(x).numpy()[:, 0]
    assert len({*first, *second}) > 990
    assert abs(first.mean() - 0.5) < 0.06


def test_a_draw_from_outside_is_shared_and_an_axis_alone_gives_the_count():
    noise = ng.normal(())
    shared, own = ng.vmap(lambda: (noise + 0, ng.normal(())), ng.make_axis(5, "S"))()
    assert (len(set(shared.numpy())), len(set(own.numpy()))) == (1, 5)


def test_a_gradient_sees_the_mask_of_its_own_position():
    y, slope = ng.vmap(ng.value_and_grad(lambda x: total(ng.dropout(x, 0.5))), "N")(
        x := random(N=8, F=30)
    )
    assert_close(y, (slope.numpy() * x.numpy()).sum(1))
    assert len({row.tobytes() for row in slope.numpy()}) == 8


@pytest.mark.parametrize("indices", [[0, 9, 2], [9, 9], [1, 2], []], ids=str)
def test_a_branch_checks_only_the_positions_that_take_it(indices):
    table = ng.tensor([10.0, 11, 12], "K")
    safe = ng.vmap(lambda i: ng.cond(i < 3, lambda: ng.take(table, "K", i), lambda: -1.0), "N")
    wanted = [10 + i if i < 3 else -1 for i in indices]
    assert_close(safe(ng.tensor(indices, "N", np.int32)), wanted)
    with pytest.raises(ng.OutOfRangeError, match="index -7"):
        safe(ng.tensor([*indices, -7], "N", np.int32))


def test_a_branch_that_is_not_taken_puts_no_nan_into_a_gradient():
    def one(w, x):
        return ng.cond(x[0] > 0, lambda: ng.dot(w, ng.sqrt(x)), lambda: ng.dot(w, x))

    w, x = ng.tensor([1.0, 2], "F"), ng.tensor([[-1.0, -4], [4, 9], [0, 0]], ["N", "F"])
    dw, dx = ng.grad(lambda w, x: total(ng.vmap(one, "N")(w, x)), [0, 1])(w, x)
    assert_close(dw, [1, -1])
    assert_close(dx, [[1, 2], [1 / 4, 1 / 3], [1, 2]])


def test_each_position_makes_its_own_trips():
    def steps(n):
        def advance(state):
            n, count = state
            # From 1, where a position has ended, this loop would never stop.
            halved = ng.while_loop(lambda k: ng.equal(k, 1), lambda k: k, n)
            return ng.where(ng.equal(n % 2, 0), halved // 2, 3 * n + 1), count + 1

        return ng.while_loop(lambda state: state[0] > 1, advance, (n, 0))[1]

    assert ng.vmap(steps, "N")(ng.tensor([1, 6, 27, 2], "N")).numpy().tolist() == [0, 8, 111, 1]


@pytest.mark.parametrize("inside", [True, False])
def test_the_gradient_of_a_loop_whose_trips_differ(inside):
    def shrunk(rate, x):
        return ng.while_loop(lambda x: x > 1, lambda x: ng.sqrt(x - 1) * rate, x, max_trips=9)

    def reference(rate, x):
        while x > 1:
            x = np.sqrt(x - 1) * rate
        return x

    starts, rate = [0.5, 3, 400], ng.tensor(0.9)
    wanted = [slopes(lambda rate, x=x: reference(rate, x), 0.9) for x in starts]
    x = ng.tensor(starts, "N")
    if inside:
        assert_close(ng.vmap(ng.grad(shrunk), "N")(rate, x), wanted, 1e-4)
    else:
        mapped = ng.grad(lambda rate: total(ng.vmap(shrunk, "N")(rate, x)))
        assert_close(mapped(rate), sum(wanted), 1e-4)


def test_a_bound_on_the_trips_holds_for_each_position():
    halve = ng.vmap(lambda x: ng.while_loop(lambda x: x > 1, lambda x: x / 2, x, 3), "N")
    assert_close(halve(ng.tensor([8.0, 1], "N")), [1, 1])
    with pytest.raises(ng.CheckError, match="max_trips=3"):
        halve(ng.tensor([1.0, 9], "N"))


def test_writes_go_to_a_mapped_variable_by_position_and_to_a_shared_one_once(transformer):
    totals, calls = ng.variable({"N": 3}), ng.variable(())

    def step(own, x):
        before = own + calls
        ng.assign(calls, calls + 1)
        ng.cond(x > 0, lambda: ng.assign(own, own + x), lambda: None)
        return before, own + calls

    x = ng.placeholder({"N": 3})
    run = transformer.computation(ng.vmap(step, "N")(totals, x), x)
    assert np.array(run([1, -2, 3])).tolist() == [[0, 0, 0], [2, 1, 4]]
    assert np.array(run([1, 2, -3])).tolist() == [[2, 1, 4], [4, 4, 5]]
    assert (transformer.get(totals).tolist(), transformer.get(calls)) == ([2, 2, 3], 2)


def test_each_position_has_its_own_scratch_and_prints(capsys):
    def step(x):
        scratch = ng.temporary(())
        ng.assign(scratch, 2 * x)
        return ng.PrintOp(scratch + 1, "at")

    assert_close(ng.vmap(step, "N")(ng.tensor([1.0, 2], "N")), [3, 5])
    assert capsys.readouterr().out.split() == ["at", "3.0", "at", "5.0"]


def test_a_layer_is_shared_and_its_statistics_cannot_be():
    layer, x = ng.nn.Affine(ng.nn.GlorotInit(), axes={"Y": 2}), random(N=4, F=3)
    each = ng.jit(ng.vmap(layer, "N"))(x)
    assert_close(ng.axes_with_order(ng.jit(layer)(x), each.axes), each.numpy())
    with pytest.raises(ng.GraphError, match="each position of 'M' would write its own value"):
        ng.vmap(ng.nn.BatchNorm(), "M")(random(M=2, N=4, F=3))


def test_a_convolution_whose_images_and_filters_both_vary():
    def slope(filters, image):
        return ng.grad(lambda f: total(ng.tanh(ng.conv(image, f, "W", "C"))))(filters)

    filters, images = random(M=2, K=2, C=3, W=2), random(M=2, C=3, W=6)
    assert_close(ng.vmap(slope, "M")(filters, images), looped(slope, "M", filters, images))


def test_a_saved_graph_keeps_its_length_free(tmp_path, transformer):
    x = ng.placeholder({"N": None, "F": 3})
    y = ng.vmap(ng.grad(lambda x: ng.cond(x[0] > 0, total, lambda x: total(x * x), x)), "N")(x)
    ng.save(tmp_path / "graph", transformer.computation(y, x))
    loaded = ng.load(tmp_path / "graph", transformer)
    for n in (2, 5):
        value = array(n, 3)
        np.testing.assert_allclose(loaded(value), np.where(value[:, :1] > 0, 1, 2 * value))


def test_a_callback_runs_once_for_each_position_that_takes_its_branch():
    seen = []

    def root(x):
        return ng.callback(lambda x: seen.append(float(x)) or np.sqrt(x), [x], (), x.dtype)

    x = ng.tensor([4.0, -1, 9], "N")
    assert_close(ng.vmap(lambda x: ng.cond(x > 0, root, ng.negative, x), "N")(x), [2, 1, 3])
    shrunk = ng.vmap(lambda x: ng.while_loop(lambda x: x > 2.5, root, x), "N")(x)
    assert_close(shrunk, [2, -1, 3**0.5])
    assert seen == [4, 9, 4, 9, 3]


def test_a_matrix_at_fault_is_named_by_its_position():
    stack = ng.tensor([np.eye(2), -np.eye(2), 4 * np.eye(2)], ["N", "i", "j"])

    def factor(a):
        return ng.linalg.cholesky(a, ("i", "j"))

    with pytest.raises(ng.linalg.LinAlgError, match="at N=1 "):
        ng.vmap(factor, "N")(stack)
    guarded = ng.vmap(lambda a: ng.cond(a[0, 0] > 0, factor, ng.negative, a), "N")
    assert_close(guarded(stack), [np.eye(2), np.eye(2), 2 * np.eye(2)])
