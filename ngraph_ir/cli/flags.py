"""The forms of the flags' values. A name may hold any text, `=` included."""

from __future__ import annotations

import argparse


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def named_shape(text: str) -> tuple[str, list[int | str | None]]:
    name, _, shape = text.rpartition("=")
    lengths = [length.strip() for length in shape.strip("()[] ").split(",") if length.strip()]
    if not name or not all(n.isdecimal() or n.isidentifier() or n in ("?", "-1") for n in lengths):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=N,3,224,224")
    free = ("?", "-1", "None")
    return name, [int(n) if n.isdecimal() else None if n in free else n for n in lengths]


def named_lengths(text: str) -> dict[str, int]:
    parts = [part.rpartition("=") for part in text.split(",")]
    if not all(name.strip() and length.strip().isdecimal() for name, _, length in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form N=1,T=128")
    return {name.strip(): int(length) for name, _, length in parts}
