"""Imports Caffe2's nets without Caffe2."""

from ngraph_ir.importers.caffe2.importer import C2Importer
from ngraph_ir.importers.caffe2.ops import c2_op

__all__ = ["C2Importer", "c2_op"]
