"""`cast` between every pair of dtypes, against Python's own numbers."""

import math

import numpy as np
import pytest

import ngraph_ir as ng

from .harness import assert_matches, special_values_of
from .record import DTYPES, FLOATS, Match

# Either side of each integer type's limits, and ties of each float type.
EDGES = [
    sign * (2**bits + offset)
    for bits in (7, 8, 11, 15, 16, 24, 31, 32, 63, 64)
    for offset in (-1, 0, 1, 3)
    for sign in (1, -1)
]


def converted(number, dtype):
    if dtype.kind == "b" or dtype in FLOATS:
        return np.array(float(number)).astype(dtype)
    info = np.iinfo(dtype)
    if isinstance(number, float):
        return 0 if math.isnan(number) else int(min(max(number, info.min), info.max))
    return (number - info.min) % 2**info.bits + info.min


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_pair_of_dtypes(transformer, source):
    with np.errstate(all="ignore"):
        edges = np.array([converted(edge, source) for edge in EDGES], source)
        values = np.concatenate([special_values_of(source), edges])
        numbers = (values.astype(float) if source in FLOATS else values).tolist()
        expected = [np.array([converted(n, dtype) for n in numbers], dtype) for dtype in DTYPES]
    x = ng.placeholder({"A": len(values)}, source)
    results = transformer.computation([ng.cast(x, dtype) for dtype in DTYPES], x)(values)
    for actual, wanted in zip(results, expected, strict=True):
        assert actual.dtype == wanted.dtype
        assert_matches(actual, wanted, Match.BITS, 0, f"{source} to {wanted.dtype}")
