"""What the ranks run: `python -m mpi.scenarios NAME ARGUMENTS`."""

import itertools
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from devices import models
from devices.placed_graphs import PlacedGraph
from devices.support import assert_same, check, group, make
from mpi4py import MPI

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.transformers.cpu import CPUTransformer
from ngraph_ir.transformers.numpy import _Interpreter

COMM = MPI.COMM_WORLD
RANK, SIZE = COMM.rank, COMM.size


def loopback_bytes():
    return int(Path("/proc/net/dev").read_text().split(" lo:")[1].split()[0])


def train(expected_file, over="any"):
    """Each rank has other seeds, so this holds only if all start from rank 0's state."""
    expected, moved, before = np.load(expected_file), 0, loopback_bytes()
    for model in models.MODELS:
        losses, f = model(SIZE, seed=RANK).losses(make(comm=COMM, seed=1 + RANK))
        reference = expected[model.__name__]
        models.assert_follows(losses, reference)
        moved += models.STEPS * f.stats.bytes_moved
        if RANK == 0:
            print(f"{model.__name__}: {np.abs(losses / reference - 1).max():.1e} relative")
    if over == "tcp":
        assert loopback_bytes() - before >= moved


def ragged(expected_file):
    """Every batch has another shape. Ranks feed it whole, and then each its own part."""
    expected, steps = np.load(expected_file), range(len(models.RAGGED_SHAPES))
    for feed, model in ("whole", models.ragged_mlp), ("shards", models.ragged_lstm):
        made = model(SIZE, seed=RANK)
        if feed == "shards":
            own = [[np.array_split(x, SIZE)[RANK] for x in batch] for batch in made.batches]
            made = made._replace(batches=own)
        losses, f = made.losses(make(comm=COMM, seed=1 + RANK, feed=feed), steps)
        np.testing.assert_allclose(losses, expected[model.__name__][: len(steps)], 1e-4)
        assert f.stats.compiles == 1, f.stats.recompiled_because

    with group(SIZE, "N"):
        x = ng.placeholder({"N": None, "F": 2})
        results = [x - ng.max(x, "N"), ng.cumsum(x, "N"), ng.sum(x, "F")]
    f, oracle = (each.computation(results, x) for each in (make(comm=COMM), make("numpy")))
    for count in 1, 8, 2, 3, 50:
        values = np.random.default_rng(count).normal(size=(count, 2))
        assert_same(f(values), oracle(values))
    assert f.stats.compiles == 1


def counted():
    """Every rank learns each count, and so takes the same trips."""
    with group(SIZE, "N"):
        x, w = ng.placeholder({"N": None}), ng.variable((), initial_value=1)
        kept = (x * w)[x > 0]
        left = ng.while_loop(lambda v: ng.tensor_size(v, "N") > 2, lambda v: v[1:], kept)
        most = ng.cond(ng.batch_size(kept) > 0, lambda: ng.max(kept, "N"), lambda: 0.0)
        step = ng.assign(w, w - 0.01 * ng.deriv(ng.sum(kept * kept, "N"), w))
        results = [kept, left, ng.sequential([step, most])]
    transformers = make(comm=COMM), make(comm=COMM, feed="shards"), make("numpy")
    whole, shards, oracle = (each.computation(results, x) for each in transformers)
    for values in [1, -2, 3, 4, 5, -6, 7], [-1, -2], [2], np.arange(-3, 9):
        expected = oracle(values)
        assert_same(whole(values), expected)
        assert_same(shards(np.array_split(values, SIZE)[RANK]), expected)


def guard_of_one_rank():
    """The last rank's back end asks whether its shard is short, so all depend on the answer."""
    compile_plainly = CPUTransformer._compile

    def compile_asking(transformer, graph, state):
        for op in graph.arguments:
            _ = op.axes._size < 4
        return compile_plainly(transformer, graph, state)

    if RANK == SIZE - 1:
        CPUTransformer._compile = compile_asking
    with group(SIZE, "N"):
        x = ng.placeholder({"N": None})
        f = make(comm=COMM).computation(ng.sum(x, "N"), x)
    for count, compiles in (2, 1), (4 * SIZE - 1, 1), (4 * SIZE, 2), (40, 2), (0, 2):
        assert f(np.arange(count)) == sum(range(count))
        assert f.stats.compiles == compiles


