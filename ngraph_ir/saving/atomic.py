"""Replacing a file so that it is always either the old one or the new one."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """Gives a path to write to. Once that is complete and on the disk, it takes `path`'s place."""
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    exists = os.path.exists(target)
    if exists and not os.path.isfile(target):
        code = errno.EISDIR if os.path.isdir(target) else errno.EINVAL
        raise OSError(code, "cannot save over something that is not a regular file", path)
    partial = os.path.join(folder, f".ngraph-{os.urandom(8).hex()}.partial")
    try:
        open(partial, "xb").close()
        # A new file gets the mode that the umask gives, whatever its writer prefers.
        mode = stat.S_IMODE(os.stat(target if exists else partial).st_mode)
        yield partial
        _flush(partial, os.O_RDWR)
        os.chmod(partial, mode)
        os.replace(partial, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), path) from error
    finally:
        with suppress(OSError):
            os.remove(partial)
    # Not every system can flush a folder, and the file is in place either way.
    with suppress(OSError):
        _flush(folder, os.O_RDONLY)


def _flush(path: str, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
