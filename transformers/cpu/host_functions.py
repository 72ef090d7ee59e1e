"""What the runtime calls for an op that Python computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.origin import Origin, active_origin
from ngraph_ir.op_graph.source import SourceLine
from ngraph_ir.transformers.calls import current_call


class HostFunction(NamedTuple):
    """The axes of `primitive` have only names, since it serves all lengths and may be stored."""

    primitive: HostCall
    line: SourceLine

    @classmethod
    def of(cls, op: Op) -> HostFunction:
        assert isinstance(op._primitive, HostCall)
        return cls(op._primitive.with_axes(lambda axis: Axis(name=axis.name)), op._line)

    def for_runs(self) -> Callable[..., None]:
        """Its errors blame its line."""
        compute, origin = self.primitive.compute, Origin(self.line, {})

        def function(*arrays: Array) -> None:
            token = active_origin.set(origin)  # Threads could not share `with origin`.
            try:
                compute(*arrays)
            finally:
                active_origin.reset(token)

        def interruptible(*arrays: Array) -> None:
            with current_call.get().interruptible():
                function(*arrays)

        # A user's function may wait for ever.
        return function if self.primitive.is_own else interruptible
