"""Runs and trains ONNX, TensorFlow and Caffe2 models without their frameworks."""

from ngraph_ir.importers.errors import ModelError, ModelFileError, UnsupportedError
from ngraph_ir.importers.loading import load_model
from ngraph_ir.importers.model import Model

__all__ = ["Model", "ModelError", "ModelFileError", "UnsupportedError", "load_model"]
