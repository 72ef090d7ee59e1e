"""A call is all or nothing: under Ctrl-C, signal handlers, errors and forks."""

import copy
import os
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.runtime import running, threads
from ngraph_ir.transformers.calls import Call
from ngraph_ir.transformers.cpu import building, runtime

SPLIT = {"device_id": ("0", "1"), "parallel": "A"}
PLACES = {
    "numpy": ("numpy", {}, {}),
    "cpu": ("cpu", {}, {}),
    "hetr": ("hetr", {}, {}),
    "two cpus": ("hetr", {}, SPLIT),
    "two numpys": ("hetr", {"device": "numpy"}, SPLIT),
    "gpu": ("gpu", {}, {}),
}


def places(*names):
    return [pytest.param(n, marks=[pytest.mark.gpu] * (n == "gpu")) for n in names or PLACES]


def make(place):
    name, options, _ = PLACES[place]
    return ng.transformers.make_transformer_factory(name, **options)()


def tags(place):
    return ng.metadata(**PLACES[place][2])


@pytest.fixture(scope="module")
def hasty_runtime():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "_PAUSE_NANOSECONDS", -1)
        patch.setattr(runtime, "_CYCLES_BETWEEN_CLOCKS", 0)
        return threads.Runtime(building._runtime_code.__wrapped__())


@pytest.fixture
def pausing_at_each_step(monkeypatch, hasty_runtime):
    """Every native call behaves as a long one does."""
    monkeypatch.setattr(running, "_ATOMIC_CYCLES", 0)
    monkeypatch.setattr(building, "runtime", lambda _: hasty_runtime)


