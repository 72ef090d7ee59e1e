"""Saving and restoring state by name, without its graph."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from ngraph_ir.nn.saver.matching import members_for
from ngraph_ir.nn.saver.selection import Selection
from ngraph_ir.op_graph.errors import AxisError, GraphError
from ngraph_ir.saving import optimizer_state
from ngraph_ir.saving.archive import open_archive, write_archive
from ngraph_ir.saving.keys import named_state
from ngraph_ir.saving.paths import expanded
from ngraph_ir.saving.state import install, snapshot
from ngraph_ir.transformers.base import Transformer


class _Subject(NamedTuple):
    transformer: Transformer
    selection: Selection


class Saver:
    """Stores, in `filename.npz`, all the state that a computation reads or writes.

    `computation` is `ng.computation(...)`, a compiled computation, or ops as it takes them.
    """

    def __init__(self) -> None:
        self._saved: _Subject | None = None
        self._restored: tuple[_Subject, str] | None = None

    def setup_save(self, transformer: Transformer, computation: Any) -> None:
        """Choose what `save` stores."""
        self._saved = _subject(transformer, computation)

    def save(self, filename: str | os.PathLike[str], compress: bool = False) -> None:
        """Write the current values, and the transformer's random state."""
        if self._saved is None:
            raise GraphError("call setup_save before save")
        transformer, selection = self._saved
        values, random_key = snapshot(
            transformer, [*selection.state, *selection.beyond_the_graph()]
        )
        for tensor in selection.state:
            if tensor not in values:
                raise AxisError(
                    f"cannot save {tensor._describe()}: no call has decided its lengths yet\n"
                    "  hint: set them, or call the computation once before saving"
                )
        write_archive(_path(filename), named_state(values), values, random_key, compress)

    def setup_restore(
        self, transformer: Transformer, computation: Any, filename: str | os.PathLike[str]
    ) -> None:
        """Choose what `restore` fills and from where, and check that the file fits."""
        subject, path = _subject(transformer, computation), _path(filename)
        with open_archive(path) as archive:
            members_for(subject.selection, archive, transformer)
        self._restored = subject, os.path.abspath(path)

    def restore(self) -> None:
        """Read the file, check all of it again, and only then overwrite the state."""
        if self._restored is None:
            raise GraphError("call setup_restore before restore")
        (transformer, selection), path = self._restored
        with open_archive(path) as archive:
            members = members_for(selection, archive, transformer)
            read = {tensor: archive.array(member) for tensor, member in members.items()}
        values = {op: read[op] for op in selection.beyond_the_graph() if op in read}
        values |= optimizer_state.completed(read, selection.state)
        install(transformer, values, archive.random_key)


def _subject(transformer: Transformer, computation: Any) -> _Subject:
    if not isinstance(transformer, Transformer):
        raise TypeError(f"expected a transformer and then a computation, not {transformer!r}")
    return _Subject(transformer, Selection(computation))


def _path(filename: str | os.PathLike[str]) -> str:
    return expanded(filename).removesuffix(".npz") + ".npz"
