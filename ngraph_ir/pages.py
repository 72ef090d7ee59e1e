"""Mapped memory. Python's own maps cannot be made executable, and each holds a file open."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from typing import Any, BinaryIO, Self

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_RANGE = ctypes.c_void_p, ctypes.c_size_t
_libc.mmap.argtypes = *_RANGE, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_libc.mprotect.argtypes = _libc.madvise.argtypes = *_RANGE, ctypes.c_int
_libc.munmap.argtypes = _RANGE


class Pages:
    """They are unmapped with this object. `np.asarray` gives their bytes, and keeps it alive."""

    def __init__(self, nbytes: int, protection: int, flags: int, descriptor: int) -> None:
        self.address = _checked(_libc.mmap(None, nbytes, protection, flags, descriptor, 0))
        self.nbytes = nbytes
        weakref.finalize(self, _libc.munmap, self.address, nbytes).atexit = False

    @classmethod
    def of_file(cls, file: BinaryIO) -> Self:
        """All of a file that is not empty, to read."""
        return cls(os.fstat(file.fileno()).st_size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno())

    @classmethod
    def holding(cls, content: bytes, protection: int) -> Self:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        pages = cls(len(content), mmap.PROT_READ | mmap.PROT_WRITE, flags, -1)
        ctypes.memmove(pages.address, content, len(content))
        _checked(_libc.mprotect(pages.address, len(content), protection))
        return pages

    def release(self) -> None:
        """Lets go of a file's pages, which are read from it again if they are needed."""
        _libc.madvise(self.address, self.nbytes, mmap.MADV_DONTNEED)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        data = self.address, True
        return {"version": 3, "shape": (self.nbytes,), "typestr": "|u1", "data": data}


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result
