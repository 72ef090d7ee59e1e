"""Trigonometric, hyperbolic and special functions. `test_composed_functions` has their ULP."""

import math

import numpy as np
from scipy import special

from ..record import Match, floating
from .elementwise import POSITIVE, binary, smooth

SINES = {"low": -0.95, "high": 0.95}


def erfc(x):
    """SciPy's is off by dozens of roundings in the tail."""
    return np.vectorize(math.erfc, otypes=[float])(x)


def lgamma(x):
    """SciPy's overflows at denormals, and has the other sign at -inf."""
    return np.where(abs(x) < 1e-300, -np.log(abs(x)), special.gammaln(np.where(x == -np.inf, 0, x)))


RECORDS = [
    smooth("tan", np.tan, {"low": -1.3, "high": 1.3}),
    smooth("atan", np.arctan),
    smooth("asin", np.arcsin, SINES),
    smooth("acos", np.arccos, SINES),
    smooth("sinh", np.sinh),
    smooth("cosh", np.cosh),
    smooth("erfc", erfc),
    smooth("lgamma", lgamma, POSITIVE, Match.SUMMED),
    binary("atan2", np.arctan2, floating, Match.ROUNDED),
    binary("logaddexp", np.logaddexp, floating, Match.SUMMED),
]