@contextmanager
def handling(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
        assert signal.getsignal(number) is handler
    finally:
        signal.signal(number, previous)


def send(number):
    signal.pthread_kill(threading.main_thread().ident, number)
    if threading.current_thread() is not threading.main_thread():
        time.sleep(0.15)  # Until the main thread has looked.


@contextmanager
def at_moment(moment, action):
    """Acts at one of the moments when a program reports to its call. Gives a list of them all."""
    moments, originals = [], {name: getattr(Call, name) for name in ("pause", "begin_writing")}

    def reporting(original):
        def report(call):
            original(call)
            moments.append(call.is_writing)
            is_first_write = call.is_writing and sum(moments) == 1
            if is_first_write if moment == "writing" else len(moments) - 1 == moment:
                action()

        return report

    with pytest.MonkeyPatch.context() as patch:
        for name, original in originals.items():
            patch.setattr(Call, name, reporting(original))
        yield moments


class Counters:
    """A step that adds 1 to each of several variables, in kernels of their own."""

    def __init__(self, place):
        with tags(place):
            self.variables = [ng.variable({"A": 2 + n}, name=f"v{n}") for n in range(3)]
            zero = sum(ng.max(v, out_axes=()) - ng.min(v, out_axes=()) for v in self.variables)
            writes = [ng.assign(v, v + (zero + 1)) for v in self.variables]
        self.transformer = make(place)
        self.step = self.transformer.computation(writes)

    def count(self):
        (count,) = {x for v in self.variables for x in self.transformer.get(v)}
        return count

    def some_moments(self):
        with at_moment(None, None) as moments:
            self.step()
        first_write = moments.index(True)
        return sorted({0, first_write // 2, first_write, len(moments) - 1})


@pytest.mark.parametrize("place", places())
@pytest.mark.usefixtures("pausing_at_each_step")
class TestSignals:
    def test_ctrl_c_stops_a_call_before_its_first_write_and_waits_after_it(self, place):
        counters, moves = Counters(place), []
        for moment in counters.some_moments():
            before = counters.count()
            with at_moment(moment, lambda: send(signal.SIGINT)), pytest.raises(KeyboardInterrupt):
                counters.step()
            moves.append(counters.count() - before)
        # A card gets all of so short a call at once.
        assert set(moves) == ({1} if place == "gpu" else {0, 1})
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def test_a_handler_saves_and_copies_a_whole_step(self, place, tmp_path):
        counters, saver, copies = Counters(place), nn.Saver(), []
        saver.setup_save(counters.transformer, counters.step)

        def save(*_):
            saver.save(tmp_path / "state")
            copies.append(copy.deepcopy(counters.variables))

        for moment in counters.some_moments():
            before = counters.count()
            with handling(signal.SIGUSR1, save), at_moment(moment, lambda: send(signal.SIGUSR1)):
                counters.step()
            with np.load(tmp_path / "state.npz") as file:
                saved = {x for n in range(3) for x in file[f"v{n}"]}
            copied = set(np.concatenate(ng.evaluate(copies.pop())))
            assert saved == copied and saved in ({before}, {before + 1})
            assert counters.count() == before + 1

    def test_a_handler_that_had_to_wait_can_call(self, place):
        counters = Counters(place)
        with (
            handling(signal.SIGUSR1, lambda *_: counters.step()),
            at_moment("writing", lambda: send(signal.SIGUSR1)),
        ):
            counters.step()
        assert counters.count() == 2


@pytest.mark.parametrize("place", places("cpu", "two cpus"))
@pytest.mark.usefixtures("pausing_at_each_step")
def test_after_a_second_ctrl_c_state_is_refused_until_it_is_restored(place, tmp_path):
    counters, saver = Counters(place), nn.Saver()
    transformer, (first, *others) = counters.transformer, counters.variables
    untouched = ng.variable((), initial_value=3)
    counters.step()
    saver.setup_save(transformer, counters.step)
    saver.save(tmp_path / "state")
    look = transformer.computation(first)

    def twice():
        send(signal.SIGINT)
        send(signal.SIGINT)

    with at_moment("writing", twice), pytest.raises(KeyboardInterrupt):
        counters.step()
    for use in (
        counters.step,
        look,
        lambda: transformer.get(first),
        lambda: transformer.computation(first + 1),
        lambda: saver.save(tmp_path / "state"),
        lambda: ng.save(tmp_path / "graph", counters.step),
        lambda: copy.deepcopy(first),
    ):
        with pytest.raises(ng.GraphError, match=r"(?s)half a step: KeyboardInterrupt.*restore"):
            use()
    assert transformer.get(untouched) == 3
    transformer.set(first, 7)
    assert look().tolist() == [7, 7]
    assert transformer.computation(others[0], others[0])(8).tolist() == [8, 8, 8]
    assert transformer.get(others[0]).tolist() == [8, 8, 8]
    with pytest.raises(ng.GraphError, match="half a step"):
        counters.step()
    saver.setup_restore(transformer, counters.step, tmp_path / "state")
    saver.restore()
    counters.step()
    assert counters.count() == 2


@pytest.mark.parametrize("place", places("numpy", "cpu", "two cpus", "gpu"))
def test_a_timer_stops_an_endless_call_that_has_written_nothing(place):
    count, fed = ng.variable((), np.int64), ng.variable((), np.int64)
    with tags(place):
        endless = ng.while_loop(lambda i: i > 0, lambda i: i + 1, fed)
        part = ng.variable({"A": 2}, np.int64)
    transformer = make(place)
    f = transformer.computation([ng.assign(count, endless), ng.assign(part, endless)], fed)
    f(-3)

    def time_out(*_):
        with pytest.raises(RuntimeError, match="signal handler can only read"):
            transformer.set(count, 5)
        raise TimeoutError

    with handling(signal.SIGPROF, time_out), pytest.raises(TimeoutError):
        signal.setitimer(signal.ITIMER_PROF, 0.05)
        f(1)
    assert (transformer.get(count), transformer.get(fed)) == (-3, -3)


def test_a_handler_comes_after_a_whole_restore(tmp_path, monkeypatch):
    counters, saver, seen = Counters("two numpys"), nn.Saver(), []
    saver.setup_save(counters.transformer, counters.step)
    saver.save(tmp_path / "state")
    counters.step()
    saver.setup_restore(counters.transformer, counters.step, tmp_path / "state")
    set_one = counters.transformer.set
    monkeypatch.setattr(
        counters.transformer, "set", lambda *args: (set_one(*args), send(signal.SIGUSR1))
    )
    with handling(signal.SIGUSR1, lambda *_: seen.append(counters.count())):
        saver.restore()
    assert seen == [0]


@pytest.mark.parametrize("place", places())
@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize("in_loop", [False, True])
def test_a_call_that_raises_leaves_fed_state_as_it_was(place, is_long, in_loop, request):
    if is_long:
        request.getfixturevalue("pausing_at_each_step")
    with tags(place):
        fed, total = ng.variable({"A": 2}, initial_value=1), ng.variable({"A": 2})
        indices = ng.placeholder({"T": 2}, int)
        if in_loop:
            new, _ = ng.scan(lambda t, i: (t + ng.take(fed, "A", i), None), total, indices, "T")
        else:
            new = total + ng.sum(ng.take(fed, "A", indices), "T")
    transformer = make(place)
    f = transformer.computation(ng.assign(total, new), fed, indices)
    f([2, 3], [0, 1])
    with pytest.raises(ng.OutOfRangeError):
        f([20, 30], [0, 2])
    assert (transformer.get(fed).tolist(), transformer.get(total).tolist()) == ([2, 3], [5, 5])


def in_child(check):
    """The exit status: 0 if the check holds, 1 if it does not, and that of SIGALRM if it hangs."""
    if not (child := os.fork()):
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            check()
            status = 0
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@contextmanager
def stuck_thread(work):
    """Runs `work(stick)` in a thread, which stays in `stick()` for the length of the block."""
    arrived, free = threading.Event(), threading.Event()
    thread = threading.Thread(target=work, args=[lambda: (arrived.set(), free.wait())])
    thread.start()
    try:
        assert arrived.wait(60)
        yield
    finally:
        free.set()
        thread.join()


@pytest.mark.filterwarnings("ignore:.*fork")
class TestForks:
    @pytest.mark.parametrize("place", places("numpy", "cpu", "two cpus"))
    @pytest.mark.usefixtures("pausing_at_each_step")
    def test_a_child_refuses_only_the_state_that_another_thread_was_writing(self, place):
        counters, other = Counters(place), ng.variable((), initial_value=3)
        look = counters.transformer.computation(other + 1)

        def step(stick):
            with at_moment("writing", stick):
                counters.step()

        def check():
            assert look() == 4
            with pytest.raises(ng.GraphError, match="forked while another thread"):
                counters.step()
            for variable in counters.variables:
                counters.transformer.set(variable, 5)
            counters.step()
            assert counters.count() == 6

        with stuck_thread(step):
            assert in_child(check) == 0
        assert counters.count() == 1

    def test_a_child_calls_a_function_that_another_thread_was_tracing(self):
        sticks = []

        @ng.jit
        def function(x):
            while sticks:
                sticks.pop()()
            return x + 1

        def check():
            assert function(ng.tensor(1.0)).item() == 2

        with stuck_thread(lambda stick: (sticks.append(stick), function(ng.tensor(1.0)))):
            assert in_child(check) == 0

    @pytest.mark.usefixtures("pausing_at_each_step")
    def test_a_child_of_another_thread_gets_the_signals_that_the_main_one_holds_back(self):
        counters, statuses = Counters("cpu"), []

        def check():
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)

        def fork_elsewhere():
            thread = threading.Thread(target=lambda: statuses.append(in_child(check)))
            thread.start()
            thread.join()

        with at_moment("writing", fork_elsewhere):
            counters.step()
        assert statuses == [0]

    def test_a_fork_waits_for_a_product_of_numpy(self):
        x = ng.placeholder({"N": 300, "F": 300})
        transformer = ng.transformers.make_transformer_factory("numpy")()
        run = transformer.computation(ng.dot(x, ng.rename(x, {"N": "M"})), x)
        stop = threading.Event()
        thread = threading.Thread(target=lambda: [run(1).sum() for _ in iter(stop.is_set, True)])
        thread.start()
        try:
            assert [in_child(lambda: run(1)) for _ in range(10)] == [0] * 10
        finally:
            stop.set()
            thread.join()
