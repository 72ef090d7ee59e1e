"""Finds the contractions that are plain matrix products, and says them in cuBLAS's terms."""

from __future__ import annotations

from itertools import permutations
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.transformers.gpu.code.routines import Gemm, Matrix
from ngraph_ir.transformers.gpu.code.scope import pointers
from ngraph_ir.transformers.loops.kernels import Kernel

_MAX_INT = 2**31 - 1
_MAX_COUNT = 65535


class _Loop(NamedTuple):
    """The strides of the two factors and of the result."""

    extent: int
    a: int
    b: int
    c: int


def as_gemm(kernel: Kernel, x: int, y: int, store: int, tf32: bool) -> Gemm | None:
    """The product of the loads `x` and `y`, written as `store` would, if one call can do it."""
    for numbers in ((x, y, store), (y, x, store)):
        a, b, c = map(kernel.access, numbers)
        loops = list(map(_Loop, kernel.extents, *(each.strides for each in (a, b, c))))
        outer, inner = _merged(loops[: len(kernel.outer)]), _merged(loops[len(kernel.outer) :])
        if len(inner) != 1 or len(outer) not in (2, 3):
            continue
        (k,) = inner
        for m, n, *others in permutations(outer):
            (batch,) = others or [_Loop(1, 0, 0, 0)]
            if m.b or n.a or m.c != 1 or min(batch) < 0 or batch.extent > _MAX_COUNT:
                continue
            left = _matrix(a.dtype, (m.extent, m.a), (k.extent, k.a), batch.a)
            right = _matrix(b.dtype, (k.extent, k.b), (n.extent, n.b), batch.b)
            result = _matrix(c.dtype, (m.extent, m.c), (n.extent, n.c), batch.c)
            if left and right and result and not result.is_transposed:
                uses = tuple(pointers(kernel, [number])[0][1] for number in numbers)
                sizes = m.extent, n.extent, k.extent, batch.extent
                return Gemm(*sizes, left, right, result, tf32, uses)
    return None


def _merged(loops: list[_Loop]) -> list[_Loop]:
    """Makes one loop of any two that all three matrices step through as a single run."""
    for (i, slow), (j, fast) in permutations(enumerate(loops), 2):
        if slow[1:] == tuple(stride * fast.extent for stride in fast[1:]):
            rest = [loop for number, loop in enumerate(loops) if number not in (i, j)]
            return _merged([*rest, fast._replace(extent=slow.extent * fast.extent)])
    return loops


def _matrix(
    dtype: DType, rows: tuple[int, int], columns: tuple[int, int], step: int
) -> Matrix | None:
    """`rows` and `columns` are each a count and a stride."""
    for is_transposed, (minor, major) in enumerate([(rows, columns), (columns, rows)]):
        if minor[1] == 1 and minor[0] <= major[1] and max(major) <= _MAX_INT:
            return Matrix(dtype, major[1], step, bool(is_transposed))
    return None