def other_lengths():
    with group(SIZE, "N"):
        x = ng.placeholder({"N": None})
        f = make(comm=COMM).computation(ng.sum(x, "N"), x)
    f(np.ones(4))
    f(np.ones(5 + RANK))


def random_graphs():
    for seed in range(40):
        graph = PlacedGraph(seed, SIZE)
        tolerance = {"f4": 1e-4, "f8": 1e-8}.get(graph.dtype.str[1:], 0)
        check(graph.results, graph.feeds, "numpy", tolerance, comm=COMM, bucket_bytes=1 + 99 * seed)


def everyday():
    # Without placement, rank 0 computes and every rank gets the result.
    x = ng.placeholder({"A": 3}, "bfloat16")
    check([x + 1, ng.uniform(x), ng.cast(x, bool)], {x: [0, 1, 2]}, comm=COMM)

    # One rank stands for a device of each kind.
    y = ng.sin(ng.cast(x, float), metadata={"device": "numpy", "device_id": "1"})
    check([ng.cos(y, metadata={"device_id": "1"})], {x: [0, 1, 2]}, "cpu", comm=COMM)

    matrix = ng.sparse_placeholder({"N": 5, "F": 4})
    with group(SIZE, "N"):
        w = ng.variable({"F": 4}, initial_value=np.arange(4))
        y = ng.dot(matrix, w)
        results = [y, ng.deriv(ng.sum(y * y, "N"), w)]
    check(results, {matrix: scipy.sparse.csr_array(np.arange(20.0).reshape(5, 4) % 3)}, comm=COMM)

    transformer = make(device="numpy", comm=COMM)
    with group(SIZE, "A"):
        split = ng.variable({"A": 10, "B": 2})
    transformer.set(split, RANK + 1)
    assert (transformer.get(split) == 1).all()
    (shard,) = transformer._state.existing(split).shards.values()
    assert len(shard) == len(np.array_split(range(10), SIZE)[RANK])

    # What every rank holds can be read by one alone.
    transformer.computation(w)()
    if RANK == 1:
        assert transformer.get(w).tolist() == [0, 1, 2, 3]


def pieces():
    """Messages, sums and broadcasts that are larger than one message may be."""
    from ngraph_ir.transformers.hetr import mpi

    mpi._MAX_MESSAGE_BYTES, cut, sizes = 40, mpi._pieces, []

    def noting(flat):
        sizes.append([piece.nbytes for piece in cut(flat)])
        return cut(flat)

    mpi._pieces = noting
    x, start = ng.placeholder({"N": 7, "F": 13}), np.arange(13.0)
    moved = ng.sin(x, metadata={"device_id": "1"})
    with group(SIZE, "N"):
        w = ng.variable({"F": 13}, initial_value=start)
        step = ng.assign(w, w + ng.sum(moved * w, "N"))
    check([moved, step], {x: np.arange(91.0).reshape(7, 13)}, comm=COMM)
    assert max(map(len, sizes)) == 10 and max(max(each, default=0) for each in sizes) == 40


