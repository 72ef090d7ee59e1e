"""Locks that survive a fork. A child has its parent's locks, but not the threads that hold them."""

from __future__ import annotations

import functools
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

# Held during work that a child could not take up half done, such as importing or running LLVM.
# A fork waits for it, so its holder must wait for no transformer and run no user's code.
no_fork = threading.RLock()

_awaited: list[Any] = [no_fork]
_held_for_fork: list[Any] = []
_renewed: weakref.WeakSet[Any] = weakref.WeakSet()


def make_lock() -> threading.RLock:
    """A re-entrant lock that a forked child finds free, whichever other thread held it."""
    lock = threading.RLock()
    _renewed.add(lock)
    return lock


def await_before_forks(lock: Any) -> None:
    """Forks also wait for this lock of another library, once they have `no_fork`."""
    _awaited.append(lock)


def renew_if_orphaned(lock: Any) -> bool:
    """In a new child: whether a thread that is gone held the lock, which is then freed."""
    if lock.acquire(blocking=False):
        lock.release()
        return False
    lock._at_fork_reinit()
    return True


def _before() -> None:
    for lock in _awaited:
        lock.acquire()
        _held_for_fork.append(lock)


def _after() -> None:
    held = _held_for_fork[::-1]
    _held_for_fork.clear()  # While `no_fork` still guards it.
    for lock in held:
        lock.release()


def _after_in_child() -> None:
    _after()
    for lock in (*_renewed, *_property_locks()):
        renew_if_orphaned(lock)


def _property_locks() -> Iterator[Any]:
    """Before Python 3.12, each cached property has one lock for all objects."""
    modules = [each for name, each in [*sys.modules.items()] if name.startswith("ngraph_ir.")]
    for kind in {x for module in modules for x in vars(module).values() if isinstance(x, type)}:
        for member in vars(kind).values():
            if isinstance(member, functools.cached_property) and hasattr(member, "lock"):
                yield member.lock


os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
