"""Chooses how a group computes an op, be it a plain one or a loop or a branch."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.control.body import Body, Output, Parameter, Region
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.transformers.hetr.layouts import (
    SUMMANDS,
    Choice,
    Cut,
    Layout,
    even_cut,
    length_along,
    shrunk,
    sliced,
    stretch_of,
)
from ngraph_ir.transformers.hetr.sharding import along, on_summands, on_whole_values
from ngraph_ir.transformers.passes.placement import Placement


def choose(op: Op, layouts: Sequence[Layout], placement: Placement) -> Choice:
    """`layouts` are those that the arguments have, of which the choice keeps what it can."""
    if isinstance(op._primitive, Output):
        (region,) = layouts
        gives = region[op._primitive.position] if isinstance(region, tuple) else None
        return Choice(layouts, gives, lambda member, args: rebuilt(op, args))
    if choice := on_summands(op, layouts):
        return choice
    for cut in _candidates(op, layouts, placement):
        is_region = isinstance(op._primitive, Region)
        if choice := _region_along(op, cut, placement) if is_region else along(op, cut, layouts):
            return choice
    return on_whole_values(op)


def _candidates(op: Op, layouts: Sequence[Layout], placement: Placement) -> list[Cut]:
    held = [layout for layout in layouts if isinstance(layout, Cut)]
    held.sort(key=lambda cut: cut.key != placement.parallel)
    fresh = (even_cut(x.axes, placement) for x in (op, *op.args))
    return list(dict.fromkeys([*held, *filter(None, fresh)]))


def _region_along(op: Op, cut: Cut, placement: Placement) -> Choice | None:
    """Each device runs the region on its shards, if its bodies then need no communication."""
    region = op._primitive
    assert isinstance(region, Region)
    if isinstance(region, Scan) and region.axis._key == cut.key:
        return None
    placement = placement._replace(parallel=cut.key)

    def natural(x: Op) -> Cut | None:
        fits = length_along(x.axes, cut.key) == cut.bounds[-1]
        return cut if fits else even_cut(x.axes, placement)

    bodies = {}
    for role, body in region.bodies.items():
        bodies[role] = _CutBody(body, [natural(x) for x in body.parameters], placement)
        if not bodies[role].is_local:
            return None
    gives: list[Layout] = []
    for position, result in enumerate(next(iter(region.bodies.values())).results):
        found = {each.layouts[each.body.results[position]] for each in bodies.values()}
        wanted = natural(result) if position < region.carried else None
        if len(differing := {*found, wanted} - {None}) > 1:
            return None
        gives.append(differing.pop() if differing else None)
        is_carried = position < region.carried
        if gives[-1] != wanted if is_carried else not _can_leave(gives[-1]):
            return None

    def local(member: int, args: Sequence[Op]) -> Op:
        changes = {role: body.local(member, gives) for role, body in bodies.items()}
        return Op(dataclasses.replace(region, **changes), *args)

    return Choice([natural(arg) for arg in op.args], tuple(gives), local)


def _can_leave(layout: Layout) -> bool:
    """Trips and branches can pass on shards and partial sums, but no other partial results."""
    return layout in (None, SUMMANDS) or isinstance(layout, Cut)


class _CutBody:
    def __init__(self, body: Body, given: Sequence[Layout], placement: Placement) -> None:
        self.body = body
        self.layouts: dict[Op, Layout] = dict(zip(body.parameters, given, strict=True))
        self._choices: dict[Op, Choice] = {}
        self.is_local = True
        for op in body.ops[len(body.parameters) :]:
            held = [self.layouts[arg] for arg in op.args]
            self._choices[op] = choice = choose(op, held, placement)
            self.layouts[op] = choice.gives
            if any(has not in (None, need) for has, need in zip(held, choice.needs, strict=True)):
                self.is_local = False
                break

    def local(self, member: int, gives: Sequence[Layout]) -> Body:
        done = {
            x: Op(Parameter(shrunk(x.axes, stretch_of(self.layouts[x], member)), x.dtype))
            for x in self.body.parameters
        }

        def as_layout(x: Op, layout: Layout) -> Op:
            if self.layouts[x] == layout:
                return done[x]
            if layout != SUMMANDS:
                return sliced(done[x], stretch_of(layout, member))
            wide = dtypes.widened(x.dtype)
            return filled(0, wide, x.axes) if member else converted(done[x], wide)

        for op, choice in self._choices.items():
            with op._origin():
                done[op] = choice.local(member, list(map(as_layout, op.args, choice.needs)))
        parameters = tuple(done[x] for x in self.body.parameters)
        return Body(parameters, tuple(map(as_layout, self.body.results, gives)))
