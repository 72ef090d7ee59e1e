"""How far loading and compiling have got, for a watcher such as the command line. Nothing here
prints, and without a watcher nothing is kept."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

_Result = TypeVar("_Result")


class Stage:
    """`done` of its `total` parts, such as nodes, are finished. A total of 0 is not known."""

    def __init__(self, name: str, total: int) -> None:
        self.name, self.total, self.done = name, total, 0

    def counted(self, job: Callable[[], _Result]) -> Callable[[], _Result]:
        """`job`, as one of the parts."""

        def run() -> _Result:
            result = job()
            self.done += 1
            return result

        return run


class Watcher(Protocol):
    """Any thread may call it. Stages nest."""

    def begin(self, stage: Stage) -> None: ...

    def end(self, stage: Stage) -> None: ...


watcher: Watcher | None = None


@contextmanager
def stage(name: str, total: int = 0) -> Iterator[Stage]:
    current, told = Stage(name, total), watcher
    if told is None:
        yield current
        return
    told.begin(current)
    try:
        yield current
    finally:
        told.end(current)
