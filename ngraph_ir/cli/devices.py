"""List the CPU and the GPUs, and why any cannot be used."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from ngraph_ir.cli.tables import show
from ngraph_ir.op_graph.errors import DeviceError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> None:
    from ngraph_ir.runtime.threads import thread_count
    from ngraph_ir.transformers.cpu.targets import choose_target

    cpu = f"instruction set {choose_target(None).name}, threads: {thread_count(None)}"
    show("devices:", [("cpu", cpu), *_card_rows()])


def _card_rows() -> Iterator[tuple[str, str]]:
    from ngraph_ir.transformers.gpu.card import card_at
    from ngraph_ir.transformers.gpu.discovery import list_cards

    try:
        cards = list_cards()
    except DeviceError as error:
        yield from _unusable("gpu", error)
        return
    for index, (name, (major, minor), total) in enumerate(cards):
        yield f"gpu:{index}", f"{name}, compute capability {major}.{minor}, {total / 2**30:.1f} GiB"
        try:
            yield "", f"{card_at(index).memory().free / 2**30:.1f} GiB free"
        except DeviceError as error:
            yield from _unusable("", error)


def _unusable(name: str, error: DeviceError) -> list[tuple[str, str]]:
    cause, *hints = map(str.strip, str(error).splitlines())
    return [(name, f"unusable: {cause}"), *(("", hint) for hint in hints)]
