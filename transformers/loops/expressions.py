"""Scalar expressions over named loop variables, and the buffers that they read."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import INT64, Array, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.walk import post_order

if TYPE_CHECKING:
    from ngraph_ir.transformers.loops.statements import Statement


class Var(NamedTuple):
    """A loop over an axis. Operands that share an axis name share the variable."""

    key: Hashable
    extent: int


class Index(NamedTuple):
    """`offset` plus multiples of loop variables and of computed integers."""

    offset: int = 0
    terms: tuple[tuple[Var | Expr, int], ...] = ()

    def scaled(self, factor: int, plus: int = 0) -> Index:
        return Index(self.offset * factor + plus, tuple([(t, c * factor) for t, c in self.terms]))


def combine(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """The sum of some indices, each times a factor."""
    terms: dict[Var | Expr, int] = {}
    for index, factor in parts:
        offset += index.offset * factor
        for term, coefficient in index.terms:
            terms[term] = terms.get(term, 0) + coefficient * factor
    return Index(offset, tuple([pair for pair in terms.items() if pair[1]]))


def var_of(axis: Axis) -> Var:
    return Var(axis._key, axis._extent)


def loops_over(axes: Iterable[Axis]) -> tuple[Var, ...]:
    """An axis of length 1 needs no loop."""
    return tuple([var for var in map(var_of, axes) if var.extent != 1])


def position(var: Var) -> Index:
    return Index() if var.extent == 1 else Index(0, ((var, 1),))


def positions(axes: Axes) -> tuple[Index, ...]:
    return tuple([position(var_of(axis)) for axis in axes])


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple([math.prod(shape[dim + 1 :]) for dim in range(len(shape))])


def flat_position(axes: Axes) -> Index:
    return combine(zip(positions(axes), row_major(axes._extents), strict=True))


@dataclass(eq=False)
class Buffer:
    """Memory for the value of `op`. Its strides stay open until layouts are chosen."""

    op: Op
    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...] | None = None
    data: Array | None = None
    # The statement after which the buffer is complete; None for inputs and constants.
    producer: Statement | None = None
    writers: list[Statement] = field(default_factory=list)
    # A buffer whose memory this one takes over, if nothing needs the old contents any more.
    donor: Buffer | None = None
    # The input, state or result in whose memory this buffer may live; None for the arena.
    home: Buffer | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def pin(self) -> None:
        self.strides = row_major(self.shape)

    def address(self, index: Sequence[Index]) -> Index:
        assert self.strides is not None
        return combine(zip(index, self.strides, strict=True))


class Expr:
    """One of: "const" (`value`), "index" (`index[0]`), "load" (`buffer[index]`), or a function."""

    __slots__ = ("args", "buffer", "dtype", "index", "kind", "size", "value")

    def __init__(
        self,
        kind: str,
        dtype: DType,
        args: tuple[Expr, ...] = (),
        buffer: Buffer | None = None,
        index: tuple[Index, ...] = (),
        value: Any = None,
    ) -> None:
        self.kind = kind
        self.dtype = dtype
        self.args = args
        self.buffer = buffer
        self.index = index
        self.value = value
        children = set(self.children())
        # How many operations it takes; 0 for what costs no more than a plain load.
        self.size: int = 1 + sum([child.size for child in children]) if children else 0

    def children(self) -> Sequence[Expr]:
        return self.args or [t for dim in self.index for t, _ in dim.terms if isinstance(t, Expr)]


def load(buffer: Buffer, index: tuple[Index, ...]) -> Expr:
    return Expr("load", buffer.dtype, buffer=buffer, index=index)


def index_value(index: Index) -> Expr:
    return Expr("index", INT64, index=(index,))


def nodes(roots: Iterable[Expr]) -> list[Expr]:
    return post_order(roots, Expr.children)


def indices_in(expr: Expr) -> Iterator[Index]:
    return (dim for node in nodes([expr]) for dim in node.index)


class Substitution:
    """Replaces loop variables by indices, all at once."""

    def __init__(self, mapping: Mapping[Var, Index]) -> None:
        self._mapping = {var: new for var, new in mapping.items() if new != position(var)}
        self._done: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        if not self._mapping or expr.kind == "const":
            return expr
        if expr not in self._done:
            args, index = tuple(map(self, expr.args)), tuple(map(self.index, expr.index))
            self._done[expr] = Expr(expr.kind, expr.dtype, args, expr.buffer, index)
        return self._done[expr]

    def index(self, index: Index) -> Index:
        return combine([(self._term(term), factor) for term, factor in index.terms], index.offset)

    def _term(self, term: Var | Expr) -> Index:
        if isinstance(term, Expr):
            return Index(0, ((self(term), 1),))
        return self._mapping.get(term, Index(0, ((term, 1),)))
