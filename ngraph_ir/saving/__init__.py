"""Graphs and state in files. The formats are described in `docs/saving.md`."""

from ngraph_ir.saving.checkpoints import load_tensors
from ngraph_ir.saving.errors import SavedFileError
from ngraph_ir.saving.loading import LoadedGraph, load
from ngraph_ir.saving.storing import save

__all__ = ["LoadedGraph", "SavedFileError", "load", "load_tensors", "save"]
