"""Calls from several threads. Threads meet at barriers, so that nothing here is timed."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from importers.onnx_models import normal, parse

import ngraph_ir as ng
from ngraph_ir.runtime.running import Run
from ngraph_ir.transformers.cpu import building
from ngraph_ir.transformers.turns import Turns

PATIENCE = 30


def make(name="hetr", **options):
    return ng.transformers.make_transformer_factory(name, **options)()


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result(4 * PATIENCE) for future in list(map(pool.submit, jobs))]


WEIGHTS = normal(40, 90)


def product(x):
    return ng.dot(x, ng.variable({"F": 40, "G": 90}, initial_value=WEIGHTS))


def computation(path):
    x = ng.placeholder({"N": None, "F": 40})
    return make().computation(product(x), x)


def counted(path):
    x = ng.placeholder({"N": None, "F": 40})
    return make().computation(product(ng.compress(x, ng.sum(x * x, "F") >= 0)), x)


def branching(path):
    """Python takes the branch, since a count lies within it."""
    x, w = ng.placeholder({"N": None, "F": 40}), ng.constant(WEIGHTS, {"F": 40, "G": 90})

    def kept():
        return ng.dot(ng.compress(x, ng.sum(x * x, "F") >= 0), w)

    return make().computation(ng.cond(ng.max(x, out_axes=()) > 0, kept, lambda: -kept()), x)


def jitted(path):
    w = ng.variable({"F": 40, "G": 90}, initial_value=WEIGHTS)
    f = ng.jit(lambda x: ng.dot(x, w))
    return lambda x: np.asarray(f(ng.tensor(x, ["N", "F"], x.dtype)))


def saved(path):
    ng.save(path / "graph.safetensors", product(ng.placeholder({"N": None, "F": 40}, name="x")))
    graph = ng.load(path / "graph.safetensors")
    return lambda x: graph(x=x)


def imported(path):
    text = "g (float[n, 40] x) => (float y) { y = MatMul (x, w) }"
    model = ng.importers.load_model(parse(text, w=WEIGHTS))
    return lambda x: model(x=x)["y"]


each_front = pytest.mark.parametrize(
    "front", [computation, counted, branching, jitted, saved, imported]
)


def check(run, rows, seed=0):
    x = normal(rows, 40, seed=seed)
    np.testing.assert_allclose(run(x), x @ WEIGHTS, atol=1e-4)


@each_front
def test_calls_that_write_nothing_are_under_way_at_once(front, tmp_path, monkeypatch):
    check(run := front(tmp_path), 30)
    meeting, call = threading.Barrier(3, timeout=PATIENCE), Run.__call__
    monkeypatch.setattr(Run, "__call__", lambda *args: (meeting.wait(), call(*args))[1])
    together(*(lambda seed=seed: check(run, 30 + seed // 2, seed) for seed in range(3)))


@pytest.mark.parametrize("threads", [1, 3])
def test_each_caller_has_memory_of_its_own(threads):
    x = ng.placeholder({"N": None, "F": 40})
    y = ng.softmax(product(x), "G")
    last, _ = ng.scan(lambda h, row: (ng.tanh(h + row), None), y[0], y, "N")
    transformer = make("cpu", threads=threads)
    run = transformer.computation([ng.sort(y, "G"), last], x)
    inputs = [normal(rows, 40, seed=seed) for seed, rows in enumerate([900, 900, 900, 70])]
    expected = [[each.tobytes() for each in run(x)] for x in inputs]

    def serve(number):
        for _ in range(30):
            assert [each.tobytes() for each in run(inputs[number])] == expected[number]

    together(*(lambda number=number: serve(number) for number in range(4)))
    assert len(transformer._resources.workspace.idle) <= 4


@contextlib.contextmanager
def stalled(monkeypatch, name, job):
    """Within it, another thread is in the middle of that stage of compiling, for `job`."""
    has_begun, may_end, stage = threading.Event(), threading.Event(), getattr(building, name)

    def stalling(*args):
        has_begun.set()
        assert may_end.wait(PATIENCE)
        return stage(*args)

    monkeypatch.setattr(building, name, stalling)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(job)
        try:
            assert has_begun.wait(PATIENCE)
            yield
        finally:
            may_end.set()
        future.result()


@pytest.mark.parametrize("front", [computation, counted, jitted, saved])
def test_a_new_variant_holds_up_no_call_that_has_its_own(front, tmp_path, monkeypatch):
    check(run := front(tmp_path), 30)
    with stalled(monkeypatch, "compile_variants", lambda: check(run, 1)):
        check(run, 30)
        check(run, 31)


def test_a_new_computation_holds_up_neither_readers_nor_writers(monkeypatch):
    transformer, w = make(), ng.variable({"F": 3})
    read, step = transformer.computation(w * 2), transformer.computation(ng.assign(w, w + 1))
    with stalled(monkeypatch, "plan_for", lambda: transformer.computation(w * 3)()):
        step()
        assert read().tolist() == [2] * 3 and transformer.get(w).tolist() == [1] * 3


def test_a_new_trace_or_translation_holds_up_no_other(monkeypatch):
    f = ng.jit(ng.square)
    text = "g (float[a, b] x, int64[1] axes) => (float y) { y = ReduceSum (x, axes) }"
    model, x = ng.importers.load_model(parse(text)), np.ones((2, 3), "f4")
    calls = [
        lambda rank: f(ng.tensor(np.ones([2] * rank), [*"ijk"[:rank]])),
        lambda rank: model(x=x, axes=[rank - 2])["y"],
    ]
    for call in calls:
        shapes = [np.shape(np.asarray(call(rank))) for rank in (1, 2)]
        with monkeypatch.context() as patch, stalled(patch, "plan_for", lambda call=call: call(3)):
            assert [np.shape(np.asarray(call(rank))) for rank in (1, 2)] == shapes


@pytest.mark.parametrize("name", ["hetr", "numpy"])
def test_every_answer_among_readers_a_trainer_and_compiles_is_that_of_a_whole_step(name):
    """After n steps, each element of the first variable is n, and each of the second is -n."""
    transformer, steps = make(name), 300 if name == "hetr" else 30
    up, down = (ng.variable({"F": 200, "G": 100}) for _ in range(2))
    train = transformer.computation([ng.assign(up, up + 1), ng.assign(down, down - 1)])
    x = ng.placeholder({"N": None, "F": 200})

    def reader(scale):
        return transformer.computation([ng.dot(x, up) * scale, ng.dot(x, down) * -scale], x)

    def step_seen(read, rows, scale):
        (value,) = np.unique(read(np.ones((rows, 200), "f4")))
        assert value % (200 * scale) == 0
        return value // (200 * scale)

    shared, started, is_over = reader(1), threading.Barrier(8, timeout=PATIENCE), threading.Event()
    has_answered = threading.Semaphore(0)

    def trainer():
        started.wait()
        try:
            for step in range(steps):
                train()
                assert step % 10 or has_answered.acquire(timeout=PATIENCE)
        finally:
            is_over.set()
        return [steps]

    def until_over(look):
        started.wait()
        seen = []
        for turn in itertools.count(1):
            was_over = is_over.is_set()
            seen.append(look(turn))
            has_answered.release()
            if was_over:
                return seen

    def copier(turn):
        with transformer.as_source():
            (value,) = np.unique([transformer.get(up), -transformer.get(down)])
        return value

    looks = [lambda turn, k=k: step_seen(shared, (turn * k) % 40 + 1, 1) for k in (0, 1, 3, 7)]
    looks += [lambda turn, k=k: step_seen(reader(s := turn % 9 + k), 2, s) for k in (1, 11)]
    jobs = [lambda look=look: until_over(look) for look in (*looks, copier)]
    answers = together(trainer, *jobs)
    for seen in answers:
        assert seen == sorted(seen) and seen[-1] == steps
    assert len({step for seen in answers for step in seen}) > 2


def test_neither_readers_nor_a_writer_starve():
    """Each side works without a pause until the other has had all its turns."""
    turns, counts, is_inside = Turns(), {"read": 0, "write": 0}, []

    def work(kind):
        is_inside.append(kind)
        threading.Event().wait(0.0002)
        assert is_inside[:] == ["write"] or "write" not in is_inside
        counts[kind] += 1
        is_inside.remove(kind)

    def repeat(kind):
        while min(counts.values()) < 100:
            getattr(turns, kind)(work, kind)

    together(*(lambda kind=kind: repeat(kind) for kind in ["read"] * 3 + ["write"] * 2))
    assert counts["write"] < 1000 and counts["read"] < 1000


def test_readers_that_all_come_to_write_do_not_wait_for_each_other():
    turns, meeting, written = Turns(), threading.Barrier(3, timeout=PATIENCE), []

    def upgrade():
        with turns.reading():
            meeting.wait()
            with turns.writing():
                turns.read(turns.write, written.append, 1)

    together(upgrade, upgrade, upgrade)
    assert (written, turns._readers) == ([1] * 3, {})
