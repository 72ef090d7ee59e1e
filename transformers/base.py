"""The transformer: it owns state, and compiles computations that share it."""

from __future__ import annotations

import inspect
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import UINT64, Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import persistent_tensor
from ngraph_ir.op_graph.ops.sparse import is_sparse
from ngraph_ir.transformers.changes import chosen_source
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.feeding import Parameter
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.program import Program
from ngraph_ir.transformers.signature import Signature
from ngraph_ir.transformers.sparse_feeding import Addresses, SparseParameter
from ngraph_ir.transformers.state import StartFrom, StateStore, with_lengths
from ngraph_ir.transformers.turns import Turns
from ngraph_ir.transformers.versions import Order, Version

if TYPE_CHECKING:
    from ngraph_ir.caching.keys import CodeOptions
    from ngraph_ir.runtime.loader import Resources


class Transformer(ABC):
    """`seed` decides every random draw; by default it comes from `np.random` when first needed."""

    transformer_name: ClassVar[str]
    _given_options: dict[str, Any]
    _start_from: StartFrom = None
    # Whether it may compile while calls run, and its programs may run in several threads at once.
    _is_concurrent = False

    def __new__(cls, *_: Any, **options: Any) -> Self:
        made = super().__new__(cls)
        made._given_options = options
        return made

    def __init__(self, *, seed: int | None = None) -> None:
        self._seed = None if seed is None else operator.index(seed) % 2**64
        self._key: Op | None = None
        self._state = StateStore()

    @property
    def _turns(self) -> Turns:
        return self._state.turns

    def computation(self, results: Any, *parameters: Op | str) -> Computation:
        """Compile a function from `parameters` to `results`."""
        return self.add_computation(Signature(results, parameters))

    def add_computation(self, computation: Signature) -> Computation:
        """Compile what `ng.computation` describes."""
        if not isinstance(computation, Signature):
            raise TypeError(f"expected ng.computation(results, *parameters), not {computation!r}")
        return Computation(self, computation)

    def get(self, variable: Op) -> Array:
        """A copy of the current value of a variable or persistent tensor."""
        store = self._state
        with store.uninterrupted():
            self._require_current([_stored(variable)])
            held = store.existing(variable)
            return np.array(store.array(variable, variable) if held is None else held)

    def set(self, variable: Op, value: Any) -> None:
        """Overwrite a variable or persistent tensor with a scalar or an array of its shape."""
        store = self._state
        with store.uninterrupted([_stored(variable)]):
            held = store.existing(variable)
            axes = variable.axes if held is None else with_lengths(variable.axes, held.shape)
            array = Parameter(variable, axes).accept(value)
            if held is None and array.ndim:
                # The value decides the lengths that are unset, as it would in a call.
                held = store.array_of_shape(variable, array.shape)
            elif held is None:
                held = store.array(variable, variable)
            store.note_writes([variable])
            held[...] = array
            store.mend([variable])

    @contextmanager
    def as_source(self) -> Iterator[None]:
        """Copies and pickles that are made within take this transformer's values, of one step."""

        def value(tensor: Op) -> Array | None:
            self._require_current([tensor])
            return self._state.read(tensor)

        token = chosen_source.set(value)
        try:
            with self._turns.reading():
                yield
        finally:
            chosen_source.reset(token)

    def initialize(self) -> None:  # noqa: B027
        """Optional: state is initialised as soon as a computation needs it."""

    def close(self) -> None:  # noqa: B027
        """Release what is held on devices. On the host, computations stay callable."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a transformer cannot be copied or pickled, nor can what it has compiled\n"
            "  hint: copy the layers and optimisers, which carry their values, or use ng.save"
        )

    @abstractmethod
    def _compile(self, graph: Graph, state: Sequence[Any]) -> Program:
        """A program for a pure graph with bound lengths. `state` has the arrays of its state."""

    def _back_end(self, graph: Graph, state: Sequence[Any]) -> Transformer:
        """What would do all the work of `_compile`."""
        return self

    def _version(self, order: Order) -> Version:
        return order.compile(self._compile)

    def _host(self) -> tuple[CodeOptions, Resources] | None:
        """How it would run a stored program for a graph without placement, if it would."""
        return None

    def _leaves_lengths_free(self, graph: Graph) -> bool:
        """Whether `_compile` takes symbols for the lengths that this graph has unset."""
        return False

    @classmethod
    def _option_names(cls) -> list[str] | None:
        """None if it takes any."""
        parameters = inspect.signature(cls.__init__).parameters.values()
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return None
        return [each.name for each in parameters][1:]

    @classmethod  # noqa: B027
    def _announce(cls, **options: Any) -> None:
        """Called as soon as a factory is made with these options."""

    def _parameter(self, op: Op, axes: Axes) -> Parameter:
        return (SparseParameter if is_sparse(op) else Parameter)(op, axes)

    def _thread_share(self, index: int, count: int) -> Transformer:
        """What compiles for one of `count` devices whose programs run at the same time."""
        return self

    def _process_share(self, on_cores: int, on_host: int) -> Transformer:
        """What compiles for one of so many processes on the same cores, and on the same host."""
        return self

    def _acceptor(self, parameter: Parameter) -> Callable[[Any], Any]:
        """A function from what a call gives for the parameter to what programs take."""
        return parameter.accept

    def _localised(self, matrix: Addresses) -> Array:
        """The addresses of a sparse matrix where this transformer's kernels can read it."""
        return matrix

    def _uninterrupted(self, written: Sequence[Op] = ()) -> AbstractContextManager[None]:
        """Within it, several tensors are read, or those in `written` set, between two calls."""
        return self._state.uninterrupted(written)

    def _require_current(self, tensors: Sequence[Op]) -> None:
        """Refuses state that is torn or outdated. Trained values are taken, if that was asked."""
        self._state.require_current(tensors, self._start_from)

    def _random_key(self) -> Op:
        """The generator's state, which each call that draws moves on."""
        with self._state.creating:
            if self._key is None:
                seed = np.random.randint(2**64, dtype=UINT64) if self._seed is None else self._seed
                self._key = persistent_tensor((), UINT64, np.array(seed, UINT64))
                self._key.metadata.clear()  # It serves every draw, wherever the first one runs.
            return self._key


def _stored(tensor: Op) -> Op:
    if not (isinstance(tensor, Op) and tensor._is_state):
        raise GraphError(f"only variables and persistent tensors are stored, not {tensor!r}")
    return tensor
