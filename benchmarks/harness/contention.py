"""How much longer a step takes when its threads do not have the cores to themselves."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from subprocess import Popen

from harness.agreement import require_agreement
from harness.engines import OURS
from harness.figures import Figure
from harness.processes import Launcher, Worker
from harness.workload import Case

# A turn spans many of the scheduler's time slices.
ROUNDS, SECONDS_PER_TURN = 7, 0.08
# It also ends by itself, should the run be killed.
BUSY_LOOP = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**5))"


@contextmanager
def _busy_process(launcher: Launcher) -> Iterator[Popen[str]]:
    with launcher.start("-c", BUSY_LOOP, process_group=0) as process:
        try:
            yield process
        finally:
            process.kill()


def contention(launcher: Launcher, case: Case) -> Iterator[Figure]:
    launcher = replace(launcher, cache=Path(tempfile.mkdtemp(dir=launcher.scratch)))
    with ExitStack() as stack:
        busy = stack.enter_context(_busy_process(launcher))
        usual = stack.enter_context(closing(Worker(OURS, launcher)))
        doubled = replace(launcher, threads=2 * launcher.threads)
        crowded = stack.enter_context(closing(Worker(OURS, doubled)))
        busy.send_signal(signal.SIGSTOP)
        workers = {"alone": usual, "twice as many threads as cores": crowded}
        require_agreement({name: each.request("prepare", case) for name, each in workers.items()})
        for worker in workers.values():
            worker.request("calibrate", SECONDS_PER_TURN)

        samples: dict[str, list[float]] = {name: [] for name in [*workers, "beside a busy process"]}
        for _ in range(ROUNDS):
            for name, worker in workers.items():
                samples[name].append(worker.request("take_turn"))
            busy.send_signal(signal.SIGCONT)
            samples["beside a busy process"].append(usual.request("take_turn"))
            busy.send_signal(signal.SIGSTOP)

    alone = samples.pop("alone")
    for name, seconds in samples.items():
        slowed, base = median(seconds), median(alone)
        detail = f"{slowed * 1e3:.3g} ms over {base * 1e3:.3g} ms"
        readings = {"alone": alone, name: seconds}
        yield Figure(f"{name}, {case.label}", slowed / base, "times", 3, detail, readings)
