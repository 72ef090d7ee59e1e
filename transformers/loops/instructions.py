"""The instructions of the loop IR. Instructions of different classes never compare equal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.symbolic import (
    Length,
)


@dataclass(frozen=True, slots=True)
class _Typed:
    """`args` are the numbers of earlier instructions."""

    dtype: DType
    args: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Const(_Typed):
    """`text` is the value's repr, which tells -0.0 from 0.0 and makes NaN equal to itself."""

    args: tuple[int, ...] = field(default=(), kw_only=True)
    text: str


@dataclass(frozen=True, slots=True)
class Strided(_Typed):
    """Has a position: each loop's index times its stride, plus each computed index times its
    scale. The computed indices are the last of `args`."""

    strides: tuple[Length, ...]
    scales: tuple[Length, ...] = field(default=(), kw_only=True)

    @property
    def computed(self) -> Sequence[int]:
        return self.args[len(self.args) - len(self.scales) :]


@dataclass(frozen=True, slots=True)
class IndexValue(Strided):
    """The position plus `offset`, as a number. It is not negative if it has a `divisor`."""

    offset: Length = field(kw_only=True)
    divisor: int = field(default=1, kw_only=True)


@dataclass(frozen=True, slots=True)
class Nibble(Strided):
    """Four bits of the byte args[0]: the high ones if the position plus `offset` is odd."""

    offset: Length = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class Access(Strided):
    """Touches the element of `operand` at the position."""

    operand: int = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class Load(Access):
    """The element's value."""


@dataclass(frozen=True, slots=True)
class Store(Access):
    """Writes args[0] to the element."""


@dataclass(frozen=True, slots=True)
class AddTo(Access):
    """Adds args[0] to the element, or combines the two by another `function`."""

    function: str = field(default="add", kw_only=True)


@dataclass(frozen=True, slots=True)
class Apply(_Typed):
    """An elementwise function, named by the label of its primitive."""

    function: str


@dataclass(frozen=True, slots=True)
class Cast(_Typed):
    """args[0], converted to `dtype`."""


@dataclass(frozen=True, slots=True)
class Reduce(_Typed):
    """args[0], combined over the inner loops by `function`. It is known after its sweep."""

    function: str


@dataclass(frozen=True, slots=True)
class Hold(_Typed):
    """args[0], kept for later sweeps."""


@dataclass(frozen=True, slots=True)
class Recur(_Typed):
    """args[0] + args[1] * its own previous value."""


@dataclass(frozen=True, slots=True)
class Product(_Typed):
    """The sum over the inner loops of args[0] * args[1]: loads, of which one may be decoded."""


@dataclass(frozen=True, slots=True)
class Order(_Typed):
    """The positions that sort the load args[0]."""

    descending: bool


class SparseShape(NamedTuple):
    """`features` is the length of a row of the dense operand, and of the result."""

    rows: Length
    columns: Length
    features: Length
    stored: DType
    is_transposed: bool


@dataclass(frozen=True, slots=True)
class SparseProduct(_Typed):
    """The matrix at the load args[0], times the dense rows at the load args[1]."""

    shape: SparseShape


Write = Store | AddTo
Arithmetic = AddTo | Apply | Cast | Reduce | Recur | Product | Order | SparseProduct
Instruction = Const | IndexValue | Nibble | Load | Store | Hold | Arithmetic
