"""Why a file cannot be read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

Reason: TypeAlias = Literal["truncated", "foreign", "newer", "damaged"]

_VERDICTS: dict[Reason, str] = {
    "truncated": "is truncated",
    "foreign": "is a foreign file",
    "newer": "was written by a newer release of ngraph_ir",
    "damaged": "is damaged",
}


class SavedFileError(ValueError):
    """A file cannot be read. `reason` is 'truncated', 'foreign', 'newer' or 'damaged'."""

    def __init__(self, path: str, reason: Reason, detail: str) -> None:
        super().__init__(path, reason, detail)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        hint = "\n  hint: upgrade ngraph_ir" if self.reason == "newer" else ""
        return f"{self.path!r} {_VERDICTS[self.reason]}: {self.args[2]}{hint}"


class UnknownNameError(Exception):
    """A file uses a name that this release does not have. Later releases only add names."""


def require_version(path: str, version: object, supported: int) -> None:
    if type(version) is not int or version < 1:
        raise SavedFileError(path, "damaged", f"{version!r} is not a format version")
    if version > supported:
        detail = f"it has format version {version}, and this release reads up to {supported}"
        raise SavedFileError(path, "newer", detail)


@contextmanager
def decoding(path: str, part: str) -> Iterator[None]:
    """Blames the file for whatever its contents make the code inside raise."""
    try:
        yield
    except SavedFileError:
        raise
    except UnknownNameError as error:
        raise SavedFileError(path, "newer", f"it uses {error}") from None
    except KeyError as error:
        raise SavedFileError(path, "damaged", f"{part} lacks {error}") from error
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise SavedFileError(path, "damaged", f"{part} is not valid: {error}") from error


def foreign(path: str, start: bytes, expected: str) -> SavedFileError:
    """The error for a file that begins with `start` and is not `expected`."""
    if start.startswith(b"version https://git-lfs"):
        detail = "it is a Git LFS pointer\n  hint: fetch its content with git lfs pull"
    elif start.startswith(b"PK"):
        detail = f"it is a zip archive, not {expected}\n  hint: nn.Saver restores its .npz files"
    elif start.startswith(b"GGUF"):
        detail = f"it is a GGUF file, not {expected}"
    elif start[8:10] == b'{"':
        detail = f"it is a safetensors file, not {expected}\n  hint: ng.load reads ng.save's files"
    else:
        detail = f"it is not {expected}, and begins with {start[:16]!r}"
    return SavedFileError(path, "foreign", detail)
