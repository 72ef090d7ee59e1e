"""The ONNX form of each primitive. Importing this registers them all."""

from ngraph_ir.onnx_export.rules import (
    control,
    elementwise,
    fourier,
    indexing,
    leaves,
    products,
    reductions,
    sorting,
    views,
    windows,
)

__all__ = [
    "control",
    "elementwise",
    "fourier",
    "indexing",
    "leaves",
    "products",
    "reductions",
    "sorting",
    "views",
    "windows",
]
