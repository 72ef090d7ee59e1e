"""Chooses the free lengths of a model's inputs as a typical call has them."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ngraph_ir.cli.kinds import Kind, kinds_of
from ngraph_ir.cli.roles import Port, Role, Shape, is_of_encoder
from ngraph_ir.op_graph.errors import did_you_mean


class Dimension(NamedTuple):
    """`kind` is None if the length is given. Dimensions with one `key` are meant to be equal."""

    length: int
    kind: Kind | None
    key: object

    @property
    def usual(self) -> list[int]:
        """Without the shortest, which fit by being broadcast, and make no typical call."""
        return [n for n in self.kind.value if n > 8] if self.kind else []


Lengths = dict[str, list[Dimension]]

STEPS = max(len(kind.value) for kind in Kind)
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}
_LONGEST_FORMULA = 200


class Chooser:
    """`asked` has lengths by their names. An image has its channels last if `is_channels_last`."""

    def __init__(
        self,
        ports: Mapping[str, Port],
        asked: Mapping[str, int] | None = None,
        batch: int | None = None,
        is_channels_last: bool = False,
    ) -> None:
        self._ports, self._kinds = ports, kinds_of(ports, is_channels_last)
        self._by_name: dict[object, int] = {}
        self._by_kind = {} if batch is None else {Kind.BATCH: batch}
        self._take_given(asked or {})

    def lengths(self, step: int) -> Lengths:
        """With the usual lengths in that place of their lists, or the last."""
        usual = {kind: kind.value[: step + 1][-1] for kind in Kind if kind.value} | self._by_kind
        past, new = self._past(usual[Kind.PAST]), self._new(usual[Kind.NEW])
        if (total := self._total()) is not None and Kind.PAST not in self._by_kind:
            usual[Kind.PAST] = max(total - new, 0)
        usual.setdefault(Kind.TOTAL, past + new)
        named = {
            symbol: self._by_name.get(symbol, usual[kind])
            for name, port in self._ports.items()
            for symbol, kind in zip(port.shape, self._kinds[name], strict=True)
            if kind and isinstance(symbol, str) and kind is not Kind.TOTAL
        }

        def dimension(own: int | str | None, kind: Kind | None, place: int) -> Dimension:
            if isinstance(own, int) or kind is None:
                return Dimension(int(own or 0), None, None)
            if kind is Kind.TOTAL:
                return Dimension(usual[kind], None if kind in self._by_kind else kind, kind)
            if own in self._by_name or (kind is Kind.BATCH and kind in self._by_kind):
                return Dimension(self._by_name.get(own, usual[kind]), None, None)
            length = _evaluated(own, self._by_name | named) if own else None
            return Dimension(usual[kind] if length is None else length, kind, own or (kind, place))

        return {
            name: list(map(dimension, port.shape, self._kinds[name], range(len(port.shape))))
            for name, port in self._ports.items()
        }

    def _past(self, usual: int) -> int:
        """A decoder's file may fix this, as it may the next two."""
        caches = (name for name, port in self._ports.items() if port.role is Role.CACHE)
        fixed = [self._ports[n].shape[-2] for n in caches if Kind.PAST not in self._kinds[n]]
        return next((n for n in fixed if isinstance(n, int)), usual)

    def _new(self, usual: int) -> int:
        first = next(self._decoders(Role.DATA), (None, None))[1]
        return first if isinstance(first, int) else usual

    def _total(self) -> int | None:
        last = next(self._decoders(Role.MASK), (None,))[-1]
        return last if isinstance(last, int) else self._by_kind.get(Kind.TOTAL)

    def _decoders(self, role: Role) -> Iterator[Shape]:
        for name, port in self._ports.items():
            if port.role is role and len(port.shape) > 1 and not is_of_encoder(name):
                yield port.shape

    def _take_given(self, asked: Mapping[str, int]) -> None:
        """A length that is given holds for the others of its name, and is usual for its kind."""
        names: dict[str, None] = {}
        for name, port in self._ports.items():
            for own, symbol, kind in zip(port.shape, port.declared, self._kinds[name], strict=True):
                spellings = [x for x in (own, symbol) if isinstance(x, str)]
                spellings += ["N"] * (kind is Kind.BATCH)
                names |= dict.fromkeys(spellings)
                length = next((asked[x] for x in spellings if x in asked), own)
                if kind and isinstance(length, int):
                    self._by_kind.setdefault(kind, length)
                    if kind is not Kind.TOTAL:
                        self._by_name = dict.fromkeys(spellings, length) | self._by_name
        if unknown := [name for name in asked if name not in names]:
            hint = did_you_mean(unknown[0], names)
            raise ValueError(f"no input has a free length {unknown[0]!r}\n  hint: {hint}")


def _evaluated(formula: str, named: Mapping[object, int]) -> int | None:
    """Of a name, or of one such as "past + 1" whose parts other dimensions have."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        return named[node.id if isinstance(node, ast.Name) else None]

    if len(formula) > _LONGEST_FORMULA or not re.fullmatch(r"[\w +*/()-]+", formula):
        return None
    try:
        length = value(ast.parse(formula.strip(), mode="eval").body)
    except (SyntaxError, KeyError, ZeroDivisionError):
        return None
    return length if length > 0 else None


def shapes_of(lengths: Lengths) -> dict[str, tuple[int, ...]]:
    return {name: tuple(each.length for each in own) for name, own in lengths.items()}
