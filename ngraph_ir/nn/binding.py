"""A computation as a function from a dict to a dict."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.transformers import Transformer


class BoundComputation:
    """Takes a dict with a value for each input, and ignores its other keys."""

    def __init__(
        self,
        transformer: Transformer,
        named_outputs: Mapping[Any, Any],
        named_inputs: Mapping[Any, ng.Op],
    ) -> None:
        for role, given in (("named_outputs", named_outputs), ("named_inputs", named_inputs)):
            if not isinstance(given, Mapping):
                raise TypeError(f"{role} is a dict of ops, not {type(given).__name__}")
        self.transformer = transformer
        self._keys = list(named_inputs)
        self.computation = transformer.computation(named_outputs, *named_inputs.values())

    def __call__(self, named_values: Mapping[Any, Any]) -> dict[Any, Any]:
        for key in self._keys:
            if key not in named_values:
                hint = did_you_mean(str(key), map(str, named_values))
                raise ng.GraphError(f"there is no value for the input {key!r}\n  hint: {hint}")
        return self.computation(*[named_values[key] for key in self._keys])


def make_bound_computation(
    transformer: Transformer,
    named_outputs: Mapping[Any, Any],
    named_inputs: Mapping[Any, ng.Op],
) -> BoundComputation:
    """A function from a dict with the keys of `named_inputs` to one with those of the outputs."""
    return BoundComputation(transformer, named_outputs, named_inputs)
