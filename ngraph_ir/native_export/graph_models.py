"""Makes something exportable of all that `ng.save` takes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from ngraph_ir.functional.compiled import Compiled, fixed_numbers
from ngraph_ir.functional.value_types import components
from ngraph_ir.native_export.models import Exportable, Shape, Traced, UnexportableError
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.rebuild import AxisMap
from ngraph_ir.op_graph.symbolic import Assumptions
from ngraph_ir.saving.keys import by_name
from ngraph_ir.saving.state import NOT_CALLED_HINT, held_shape
from ngraph_ir.saving.storing import understood
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.feeding import unique_names
from ngraph_ir.transformers.signature import Signature

# A length that suits nearly every derived axis: it is long, and has many divisors.
_ACCOMMODATING = 2**10 * 3**3 * 5**2 * 7 * 11 * 13


class GraphModel(Exportable):
    def __init__(self, graph: Any, transformer: Transformer | None) -> None:
        tree, signature, transformer = understood(graph, transformer)
        if not signature.results:
            raise UnexportableError("there is no op to compute", NOT_CALLED_HINT)
        self.transformer = transformer
        self.numbers = list(fixed_numbers(graph).values())
        fed = signature.parameters[: len(signature.parameters) - len(self.numbers)]
        self.inputs = list(by_name(fed))
        self.outputs = _output_names(tree, signature.results)
        self._parameters = parameters = signature.parameters
        self._axes = [axis for x in parameters for axis in x.axes]
        self._traced = _traced(graph, signature, self._axes)
        self._deciders = _deciders(self._axes)
        self._name_lengths(range(len(self._deciders)))

    def shapes(self, lengths: Sequence[int]) -> list[Shape]:
        setting = _setting((self._axes[at], lengths[n]) for at, n in self._positions.items())
        return [Axes(map(setting, x.axes))._extents for x in self._parameters]

    def length_at(self, dimension: int) -> int | None:
        axis = self._axes[dimension]
        return next((n for at, n in self._positions.items() if self._axes[at] is axis), None)

    def traced(self, shapes: Sequence[Shape]) -> Traced:
        return self._traced

    def known_lengths(self) -> dict[int, int]:
        """State that is held already has its shape."""
        held: dict[str, int] = {}
        for op in Op.ordered_ops(self._traced.signature.results):
            if op._is_state and self.transformer and (shape := held_shape(self.transformer, op)):
                held |= {a.name: n for a, n in zip(op.axes, shape, strict=True) if not a._is_set}
        return {at: held[name] for at, name in enumerate(self.axis_names()) if name in held}

    def axis_names(self) -> list[str]:
        return list({n: self._axes[at].name for at, n in self._positions.items()}.values())

    def merge_lengths(self, equals: Sequence[int | None]) -> list[int]:
        """Axes of one name that meet in an op must be equally long in every call."""
        names = [self._axes[at].name for at in self._deciders]
        groups = [
            other if other is not None and names[other] == names[own] else own
            for own, other in enumerate(equals)
        ]
        self._name_lengths(groups)
        return list(dict.fromkeys(groups))

    def _name_lengths(self, groups: Iterable[int]) -> None:
        """One length for each group of deciders. Where names repeat, the input's goes first."""
        numbers: dict[int, int] = {}
        self._positions = {
            at: numbers.setdefault(group, len(numbers))
            for at, group in zip(self._deciders, groups, strict=True)
        }
        owners = [n for n, x in zip(self.inputs, self._parameters, strict=False) for _ in x.axes]
        firsts = [self._deciders[group] for group in numbers]
        names = [self._axes[at].name for at in firsts]
        self.lengths = unique_names(
            [
                name if names.count(name) == 1 else f"{owners[at]}.{name}"
                for at, name in zip(firsts, names, strict=True)
            ]
        )


def _setting(lengths: Iterable[tuple[Axis, int]]) -> AxisMap:
    pairs = [(axis, DerivedAxis(axis, Total(length), ())) for axis, length in lengths]
    return AxisMap(lambda axis: axis, pairs)


def _deciders(axes: Sequence[Axis]) -> list[int]:
    """The dimensions that decide the others. Plain axes go first, as they do in a call."""
    found: list[int] = []
    for at in sorted(range(len(axes)), key=lambda at: isinstance(axes[at], DerivedAxis)):
        if not _setting((axes[each], _ACCOMMODATING) for each in found)(axes[at])._is_set:
            found.append(at)
    return found


def _output_names(tree: Any, results: Sequence[Op]) -> list[str]:
    """The key in a dict, else the name that an op was given, else the way to it in the tree."""
    leaves, structure = trees.flatten(tree)
    names: dict[Op, list[str]] = {}
    for leaf, way in zip(leaves, structure.accessors(), strict=True):
        if isinstance(leaf, Op):
            is_keyed = any(isinstance(key, str) for key in way.path)
            own = None if is_keyed else leaf._asked_name
            is_plain = all(isinstance(key, str | int) for key in way.path)
            steps = ["output"] * (not is_keyed) + [*map(str, way.path)] * is_plain
            names.setdefault(leaf, []).append(own or ".".join(steps))
    valued = [op for op in results if op._primitive.has_value]
    return unique_names([names[op].pop(0) if names.get(op) else "output" for op in valued])


def _traced(graph: Any, signature: Signature, axes: Sequence[Axis]) -> Traced:
    """A jit function's Python code may have asked about its lengths, which its graph omits."""
    if not isinstance(graph, Compiled):
        return Traced(signature, Assumptions(), [])
    free = graph._program.call.free
    dimensions = [at for at, axis in enumerate(axes) for _ in components([axis])]
    return Traced(signature, free.assumptions, [*itertools.compress(dimensions, free._is_free)])
