"""Plain calls of an ONNX file that earlier processes have compiled. They need only its digest."""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ngraph_ir import settings
from ngraph_ir.caching import background, blocks, files, keys
from ngraph_ir.caching.routes import Route
from ngraph_ir.importers.model_files import MAIN, ModelFiles
from ngraph_ir.importers.patterns import CallPattern
from ngraph_ir.runtime.memory import Array, DType

# A model begins with its IR version, and a message is shorter than this.
_FIRST_BYTE, _MAX_FILE_BYTES = b"\x08", 2**31
_MAX_CALLS = 32
# Copying so little is not worth a thread.
_SMALL_BYTES = 2**16


class StoredCall(NamedTuple):
    """`feeds` has the tensor and the dtype, if it has one, for each name that is fed. The first
    results of `route` are the `outputs`."""

    feeds: Mapping[str, tuple[str, DType | None]]
    pattern: CallPattern
    outputs: list[str]
    route: Route

    def arguments(self, values: Mapping[str, Any]) -> list[Array] | None:
        """Those of its route, if it serves the call."""
        if values.keys() != self.feeds.keys():
            return None
        arrays = {}
        for label, value in values.items():
            name, dtype = self.feeds[label]
            is_ready = type(value) is np.ndarray and value.dtype is dtype
            if (array := value if is_ready else _converted(value, dtype)) is None:
                return None
            arrays[name] = array
        return None if self.pattern.objection(arrays) else [arrays[n] for n in self.pattern.names]


class Record:
    """What the disk cache has about one file with one set of options, which it has a copy of."""

    def __init__(self, path: Path, options: Mapping[str, Any]) -> None:
        self.files = ModelFiles(path, takes_digests=True)
        self.options = {name: _plain(value) for name, value in options.items()}
        self._place = files.folder()
        self._nbytes = 0
        self.is_copying = self._is_copied = False
        self._name = f"{keys.COMPILER} model {self.files.digest(MAIN)}"

    @classmethod
    def of(cls, source: object, options: Mapping[str, Any]) -> Record | None:
        """None unless it may be an ONNX file, and nothing but its content decides its meaning."""
        if settings.has_registered_ops or not isinstance(source, str | os.PathLike):
            return None
        path, most_bytes = Path(source), min(blocks.max_bytes() // 2, _MAX_FILE_BYTES)
        with contextlib.suppress(OSError, TypeError):
            if path.is_file() and path.stat().st_size <= most_bytes:
                with path.open("rb") as file:
                    if file.read(1) == _FIRST_BYTE:
                        return cls(path, _without_examples(options))
        return None

    def calls(self) -> list[StoredCall]:
        """If there are any, the files can be read at any later time, as they are now."""
        if (content := files.load(self._name, self._place)) is None:
            return []
        with contextlib.suppress(OSError, LookupError):
            if self.files.hold_copies(pickle.loads(content), self._place):
                return self._listed()
        return []

    def copy_files(self) -> None:
        """Before a call is translated, since one core then has nothing to do."""
        self.is_copying = True
        with contextlib.suppress(OSError, LookupError):
            self._nbytes = self.files.total_bytes()
            if self._nbytes <= blocks.max_bytes() // 2:
                self._in_turn(self._copy)

    def add(self, call: StoredCall) -> None:
        self._in_turn(lambda: self._write(call))

    def _in_turn(self, job: Callable[[], None]) -> None:
        if self._nbytes < _SMALL_BYTES:
            job()
        else:
            background.submit(job)

    def _copy(self) -> None:
        with contextlib.suppress(OSError, LookupError):
            self.files.store_copies(self._place)
            self._is_copied = True
            background.submit(lambda: blocks.prune(self._place, blocks.max_bytes()))

    def _key(self) -> str:
        options = ascii(_text(self.options))
        return f"{self._name} {sorted(self.files.digests.items())} {options}"

    def _listed(self) -> list[StoredCall]:
        content = files.load(self._key(), self._place)
        return [] if content is None else pickle.loads(content)

    def _write(self, call: StoredCall) -> None:
        if self._is_copied:
            others = [each for each in self._listed() if _identity(each) != _identity(call)]
            files.save(self._key(), pickle.dumps([call, *others][:_MAX_CALLS]), self._place)
            files.save(self._name, pickle.dumps(list(self.files.digests)), self._place)


def _identity(call: StoredCall) -> Any:
    """Other lines of code may have made the same call."""
    shapes = call.pattern.shapes
    pattern = call.pattern._replace(
        shapes=shapes._replace(guards=shapes.guards._replace(claims=()))
    )
    return _text([call.feeds, pattern, call.outputs])


def _without_examples(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """The values of an example array are not used."""
    if type(inputs := options.get("inputs")) is not dict:
        return options
    shapes = {
        name: np.broadcast_to(np.zeros((), x.dtype), x.shape) if type(x) is np.ndarray else x
        for name, x in inputs.items()
    }
    return {**options, "inputs": shapes}


def _plain(value: Any) -> Any:
    """A copy that later changes do not reach. Raises TypeError for all but plain data."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {_plain(name): _plain(each) for name, each in value.items()}
    if (type(value) is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        return np.broadcast_to(_once(value).copy(), value.shape) if value.ndim else value.copy()
    raise TypeError


def _once(array: Any) -> Array:
    return np.asarray(array)[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _text(value: Any) -> Any:
    """Its `repr` tells it from any other value, as that of a long array does not."""
    if isinstance(value, list | tuple):
        return type(value).__name__, [*map(_text, value)]
    if isinstance(value, Mapping):
        return [*map(_text, value.items())]
    if isinstance(value, np.ndarray | np.generic):
        once = _once(value)
        return type(value).__name__, str(value.dtype), value.shape, once.shape, once.tobytes()
    return value


def _converted(value: Any, dtype: DType | None) -> Array | None:
    has_dtype = type(value) is np.ndarray or isinstance(value, np.generic)
    if has_dtype and dtype is not None and value.dtype == dtype:
        return np.asarray(value)
    from ngraph_ir.importers.inputs import as_input

    try:
        return None if value is None else as_input(value, dtype, "")
    except ValueError:
        return None
