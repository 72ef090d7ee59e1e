"""A run's record, as `run.py --json` writes it, in tables."""

import json
import shutil
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from harness.engines import ENGINES
from harness.suite import MODELS, workload_of

Record = dict[str, Any]


def progress(name: str, elapsed: float) -> None:
    line = f"{elapsed:4.0f} s  measuring {name}"
    Console(stderr=True).print(line, style="dim", markup=False, highlight=False)


def finish(record: Record, parts: list[str | Table], path: Path | None) -> int:
    """Shows a run and its failures, writes its record if asked to, and gives its exit status."""
    # Output that goes to a file has room for whole rows.
    console = Console(markup=False, highlight=False, width=shutil.get_terminal_size((200, 0))[0])
    console.print()
    for part in parts:
        console.print(part)
    for failure in record["failures"]:
        console.print(failure, style="red", soft_wrap=True)
    if path:
        path.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    return 1 if record["failures"] else 0


def parts(record: Record) -> list[str | Table]:
    """The paragraphs and the tables, which are drawn as Markdown."""
    setting = record["setting"]
    found: list[str | Table] = [describe(setting)]
    if record["workloads"]:
        found += [
            _contest_table(in_order(record["workloads"]), setting["peak_gflops"]),
            f"Time per call: the median of up to {setting['rounds']} alternating rounds, ± half "
            "their interquartile range. Above 1, the ratio favours ngraph_ir. It is a tie if it is "
            "no further from 1 than the two spreads, added in quadrature.",
        ]
    return found + [figure_table(record[key]) for key in ("summary", "overheads") if record[key]]


def in_order(contests: list[Record]) -> list[Record]:
    """The whole models come first."""
    places = {name: place for place, name in enumerate(MODELS)}
    return sorted(contests, key=lambda each: places.get(workload_of(each["name"]), len(places)))


def describe(setting: Record) -> str:
    facts = [setting["cpu"], f"threads: {setting['threads']}"]
    if setting.get("peak_gflops"):
        facts.append(f"measured peak: {setting['peak_gflops']:.0f} GFLOP/s")
    facts.append(f"transformer: {setting['transformer'] or 'default'}")
    versions = ", ".join(f"{name} {version}" for name, version in setting["versions"].items())
    return f"{'; '.join(facts)}.\n{versions}."


def _contest_table(contests: list[Record], peak_gflops: float | None) -> Table:
    engines = [name for name in ENGINES if any(name in each["seconds"] for each in contests)]
    table = Table("workload", box=box.MARKDOWN)
    for heading in [*engines, "fastest peer / ours", *["ours of peak"] * bool(peak_gflops)]:
        table.add_column(heading, justify="right")
    for contest in contests:
        name = contest["name"]
        cells = [
            *(time_cell(contest["seconds"].get(engine)) for engine in engines),
            ratio_cell(contest),
        ]
        if peak_gflops:
            cells.append(f"{contest['gflops'] / peak_gflops:.0%}" if contest["gflops"] else "-")
        table.add_row(f"**{name}**" if workload_of(name) in MODELS else name, *cells)
    return table


def time_cell(timing: Record | None) -> str:
    if timing is None:
        return "-"
    scale, unit = (1e6, "µs") if timing["median"] < 1e-3 else (1e3, "ms")
    return f"{timing['median'] * scale:.2f} {unit} ±{timing['spread']:.1%}"


def ratio_cell(contest: Record) -> str:
    if contest["ratio"] is None:
        return "-" if len(contest["seconds"]) > 1 else "unchecked"
    mark = {"win": "", "tie": "tie: ", "loss": "LOSS: "}[contest["outcome"]]
    return f"{mark}{contest['ratio']:.2f} ({contest['fastest_peer']})"


def figure_table(figures: list[Record]) -> Table:
    table = Table("figure", "measured", "target", "detail", box=box.MARKDOWN)
    for figure in figures:
        value, unit, target = figure["value"], figure["unit"], "-"
        if figure["verdict"]:
            bound = "at least" if figure["more_is_better"] else "at most"
            target = f"{bound} {figure['target']:g}: {figure['verdict']}"
        measured = f"{value} {unit}" if isinstance(value, int) else f"{value:.2f} {unit}"
        table.add_row(figure["name"], measured, target, figure["detail"])
    return table
