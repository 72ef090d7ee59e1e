"""Values of a model that are no tensors of the language, and what its user gets for them."""

from __future__ import annotations

from typing import Any

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op


class StandIn:
    def exposed(self) -> Op:
        """The op that is computed for it."""
        raise NotImplementedError

    def presented(self, computed: Array) -> Any:
        """What a plain call gives for it."""
        return computed


def exposed(value: Any) -> Any:
    return value.exposed() if isinstance(value, StandIn) else value
