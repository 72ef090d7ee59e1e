"""A run's record in the short tables of the manual, which name only each row's fastest peer."""

from collections.abc import Iterator

from rich import box
from rich.table import Table

from harness.engines import OURS
from harness.figures import MEBIBYTE
from harness.report import Record, describe, figure_table, in_order, ratio_cell, time_cell
from harness.suite import MODELS, is_awkward, workload_of


def parts(record: Record) -> list[str | Table]:
    tables = _jobs(record["jobs"]) if "jobs" in record else _contests(record["workloads"])
    figures = [figure_table(record[key]) for key in ("summary", "overheads") if record.get(key)]
    return [describe(record["setting"]), *(table for table in tables if table.rows), *figures]


def _table(*headings: str) -> Table:
    return Table(*headings, box=box.MARKDOWN)


def _jobs(jobs: list[Record]) -> Iterator[Table]:
    whole = _table("job", OURS, "fastest peer", "peer / ours", "our first run")
    split = _table("job", "first result, s", "the other calls, s", "peak memory, MiB")
    for job in jobs:
        medians = job["medians"]
        peers = [(run, name) for name in medians if name != OURS for run in medians[name].values()]
        if OURS not in medians or not peers:
            continue
        theirs, peer = min(peers, key=lambda pair: pair[0]["seconds"])
        cold, warm = medians[OURS]["empty"], medians[OURS]["warm"]
        whole.add_row(
            job["name"],
            f"{warm['seconds']:.2f} s",
            f"{theirs['seconds']:.2f} s ({peer})",
            f"{theirs['seconds'] / warm['seconds']:.2f}",
            f"{cold['seconds']:.2f} s",
        )
        runs = cold, warm, theirs
        split.add_row(
            job["name"],
            " / ".join(f"{run['first_seconds']:.2f}" for run in runs),
            " / ".join(f"{run['rest_seconds']:.2f}" for run in runs),
            " / ".join(f"{run['peak_bytes'] / MEBIBYTE:.0f}" for run in runs),
        )
    yield from (whole, split)


def _contests(contests: list[Record]) -> Iterator[Table]:
    """A size shares its row with its awkward twin. The models' ratios are in the chart."""
    rows: dict[str, dict[bool, Record]] = {}
    for contest in in_order(contests):
        if contest["ratio"]:
            rows.setdefault(row_of(contest["name"]), {})[is_awkward(contest["name"])] = contest
    models = _table("model", OURS, "fastest peer", f"awkward: {OURS}", "fastest peer")
    others = _table("workload", OURS, "peer / ours", f"awkward: {OURS}", "peer / ours")
    for name, twins in rows.items():
        is_model = workload_of(name) in MODELS
        cells = [_cells(twins.get(awkward), is_model) for awkward in (False, True)]
        (models if is_model else others).add_row(name, *cells[0], *cells[1])
    yield from (models, others)


def _cells(contest: Record | None, is_model: bool) -> tuple[str, str]:
    if contest is None:
        return "", ""
    seconds, peer = contest["seconds"], contest["fastest_peer"]
    theirs = f"{time_cell(seconds[peer])} ({peer})" if is_model else ratio_cell(contest)
    return time_cell(seconds[OURS]), theirs


def row_of(label: str) -> str:
    return label.removesuffix("awkward").removesuffix("standard").rstrip(":_")
