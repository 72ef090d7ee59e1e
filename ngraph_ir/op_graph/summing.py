"""How many terms a float32 total may take. Its error grows with their number."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, DType, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length, is_at_most

# A sum takes at most this many terms before it is added to a float64 total.
SHORT_SUM = 128
# The same for sums of products and scattered sums, for which the wider total costs more.
SHORT_PRODUCT = 1024


def total_dtype(dtype: DType, terms: Length, most: int = SHORT_SUM) -> DType:
    """The type in which so many values of `dtype` are added one after another."""
    is_short = is_at_most(terms, most)
    return widened(dtype) if is_short or widened(dtype) != FLOAT32 else FLOAT64


def sum_in_runs(terms: Sequence[Op]) -> Op:
    """Short runs are added first, and then runs of those, so that no total takes many terms."""
    while len(terms) > 1:
        runs = [terms[at : at + SHORT_SUM] for at in range(0, len(terms), SHORT_SUM)]
        terms = [sum(run[1:], run[0]) for run in runs]
    return terms[0]
