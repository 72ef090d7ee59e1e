"""The CPU time that Linux's control groups, version 1 or 2, grant this process."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# By the type of the file system: the files that hold a quota and its period.
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def granted_cores(process: Path = Path("/proc/self")) -> int | None:
    """The least quota of the process's group and of those above it, in cores, rounded up."""
    quotas = []
    for kind, folder in _group_folders(process):
        with contextlib.suppress(OSError):  # Only groups with the controller have the files.
            time, period = " ".join((folder / n).read_text() for n in _QUOTA_FILES[kind]).split()
            if time.isdigit():
                quotas.append(math.ceil(int(time) / int(period)))
    return min(quotas, default=None)


def _group_folders(process: Path) -> Iterator[tuple[str, Path]]:
    groups = {}
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(process / "mountinfo"):
        mount, _, system = line.partition(" - ")
        kind, *_, options = system.split(" ")
        if kind not in groups or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        # A container may see only a part of the tree, which begins at `root`.
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        if groups[kind].is_relative_to(root):
            inner = groups[kind].relative_to(root)
            if ".." not in inner.parts:
                yield from ((kind, Path(mount_point, each)) for each in (inner, *inner.parents))


def _lines(path: Path) -> list[str]:
    try:
        return list(map(os.fsdecode, path.read_bytes().splitlines()))
    except OSError:
        return []


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
