"""Time one data-parallel training step on one rank and on several, beside PyTorch's DDP (gloo).

Every rank has one thread and all are on this machine. The batch is the same whatever their number.
The engines take turns in one MPI job; their results are compared before they are timed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from workloads import mlp

from harness import machine
from harness.agreement import require_agreement
from harness.processes import THREAD_VARIABLES
from harness.training import Problem, ngraph_ir_sgd, torch_sgd
from harness.workload import Step

LOOPBACK = {
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ranks", type=int, default=2)
    add("--batch", type=int, default=2048, help="a multiple of the number of ranks")
    add("--widths", type=int, nargs="+", default=[784, 1024, 1024, 10], help="of the layers")
    add("--rounds", type=int, default=7, help="how many turns each engine has")
    add("--steps", type=int, default=3, help="the timed steps in one turn")
    add("--tcp", action="store_true", help="MPI uses TCP on loopback, and no shared memory")
    add("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ranks < 2 or options.batch % options.ranks:
        parser.error("there must be at least 2 ranks, and their number must divide the batch")
    return options


def launch(options: argparse.Namespace) -> int:
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1") | LOOPBACK
    environment["MPIR_CVAR_NOLOCAL"] = str(int(options.tcp))
    command = [str(Path(sys.executable).with_name("mpiexec")), "-n", str(options.ranks)]
    command += ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
    with tempfile.TemporaryDirectory() as scratch:
        command += [sys.executable, os.path.abspath(__file__), *sys.argv[1:], "--scratch", scratch]
        return subprocess.run(command, cwd=scratch, env=environment).returncode


def with_ngraph_ir(problem: Problem, comm: Any, ids: range) -> Step:
    import ngraph_ir as ng

    ng.transformers.set_transformer_factory(
        ng.transformers.make_transformer_factory(
            "hetr", comm=comm, threads=len(ids) if comm is None else 1
        )
    )
    with ng.metadata(device_id=[str(i) for i in ids], parallel="N"):
        N, units = ng.make_axes(dict(zip(["N", "features"], problem.batch[0].shape, strict=True)))
        x, labels = ng.placeholder([N, units]), ng.placeholder([N], np.int64)
        h, weights = x, []
        for depth, (matrix, bias) in enumerate(mlp._layers(problem.weights)):
            inputs, units = units, ng.make_axis(len(bias), f"layer{depth}")
            weights.append(ng.variable([inputs, units], initial_value=matrix))
            weights.append(ng.variable([units], initial_value=bias))
            h = ng.dot(ng.tanh(h) if depth else h, weights[-2]) + weights[-1]
        loss = ng.mean(ng.nn.cross_entropy(h, labels), N)
    return ngraph_ir_sgd(problem, loss, weights, [x, labels])


def torch_loss(weights: list[Any], h: Any, labels: Any) -> Any:
    """With ReLU, a rounding could flip one of the millions of gates, and engines would differ."""
    import torch

    for depth, (w, b) in enumerate(mlp._layers(weights)):
        h = torch.addmm(b, h.tanh_() if depth else h, w)
    return torch.nn.functional.cross_entropy(h, labels)


def own_share(problem: Problem, comm: Any) -> Problem:
    batch = [np.array_split(array, comm.size)[comm.rank] for array in problem.batch]
    return Problem(problem.weights, batch, problem.learning_rate)


def with_ddp(problem: Problem, comm: Any, scratch: Path) -> Step:
    import torch

    store = torch.distributed.FileStore(str(scratch / "store"), comm.size)
    torch.distributed.init_process_group("gloo", store=store, rank=comm.rank, world_size=comm.size)

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weights = torch.nn.ParameterList(map(torch.tensor, problem.weights))

        def forward(self, *batch: Any) -> Any:
            return torch_loss(list(self.weights), *batch)

    model = torch.nn.parallel.DistributedDataParallel(
        Model(), gradient_as_bucket_view=True, static_graph=True
    )
    optimizer = torch.optim.SGD(model.parameters(), problem.learning_rate, fused=True)
    batch = [torch.tensor(array) for array in own_share(problem, comm).batch]

    def step() -> Any:
        optimizer.zero_grad()
        value = model(*batch)
        value.backward()
        optimizer.step()
        return value

    def results(value: Any) -> Any:
        mean = np.float32(comm.allreduce(value.item()) / comm.size)
        return problem.results(mean, [w.detach() for w in model.parameters()])

    return Step(step, results)


def meet(comm: Any) -> None:
    """A barrier at which a rank sleeps, so that it takes nothing from one that is being timed."""
    request = comm.Ibarrier()
    while not request.Test():
        time.sleep(0.002)
    comm.Barrier()


def seconds_per_call(call: Any, comm: Any, count: int) -> float:
    """That of the slowest rank. A rank without a `call` sits the turn out."""
    meet(comm)
    started = time.perf_counter()
    for _ in range(count if call else 0):
        call()
    seconds = (time.perf_counter() - started) / count
    meet(comm)
    return max(comm.allgather(seconds))


def measure(options: argparse.Namespace) -> None:
    from mpi4py import MPI

    comm, n = MPI.COMM_WORLD, options.ranks
    problem = mlp.make_data(np.random.default_rng(0), options.batch, tuple(options.widths))
    # The weights must change by much more than their rounding, for the comparison.
    problem = Problem(problem.weights, problem.batch, learning_rate=0.2)
    is_first = comm.rank == 0
    one, ranks, threads = "ngraph_ir, 1 rank", f"ngraph_ir, {n} ranks", f"ngraph_ir, {n} devices"
    steps = {
        one: with_ngraph_ir(problem, None, range(1)) if is_first else None,
        ranks: with_ngraph_ir(problem, comm, range(n)),
        threads: with_ngraph_ir(problem, None, range(n)) if is_first else None,
        "PyTorch, 1 rank": torch_sgd(problem, torch_loss) if is_first else None,
        f"PyTorch DDP, {n} ranks": with_ddp(problem, comm, options.scratch),
    }
    require_agreement({name: step.results(step.run()) for name, step in steps.items() if step})

    # The terms of the cost model: a rank's share with no communication, and the all-reduce alone.
    gradients = np.zeros(sum(w.size for w in problem.weights), np.float32)
    calls = {name: step and step.run for name, step in steps.items()}
    calls["shares alone"] = with_ngraph_ir(own_share(problem, comm), None, range(1)).run
    calls["all-reduce alone"] = lambda: comm.Iallreduce(MPI.IN_PLACE, gradients).Wait()
    calls["all-reduce of one number"] = lambda: comm.Iallreduce(MPI.IN_PLACE, gradients[:1]).Wait()
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(options.rounds + 1):
        for name, call in calls.items():
            times[name].append(seconds_per_call(call, comm, options.steps))
    if is_first:
        print(f"{machine.describe()['cpu']}; {gradients.nbytes:,} bytes of gradients")
        report(
            {name: turns[1:] for name, turns in times.items()}, *list(steps)[:2], list(steps)[-1]
        )


def report(times: dict[str, list[float]], one: str, ranks: str, ddp: str) -> None:
    median = {name: 1e3 * statistics.median(turns) for name, turns in times.items()}
    for name, turns in times.items():
        print(
            f"{name:26}{median[name]:9.3f} ms  ({1e3 * min(turns):.3f} to {1e3 * max(turns):.3f})"
        )
    predicted = median["shares alone"] + median["all-reduce alone"]
    print(f"the cost model without overlap, shares + all-reduce: {predicted:.1f} ms")
    for other in one, ddp:
        ratio = statistics.median(a / b for a, b in zip(times[other], times[ranks], strict=True))
        print(f"{ranks} is {ratio:.2f} times as fast as {other}")


if __name__ == "__main__":
    chosen = parse_options()
    sys.exit(measure(chosen) if chosen.scratch else launch(chosen))
