"""A text file as a sequence of character numbers, for the examples that model language."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from unicodedata import normalize

import numpy as np
from fitting import positive

import ngraph_ir as ng


def add_text_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", type=Path, help="the file to learn from")
    parser.add_argument("--encoding", default="utf-8-sig", help="that of the file")
    parser.add_argument("--prompt", default="", help="how the sample begins, if not as the file")
    parser.add_argument("--sample", type=positive, default=200, help="characters to sample")


def read_text(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding)
    except (OSError, LookupError) as error:
        sys.exit(f"cannot read {path}: {error}")
    except UnicodeError as error:
        sys.exit(f"cannot read {path}: {error}; name its encoding with --encoding")
    if "\0" in text:
        sys.exit(f"{path} has NUL characters: it is not text, or needs another --encoding")
    return text


class Corpus:
    """`tokens` are the characters of a file, as positions along the axis `vocabulary`."""

    def __init__(self, path: Path, encoding: str, least: int) -> None:
        text = normalize("NFC", read_text(path, encoding))
        if len(text) < least:
            sys.exit(f"{path} has {len(text)} characters, but training needs at least {least}")
        self._alphabet = sorted(set(text))
        self._numbers = {character: number for number, character in enumerate(self._alphabet)}
        self.vocabulary = ng.make_axis(len(self._alphabet), "vocabulary")
        self.tokens = np.fromiter(map(self._numbers.get, text), np.int32, len(text))
        print(f"{len(text):,} characters, {len(self._alphabet)} different ones")

    def prompt(self, text: str) -> list[int]:
        """The tokens of `text`, or the file's first if it is empty."""
        text = normalize("NFC", text)
        if unknown := sorted(set(text) - set(self._alphabet)):
            sys.exit(f"the prompt has characters that the file lacks: {unknown}")
        return [self._numbers[character] for character in text] or [int(self.tokens[0])]

    def show(self, tokens: Iterable[int]) -> None:
        sys.stdout.reconfigure(errors="backslashreplace")
        print("".join(self._alphabet[token] for token in tokens))

    def batch(self, size: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Random stretches as (N, REC), and the token that follows each of theirs."""
        positions = np.random.randint(len(self.tokens) - length, size=(size, 1)) + np.arange(length)
        return self.tokens[positions], self.tokens[positions + 1]
