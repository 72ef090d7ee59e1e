"""From a simplified graph to loop kernels and a memory plan, for any device."""

__all__: list[str] = []
