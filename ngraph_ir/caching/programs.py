"""Whole programs, with their packed weights. A key has a row of them, for different shapes."""

from __future__ import annotations

import io
import itertools
import pickle
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3

from ngraph_ir.caching import background, blocks, files
from ngraph_ir.runtime.assistants import in_parallel
from ngraph_ir.runtime.executable import Executable, SiteCode
from ngraph_ir.runtime.guards import Domain, Shapes
from ngraph_ir.runtime.loader import Loaded, Resources
from ngraph_ir.runtime.memory import Array, aligned_empty
from ngraph_ir.runtime.threads import runtime

# A smaller array is not worth a file of its own.
_BLOCK_BYTES = 2**16
# A program that serves a single length must not make the row endless.
_MAX_PER_KEY = 32


class Outline(NamedTuple):
    """What is known of a program before its weights are read.

    `lengths` are those at which its variants were first needed. `claimants` has, for each guard,
    the position in the graph of an op that is on the line which needs it.
    """

    domain: Domain
    claimants: Sequence[int | None]
    lengths: Sequence[Sequence[int]]
    kernels: int
    ops_fused: int


class Body(NamedTuple):
    """The executable has only those constants that are read as they are.

    `functions` are this package's own, since a graph that holds a user's has no digest.
    """

    executable: Executable
    functions: Mapping[int, Callable[..., None]]
    codes: Sequence[SiteCode]
    runtime_code: bytes

    def loaded(self, state: Sequence[Array], resources: Resources) -> Loaded:
        loaded = Loaded(
            self.executable, self.functions, state, runtime(self.runtime_code), resources
        )
        loaded.add(self.codes)
        return loaded


class Entry(NamedTuple):
    """`digests` are those of the blocks that the pickled body refers to."""

    outline: Outline
    digests: list[str]
    pickled_body: bytes

    def body(self, threads: int) -> Body | None:
        """None if a block is absent or damaged."""
        jobs = [partial(blocks.mapped, digest, files.folder()) for digest in self.digests]
        found = in_parallel(jobs, threads, jobs_per_thread=2)
        if any(block is None for block in found):
            return None

        def array(reference: Any) -> Array:
            content, shape, dtype = reference
            if isinstance(content, int):
                block: Any = found[content]
                return block.view(dtype).reshape(shape)
            copy = aligned_empty(shape, dtype)
            copy.reshape(-1).view(np.uint8)[:] = np.frombuffer(content, np.uint8)
            return copy

        unpickler = _Unpickler(io.BytesIO(self.pickled_body))
        unpickler.persistent_load = array  # type: ignore[method-assign]
        return unpickler.load()


class _Unpickler(pickle.Unpickler):
    """Unlike its base, it takes a `persistent_load` in every version of Python."""


def row(key: str, place: Path) -> Iterator[Entry]:
    for number in itertools.count():
        if (content := files.load(f"{key} {number}", place)) is None:
            return
        yield pickle.loads(content)


def find(key: str, shapes: Shapes) -> Entry | None:
    return next((e for e in row(key, files.folder()) if e.outline.domain.find(shapes)), None)


class Keeper:
    """Stores one program, again whenever it has gained variants. It serves `shapes`."""

    def __init__(self, key: str, shapes: Shapes) -> None:
        self._key, self._shapes = key, shapes
        self._place, self._most_bytes = files.folder(), blocks.max_bytes()
        # Those that have been stored, by the identity of their arrays.
        self._digests: dict[int, tuple[weakref.ref[Array], str]] = {}

    def keep(self, outline: Outline, body: Body) -> None:
        packed = [code.packed for code in body.codes if code.packed is not None]
        arrays = {id(x): x.nbytes for x in (*body.executable.constants.values(), *packed)}
        if sum(arrays.values()) > self._most_bytes:
            return
        if max(arrays.values(), default=0) < _BLOCK_BYTES:
            self._write(outline, body)
        else:
            background.submit(partial(self._write, outline, body))

    def _write(self, outline: Outline, body: Body) -> None:
        digests: dict[str, int] = {}
        references: dict[int, Any] = {}

        def reference(part: object) -> Any:
            if type(part) is not np.ndarray:
                return None
            if part.nbytes < _BLOCK_BYTES or part is body.executable.table:
                return references.setdefault(id(part), (part.tobytes(), part.shape, part.dtype))
            return digests.setdefault(self._stored(part), len(digests)), part.shape, part.dtype

        pickler = _Pickler(file := io.BytesIO())
        pickler.persistent_id = reference  # type: ignore[method-assign]
        pickler.dump(body)
        known = list(row(self._key, self._place))
        same = (n for n, each in enumerate(known) if each.outline.domain.find(self._shapes))
        number = next(same, min(len(known), _MAX_PER_KEY - 1))
        entry = Entry(outline, list(digests), file.getvalue())
        files.save(f"{self._key} {number}", pickle.dumps(entry), self._place)
        if digests:
            blocks.prune(self._place, self._most_bytes)

    def _stored(self, array: Array) -> str:
        known, digest = self._digests.get(id(array), (None, ""))
        if known is None or known() is not array:
            content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            digest = blake3(content).hexdigest()
            blocks.store(digest, array.nbytes, [content], self._place)
            self._digests[id(array)] = weakref.ref(array), digest
        return digest


class _Pickler(pickle.Pickler):
    """As `_Unpickler`, for `persistent_id`."""
