"""In one process, a failure names its device, hangs nothing, and changes no state."""

import signal
import threading
import time
from concurrent.futures import Future

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.hetr.deadlock import require_progress
from ngraph_ir.transformers.hetr.steps import Await, Buffer, Message, Schedule, Start
from ngraph_ir.transformers.numpy import _Interpreter
from ngraph_ir.transformers.passes.placement import Device
from ngraph_ir.transformers.passes.verify import MalformedIRError

from .support import group, make

TIME_OUT = 30


def in_time(function, *args):
    future = Future()

    def call():
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future.result(TIME_OUT)


@pytest.mark.parametrize("device", ["numpy", "cpu"])
@pytest.mark.parametrize("others_wait", [True, False])
def test_a_bad_index_on_one_device(device, others_wait):
    with group(3, "N"):
        table, indices = ng.variable({"V": 4}, initial_value=1), ng.placeholder({"N": 3}, int)
        seen, taken = ng.variable(indices.axes), ng.take(table, "V", indices)
        writes = [
            ng.assign(seen, taken),
            ng.assign(table, table + (ng.sum(taken, "N") if others_wait else 3)),
        ]
    f = make(device=device).computation(writes, indices)
    with pytest.raises(ng.OutOfRangeError, match=f"on device {device}2: index 9 is out of range"):
        in_time(f, [0, 1, 9])
    assert (f.transformer.get(seen) == 0).all()
    in_time(f, [0, 1, 2])
    shards = f.transformer._state.existing(table).shards.values()
    assert [shard.tolist() for shard in shards] == [[4] * 4] * 3


def test_a_failure_ends_an_endless_loop_on_another_device():
    index = ng.placeholder((), int)
    taken = ng.take(ng.variable({"V": 2}), "V", index)
    with ng.metadata(device_id="1"):
        endless = ng.while_loop(lambda i: i > 1, lambda i: i + 1, index)
    f = make().computation([taken, endless], index)
    with pytest.raises(ng.OutOfRangeError, match="on device cpu0"):
        in_time(f, 2)
    assert in_time(f, 1) == (0, 1)


def test_an_interrupted_call_stops_every_device(monkeypatch):
    w = ng.variable((), metadata={"device_id": "1"})
    f = make(device="numpy").computation(ng.assign(w, ng.add(w, 1, metadata={"device_id": "2"})))
    run = _Interpreter.run

    def interrupt(*args):
        monkeypatch.undo()
        time.sleep(0.2)  # A signal is missed by a thread that is just about to block.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.5)
        return run(*args)

    f()
    monkeypatch.setattr(_Interpreter, "run", interrupt)
    with pytest.raises(KeyboardInterrupt):
        f()
    assert f.transformer.get(w) == 1
    in_time(f)
    assert f.transformer.get(w) == 2


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"device": "gpu", "device_id": "99"}, "the device 'gpu' is absent"),
        ({"device": "cpus"}, "(?s)there is no device 'cpus'.*did you mean 'cpu'"),
        ({"device": "hetr"}, "there is no device 'hetr'"),
        ({"device": 1}, "device is a name"),
        ({"device_id": "left"}, "device_id is a number such as '1'"),
        ({"device_id": -1}, "device_id is a number"),
        ({"device_id": ()}, "device_id is a number"),
        ({"device_id": "5000"}, "the device cpu5000 is absent"),
        ({"device_id": ("1", 1)}, "lists a device twice"),
        ({"device_id": ("0", "1"), "parallel": 0}, "parallel is one Axis or its name"),
        ({"reduce_func": "max"}, "reduce_func is 'sum' or 'mean', not 'max'"),
    ],
)
@pytest.mark.parametrize("tagged", [ng.variable, lambda axes: -ng.constant(1, axes)])
def test_bad_tags_are_refused_at_their_line(tags, message, tagged):
    transformer = make()
    with ng.metadata(**tags):
        y = tagged({"A": 2})
    with pytest.raises(ng.DeviceError, match=message) as raised:
        transformer.computation(y)
    assert "test_failures.py" in str(raised.value)
    assert transformer.computation(ng.constant(2))() == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpus"}, "there is no device 'gpus'"),
        ({"feed": "shard"}, "feed is 'whole' or 'shards'"),
        ({"bucket_bytes": 0}, "bucket_bytes must be positive"),
        ({"threads": 0}, "threads must be a whole number"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        make(**options)


def test_a_misspelt_parallel_axis_is_pointed_out():
    with group(2, "heads"):
        y = -ng.variable({"head": 4})
    with pytest.warns(UserWarning, match="parallel='heads' splits nothing.*did you mean 'head'"):
        make(device="numpy").computation(y)


def test_integers_are_not_averaged():
    with group(2, "N", reduce_func="mean"):
        total = ng.sum(ng.variable({"N": 4}, np.int32), "N")
    with pytest.raises(ng.DeviceError, match="cannot average partial sums of type int32"):
        make().computation(total)


def test_a_schedule_that_could_hang_is_refused():
    a, b = (Buffer(Device("cpu", number), (), np.dtype(int)) for number in range(2))
    there, back = Message(a, b), Message(b, a)
    crossed = [Await(a.device, back), Start(a.device, there), Await(b.device, there)]
    with pytest.raises(MalformedIRError, match="cpu0 awaits a transfer that is never started"):
        require_progress(Schedule(crossed))
    with pytest.raises(MalformedIRError, match="would deadlock on cpu0, cpu1"):
        require_progress(Schedule([*crossed, Start(b.device, back)]))
    require_progress(Schedule([Start(b.device, back), *crossed]))
