"""Importing these modules registers their entries."""

from ngraph_ir.importers.tensorflow.ops import (  # noqa: F401
    checks,
    complexes,
    conditions,
    elementwise,
    images,
    indexing,
    layers,
    lists,
    loops,
    matrices,
    quantizing,
    random,
    recurrent,
    reductions,
    shapes,
    slicing,
    state,
    windows,
)
