"""Caffe2's operators. Importing this package registers them."""

from ngraph_ir.importers.caffe2.ops import (  # noqa: F401
    activations,
    arithmetic,
    cells,
    fills,
    images,
    linear,
    losses,
    normalization,
    reductions,
    segments,
    selecting,
    shapes,
    suppression,
    windows,
)
from ngraph_ir.importers.caffe2.ops.registry import c2_op

__all__ = ["c2_op"]
