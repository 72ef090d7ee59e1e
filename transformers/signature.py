"""What a computation takes and gives, apart from any transformer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import as_op

Packer = Callable[[list[Array]], Any]


class Signature:
    """`results` are the ops to run. `pack` arranges the values of those that have one."""

    # Whether it is computed just once, so that its program is not worth storing.
    is_fleeting = False
    # What a drawing calls results that are given as a list, such as a model's outputs.
    result_names: Sequence[str] = ()

    def __init__(self, results: Any, parameters: Iterable[Op | str]) -> None:
        self.results: list[Op] = []
        self._valued = 0
        self.tree = _as_tree(results)
        self.pack = self._packer(self.tree)
        self.parameters = tuple(self._parameters(list(parameters)))

    def _packer(self, results: Any) -> Packer:
        if isinstance(results, dict):
            packers = {key: self._packer(each) for key, each in results.items()}
            return lambda values: {key: pack(values) for key, pack in packers.items()}
        if isinstance(results, list | tuple):
            parts = [self._packer(each) for each in results]
            return lambda values: tuple([pack(values) for pack in parts])
        if results is not None:
            self.results.append(results)
            if results._primitive.has_value:
                self._valued += 1
                return itemgetter(self._valued - 1)
        return lambda values: None

    def _parameters(self, given: list[Op | str]) -> Iterator[Op]:
        listed: set[Op] = set()
        for parameter in given:
            if isinstance(parameter, str) and parameter == "all":
                used = [op for op in Op.ordered_ops(self.results) if op.is_placeholder]
                rest = [op for op in used if op not in listed and op not in given]
                listed.update(rest)
                yield from rest
                continue
            if not (
                isinstance(parameter, Op) and (parameter.is_placeholder or parameter._is_state)
            ):
                raise GraphError(
                    "a parameter is a placeholder, a variable, a persistent tensor or 'all', "
                    f"not {parameter!r}"
                )
            if parameter in listed:
                raise GraphError(f"the parameter {parameter._describe()} is listed twice")
            listed.add(parameter)
            yield parameter


def _as_tree(results: Any) -> Any:
    """`results` as dicts, lists and tuples of ops and None."""
    if isinstance(results, set | frozenset):
        results = {op: op for op in sorted(results, key=lambda op: as_op(op)._serial)}
    if isinstance(results, Mapping):
        return {key: _as_tree(each) for key, each in results.items()}
    if isinstance(results, str):
        raise TypeError(f"results are ops, not the name {results!r}; pass {{name: op}}")
    if not isinstance(results, Op) and isinstance(results, Iterable):
        parts = [_as_tree(each) for each in results]
        return parts if isinstance(results, list) else tuple(parts)
    return None if results is None else as_op(results)


def computation(results: Any, *parameters: Op | str) -> Signature:
    """Results and parameters, for `Transformer.add_computation`."""
    return Signature(results, parameters)
