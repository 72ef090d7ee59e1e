"""The primitives, and the public functions that build them, by family."""
