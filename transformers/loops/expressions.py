"""Scalar expressions over named loop variables, and the buffers that they read."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import INT64, Array, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import (
    Length,
    product,
)
from ngraph_ir.op_graph.walk import post_order

if TYPE_CHECKING:
    from ngraph_ir.transformers.loops.statements import Statement


class Var(NamedTuple):
    """A loop over an axis. Operands that share an axis name share the variable."""

    key: Hashable
    extent: Length


class Index(NamedTuple):
    """`offset` plus multiples of loop variables and of computed integers."""

    offset: Length = 0
    terms: tuple[tuple[Var | Expr, Length], ...] = ()

    def scaled(self, factor: Length, plus: Length = 0) -> Index:
        return Index(self.offset * factor + plus, tuple([(t, c * factor) for t, c in self.terms]))


def combine(parts: Iterable[tuple[Index, Length]], offset: Length = 0) -> Index:
    """The sum of some indices, each times a factor."""
    terms: dict[Var | Expr, Length] = {}
    for index, factor in parts:
        offset += index.offset * factor
        for term, coefficient in index.terms:
            terms[term] = terms.get(term, 0) + coefficient * factor
    return Index(offset, tuple([pair for pair in terms.items() if pair[1]]))


def var_of(axis: Axis) -> Var:
    return Var(axis._key, axis._length)


def loops_over(axes: Iterable[Axis]) -> tuple[Var, ...]:
    """An axis of length 1 needs no loop."""
    return tuple([var for var in map(var_of, axes) if var.extent != 1])


def position(var: Var) -> Index:
    return Index() if var.extent == 1 else Index(0, ((var, 1),))


def positions(axes: Axes) -> tuple[Index, ...]:
    return tuple([position(var_of(axis)) for axis in axes])


def row_major(shape: Sequence[Length]) -> tuple[Length, ...]:
    return tuple([product(shape[dim + 1 :]) for dim in range(len(shape))])


def flat_position(axes: Axes) -> Index:
    return combine(zip(positions(axes), row_major(axes._lengths), strict=True))


@dataclass(eq=False)
class Buffer:
    """Memory for the value of `op`. Its strides stay open until layouts are chosen."""

    op: Op
    shape: tuple[Length, ...]
    dtype: DType
    strides: tuple[Length, ...] | None = None
    data: Array | None = None
    # The statement after which the buffer is complete; None for inputs and constants.
    producer: Statement | None = None
    writers: list[Statement] = field(default_factory=list)
    # A buffer whose memory this one takes over, if nothing needs the old contents any more.
    donor: Buffer | None = None
    # The input, state or result in whose memory this buffer may live; None for the arena.
    home: Buffer | None = None

    @property
    def size(self) -> Length:
        return product(self.shape)

    @property
    def nbytes(self) -> Length:
        return self.size * self.dtype.itemsize

    def pin(self) -> None:
        self.strides = row_major(self.shape)

    def address(self, index: Sequence[Index]) -> Index:
        assert self.strides is not None
        return combine(zip(index, self.strides, strict=True))


class Expr:
    """A scalar at one point of some loops. Two expressions are equal only if they are the same."""

    dtype: DType
    args: tuple[Expr, ...] = ()
    buffer: Buffer | None = None
    index: tuple[Index, ...] = ()
    # How many operations it takes; 0 for what costs no more than a plain load.
    size = 0

    def children(self) -> Sequence[Expr]:
        if not self.index:
            return self.args
        return [*self.args, *[t for dim in self.index for t, _ in dim.terms if isinstance(t, Expr)]]

    def substituted(self, substitution: Substitution) -> Expr:
        return self

    def _measure(self) -> None:
        if children := set(self.children()):
            self.size = 1 + sum([child.size for child in children])


class ConstExpr(Expr):
    def __init__(self, dtype: DType, value: float) -> None:
        self.dtype, self.value = dtype, value


class IndexExpr(Expr):
    """An index, as a number, divided and rounded down."""

    def __init__(self, index: Index, divisor: int = 1) -> None:
        self.dtype, self.index, self.divisor = INT64, (index,), divisor
        self._measure()

    def substituted(self, substitution: Substitution) -> Expr:
        return IndexExpr(substitution.index(self.index[0]), self.divisor)


class NibbleExpr(Expr):
    """The low half of a byte where the index is even, and the high half where it is odd."""

    def __init__(self, byte: Expr, index: Index) -> None:
        self.dtype, self.args, self.index = byte.dtype, (byte,), (index,)
        self._measure()

    def substituted(self, substitution: Substitution) -> Expr:
        return NibbleExpr(substitution(self.args[0]), substitution.index(self.index[0]))


class LoadExpr(Expr):
    buffer: Buffer

    def __init__(self, buffer: Buffer, index: tuple[Index, ...]) -> None:
        self.dtype, self.buffer, self.index = buffer.dtype, buffer, index
        self._measure()

    def substituted(self, substitution: Substitution) -> Expr:
        return LoadExpr(self.buffer, tuple(map(substitution.index, self.index)))


class ApplyExpr(Expr):
    """An elementwise function or a cast, named by the label of its primitive."""

    def __init__(self, function: str, dtype: DType, args: tuple[Expr, ...]) -> None:
        self.function, self.dtype, self.args = function, dtype, args
        self._measure()

    def substituted(self, substitution: Substitution) -> Expr:
        return ApplyExpr(self.function, self.dtype, tuple(map(substitution, self.args)))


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
        if not self._mapping:
            return expr
        if expr not in self._done:
            self._done[expr] = expr.substituted(self)
        return self._done[expr]

    def index(self, index: Index) -> Index:
        return combine([(self._term(term), factor) for term, factor in index.terms], index.offset)

    def _term(self, term: Var | Expr) -> Index:
        if isinstance(term, Expr):
            return Index(0, ((self(term), 1),))
        return self._mapping.get(term, Index(0, ((term, 1),)))


def with_buffers(expr: Expr, buffers: Mapping[Buffer, Buffer]) -> Expr:
    """A copy that reads other buffers."""
    return _Rebuffering(buffers)(expr)


class _Rebuffering(Substitution):
    def __init__(self, buffers: Mapping[Buffer, Buffer]) -> None:
        super().__init__({})
        self._buffers = buffers

    def __call__(self, expr: Expr) -> Expr:
        copy = expr.substituted(self)
        return LoadExpr(self._buffers[copy.buffer], copy.index) if copy.buffer else copy
