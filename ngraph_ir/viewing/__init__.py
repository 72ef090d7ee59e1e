"""Pictures of graphs and computations."""

from ngraph_ir.viewing.drawing import Drawing, visualize

__all__ = ["Drawing", "visualize"]
