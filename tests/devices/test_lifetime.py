"""The options of the default transformer, and what dropping one frees."""

import gc
import inspect
import os
import sys
import threading
import weakref

import pytest

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.transformers.cpu import CPUTransformer

from .support import group, make


def test_hetr_hands_every_option_of_cpu_to_each_device():
    defaults = CPUTransformer.__init__.__kwdefaults__
    assert defaults.keys() == inspect.signature(CPUTransformer.__init__).parameters.keys() - {
        "self"
    }
    make(**defaults)
    options = {"threads": 4, "winograd": not defaults["winograd"]}
    devices = make(**options)._devices
    share = devices.of(devices.default)._thread_share(1, 2)
    assert (share._target, share._resources.threads) == (make("cpu", **options)._target, 2)
    assert share._target != make("cpu")._target


@pytest.mark.parametrize("name", ["hetr", "cpu"])
def test_a_misspelt_option_is_refused_with_the_factory(name):
    with pytest.raises(TypeError, match=r"'winogard'; did you mean 'winograd'"):
        ng.transformers.make_transformer_factory(name, winogard=False)


@pytest.fixture
def without_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.usefixtures("without_collector")
def test_a_dropped_transformer_frees_its_threads_and_memory_at_once(devices, fails):
    with group(devices, "N"):
        x, index = ng.placeholder({"N": 64, "F": 4096}), ng.placeholder((), int)
        w = ng.variable({"F": 4096})
        step = nn.Adam()(ng.mean(ng.sin(x * w), out_axes=()) + ng.take(w, "F", index))
    python_threads, all_threads = set(threading.enumerate()), set(os.listdir("/proc/self/task"))
    f = make(threads=22).computation(step, x, index)
    f(1, 0)
    started = set(os.listdir("/proc/self/task")) - all_threads
    assert len(started) > 20
    if fails:
        try:
            f(1, 9999)
        except ng.OutOfRangeError:
            fails = False
    held = f.transformer._state.existing(w)
    memory = [weakref.ref(x) for x in (f.transformer, held, f._versions.latest.program)]
    del f, held
    assert not fails and [each() for each in memory] == [None] * 3
    assert set(threading.enumerate()) <= python_threads
    # The kernel may list a thread for a moment after it has been joined.
    assert len(started & set(os.listdir("/proc/self/task"))) < 10
