"""What the names on the command line stand for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from harness.contention import contention
from harness.figures import Figure
from harness.first_runs import first_result, memory_growth, peak_memory
from harness.lengths import counts, free_lengths, many_shapes, new_length
from harness.overheads import OVERHEADS
from harness.processes import Launcher
from harness.suite import (
    CONTENDED,
    GROUPS,
    MEMORY_TARGETS,
    MODELS,
    START_LIMITS,
    TRAINING,
    is_awkward,
)
from harness.workload import WORKLOADS, Case, select_cases


def _standard_cases(workloads: list[str]) -> list[Case]:
    cases = [case for name in workloads for case in select_cases(name)]
    return [case for case in cases if not is_awkward(case.label)]


# An unrolled loop has no free length.
_FREE_CASES = [Case(WORKLOADS[name], size) for name in MODELS for size in ("standard", "awkward")]
# Each measurement of a case, and the cases at which it is taken by default.
COSTS = {
    "first_result": (first_result, _standard_cases([*TRAINING, *START_LIMITS])),
    "peak_memory": (peak_memory, _standard_cases(list(MEMORY_TARGETS))),
    "memory_growth": (memory_growth, _standard_cases(["long_attention"])),
    "contention": (contention, _standard_cases(CONTENDED)),
    "free_lengths": (free_lengths, _FREE_CASES),
}
PROBES = OVERHEADS | {"new_length": new_length, "many_shapes": many_shapes, "counts": counts}
SECTIONS = {
    "workloads": WORKLOADS,
    "costs": ["first_result", "peak_memory", "memory_growth", "contention"],
    "overheads": OVERHEADS,
    "lengths": ["free_lengths", "new_length", "many_shapes", "counts"],
}

NAMES_HELP = f"""names (by default all):
  WORKLOAD[:SIZE]         {", ".join(WORKLOADS)}, or the path of a workload file
  GROUP                   {", ".join(GROUPS)}
  COST[:WORKLOAD[:SIZE]]  {", ".join(COSTS)}
  OVERHEAD                {", ".join(PROBES)}
  all of one kind         {", ".join(SECTIONS)}"""


@dataclass
class Selection:
    """The cases to time, and the other measurements by name. Nothing is there twice."""

    cases: dict[Case, None] = field(default_factory=dict)
    measurements: dict[str, Callable[[Launcher], Iterable[Figure]]] = field(default_factory=dict)

    def add(self, name: str) -> None:
        cost, _, selector = name.partition(":")
        if name in SECTIONS:
            for part in SECTIONS[name]:
                self.add(part)
        elif name in PROBES:
            self.measurements[name] = PROBES[name]
        elif cost in COSTS:
            measure, defaults = COSTS[cost]
            for case in _cases(selector) if selector else defaults:
                self.measurements[f"{cost}:{case.label}"] = partial(measure, case=case)
        else:
            self.cases |= dict.fromkeys(_cases(name))


def select(names: list[str]) -> Selection:
    selection = Selection()
    for name in names or SECTIONS:
        selection.add(name)
    return selection


def _cases(selector: str) -> list[Case]:
    if selector not in GROUPS:
        return select_cases(selector)
    return [case for name in GROUPS[selector] if name in WORKLOADS for case in select_cases(name)]
