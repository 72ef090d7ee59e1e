"""The ops that ONNX Runtime's optimisers, quantisers and LLM builder write.

They follow that project's `ContribOperators.md`, and its CPU kernels where the page is silent.
"""

from ngraph_ir.importers.onnx.ops.runtime import (  # noqa: F401
    activations,
    attention,
    blocks,
    embeddings,
    fused,
    grouped_attention,
    integer_products,
    norms,
    qlinear,
    rotary,
)
