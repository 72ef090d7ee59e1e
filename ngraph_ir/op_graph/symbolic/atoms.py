"""The factors of symbolic lengths. None is ever negative."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, MutableMapping, Sequence
from typing import Any, Protocol, TypeAlias

from ngraph_ir.runtime.formulas import Operation


class Atom:
    """A symbol, or an operation that no polynomial expresses. Equal atoms are one object.

    `hint` is a typical value. `value` is that in the call which `judge` stands for, if any.
    """

    __slots__ = (
        "__weakref__",
        "axes",
        "hint",
        "judge",
        "lowest",
        "name",
        "operands",
        "operation",
        "owner",
        "serial",
        "value",
    )
    _serials = itertools.count()

    def __init__(
        self,
        operation: Operation,
        operands: Sequence[Any],
        judge: Judge | None,
        value: int,
        hint: int,
    ) -> None:
        self.operation, self.operands = operation, tuple(operands)
        self.judge, self.value, self.hint = judge, value, hint
        self.serial = next(self._serials)
        # Of a symbol: what it is called, and whose length it is.
        self.name = ""
        self.owner: Any = None
        # What proofs take for its least value while no call is at hand.
        self.lowest = 0
        # Axes that have been made for lengths in which it is the newest atom.
        self.axes: dict[Hashable, Any] = {}


# A product of atoms in the order of their serials, and a sum of multiples of those.
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Judge(Protocol):
    """What lengths ask of the `Assumptions` that their symbols belong to."""

    symbols: list[Atom]
    atoms: MutableMapping[Hashable, Atom]
    lower_bounds: dict[Terms, int]
    solved: dict[Atom, Any]
    aliases: dict[Any, Any]

    def resolved(self, length: Any, /) -> Any: ...

    def assume_not_negative(self, length: Any, /) -> None: ...

    def assume_equal(self, x: Any, y: Any, /) -> None: ...
