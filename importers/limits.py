"""Bounds on what a file may ask for, checked before anything is allocated."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.symbolic import Symbolic, exceeds

# Subgraphs and function calls within one another.
MAX_NESTING = 32
# Nodes, after functions are expanded and loops unrolled.
MAX_NODES = 1_000_000
# The trips of a loop that must be unrolled, and the pieces that a tensor is split into.
MAX_UNROLLED = 4096
MAX_RANK = 32
# A tensor whose size a file states without holding its data, such as a fill.
MAX_DECLARED_BYTES = 2**31
# Any tensor that a node computes.
MAX_TENSOR_BYTES = 2**36
# An input whose values decide a shape, so that each new value compiles a program.
MAX_DECIDING_ELEMENTS = 1024


def require_size(
    shape: Iterable[object], dtype: DType, what: str, limit: int = MAX_DECLARED_BYTES
) -> None:
    """Refuses a negative length, or a size past `limit`. Free lengths count as 1."""
    shape = tuple(shape)
    if len(shape) > MAX_RANK:
        raise ModelError(f"{what} has {len(shape)} dimensions; the limit is {MAX_RANK}")
    lengths = [n for n in shape if isinstance(n, int)]
    if any(isinstance(n, int | Symbolic) and exceeds(0, n) for n in shape):
        raise ModelError(f"{what} has a negative length in its shape {shape}")
    if (size := math.prod(lengths) * dtype.itemsize) > limit:
        raise ModelError(f"{what} of shape {shape} would take {size} bytes; the limit is {limit}")


def require_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ModelError(f"subgraphs and functions are nested more than {MAX_NESTING} deep")
