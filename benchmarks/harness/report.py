"""A run's measurements as tables."""

import shutil
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from harness.contest import Contest, Timing
from harness.engines import ENGINES
from harness.overheads import Figure


def progress(name: str) -> None:
    Console(stderr=True).print(f"measuring {name}", style="dim", markup=False, highlight=False)


def show(
    setting: dict[str, Any], contests: list[Contest], figures: list[Figure], failures: list[str]
) -> None:
    # Output that goes to a file has room for whole rows.
    console = Console(markup=False, highlight=False, width=shutil.get_terminal_size((160, 0))[0])
    transformer = setting["transformer"] or "default"
    console.print(f"\n{setting['cpu']}; threads: {setting['threads']}; transformer: {transformer}")
    console.print(", ".join(f"{name} {version}" for name, version in setting["versions"].items()))
    if contests:
        console.print(_contest_table(contests))
        console.print(
            f"Time per call: the median of {setting['rounds']} alternating rounds, ± half their "
            "interquartile range. Above 1, the ratio favours ngraph_ir."
        )
    if figures:
        console.print(_figure_table(figures))
    for failure in failures:
        console.print(failure, style="red", soft_wrap=True)


def _contest_table(contests: list[Contest]) -> Table:
    engines = [name for name in ENGINES if any(name in contest.timings for contest in contests)]
    table = Table("workload", box=box.MARKDOWN)
    for heading in [*engines, "fastest peer / ours"]:
        table.add_column(heading, justify="right")
    for contest in contests:
        times = [_time(contest.timings.get(engine)) for engine in engines]
        ratio = f"{contest.ratio:.2f} ({contest.fastest_peer})" if contest.ratio else "-"
        table.add_row(
            contest.case.label, *times, ratio if len(contest.timings) > 1 else "unchecked"
        )
    return table


def _time(timing: Timing | None) -> str:
    if timing is None:
        return "-"
    scale, unit = (1e6, "µs") if timing.median < 1e-3 else (1e3, "ms")
    return f"{timing.median * scale:.2f} {unit} ±{timing.spread:.1%}"


def _figure_table(figures: list[Figure]) -> Table:
    table = Table("overhead", "measured", "target", "detail", box=box.MARKDOWN)
    for figure in figures:
        target = "-"
        if figure.target is not None:
            verdict = "met" if figure.value <= figure.target else "MISSED"
            target = f"{figure.target:g} {figure.unit}: {verdict}"
        table.add_row(figure.name, f"{figure.value:.2f} {figure.unit}", target, figure.detail)
    return table
