"""Plain calls of a model: one translation for each set of shapes, with weights as constants."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from cachetools import Cache, LRUCache

from ngraph_ir.forking import make_lock
from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import NeedsValues
from ngraph_ir.importers.net import Net
from ngraph_ir.importers.positional import constant
from ngraph_ir.importers.positional.naming import axes_for
from ngraph_ir.importers.translation import Translation
from ngraph_ir.importers.weights import Weights
from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Constant, Storage, placeholder
from ngraph_ir.op_graph.ops.state import Assign
from ngraph_ir.op_graph.rebuild import substitute
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.changes import changed_tensors
from ngraph_ir.transformers.computation import MAX_PROGRAMS
from ngraph_ir.transformers.signature import Signature

# Before another program is made, the kept ones hold one packed copy of the weights and this much.
_SPARE_BYTES = 2**24


class _Program:
    """Weights that nothing has written are constants. Those that training has written are read."""

    def __init__(self, results: list[Any], fed: Mapping[str, Op], transformer: Transformer) -> None:
        ops = Op.ordered_ops(Signature(results, ()).results)
        assigns = (op for op in with_nested(ops) if isinstance(op._primitive, Assign))
        writes = any(op.args[0]._is_state for op in assigns)
        state = [] if writes else [op for op in ops if op._is_state]
        self._frozen = {op for op in state if op not in changed_tensors}
        results = substitute(results, {op: _first_value(op) for op in self._frozen})
        self.names = list(fed)
        self.computation = transformer.computation(results, *fed.values())

    @property
    def is_current(self) -> bool:
        return not changed_tensors or not any(op in changed_tensors for op in self._frozen)


def _first_value(tensor: Op) -> Op:
    assert isinstance(tensor._primitive, Storage)
    value = tensor._primitive.first_value(tensor.axes)
    return Op(Constant(value, tensor.axes))


class Calls:
    def __init__(self, net: Net, weights: Weights, outputs: Sequence[str]) -> None:
        self._net, self._weights, self._outputs = net, weights, outputs
        self._programs: LRUCache[Hashable, _Program] = LRUCache(MAX_PROGRAMS)
        # The inputs whose values decide shapes, as translations have found them.
        self._deciding: set[str] = set()
        self._lock = make_lock()

    def __call__(self, arrays: Mapping[str, Array], transformer: Transformer) -> tuple[Any, ...]:
        program = self.program(arrays, transformer)
        return program.computation(*[arrays[name] for name in program.names])

    def program(self, arrays: Mapping[str, Array], transformer: Transformer) -> _Program:
        with self._lock:
            program = self._programs.get(self._key(arrays))
            if program is None or not program.is_current:
                program = None
                self._make_room()
                program = _Program(*self._translate(arrays), transformer)
                self._programs[self._key(arrays)] = program
            return program

    def _make_room(self) -> None:
        """Drops outdated programs, and old ones whose lengths had the weights packed otherwise."""
        for key in [key for key in self._programs if not self._peek(key).is_current]:
            del self._programs[key]
        while len(self._programs) > 1:
            held = [self._peek(key).computation._program().packed for key in self._programs]
            one_copy = max(sum(block.nbytes for block in blocks) for blocks in held)
            distinct = {id(block): block.nbytes for blocks in held for block in blocks}
            if sum(distinct.values()) <= one_copy + _SPARE_BYTES:
                return
            self._programs.popitem()

    def _peek(self, key: Hashable) -> _Program:
        """Without counting as a use."""
        return Cache.__getitem__(self._programs, key)

    def _key(self, arrays: Mapping[str, Array]) -> Hashable:
        return frozenset(
            (name, array.shape, array.dtype, name in self._deciding and array.tobytes())
            for name, array in arrays.items()
        )

    def _translate(self, arrays: Mapping[str, Array]) -> tuple[list[Any], dict[str, Op]]:
        while True:
            fed = {
                name: placeholder(axes_for(array.shape), array.dtype, name=self._net.label(name))
                for name, array in arrays.items()
                if name not in self._deciding
            }
            read = {name: constant(arrays[name].copy()) for name in arrays.keys() & self._deciding}
            try:
                translation = Translation(self._net, self._weights, fed | read, {})
                return translation.values(self._outputs), fed
            except NeedsValues as need:
                names = [name for name, op in fed.items() if op in need.inputs]
                if not names or any(arrays[n].size > limits.MAX_DECIDING_ELEMENTS for n in names):
                    raise
                self._deciding.update(names)
