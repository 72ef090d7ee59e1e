"""Polynomials of ops or of arrays, for functions that are composed of simpler ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ngraph_ir.op_graph.ops.coefficients import COEFFICIENTS


def polynomial(coefficients: Sequence[float], x: Any) -> Any:
    """The constant term comes first."""
    *lower, result = coefficients
    for coefficient in reversed(lower):
        result = result * x + coefficient
    return result


def fitted(name: str, x: Any) -> Any:
    """The polynomial of that name, with as many terms as the dtype of `x` needs."""
    return polynomial(COEFFICIENTS[name, x.dtype.itemsize], x)
