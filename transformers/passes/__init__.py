"""Transformations of a computation's private copy of the graph. Two of them are public."""

from ngraph_ir.transformers.passes.placement import CommunicationPass, DeviceAssignPass

__all__ = ["CommunicationPass", "DeviceAssignPass"]
