"""What new ops inherit from the code that builds them: a source line and metadata."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypedDict

from ngraph_ir.op_graph.source import SourceLine, caller_line
from ngraph_ir.settings import block_metadata


class Tags(TypedDict, total=False):
    """The keywords that every public op takes."""

    name: str | None
    metadata: Mapping[str, Any] | None


class Origin:
    """Ops built inside `with Origin(line, metadata):` carry that line and metadata."""

    __slots__ = ("_token", "line", "metadata")

    def __init__(self, line: SourceLine, metadata: Mapping[str, Any]) -> None:
        self.line = line
        self.metadata = metadata

    def __enter__(self) -> None:
        self._token = active_origin.set(self)

    def __exit__(self, *exception: object) -> None:
        active_origin.reset(self._token)


active_origin: ContextVar[Origin | None] = ContextVar("ngraph_ir.origin", default=None)


def current_origin() -> Origin:
    return active_origin.get() or Origin(caller_line(), block_metadata.get({}))


@contextmanager
def metadata(**tags: Any) -> Iterator[None]:
    """Tags the ops that are made inside. Where blocks nest, the innermost value of a key wins."""
    origin = active_origin.get()
    token = block_metadata.set({**block_metadata.get({}), **tags})
    try:
        with Origin(origin.line, {**origin.metadata, **tags}) if origin else nullcontext():
            yield
    finally:
        block_metadata.reset(token)
