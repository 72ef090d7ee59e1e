"""The entries. Importing this package registers them."""

from ngraph_ir.importers.onnx.ops import (  # noqa: F401
    control,
    detection,
    elementwise,
    indexing,
    leaves,
    norms,
    packed,
    products,
    quantization,
    recurrent,
    reductions,
    resampling,
    runtime,
    sequences,
    shapes,
    spectra,
    windows,
)
