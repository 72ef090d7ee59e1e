"""Transformations of a computation's private copy of the graph."""

__all__: list[str] = []
