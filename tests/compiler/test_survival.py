"""Interrupts, other processes, exit, and a cache folder in trouble."""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.caching import files
from ngraph_ir.runtime import loader


def cpu(**options):
    return ng.transformers.make_transformer_factory("cpu", **options)()


@pytest.fixture
def alarm():
    """Calls a handler after some CPU time, however busy the machine is."""
    previous = signal.getsignal(signal.SIGPROF)

    def after(seconds, handler):
        signal.signal(signal.SIGPROF, handler)
        signal.setitimer(signal.ITIMER_PROF, seconds)

    yield after
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, previous)


def counting(transformer):
    limit = ng.placeholder((), np.int64)
    count = ng.while_loop(lambda i: i < limit, lambda i: i + 1, ng.constant(0, (), np.int64))
    return transformer.computation(count, limit)


def test_an_interrupt_stops_an_endless_loop_which_can_then_be_called_again(alarm):
    count = counting(cpu())
    alarm(0.05, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        count(2**62)
    assert count(1000) == 1000


def test_an_interrupt_stops_one_kernel_that_would_take_minutes(alarm):
    x, y = ng.placeholder({"i": 10**6}), ng.placeholder({"j": 10**6})
    f = cpu(threads=2).computation(ng.sum(ng.sin(x * y), "j"), x, y)
    ones = np.ones(10**6, np.float32)
    alarm(0.05, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        f(ones, ones)


def test_a_call_goes_on_after_a_handler_which_cannot_use_its_arena(alarm):
    transformer, refusals = cpu(), []
    stop = ng.variable((), np.int64)
    count, other = counting(transformer), transformer.computation(stop + 1)

    def handler(*_):
        with pytest.raises(RuntimeError, match="signal handler") as refusal:
            other()
        refusals.append(refusal)

    started = time.process_time()
    count(10**6)
    # Long enough for several pauses.
    trips = int(10**6 / (time.process_time() - started))
    alarm(0.01, handler)
    assert (count(trips), len(refusals), other()) == (trips, 1, 1)


def test_a_launch_in_several_pieces_does_each_item_once(monkeypatch):
    monkeypatch.setattr(loader, "_PIECE_CYCLES", 2000)
    x, total = ng.placeholder({"m": 99, "k": 50}), ng.variable({"m": 99, "n": 150})
    transformer = cpu(threads=2)
    f = transformer.computation(
        ng.assign(total, total + ng.dot(x, ng.variable({"k": 50, "n": 150}, initial_value=2))), x
    )
    f(1)
    assert (transformer.get(total) == 100).all()


def large_sum(value):
    x = ng.placeholder({"i": 10**6 + 1})
    return float(cpu(threads=2).computation(ng.sum(ng.sqrt(x)), x)(value))


def test_idle_threads_use_no_time():
    large_sum(1)
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.1


@pytest.mark.filterwarnings("ignore:.*fork:")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_fill_one_cache_at_once(method, monkeypatch, tmp_path):
    large_sum(1)
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path))
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map_async(large_sum, [1, 4, 9]).get(100) == [n * (10**6 + 1) for n in (1, 2, 3)]
    assert not list(tmp_path.glob("draft-*"))


def test_exit_while_a_daemon_thread_is_in_a_call():
    code = """if True:
        import threading, time, ngraph_ir as ng
        x = ng.variable({"i": 10**6})
        factory = ng.transformers.make_transformer_factory("cpu", threads=2)
        f = factory().computation(ng.while_loop(lambda y: ng.max(y) < 2, ng.sin, x))
        threading.Thread(target=f, daemon=True).start()
        time.sleep(0.05)
    """
    subprocess.run([sys.executable, "-P", "-c", code], check=True, timeout=100)


@pytest.mark.parametrize(("failing", "code"), [("replace", errno.ENOSPC), ("open", errno.EROFS)])
def test_a_full_or_read_only_disk_leaves_nothing_behind(failing, code, monkeypatch, tmp_path):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(os, failing, fail)
        files.save("key", b"code")
    assert (files.load("key"), list(tmp_path.iterdir())) == (None, [])


def test_code_that_another_user_owns_is_not_loaded(monkeypatch, tmp_path):
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path))
    files.save("key", b"code")
    assert files.load("key") == b"code"
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert files.load("key") is None
