"""From a simplified graph to loop kernels and a memory plan, for any device."""

# Importing these registers their lowering rules.
from ngraph_ir.transformers.loops import control, product_rules, rules, sparse_rules, window_rules  # noqa: F401

__all__: list[str] = []
