"""Small entries by key, and what all files of the cache have in common."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import platformdirs
from blake3 import blake3

from ngraph_ir.caching import background

MAX_BYTES = 256 * 2**20
_DIGEST_BYTES = 32
# One new file in this many, and each large one, is followed by a look at the folder's size.
_PRUNE_INTERVAL, _LARGE_BYTES = 256, 2**20
_SUFFIX = ".kernel"


def folder() -> Path:
    # Only a shell expands ~, and the variable may come from a Dockerfile or from Python.
    given = os.path.expanduser(os.environ.get("NGRAPH_CACHE_DIR", ""))
    return Path(given or platformdirs.user_cache_dir("ngraph_ir")).absolute()


def load(key: str, place: Path | None = None) -> bytes | None:
    name = _name(key)
    with contextlib.suppress(OSError), opened((place or folder()) / name) as file:
        digest, content = file.read(_DIGEST_BYTES), file.read()
        if digest == _digest(name, content):
            return content
    return None


def save(key: str, content: bytes, place: Path | None = None) -> None:
    name, place = _name(key), place or folder()
    with contextlib.suppress(OSError):
        replace(place / name, lambda file: file.write(_digest(name, content) + content))
        if int(name[:8], 16) % _PRUNE_INTERVAL == 0 or len(content) > _LARGE_BYTES:
            background.submit(lambda: prune(place, _SUFFIX, MAX_BYTES))


def opened(path: Path) -> BinaryIO:
    """Raises OSError if another user could have written it. It then counts as recently used."""
    # A named pipe in its place must not make this wait.
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    status = os.fstat(file.fileno())
    if status.st_uid != os.geteuid() or status.st_mode & 0o170022 != 0o100000:
        file.close()
        raise PermissionError(path)
    with contextlib.suppress(OSError):
        os.utime(file.fileno())
    return file


def replace(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """The file appears whole or not at all, and only this user can read it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f"draft-{os.urandom(8).hex()}{path.suffix}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            write(file)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def prune(place: Path, suffix: str, most_bytes: int) -> None:
    """Removes the files that were used longest ago. Other processes may be doing so too."""
    found = []
    for path in place.glob(f"*{suffix}"):
        with contextlib.suppress(FileNotFoundError):
            found.append((path.stat(), path))
    total = 0
    for status, path in sorted(found, key=lambda file: -file[0].st_mtime_ns):
        total += status.st_size
        if total > most_bytes:
            path.unlink(missing_ok=True)


def _name(key: str) -> str:
    return blake3(key.encode(errors="surrogatepass")).hexdigest() + _SUFFIX


def _digest(name: str, content: bytes) -> bytes:
    return blake3(name.encode()).update(content).digest()
