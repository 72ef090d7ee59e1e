"""What can become of a file in the cache. None is written in place, since it may be mapped."""

import functools
import os

import pytest


def rewritten(change):
    def damage(path):
        content = change(path.read_bytes())
        path.unlink()
        path.write_bytes(content)
        path.chmod(0o600)

    return damage


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@functools.cache
def sound_contents(folder, suffix):
    """As they were before any was damaged."""
    return [path.read_bytes() for path in folder.glob(f"*{suffix}")]


def swapped(path):
    others = sound_contents(path.parent, path.suffix)
    rewritten(lambda own: next(each for each in others if each != own))(path)


def piped(path):
    path.unlink()
    os.mkfifo(path)


DAMAGES = {
    "emptied": rewritten(lambda _: b""),
    "cut": rewritten(lambda content: content[: len(content) // 2]),
    "grown": rewritten(lambda content: content + b"\0"),
    "flipped": rewritten(flipped),
    "foreign": rewritten(lambda content: (b"\x89PNG" * len(content))[: len(content)]),
    "swapped": swapped,
    "removed": lambda path: path.unlink(),
    "open to others": lambda path: path.chmod(0o666),
    "a pipe": piped,
}
each_damage = pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
