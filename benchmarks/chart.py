"""From the JSON of a run, print the manual's tables and draw its chart of the whole models."""

import argparse
import json
import math
from pathlib import Path
from xml.etree import ElementTree

from rich.console import Console

from harness import manual
from harness.report import Record, in_order
from harness.suite import MODELS, is_awkward, workload_of

WIDTH, LABELS, MARGIN, ROW, BAR = 640, 110, 44, 26, 11
COLOURS = {"standard lengths": "#1f5fa8", "awkward lengths": "#e39a2d"}


def markdown(record: Record) -> str:
    console = Console(markup=False, highlight=False, color_system=None, width=1000)
    blocks = []
    for part in [
        *manual.parts(record),
        *(failure.splitlines()[0] for failure in record["failures"]),
    ]:
        with console.capture() as capture:
            console.print(part)
        blocks.append(capture.get().strip())
    return "\n\n".join(blocks)


def svg(contests: list[Record]) -> str:
    """A bar from 1 to each ratio, on a logarithmic scale."""
    rows = list(dict.fromkeys(manual.row_of(contest["name"]) for contest in contests))
    logs = [math.log2(contest["ratio"]) for contest in contests]
    low, high = math.floor(min(*logs, 0)), math.ceil(max(*logs, 1))
    bottom = MARGIN + ROW * len(rows)
    size = {"width": str(WIDTH), "height": str(bottom + 24)}
    style = "font: 12px sans-serif; fill: #222"
    root = ElementTree.Element("svg", size, xmlns="http://www.w3.org/2000/svg", style=style)

    def add(tag: str, text: str | None = None, **attributes: object) -> None:
        named = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
        ElementTree.SubElement(root, tag, named).text = text

    def place(log: float) -> int:
        return round(LABELS + (log - low) / (high - low) * (WIDTH - LABELS - 2 * MARGIN))

    title = "The fastest peer's time over ngraph_ir's: above 1, ngraph_ir is faster"
    add("title", title)
    add("rect", **size, fill="white")
    add("text", title, x=LABELS, y=16, font_weight="bold")
    for number, (kind, colour) in enumerate(COLOURS.items()):
        add("rect", x=LABELS + 140 * number, y=25, width=BAR, height=BAR, fill=colour)
        add("text", kind, x=LABELS + 140 * number + 14, y=34)
    for log in range(low, high + 1):
        add("path", d=f"M{place(log)} {MARGIN}V{bottom}", stroke="#ddd" if log else "#222")
        add("text", f"{2.0**log:g}", x=place(log), y=bottom + 16, text_anchor="middle")
    for number, row in enumerate(rows):
        add("text", row, x=LABELS - 8, y=MARGIN + ROW * number + 15, text_anchor="end")
    for contest, log in zip(contests, logs, strict=True):
        second = is_awkward(contest["name"])
        y = MARGIN + ROW * rows.index(manual.row_of(contest["name"])) + 2 + BAR * second
        left, right = sorted([place(0), place(log)])
        colour = list(COLOURS.values())[second]
        add("rect", x=left, y=y, width=max(right - left, 1), height=BAR, fill=colour)
        note = f"{contest['ratio']:.2f}{', a tie' * (contest['outcome'] == 'tie')}"
        add("text", note, x=right + 4, y=y + BAR - 1, font_size=10)
    ElementTree.indent(root, "")
    return ElementTree.tostring(root, "unicode") + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path, help="the --json of run.py or run_jobs.py")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="write the chart to this file")
    options = parser.parse_args()
    try:
        record = json.loads(options.record.read_bytes())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.record}: {error}")
    if options.svg:
        contests = [each for each in in_order(record.get("workloads", [])) if each["ratio"]]
        contests = [each for each in contests if workload_of(each["name"]) in MODELS]
        if not contests:
            parser.error("--svg: the run has no whole model's ratio to draw")
        options.svg.write_text(svg(contests), encoding="utf-8")
    print(markdown(record))


if __name__ == "__main__":
    main()
