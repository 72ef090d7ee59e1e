"""List a model's inputs, outputs, parameters and ops, and what is unsupported."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ngraph_ir.cli import models
from ngraph_ir.cli.tables import show, type_rows
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.importers.summary import Summary, TensorInfo

_NODES_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> None:
    summary = models.opened(arguments).summary()
    if arguments.json:
        print(json.dumps(_as_json(summary), indent=2))
    else:
        _show(summary)
    if summary.fault and not isinstance(summary.fault, UnsupportedError):
        raise summary.fault


def _parameter_count(summary: Summary) -> int:
    return sum(info.size for info in summary.parameters.values())


def _as_json(summary: Summary) -> dict[str, Any]:
    def described(tensors: Mapping[str, TensorInfo]) -> dict[str, Any]:
        return {name: asdict(info) for name, info in tensors.items()}

    return {
        "format": summary.format,
        "inputs": described(summary.inputs),
        "outputs": described(summary.outputs),
        "parameters": described(summary.parameters),
        "parameter_count": _parameter_count(summary),
        "untrained": {
            name: {**asdict(info), "reason": reason}
            for name, (info, reason) in summary.untrained.items()
        },
        "ops": summary.op_counts,
        "unsupported": summary.unsupported,
        "note": summary.fault and str(summary.fault),
    }


def _show(summary: Summary) -> None:
    print(f"format: {summary.format}")
    show("inputs:", type_rows(summary.inputs))
    show("outputs:", type_rows(summary.outputs))
    size, count = _parameter_count(summary), len(summary.parameters)
    show(f"parameters: {size:,} in {count} tensors", type_rows(summary.parameters))
    if untrained := summary.untrained:
        types = type_rows({name: info for name, (info, _) in untrained.items()})
        show(
            "not trained:",
            [(*row, why) for row, (_, why) in zip(types, untrained.values(), strict=True)],
        )
    counts = summary.op_counts
    show(f"ops: {sum(counts.values())}", [(kind, str(count)) for kind, count in counts.items()])
    rows = [
        (kind, str(len(nodes)), ", ".join([*nodes[:_NODES_SHOWN], "..."][: len(nodes)]))
        for kind, nodes in sorted(summary.unsupported.items())
    ]
    show("unsupported:" if rows else "unsupported: none", rows)
    if isinstance(summary.fault, UnsupportedError):
        show("note:", [[str(summary.fault).partition("\n")[0]]])
