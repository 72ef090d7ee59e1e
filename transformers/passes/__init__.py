"""Transformations of a computation's private copy of the graph. Two of them are public."""

from ngraph_ir.transformers.passes.device_passes import CommunicationPass, DeviceAssignPass

__all__ = ["CommunicationPass", "DeviceAssignPass"]
