"""List a model's inputs, outputs, parameters and ops, and whatever keeps it from running."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ngraph_ir import progress
from ngraph_ir.cli import models
from ngraph_ir.cli.checking import Verdict, check
from ngraph_ir.cli.tables import cause_of, counted, show, type_rows, type_text
from ngraph_ir.importers.summary import Summary, TensorInfo

_NODES_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print everything as JSON")


def run(arguments: argparse.Namespace) -> None:
    model = models.opened(arguments)
    with progress.stage("checking the model"):
        summary = model.summary()
        verdict = check(model, summary)
    if arguments.json:
        print(json.dumps(_as_json(summary, verdict), indent=2))
    else:
        _show_contents(summary)
        _show_verdict(summary, verdict)
    if verdict.error:
        raise verdict.error


def _notes(summary: Summary, verdict: Verdict) -> list[str]:
    if not (verdict.runs and summary.fault):
        return [*verdict.notes]
    return [f"only a call gives the outputs' shapes: {cause_of(summary.fault)}", *verdict.notes]


def _trainable_count(summary: Summary) -> int:
    return sum(info.size for info in summary.trainable.values())


def _as_json(summary: Summary, verdict: Verdict) -> dict[str, Any]:
    def described(tensors: Mapping[str, TensorInfo]) -> dict[str, Any]:
        return {name: asdict(info) for name, info in tensors.items()}

    fault = summary.fault or verdict.error
    return {
        "format": summary.format,
        "inputs": described(summary.inputs),
        "outputs": described(summary.outputs),
        "parameter_count": summary.parameter_count,
        "trainable_count": _trainable_count(summary),
        "parameters": described(summary.trainable),
        "quantized": {name: codes._asdict() for name, codes in summary.quantized.items()},
        "untrained": {
            name: {**asdict(info), "reason": reason}
            for name, (info, reason) in summary.untrained.items()
        },
        "ops": summary.op_counts,
        "runs": verdict.runs,
        "checked_shapes": verdict.shapes,
        "unsupported": verdict.unsupported,
        "faults": [{"node": x.node, "op": x.op, "cause": x.cause} for x in verdict.misfits],
        "note": "\n".join([*[str(fault)] * bool(fault), *verdict.notes]) or None,
    }


def _show_contents(summary: Summary) -> None:
    print(f"format: {summary.format}")
    show("inputs:", type_rows(summary.inputs))
    show("outputs:", type_rows(summary.outputs))
    _show_parameters(summary)
    if untrained := summary.untrained.items():
        show("not trained:", [(name, type_text(info), why) for name, (info, why) in untrained])
    counts = summary.op_counts
    show(f"ops: {sum(counts.values())}", [(kind, str(count)) for kind, count in counts.items()])


def _show_parameters(summary: Summary) -> None:
    trainable, quantized, scales = summary.trainable, summary.quantized, summary.scales
    tensors = counted(len(trainable) - len(scales) + len(quantized), "tensor")
    title = f"parameters: {summary.parameter_count:,} in {tensors}"
    if not quantized:
        show(title, type_rows(trainable))
        return
    print(title)
    total = sum(codes.values for codes in quantized.values())
    rows = []
    for name, codes in quantized.items():
        info = TensorInfo(codes.dtype, codes.shape)
        rows.append(
            (name, type_text(info), f"packs {codes.values:,}" * (codes.values != info.size))
        )
    show(f"quantised, and so not trained: {total:,} in {counted(len(rows), 'tensor')}", rows)
    show(
        f"trainable: {_trainable_count(summary):,} in {counted(len(trainable), 'tensor')}",
        [(n, type_text(x), "a scale, not counted" * (n in scales)) for n, x in trainable.items()],
    )


def _show_verdict(summary: Summary, verdict: Verdict) -> None:
    rows = [
        (kind, str(len(nodes)), ", ".join([*nodes[:_NODES_SHOWN], "..."][: len(nodes)]))
        for kind, nodes in sorted(verdict.unsupported.items())
    ]
    if rows:
        show("unsupported:", rows)
    elif verdict.runs is not False:
        print(f"unsupported: {'none' if verdict.runs else 'could not tell'}")
    if verdict.misfits:
        show("cannot run:", [(x.node, x.op, x.cause) for x in verdict.misfits])
    if notes := _notes(summary, verdict):
        show("note:", [[note] for note in notes])
