"""Loads and runs what the `cpu` back end has compiled. It imports neither ops nor LLVM."""
