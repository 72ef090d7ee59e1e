"""Imports TensorFlow's GraphDefs, SavedModels and checkpoints, without TensorFlow."""

from ngraph_ir.importers.tensorflow import ops as _ops  # noqa: F401
from ngraph_ir.importers.tensorflow.importer import TFImporter
from ngraph_ir.importers.tensorflow.registry import tf_op

__all__ = ["TFImporter", "tf_op"]