def signalled(folder):
    """A handler on every rank saves split state, though the signal finds them at other points."""
    with group(SIZE, "A"):
        w, v = ng.variable({"A": 5}, name="w"), ng.variable({"A": 5}, name="v")
        writes = [ng.assign(w, w + ng.mean(v, "A") + 1), ng.assign(v, v + 1)]
    transformer, saver, run = make(device="numpy", comm=COMM), nn.Saver(), _Interpreter.run
    step, path, segments = (
        transformer.computation(writes),
        f"{folder}/{RANK}.npz",
        itertools.count(),
    )
    saver.setup_save(transformer, step)
    signal.signal(signal.SIGUSR1, lambda *_: saver.save(path))

    def signalling(*args):
        if next(segments) == RANK:
            signal.raise_signal(signal.SIGUSR1)
        return run(*args)

    _Interpreter.run = signalling
    step()
    with np.load(path) as saved:
        assert saved["w"].tolist() == saved["v"].tolist() == [1] * 5

    if not (child := os.fork()):
        try:
            step()
        except ng.DeviceError as error:
            os._exit("forked child" not in str(error))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def feed_shards():
    transformer = make(device="numpy", comm=COMM, feed="shards")
    for length in 7, None:
        with group(SIZE, "N"):
            x, scale = ng.placeholder({"F": 2, "N": length}), ng.placeholder({"F": 2})
            f = transformer.computation(scale * (x - ng.mean(x, "N")), x, scale)
        for count in [7] if length else [7, 2, 12]:
            whole = np.arange(2.0 * count).reshape(2, count) ** 2
            own = np.array_split(whole, SIZE, axis=1)[RANK]
            expected = 2 * (whole - whole.mean(1, keepdims=True))
            np.testing.assert_allclose(f(own, [2, 2]), expected, 1e-5)
        wrong = "with feed='shards', rank" if length else r"lengths \[1, 2, 3\], but must feed \[2,"
        with pytest.raises(ng.IncompatibleAxesError, match=wrong):
            f(np.ones((2, length or RANK + 1)), 2)


def share_cores():
    cores = sorted(os.sched_getaffinity(0))
    os.environ.pop("NGRAPH_NUM_THREADS", None)

    def threads(comm, **options):
        devices = make(comm=comm, **options)._devices
        share = devices.transport.share_of(devices.of(devices.default), devices.default, [])
        return share._resources.threads

    assert threads(COMM) == max(1, make("cpu")._resources.threads // SIZE)
    assert threads(COMM, threads=5) == 5
    os.sched_setaffinity(0, cores[RANK % len(cores) :: SIZE])
    assert make(comm=COMM.Dup())._devices.transport._job.core_ranks == (1 if cores[1:] else SIZE)


def first_steps(folder):
    for model in models.mlp, models.transformer_block:
        transformer, saver = make(device="numpy", comm=COMM), nn.Saver()
        saver.setup_save(transformer, model(SIZE).losses(transformer, range(10))[1])
        if RANK == 0 or model is models.transformer_block:
            saver.save(Path(folder, model.__name__))


def later_steps(folder, expected_file):
    for model in models.mlp, models.transformer_block:
        resumed = model(SIZE, seed=7)
        transformer, saver = make(device="numpy", comm=COMM, seed=7), nn.Saver()
        saver.setup_restore(transformer, resumed.step, Path(folder, model.__name__))
        saver.restore()
        losses, _ = resumed.losses(transformer, range(10, models.STEPS))
        np.testing.assert_allclose(losses, np.load(expected_file)[model.__name__][10:], 1e-4)


def manual():
    (script,) = re.findall(r"```py\n(.*?)```", Path("../docs/mpi.md").read_text(), re.DOTALL)
    exec(script, {})
    MPI.Finalize()


def refuse_comm():
    make(comm="world")


def fail(how):
    """The last rank goes wrong."""
    factory = ng.transformers.make_transformer_factory("hetr", device="numpy", comm=COMM)
    is_faulty = RANK == SIZE - 1
    if is_faulty and how == "early exception":
        raise RuntimeError("no data")
    with group(SIZE + (how == "absent rank"), "N"):
        width = 5 if is_faulty and how == "other variable" else 4
        table, indices = ng.variable({"V": width}, name="table"), ng.placeholder({"N": SIZE}, int)
        scale = 2 if is_faulty and how == "other graph" else 3
        total = ng.sum(scale * ng.take(table, "V", indices), "N")
    print(f"started at {time.time()} ", flush=True)
    f = factory().computation(total, indices)
    f(0)
    if is_faulty and how == "exception":
        raise RuntimeError("no data")
    if is_faulty and how == "exception, then finalize":
        try:
            raise RuntimeError("no data")
        finally:
            MPI.Finalize()
    if is_faulty and how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if is_faulty and how == "exit":
        sys.exit(0)
    if how == "caught bad index":
        try:
            f(np.arange(SIZE) // (SIZE - 1) * 9)
        except ng.GraphError as error:
            print(f"rank {RANK} caught {type(error).__name__}", flush=True)
    f(np.arange(SIZE) // (SIZE - 1) * 9 * (how == "bad index"))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("finished")
