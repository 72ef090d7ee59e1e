"""`ng.callback`: when it runs, what it may do, and what happens when it fails."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ngraph_ir as ng

X = np.float32([1, 2, 3])


@pytest.fixture(params=["numpy", "cpu", "hetr"])
def host(request):
    factory = ng.transformers.make_transformer_factory(request.param)
    ng.transformers.set_transformer_factory(factory)
    yield factory()
    ng.transformers.set_transformer_factory(None)


class Spy:
    """Doubles its argument, and keeps it."""

    def __init__(self):
        self.seen = []

    def __call__(self, x):
        self.seen.append(x)
        return 2 * x

    def of(self, x, **options):
        return ng.callback(self, x, x.axes, x.dtype, **options)


def like(x, function, **options):
    return ng.callback(function, [x], x.axes, x.dtype, **options)


def counter(host, function):
    """A computation that counts its calls, of which each calls `function`."""
    x, count = ng.placeholder({"A": 3}), ng.variable((), np.int64)
    return host.computation([ng.assign(count, count + 1), like(x, function)], x), count


def test_the_function_gets_arrays_of_its_own(host):
    x, spy = ng.placeholder({"N": None, "A": 3}), Spy()
    turned = ng.axes_with_order(x + 1, ["A", "N"])
    run = host.computation([spy.of(turned), like(x, lambda x: np.negative(x, out=x)) + x], x)
    values = [np.full((rows, 3), rows, np.float32) * X for rows in (2, 2, 5)]
    for value in values:
        doubled, nothing = run(value)
        np.testing.assert_array_equal(doubled, 2 * (value.T + 1))
        assert not nothing.any()
    for seen, value in zip(spy.seen, values, strict=True):
        np.testing.assert_array_equal(seen, value.T + 1, strict=True)


def test_names_numbers_and_other_types(host):
    x = ng.placeholder({"N": None, "A": 3})
    axes = ["N", ng.make_axis(2, "end")]
    ends = ng.callback(lambda x, n: x.argsort()[:, [0, -1]] + int(n), [x, 10], axes, np.int8)
    np.testing.assert_array_equal(host.computation(ends, x)([[5, 1, 9]]), np.int8([[11, 12]]))
    assert host.computation(ng.callback(lambda: 2.5, [], (), np.float32))() == 2.5
    turned = ng.callback(lambda x: ng.tensor(x.T, ["A", "N"]), x, x.axes, x.dtype)
    np.testing.assert_array_equal(host.computation(turned, x)([X, X]), [X, X])


@pytest.mark.parametrize(
    ("given", "dtype", "text"),
    [
        (np.ones(2), np.float32, r"must give the shape \(3,\), for the axes \['A'\], not \(2,\)"),
        (1.0, np.float32, r"must give the shape \(3,\).*not \(\)"),
        (None, np.float32, "of dtype float32: expected real numbers, not None"),
        (X * 1j, np.float32, "of dtype float32: expected real numbers"),
        (X / 2, np.int32, "of dtype int32: int32 cannot hold 0.5"),
    ],
)
def test_a_wrong_result_is_refused(host, given, dtype, text):
    run = host.computation(ng.callback(lambda: given, [], {"A": 3}, dtype))
    with pytest.raises(
        ng.GraphError, match=rf"'<lambda>' .*{text}.*\n  test_callbacks.py:\d+  run"
    ):
        run()


@pytest.mark.parametrize("kind", [KeyError, MemoryError, ng.GraphError, KeyboardInterrupt])
def test_its_exception_reaches_the_caller_once_and_changes_no_state(host, kind):
    error, calls = kind("mine"), []

    def function(x):
        calls.append(x)
        if x[0] < 0:
            raise error
        return x

    run, count = counter(host, function)
    run(X)
    with pytest.raises(kind) as caught:
        run(-X)
    assert caught.value is error
    run(X)
    assert (host.get(count), len(calls)) == (2, 3)


def test_it_runs_on_each_trip_and_only_in_the_branch_that_is_taken(host):
    xs, flag, stepper, other = ng.placeholder({"T": None}), ng.placeholder((), bool), Spy(), Spy()
    last, _ = ng.scan(lambda total, x: (stepper.of(total + x), None), ng.constant(0.0), xs, "T")
    result = ng.cond(flag, lambda: other.of(ng.constant(4.0)), lambda: last)
    run = host.computation(result, xs, flag)
    assert (stepper.seen, other.seen) == ([], [])
    assert (run(X, False), stepper.seen, other.seen) == (22, [1, 4, 11], [])
    assert (run(X[:0], True), run(X[:0], True), len(stepper.seen), other.seen) == (8, 8, 3, [4, 4])


def test_a_loop_without_trips_calls_nothing(host):
    xs, w, spy = ng.placeholder({"T": None}), ng.placeholder(()), Spy()
    scanned, _ = ng.scan(lambda total, x: (total + x * spy.of(w), None), ng.constant(0.0), xs, "T")
    repeated = ng.while_loop(lambda n: n < w, lambda n: n + spy.of(w), ng.constant(0.0))
    run = host.computation([scanned, repeated], xs, w)
    assert (tuple(run(X[:0], -1)), spy.seen) == ((0, 0), [])
    assert tuple(run(X, 1)) == (12, 2)


def test_unused_calls_go_and_equal_ones_are_merged():
    used, unused = Spy(), Spy()

    @ng.jit
    def function(x):
        unused.of(x)
        return used.of(x) + used.of(x)

    assert function(ng.tensor(X, ["A"])).numpy().tolist() == [4, 8, 12]
    assert (len(used.seen), unused.seen) == (1, [])


def test_under_jit_it_sees_state_in_the_order_of_the_program(host):
    w, spy = ng.variable((), initial_value=1), Spy()

    @ng.jit(transformer=host)
    def step():
        before = spy.of(w)
        ng.assign(w, w + before)
        return spy.of(w)

    assert ([float(step()) for _ in range(2)], spy.seen) == ([6, 18], [1, 3, 3, 9])


def test_a_derivative_uses_its_result_again_unless_that_was_not_kept():
    def backward(error, result, x):
        return error * result / x

    def plain(x):
        return ng.sum(ng.square(spy.of(x, backward=backward)), "A")

    def looped(x):
        def step(total, term):
            return spy.of(total + term, backward=backward), None

        return ng.scan(step, ng.constant(0.0), x, "A")[0]

    x = ng.tensor(X, ["A"])
    for cost, gradient, calls in [
        (plain, [8, 16, 24], 1),
        (looped, [8, 4, 2], 3),
        (ng.checkpoint(plain), [8, 16, 24], 2),
    ]:
        spy = Spy()
        assert (ng.value_and_grad(cost)(x)[1].numpy().tolist(), len(spy.seen)) == (gradient, calls)


def test_within_a_loop_only_a_gradient_that_is_needed_is_missed(host):
    xs, w = ng.placeholder({"A": 3}), ng.placeholder(())
    cost, _ = ng.scan(lambda total, x: (total + w * like(x, abs), None), ng.constant(0.0), xs, "A")
    assert host.computation(ng.deriv(cost, w), xs, w)(-X, 5) == 6
    for derivative in ng.deriv(cost, xs), ng.jvp(cost, xs, xs):
        with pytest.raises(ng.GraphError, match=r"the callback 'abs'.*\n  test_callbacks.py:\d+"):
            host.computation(derivative, xs, w)(X, 5)


def test_vmap_calls_it_for_each_position():
    spy, xs = Spy(), ng.tensor([X, -X], ["N", "A"])

    def cost(x):
        return ng.sum(x * spy.of(x, backward=lambda error, result, x: 2 * error), "A")

    np.testing.assert_array_equal(ng.vmap(ng.grad(cost), "N")(xs).numpy(), [4 * X, -4 * X])
    np.testing.assert_array_equal(spy.seen, [X, -X])


def test_without_backward_a_derivative_is_an_error():
    x, w = ng.placeholder({"A": 3}), ng.placeholder(())
    cost = ng.sum(like(x, np.sin) * w, "A")
    for derive in (lambda: ng.deriv(cost, x), lambda: ng.jvp(cost, x, x)):
        with pytest.raises(
            ng.GraphError, match=r"(?s)the callback 'sin'.*backward=.*stop_gradient"
        ):
            derive()
    assert ng.evaluate(ng.deriv(cost, w), {x: X}) == pytest.approx(np.sin(X).sum())
    chosen = ng.take(x, "A", ng.callback(np.argmax, x, (), np.int64))
    assert ng.evaluate(ng.deriv(chosen, x), {x: X}).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("backward", "text"),
    [
        (lambda error, result, x: (error, error), "one gradient for each argument.*1, not 2"),
        (lambda error, result, x: ng.rename(error, {"A": "B"}), "which its argument lacks"),
        (lambda error, result, x: error * ng.variable(()), "only its own arguments"),
        (lambda error, result, x: error[:2], "has length 3 on one side and 2"),
    ],
)
def test_a_wrong_gradient_is_refused(backward, text):
    x = ng.placeholder({"A": 3})
    with pytest.raises(ng.GraphError, match=text):
        ng.deriv(like(x, np.sin, backward=backward), x, x)


def test_two_functions_never_share_a_program(host, monkeypatch):
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def __eq__(self, other):
            return True

        def __call__(self, x):
            return self.factor * x

    monkeypatch.setenv("NGRAPH_CACHE_MIB", "64")
    x = ng.tensor(X, ["A"])
    for factor in range(2, 5):
        for function in (Scale(factor), Scale(factor).__call__, lambda x, k=factor: k * x):

            def cost(x, function=function):
                return ng.sum(like(ng.stop_gradient(x), function) * x, "A")

            np.testing.assert_array_equal(like(x, function).numpy(), factor * X)
            np.testing.assert_array_equal(ng.grad(cost)(x).numpy(), factor * X)


def test_it_may_call_compiled_code_that_writes_nothing(host):
    w = ng.variable((), initial_value=10)

    @ng.jit(transformer=host)
    def inner(x):
        return like(x, np.negative) + w

    def function(x):
        with pytest.raises(RuntimeError, match="a callback can only read"):
            host.set(w, 0)
        with pytest.raises(RuntimeError, match="a callback can only read"):
            step(ng.tensor(x, ["A"]))
        return (inner(ng.tensor(x, ["A"])) * 2).numpy() + host.get(w)

    @ng.jit(transformer=host)
    def step(x):
        ng.assign(w, w + ng.sum(like(x, function), "A"))

    step(ng.tensor(X, ["A"]))
    assert host.get(w) == 10 + (2 * (10 - X) + 10).sum()


def test_it_may_call_itself(host):
    n = ng.placeholder(())
    factorial = host.computation(n * like(n, lambda n: factorial(n - 1) if n > 1 else 1), n)
    assert factorial(5) == 120


def test_threads_are_within_it_at_the_same_time(host):
    x, barrier = ng.placeholder({"A": 3}), threading.Barrier(2, timeout=30)
    run = host.computation(like(x + 1, lambda x: (barrier.wait(), x)[1]) * x, x)
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal([*pool.map(run, [X, -X])], [(X + 1) * X, (X - 1) * X])


def test_ctrl_c_stops_a_function_that_waits(host):
    def wait(x):
        ng.evaluate(like(ng.constant(1.0), abs))
        signal.raise_signal(signal.SIGINT)
        time.sleep(60)

    run, count = counter(host, wait)
    with pytest.raises(KeyboardInterrupt) as caught:
        run(X)
    assert "wait" in [entry.name for entry in caught.traceback]
    assert (host.get(count), signal.getsignal(signal.SIGINT)) == (0, signal.default_int_handler)


def test_with_counted_lengths_it_runs_once(host):
    x, spy, limit = ng.placeholder({"A": 3}), Spy(), Spy()
    threshold = limit.of(ng.constant(2.0))
    kept = ng.compress(x, spy.of(x) > threshold)
    first = ng.cond(ng.tensor_size(kept) > 0, lambda: like(kept, abs)[0], lambda: threshold)
    run = host.computation(first, x)
    assert (run(X), run(-X), len(spy.seen), len(limit.seen)) == (3, 4, 2, 2)


def test_on_several_devices_each_gets_the_whole_value():
    transformer, count = ng.transformers.make_transformer(), ng.variable((), np.int64)

    def function(x):
        with pytest.raises(RuntimeError, match="one of several devices"):
            transformer.get(count)
        return {3: np.cumsum(x)}[x[-1]]

    with ng.metadata(device_id=("0", "1"), parallel="A"):
        x = ng.placeholder({"A": 3})
        y = like(x * 1, function) + x
    run = transformer.computation([y, ng.assign(count, count + 1)], x)
    assert run(X)[0].tolist() == [2, 5, 9]
    with pytest.raises(KeyError):
        run(-X)
    assert transformer.get(count) == 1


def test_debug_nans_blames_it(host):
    x = ng.placeholder({"A": 3})
    run = host.computation(like(x, lambda x: x * np.nan) + 1, x)
    with ng.debug_nans(), pytest.raises(FloatingPointError, match="callback made NaN"):
        run(X)


def test_saving_refuses_it_even_within_a_loop(tmp_path):
    x = ng.placeholder({"A": 3})
    looped, _ = ng.scan(lambda total, x: (like(total + x, abs), None), ng.constant(0.0), x, "A")
    for y in like(x, abs), looped:
        with pytest.raises(ng.GraphError, match="cannot save this op: a callback is Python code"):
            ng.save(tmp_path / "graph", ng.computation(y, x))
    assert not any(tmp_path.iterdir())


@pytest.mark.gpu
def test_beside_a_card_it_runs_on_the_cpu():
    x = ng.placeholder({"A": 3})
    with ng.metadata(device="gpu"):
        squares = x * x
        with ng.metadata(device="cpu"):
            sums = like(squares, np.cumsum)
        y = sums + 1
    assert ng.transformers.make_transformer().computation(y, x)(X).tolist() == [2, 6, 15]
