"""How many terms a float32 total may take. Its error grows with their number."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, DType, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD
from ngraph_ir.op_graph.ops.identity import IDENTITY
from ngraph_ir.op_graph.symbolic import Length, is_at_most

# A sum takes at most this many terms before it is added to a float64 total.
SHORT_SUM = 128
# The same for sums of products and scattered sums, for which the wider total costs more.
SHORT_PRODUCT = 1024
# How far a sum is taken apart to find one of its terms.
_MOST_TERMS = 32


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


def other_terms(total: Op, term: Op) -> list[Op]:
    """What is added to `term` to give `total`, if that is how `total` comes about."""
    terms = [total]
    for _ in range(_MOST_TERMS):
        sums = [op for op in terms if op._primitive in (ADD, IDENTITY)]
        if term in terms or not sums:
            break
        terms.remove(sums[0])
        terms += sums[0].args
    return [op for op in terms if op is not term] if terms.count(term) == 1 else []
