"""The entries. Importing this package registers them."""

from ngraph_ir.importers.onnx.ops import (  # noqa: F401
    control,
    detection,
    elementwise,
    indexing,
    leaves,
    norms,
    products,
    quantization,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    spectra,
    windows,
)
