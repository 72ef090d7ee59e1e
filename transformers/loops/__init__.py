"""From a simplified graph to loop kernels and a memory plan, for any device."""

from ngraph_ir.transformers.loops import control, sparse_rules  # noqa: F401 (registers its rules)

__all__: list[str] = []
