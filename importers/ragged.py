"""Branches and loops whose values change their lengths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.computed import count_of
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.control.ragged import size_of
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.views import Relabel

# How many rows a stack that grows has at first.
_FIRST_ROOM = 64


def same_kinds(these: Sequence[Any], those: Sequence[Any]) -> bool:
    """Whether they are tensors that differ at most in their lengths."""
    return all(
        isinstance(a, Op) and isinstance(b, Op) and (ps.rank(a), a.dtype) == (ps.rank(b), b.dtype)
        for a, b in zip(these, those, strict=True)
    )


def same_types(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return same_kinds(these, those) and list(map(ps.shape, these)) == list(map(ps.shape, those))


def loosened(these: Sequence[Op], those: Sequence[Op]) -> list[Op]:
    """`these`, with a counted axis wherever the length may differ from that of `those`."""
    return [_loosened(x, ps.shape(other)) for x, other in zip(these, those, strict=True)]


def _loosened(x: Op, others: Sequence[Any]) -> Op:
    if ps.shape(x) == others:
        return x
    axes = (
        axis if own == other or axis._counts else axis_of(count_of(size_of(axis)), axis.name)
        for axis, own, other in zip(x.axes, ps.shape(x), others, strict=True)
    )
    return Op(Relabel(Axes(axes)), x)


def named_like(new: Sequence[Op], old: Sequence[Op]) -> list[Op]:
    """`new` under the names of `old`, and on its very axes if the shapes are the same."""
    return [
        ps.like(a, b)
        if ps.shape(a) == ps.shape(b)
        else ps.labelled(_loosened(a, ps.shape(b)), b.axes.names)
        for a, b in zip(new, old, strict=True)
    ]


def cond(
    condition: Op, if_true: Callable[[], Sequence[Any]], if_false: Callable[[], Sequence[Any]]
) -> list[Op]:
    """`ng.cond` of two lists, which are matched by position and may have different lengths."""
    first: list[Op] = []

    def then() -> list[Op]:
        first.extend(if_true())
        return first

    def otherwise() -> list[Op]:
        if not same_kinds(first, second := if_false()):
            raise UnsupportedError("its branches give different ranks or types")
        return named_like(second, first)

    return list(ng.cond(condition, then, otherwise))


def only_if(holds: Op, problem: str, build: Callable[[], Sequence[Any]]) -> list[Op]:
    """The results of `build`, none of which is computed unless `holds`. If not, it raises."""
    built: list[Op] = []

    def then() -> list[Op]:
        built.extend(build())
        if not same_kinds(built, built):
            raise UnsupportedError("its branches give different ranks or types")
        return built

    def fail() -> list[Op]:
        zero = required(ps.constant(0), holds, problem)
        return [
            ps.full(
                [count_of(zero) if ps.is_counted(n) else n for n in ps.shape(x)],
                ng.cast(zero, x.dtype),
            )
            for x in built
        ]

    return cond(holds, then, fail)


def with_row(stack: Op, position: Op, row: Op) -> Op:
    return ng.put(stack, stack.axes[0], position, Op(Relabel(stack.axes[1:]), row))


def growing_loop(
    goes_on: Callable[[list[Op]], Op],
    advance: Callable[[list[Op]], list[Op]],
    start: Sequence[Op],
    stacks: int,
) -> list[Op]:
    """A `while_loop` whose first value counts the trips, and whose last `stacks` each get a row on
    every trip. Their room doubles when it is full, and the trips in between stay native."""

    def fill(state: list[Op]) -> list[Op]:
        more = count_of(ng.maximum(state[0], _FIRST_ROOM))
        room = ps.length_op(ps.shape(state[-1])[0] + more)
        grown = [
            ps.concat([x, ps.full([more, *ps.shape(x)[1:]], 0, x.dtype)], 0)
            for x in state[-stacks:]
        ]
        filled = ng.while_loop(
            lambda state: ng.logical_and(goes_on(state), state[0] < room),
            advance,
            [*state[:-stacks], *grown],
        )
        return named_like(filled, state)

    return list(ng.while_loop(goes_on, fill, list(start)))
