"""An imported model: callable, and open as ops for derivatives and training."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ngraph_ir import settings
from ngraph_ir.caching.keys import CodeOptions
from ngraph_ir.caching.routes import Runner, Unfinished
from ngraph_ir.forking import make_lock, no_fork
from ngraph_ir.importers.stored_calls import Record, StoredCall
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
        self._runners: list[Runner | None] = []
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
        values = _by_name(arrays, named)
        if self._stored and self._is_as_stored() and (results := self._from_cache(values)):
            return results
        return self._opened().call(values, self._record)

    def computation(self, arrays: Mapping[str, Any] | None = None, /, **named: Any) -> Computation:
        """What a plain call with these arrays runs, for its `stats` and `ir()`."""
        return self._opened().computation(_by_name(arrays, named))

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
        if settings.block_metadata.get(None):  # It may place the model on other devices.
            return False
        return self._content is None or self._content.has_first_weights()

    def _from_cache(self, values: Mapping[str, Any]) -> dict[str, Any] | None:
        """None for whatever the stored calls cannot finish, which includes all faults."""
        for call in self._stored:
            if (arguments := call.arguments(values)) is None or not (runner := self._runner()):
                continue
            with contextlib.suppress(Unfinished):
                if call.route.draws:
                    results = self._chosen()._turns.write(runner.run, call.route, arguments)
                else:
                    results = runner.run(call.route, arguments)
                return dict(zip(call.outputs, results, strict=False))
        return None

    def _runner(self) -> Runner | None:
        if not self._runners:
            with self._lock:
                self._runners = self._runners or [self._new_runner()]
        return self._runners[0]

    def _new_runner(self) -> Runner | None:
        """The default transformer is not made for it, since that imports so much."""
        draws = any(call.route.draws for call in self._stored)
        if not (draws or self._content or self._transformer or settings.factory):
            self._has_default_transformer = True
            return Runner(CodeOptions.of(), Resources(thread_count(None), Workspace()), ())
        transformer = self._chosen()
        if (host := transformer._host()) is None:
            return None
        keys = [transformer._random_key()] if draws else []
        state: list[Any] = [transformer._state.array(key, key) for key in keys]
        return Runner(*host, state)

    def _chosen(self) -> Transformer:
        if self._content is not None:
            return self._content.transformer
        self._transformer = self._transformer or _transformers().make_transformer()
        return self._transformer


def _by_name(arrays: Mapping[str, Any] | None, named: dict[str, Any]) -> dict[str, Any]:
    if arrays is None:
        return named
    if not hasattr(arrays, "keys"):
        raise TypeError(
            f"a model takes its inputs by name, and was given an unnamed {type(arrays).__name__}\n"
            "  hint: write model(name=array) or model({name: array}); model.inputs has the names"
        )
    return {**arrays, **named}


def _holding(opened: OpenedModel) -> Model:
    return Model(lambda _: opened)


def _transformers() -> Any:
    with no_fork:
        from ngraph_ir.transformers import registry
    return registry
