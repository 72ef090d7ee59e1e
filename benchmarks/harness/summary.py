"""What a run's contests add up to."""

import math
from collections.abc import Iterator
from statistics import geometric_mean

from harness.contest import Contest
from harness.engines import OURS
from harness.figures import Figure
from harness.suite import (
    DENORMAL_CASES,
    MEAN_TARGET,
    MODELS,
    NEAR_PEAK,
    SPEED_TARGETS,
    is_awkward,
    workload_of,
)
from harness.workload import select_cases


def summarise(contests: list[Contest], peak_gflops: float | None) -> Iterator[Figure]:
    ratios = {contest.case.label: contest.ratio for contest in contests if contest.ratio}
    yield from mean_ratio(ratios)
    ratios = {k: v for k, v in ratios.items() if SPEED_TARGETS.get(workload_of(k), 1) >= 1}
    if races := [contest for contest in contests if contest.case.label in ratios]:
        losses = [contest.case.label for contest in races if contest.outcome == "loss"]
        ties = sum(contest.outcome == "tie" for contest in races)
        lowest = min(ratios, key=ratios.get)
        detail = f"of {len(ratios)}; ties: {ties}; lowest ratio: {ratios[lowest]:.2f}, {lowest}"
        yield Figure("cases lost beyond the noise", len(losses), "cases", 0, detail, losses)
    for contest in contests:
        if contest.case.label in NEAR_PEAK and contest.gflops and peak_gflops:
            name = f"share of the peak, {contest.case.label}"
            detail = f"{contest.gflops:.0f} of {peak_gflops:.0f} GFLOP/s"
            share, noise = 100 * contest.gflops / peak_gflops, contest.timings[OURS].spread
            yield Figure(name, share, "%", 85, detail, None, more_is_better=True, noise=noise)
    yield from _own_targets(contests)
    yield from _denormals(contests)


def _own_targets(contests: list[Contest]) -> Iterator[Figure]:
    for contest in contests:
        if contest.ratio and (target := SPEED_TARGETS.get(workload_of(contest.case.label))):
            name, peer = f"fastest peer over ours, {contest.case.label}", contest.fastest_peer
            yield Figure(name, contest.ratio, "times", target, peer, None, True, contest.noise)


def _denormals(contests: list[Contest]) -> Iterator[Figure]:
    timings = {contest.case.label: contest.timings.get(OURS) for contest in contests}
    denormal, plain = map(timings.get, DENORMAL_CASES)
    if denormal and plain:
        name = "our time with a mask of -100 over that with -inf"
        detail = f"{denormal.median * 1e3:.2f} ms over {plain.median * 1e3:.2f} ms"
        noise = math.hypot(denormal.spread, plain.spread)
        yield Figure(name, denormal.median / plain.median, "times", 1.1, detail, None, noise=noise)


def mean_ratio(ratios: dict[str, float]) -> Iterator[Figure]:
    """A mean that lacks some of its cases is not judged against the target."""
    present = {label: ratio for label, ratio in ratios.items() if workload_of(label) in MODELS}
    if not present:
        return
    details = [
        f"{kind} lengths: {_mean_of_workloads(part):.2f}"
        for kind, awkward in (("standard", False), ("awkward", True))
        if (part := {k: v for k, v in present.items() if is_awkward(k) == awkward})
    ]
    is_whole = all(case.label in present for name in MODELS for case in select_cases(name))
    yield Figure(
        f"geometric mean of the ratios over {'the' if is_whole else 'some of the'} whole models",
        _mean_of_workloads(present),
        "times",
        MEAN_TARGET if is_whole else None,
        "; ".join(details),
        present,
        more_is_better=True,
    )


def _mean_of_workloads(ratios: dict[str, float]) -> float:
    """Each workload counts once, however many sizes it has."""
    return geometric_mean(
        geometric_mean(ratio for label, ratio in ratios.items() if workload_of(label) == name)
        for name in dict.fromkeys(map(workload_of, ratios))
    )
