"""ONNX entries. An op of another domain is named `domain.Op`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ngraph_ir import settings
from ngraph_ir.importers.nodes import NetNode
from ngraph_ir.importers.onnx.float16 import in_float32
from ngraph_ir.importers.registry import Function, OpEntry, Operators
from ngraph_ir.importers.translation import Call

# The entries were written from the specification of this opset.
LATEST_OPSET = 29


class _OnnxOperators(Operators):
    # Whether all of this package's own entries are in.
    is_complete = False

    def _add(self, op_type: str, entry: OpEntry) -> None:
        settings.has_registered_ops |= self.is_complete
        super()._add(op_type, entry)

    def find(self, node: NetNode) -> OpEntry | None:
        """An op without an entry, or that a later opset has changed, may have a function body."""
        entry = super().find(node)
        if entry is not None and node.version <= LATEST_OPSET:
            return entry
        # It needs the `onnx` package, which is optional.
        from ngraph_ir.importers.onnx import functions

        if entry is not None:
            changed = functions.last_change(node.op_type, node.version)
            entry = None if changed > max(LATEST_OPSET, entry.since) else entry
        return entry or functions.expansion(node.op_type, node.version)

    def build(
        self, entry: OpEntry, inputs: Sequence[Any], attributes: dict[str, Any], call: Call
    ) -> Any:
        """The nodes of a function body each see to their own precision."""
        if entry is not super().find(call.source):
            return entry(inputs, attributes, call)
        return in_float32(lambda given: entry(given, attributes, call), inputs, call)


onnx_op = _OnnxOperators("ONNX")


def runtime_op(*op_types: str, **options: Any) -> Callable[[Function], Function]:
    """As `onnx_op`, for the ops of ONNX Runtime's own domain."""
    return onnx_op(*(f"com.microsoft.{each}" for each in op_types), **options)
