"""The ONNX importer. `load_model` opens the files; `onnx_op` registers an op."""

from ngraph_ir.importers.onnx import ops  # noqa: F401
from ngraph_ir.importers.onnx.registry import onnx_op

onnx_op.is_complete = True

__all__ = ["onnx_op"]
