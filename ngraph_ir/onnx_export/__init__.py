"""Writes a graph as standard ONNX. `docs/export-onnx.md` says what goes out, and how."""

from ngraph_ir.onnx_export.exporting import export_onnx

__all__ = ["export_onnx"]
