"""The arguments of a call, split into data and a key that stands for all the rest."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from typing import Any

from ngraph_ir.functional.leaves import is_array, is_number
from ngraph_ir.functional.tensors import Tensor, from_array
from ngraph_ir.functional.value_types import Lengths, ValueType, components
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.trees import TreeError

Call = tuple[tuple[Any, ...], dict[str, Any]]


class Parameters:
    """The names that a function gives its arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {function!r}")
        self.signature = inspect.signature(function)
        every = self.signature.parameters.values()
        self.positional = [
            each.name
            for each in every
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]

    def normalised(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """The same call, with as much as possible given by position."""
        bound = self.signature.bind(*args, **kwargs)
        return bound.args, bound.kwargs

    def labelled(self, call: Call) -> dict[str, Any]:
        args, kwargs = call
        extra = [f"args[{i}]" for i in range(len(args) - len(self.positional))]
        return dict(zip([*self.positional, *extra], args, strict=False)) | kwargs

    def paths(self, call: Call) -> list[str]:
        """One for each leaf, such as `model.layers[0].w`."""
        named = self.labelled(call).items()
        return [path for name, tree in named for path in trees.paths(trees.flatten(tree)[1], name)]


class Arguments:
    """`kinds` has a ValueType for each tensor, a type for each number, and a key for a setting.

    `lengths` are those of all the tensors in turn.
    """

    __slots__ = ("buffers", "kinds", "leaves", "lengths", "numbers", "structure")

    def __init__(self, call: Call, parameters: Parameters) -> None:
        self.leaves, self.structure = leaves, _ = trees.flatten(call)
        self.kinds: list[object] = []
        lengths: list[int] = []
        self.buffers: list[Any] = []
        self.numbers: list[Any] = []
        for position, leaf in enumerate(leaves):
            if type(leaf) is not Tensor:
                if is_number(leaf):
                    self.kinds.append(type(leaf))
                    self.numbers.append(leaf)
                    continue
                try:
                    if not is_array(leaf):
                        self.kinds.append(_setting_key(leaf))
                        continue
                    # Nothing keeps the array beyond the call, so it needs no copy.
                    leaf = leaves[position] = from_array(leaf, copy=False)
                except (TypeError, ValueError) as error:
                    raise TreeError.at_source(
                        f"cannot pass {parameters.paths(call)[position]}: {error}",
                        hint="a leaf is a tensor, an array, a number or a hashable setting",
                    ) from None
            self.kinds.append(leaf._type)
            self.buffers.append(leaf._buffer)
            lengths += leaf._lengths
        self.lengths: Lengths = tuple(lengths)


def _setting_key(leaf: Any) -> object:
    if isinstance(leaf, Axis | Axes):
        return type(leaf), leaf, *[axis.length for axis in components(Axes(leaf))]
    hash(leaf)
    return type(leaf), leaf


def described(kinds: list[Any], lengths: Lengths) -> list[str]:
    """Each leaf of some `Arguments`, in words."""
    rest = iter(lengths)

    def describe(kind: Any) -> str:
        if isinstance(kind, ValueType):
            own = tuple(itertools.islice(rest, len(components(kind.unset_axes))))
            return f"a tensor {kind.describe(own)}"
        if isinstance(kind, type):
            return f"a number of type {kind.__name__}"
        return kind[1]._describe() if isinstance(kind[1], Op) else repr(kind[1])

    return list(map(describe, kinds))
