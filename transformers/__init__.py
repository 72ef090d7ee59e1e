"""The compiler: transformers turn graphs into callable computations."""

from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.plugins import Node, PluginTransformer
from ngraph_ir.transformers.program import Stats
from ngraph_ir.transformers.registry import (
    make_transformer,
    make_transformer_factory,
    set_transformer_factory,
    transformer_choices,
)

__all__ = [
    "Computation",
    "Node",
    "PluginTransformer",
    "Stats",
    "Transformer",
    "make_transformer",
    "make_transformer_factory",
    "set_transformer_factory",
    "transformer_choices",
]
