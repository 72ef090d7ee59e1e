"""An imported model: callable, and open as ops for derivatives and training."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ngraph_ir import settings
from ngraph_ir.caching.keys import CodeOptions
from ngraph_ir.forking import make_lock, no_fork
from ngraph_ir.importers.stored_calls import Record, Shortcut, StoredCall
from ngraph_ir.runtime.loader import Resources
from ngraph_ir.runtime.threads import thread_count
from ngraph_ir.runtime.workspace import Workspace

if TYPE_CHECKING:
    from collections import Counter

    from ngraph_ir.importers.opened import OpenedModel
    from ngraph_ir.op_graph.op import Op
    from ngraph_ir.transformers.base import Transformer
    from ngraph_ir.transformers.computation import Computation


class Model:
    """`model(**arrays)` gives a dict of outputs; `load_model` makes one."""

    def __init__(
        self,
        _open: Callable[[Transformer | None], OpenedModel],
        _transformer: Transformer | None = None,
        _record: Record | None = None,
    ) -> None:
        # The file is parsed only once something is asked that the disk cache cannot answer.
        self._open, self._transformer, self._record = _open, _transformer, _record
        self._stored: list[StoredCall] = _record.calls() if _record else []
        self._shortcuts: list[Shortcut] | None = None if self._stored else []
        self._content: OpenedModel | None = None
        self._has_default_transformer = False
        self._lock = make_lock()
        if not self._stored:
            self._opened()

    @property
    def format(self) -> str:
        return self._opened().format

    @property
    def transformer(self) -> Transformer:
        """Holds the weights. Plain calls see what is trained on it."""
        return self._opened().transformer

    @property
    def inputs(self) -> dict[str, Op]:
        """The placeholders that the outputs need, or that the file or `inputs=` lists."""
        return self._opened().inputs

    @property
    def outputs(self) -> dict[str, Op]:
        return self._opened().outputs

    @property
    def variables(self) -> dict[str, Op]:
        """The trainable weights that the outputs use."""
        return self._opened().variables

    @property
    def state(self) -> dict[str, Op]:
        """The variables, and the other stored tensors that can change, such as running means."""
        return self._opened().state

    @property
    def untrained(self) -> dict[str, str]:
        """Why each of the other stored arrays of floats that the outputs use is not trained."""
        return self._opened().untrained

    def tensor(self, name: str) -> Op:
        """The op of any tensor in the file."""
        return self._opened().tensor(name)

    def tensors(self, names: Iterable[str]) -> list[Op]:
        return self._opened().tensors(names)

    def op_counts(self) -> Counter[str]:
        """How many nodes of each op type the outputs need."""
        return self._opened().op_counts()

    def unsupported(self) -> dict[str, list[str]]:
        """The names of the needed nodes that cannot be imported, by op type."""
        return self._opened().unsupported()

    def require_supported(self) -> None:
        """Raises one error for all the unsupported ops, or for a tensor that is missing."""
        self._opened().require_supported()

    def __call__(self, arrays: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        values = {**(arrays or {}), **named}
        if self._stored and self._is_as_stored():
            for shortcut in self._shortcuts or self._make_shortcuts():
                if (results := shortcut(values)) is not None:
                    return results
        return self._opened().call(values, self._record)

    def computation(self, arrays: Mapping[str, Any] | None = None, /, **named: Any) -> Computation:
        """What a plain call with these arrays runs, for its `stats` and `ir()`."""
        return self._opened().computation(arrays, **named)

    def __copy__(self) -> Model:
        """It shares the weights, and so the transformer that holds them."""
        return _holding(copy.copy(self._opened()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _holding, (self._opened(),)

    def __repr__(self) -> str:
        return repr(self._opened())

    def _opened(self) -> OpenedModel:
        if self._content is None:
            with self._lock:
                if self._content is None:
                    if self._has_default_transformer:
                        self._transformer = _transformers().make_transformer_factory("hetr")()
                    self._content = self._open(self._transformer)
                    del self._open  # It may hold all the bytes of the model.
        return self._content

    def _is_as_stored(self) -> bool:
        if settings.has_registered_ops or settings.fault_tests.get():
            return False
        return self._content is None or self._content.has_first_weights()

    def _make_shortcuts(self) -> list[Shortcut]:
        with self._lock:
            if self._shortcuts is None:
                host = self._host()
                self._shortcuts = [Shortcut(call, *host) for call in self._stored] if host else []
            return self._shortcuts

    def _host(self) -> tuple[CodeOptions, Resources] | None:
        """As its transformer has them. The default one is not made, since that imports so much."""
        if self._content is not None:
            return self._content.transformer._host()
        if self._transformer is None and settings.factory is None:
            self._has_default_transformer = True
            return CodeOptions.of(), Resources(thread_count(None), Workspace())
        self._transformer = self._transformer or _transformers().make_transformer()
        return self._transformer._host()


def _holding(opened: OpenedModel) -> Model:
    return Model(lambda _: opened)


def _transformers() -> Any:
    with no_fork:
        from ngraph_ir.transformers import registry
    return registry
