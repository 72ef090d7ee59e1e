"""One case in several engines: compare the results, then time the engines in turn."""

import statistics
from dataclasses import dataclass
from typing import Any

from harness.agreement import require_agreement
from harness.engines import ENGINES, OURS
from harness.processes import Worker, WorkerError
from harness.workload import Case


@dataclass(frozen=True)
class Schedule:
    rounds: int
    seconds_per_turn: float


@dataclass(frozen=True)
class Timing:
    """Seconds per call, in each round."""

    samples: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """Half the interquartile range, as a fraction of the median."""
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / 2 / self.median


@dataclass(frozen=True)
class Contest:
    case: Case
    timings: dict[str, Timing]

    @property
    def fastest_peer(self) -> str | None:
        peers = [engine for engine in self.timings if engine != OURS]
        return min(peers, key=lambda engine: self.timings[engine].median, default=None)

    @property
    def ratio(self) -> float | None:
        """The fastest peer's median over ours: above 1, ngraph_ir is faster."""
        if self.fastest_peer is None or OURS not in self.timings:
            return None
        return self.timings[self.fastest_peer].median / self.timings[OURS].median

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.case.label,
            "parameters": self.case.parameters,
            "seconds": {
                engine: {"median": t.median, "spread": t.spread, "samples": t.samples}
                for engine, t in self.timings.items()
            },
            "fastest_peer": self.fastest_peer,
            "ratio": self.ratio,
        }


def run_contest(case: Case, workers: list[Worker], schedule: Schedule) -> Contest:
    workers = [worker for worker in workers if case.defines(ENGINES[worker.engine].builder)]
    if not workers:
        raise WorkerError("it is written for none of the chosen engines")
    require_agreement({worker.engine: worker.request("prepare", case) for worker in workers})

    for worker in workers:
        worker.request("calibrate", schedule.seconds_per_turn)
    samples: dict[str, list[float]] = {worker.engine: [] for worker in workers}
    for index in range(schedule.rounds):
        first = index % len(workers)
        for worker in workers[first:] + workers[:first]:
            samples[worker.engine].append(worker.request("take_turn"))
    return Contest(case, {engine: Timing(seconds) for engine, seconds in samples.items()})
