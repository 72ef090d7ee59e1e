"""Object code on disk, in a folder of the user's own. A fault in it only costs a recompile."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

MAX_BYTES = 256 * 2**20
_DIGEST_BYTES = 32
# One new file in this many is followed by a look at the folder's size.
_PRUNE_INTERVAL = 256


def folder() -> Path:
    # Only a shell expands ~, and the variable may come from a Dockerfile or from Python.
    given = os.path.expanduser(os.environ.get("NGRAPH_CACHE_DIR", ""))
    return Path(given or platformdirs.user_cache_dir("ngraph_ir"))


def load(key: str) -> bytes | None:
    name = _name(key)
    with contextlib.suppress(OSError), (folder() / name).open("rb") as file:
        status = os.fstat(file.fileno())
        # Code that another user could have written is never run.
        if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
            digest, code = file.read(_DIGEST_BYTES), file.read()
            if digest == _digest(name, code):
                return code
    return None


def save(key: str, code: bytes) -> None:
    name, place = _name(key), folder()
    with contextlib.suppress(OSError):
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(".kernel", "draft-", place)
        try:
            with open(handle, "wb") as file:
                file.write(_digest(name, code) + code)
            os.replace(draft, place / name)
        finally:
            Path(draft).unlink(missing_ok=True)
        if int(name[:8], 16) % _PRUNE_INTERVAL == 0:
            prune()


def prune() -> None:
    """Remove the oldest files beyond `MAX_BYTES`."""
    files = [(path.stat(), path) for path in folder().glob("*.kernel")]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


def _name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest() + ".kernel"


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()
