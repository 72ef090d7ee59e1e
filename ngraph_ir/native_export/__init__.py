"""Writes a model as an object file, its weights and a C header, to run without Python or LLVM."""

from ngraph_ir.native_export.exporting import NativeExport, export_native

__all__ = ["NativeExport", "export_native"]
