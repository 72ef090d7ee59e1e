"""The transformer: it owns state, and compiles computations that share it."""

from __future__ import annotations

import operator
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ngraph_ir.op_graph.axes import Axes, DerivedAxis
from ngraph_ir.op_graph.dtypes import UINT64, Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import persistent_tensor
from ngraph_ir.op_graph.ops.sparse import is_sparse
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.feeding import Parameter
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.program import Program
from ngraph_ir.transformers.signature import Signature
from ngraph_ir.transformers.sparse_feeding import Addresses, SparseParameter
from ngraph_ir.transformers.state import Held, StateStore, changed_tensors


class Transformer(ABC):
    """`seed` decides every random draw; by default it comes from `np.random` when first needed."""

    transformer_name: ClassVar[str]

    def __init__(self, *, seed: int | None = None) -> None:
        self._seed = None if seed is None else operator.index(seed) % 2**64
        self._key: Op | None = None
        self._state = StateStore()
        # Computations share the state, so their calls take turns.
        self._lock = threading.RLock()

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
        with self._lock:
            return np.array(self._array(variable))

    def set(self, variable: Op, value: Any) -> None:
        """Overwrite a variable or persistent tensor with a scalar or an array of its shape."""
        with self._lock:
            held = self._state.existing(_stored(variable))
            axes = variable.axes if held is None else _with_lengths(variable.axes, held.shape)
            array = Parameter(variable, axes).accept(value)
            if held is None:
                # The value decides the lengths that are unset, as it would in a call.
                axes = _with_lengths(axes, array.shape) if array.ndim else axes
                bound = rebuilt(variable, (), lambda axis: axes[axes.index(axis)])
                held = self._state.array(variable, bound)
            held[...] = array
        changed_tensors.add(variable)

    def initialize(self) -> None:  # noqa: B027
        """Optional: state is initialised as soon as a computation needs it."""

    def close(self) -> None:  # noqa: B027
        """Release what is held on devices. On the host, computations stay callable."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _compile(self, graph: Graph, state: Sequence[Any]) -> Program:
        """A program for a pure graph with bound lengths. `state` has the arrays of its state."""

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

    def _array(self, tensor: Op) -> Held:
        array = self._state.existing(_stored(tensor))
        return self._state.array(tensor, tensor) if array is None else array

    def _random_key(self) -> Op:
        """The generator's state, which each call that draws moves on."""
        if self._key is None:
            seed = np.random.randint(2**64, dtype=UINT64) if self._seed is None else self._seed
            self._key = persistent_tensor((), UINT64, np.array(seed, UINT64))
            self._key.metadata.clear()  # It serves every draw, wherever the first one runs.
        return self._key


def _stored(tensor: Op) -> Op:
    if not (isinstance(tensor, Op) and tensor._is_state):
        raise GraphError(f"only variables and persistent tensors are stored, not {tensor!r}")
    return tensor


def _with_lengths(axes: Axes, shape: tuple[int, ...]) -> Axes:
    return Axes(DerivedAxis(axis, Total(n), ()) for axis, n in zip(axes, shape, strict=True))
