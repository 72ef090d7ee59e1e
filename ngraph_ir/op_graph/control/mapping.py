"""A body at every position of an axis, all at once. `ng.vmap` and `ng.jacobian` are built on it.

A value varies if it has the axis, which then comes first. Whatever does not is computed once.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.batching import batched, can_batch
from ngraph_ir.op_graph.control.body import (
    Body,
    Output,
    Parameter,
    Region,
    copied,
    outputs,
    parameter_like,
    with_nested,
)
from ngraph_ir.op_graph.control.checkpoint import Checkpoint
from ngraph_ir.op_graph.control.cond import Cond
from ngraph_ir.op_graph.control.custom_vjp import CustomVjp
from ngraph_ir.op_graph.control.scan import Loop, Scan, dependents
from ngraph_ir.op_graph.control.while_loop import While
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Reread, StopGradient
from ngraph_ir.op_graph.ops.indexing import Gather, checked_indices
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.logic import EQUAL, NOT, select
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.recurrence import cumsum
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.views import along, broadcast_to
from ngraph_ir.op_graph.primitive import Identity
from ngraph_ir.op_graph.rebuild import rebuilt


def mapped(body: Body, args: Sequence[Op], axis: Axis) -> list[Op]:
    """The results for each position of `axis`, which some of `args` have and no op of `body`."""
    args = [along(axis, x) if axis in x.axes else x for x in args]
    given = dict(zip(body.parameters, args, strict=True))
    varying = dependents(body.ops, [p for p, x in given.items() if axis in x.axes])
    if any(_has_own_lengths(op, varying) for op in body.ops):
        return _in_turn(body, args, axis)
    values: dict[Op, list[Op]] = {}

    def copy(op: Op, args: list[Op]) -> Op:
        if isinstance(op._primitive, Output) and args[0] in values:
            return values[args[0]][op._primitive.position]
        if not any(axis in x.axes for x in args):
            return rebuilt(op, args)
        with op._origin():
            if not isinstance(op._primitive, Region):
                return _mapped_op(op, args, axis)
            values[op] = _REGION_RULES[type(op._primitive)](op._primitive, args, axis)
        return op

    return copied(body.results, given, copy)


def _has_own_lengths(op: Op, varying: set[Op]) -> bool:
    """Whether each position may give it other lengths, so that no one tensor holds them all."""
    if isinstance(op._primitive, Region) and op in varying and op._primitive.changes_lengths:
        return True
    return not varying.isdisjoint(op._counts)


def _mapped_op(op: Op, args: list[Op], axis: Axis) -> Op:
    if isinstance(op._primitive, Reread):
        return rebuilt(op, [along(axis, x) for x in args])
    if isinstance(op._primitive, Identity):
        return rebuilt(op, args)
    if can_batch(op) and not any(x.axes._counts for x in args):
        return batched(op, args, axis)
    # The axes of `op` itself may follow the counts of the body that is being copied.
    one = rebuilt(op, parameters := _one_position(args, axis))
    if can_batch(one):
        return batched(one, args, axis)
    return _in_turn(Body(parameters, (one,)), args, axis)[0]


def _one_position(args: Sequence[Op], axis: Axis) -> tuple[Op, ...]:
    return tuple(Op(Parameter(x.axes - axis, x.dtype)) for x in args)


def _in_turn(body: Body, args: Sequence[Op], axis: Axis) -> list[Op]:
    """By a loop over the positions. What is the same for all is computed once, outside it."""
    loop = Loop(axis, reverse=False)
    inner = [loop.sequence(x) if axis in x.axes else loop.share(x) for x in args]
    results, varying = body.applied(inner), dependents(body.ops, _with(axis, body, args))
    loop.stacked = [y for y, old in zip(results, body.results, strict=True) if old in varying]
    for y in filter(loop.inside().sizes, loop.stacked):
        raise AxisError.at_source(
            f"cannot stack this along {axis.name.rstrip(chr(39))!r}: "
            "each position may give it another length",
            [y],
            "reduce it, or give it a fixed length, as ng.nonzero's `length` does",
        )
    made, outside = loop.build(), dict(zip(body.parameters, args, strict=True))
    return [
        made.stack(y) if old in varying else copied([old], outside)[0]
        for y, old in zip(results, body.results, strict=True)
    ]


def _with(axis: Axis, body: Body, args: Sequence[Op]) -> list[Op]:
    return [p for p, x in zip(body.parameters, args, strict=True) if axis in x.axes]


def _parameters(body: Body, varies: Iterable[bool], axis: Axis) -> list[Op]:
    return [
        Op(Parameter(axis + p.axes if each else p.axes, p.dtype))
        for p, each in zip(body.parameters, varies, strict=True)
    ]


def _mapped_body(body: Body, args: Sequence[Op], axis: Axis) -> Body:
    parameters = _parameters(body, [axis in x.axes for x in args], axis)
    return Body(tuple(parameters), tuple(mapped(body, parameters, axis)))


def _steady(body: Body, carries: int, args: list[Op], axis: Axis) -> tuple[Body, list[Op]]:
    """A loop's body and arguments, in which a carry varies from the start if it ever will."""
    while True:
        new = _mapped_body(body, args, axis)
        gaining = {k for k in range(carries) if axis in new.results[k].axes - args[k].axes}
        if not gaining:
            break
        args = [along(axis, x) if k in gaining else x for k, x in enumerate(args)]
    following = [broadcast_to(new.results[k], new.parameters[k].axes) for k in range(carries)]
    return Body(new.parameters, (*following, *new.results[carries:])), args


def _scan(scan: Scan, args: list[Op], axis: Axis) -> list[Op]:
    body, args = _steady(scan.body, scan.carries, args, axis)
    loop = Loop.of(dataclasses.replace(scan, body=body), args)
    made = loop.build()
    stacks = [along(axis, made.stack(y)) if axis in y.axes else made.stack(y) for y in loop.stacked]
    return [*made.finals(), *stacks, *made.sums()]


def _checkpoint(region: Checkpoint, args: list[Op], axis: Axis) -> list[Op]:
    body = _mapped_body(region.body, args, axis)
    return outputs(Op(dataclasses.replace(region, body=body), *args), range(len(body.results)))


def _custom_vjp(region: CustomVjp, args: list[Op], axis: Axis) -> list[Op]:
    args = [along(axis, x) if k < 2 * region.results else x for k, x in enumerate(args)]
    rule = dataclasses.replace(region, backward=_mapped_body(region.backward, args, axis))
    return outputs(Op(rule, *args), range(region.results))


def _cond(cond: Cond, args: list[Op], axis: Axis) -> list[Op]:
    chosen, *operands = args
    count = len(cond.if_true.results)
    if axis not in chosen.axes:
        yes, no = (_mapped_body(body, operands, axis) for body in (cond.if_true, cond.if_false))
        axes = [max(x.axes, y.axes, key=len) for x, y in zip(yes.results, no.results, strict=True)]
        bodies = [Body(b.parameters, tuple(map(broadcast_to, b.results, axes))) for b in (yes, no)]
        return outputs(Op(Cond(*bodies), *args), range(count))
    if not _may_repeat(cond):
        return _region_in_turn(cond, args, axis, count)
    sides = (
        _where_taken(cond.if_true, chosen, operands, axis),
        _where_taken(cond.if_false, NOT(chosen), operands, axis),
    )
    return [along(axis, select(chosen, x, y)) for x, y in zip(*sides, strict=True)]


def _where_taken(branch: Body, taken: Op, args: list[Op], axis: Axis) -> list[Op]:
    """Results that are right where the branch is `taken`. It runs only if it is taken somewhere."""
    parameters = (parameter_like(taken), *map(parameter_like, args))
    results = mapped(branch, _standing_in(parameters[0], parameters[1:], axis), axis)
    zeros = [filled(0, y.dtype, y.axes) for y in results]
    cond = Cond(Body(parameters, tuple(results)), Body(parameters, tuple(zeros)))
    return outputs(Op(cond, _anywhere(taken), taken, *args), range(len(results)))


def _while(loop: While, args: list[Op], axis: Axis) -> list[Op]:
    count = loop.carries
    body, steady = _steady(loop.body, count, args, axis)
    if axis not in steady[0].axes:
        return outputs(Op(dataclasses.replace(loop, body=body), *steady), range(count))
    if not _may_repeat(loop):
        return _region_in_turn(loop, args, axis, count)
    # It goes on while any position does. One that has ended keeps its values.
    args = [along(axis, x) if k < count else x for k, x in enumerate(args)]
    parameters = list(map(parameter_like, args))
    running = parameters[0]
    advanced = mapped(loop.body, _standing_in(running, parameters, axis), axis)
    following = [
        broadcast_to(select(running, new, old), old.axes)
        for new, old in zip(advanced, parameters, strict=False)
    ]
    any_runs = _anywhere(args[0])
    body = Body((parameter_like(any_runs), *parameters), (_anywhere(following[0]), *following))
    return outputs(Op(While(body, count + 1, loop.max_trips), any_runs, *args), range(1, count + 1))


def _standing_in(is_active: Op, args: Sequence[Op], axis: Axis) -> list[Op]:
    """`args`, in which each position that is not active has the values of one that is.

    So a body sees only what a loop over the positions would give it. Other values might fail its
    checks, keep it looping, or put NaN into the gradient of what the positions share.
    """
    before_first = EQUAL(cumsum(converted(is_active, INT64), axis), 0)
    donor = checked_indices(_count(before_first), axis, wraps=False)

    def replaced(x: Op) -> Op:
        stand_in = Op(StopGradient(), Op(Gather(axis), x, donor))
        return broadcast_to(select(is_active, x, stand_in), x.axes)

    return [replaced(x) if axis in x.axes else x for x in args]


def _count(flags: Op) -> Op:
    return total(converted(flags, INT64), flags.axes)


def _anywhere(flags: Op) -> Op:
    return _count(flags) > 0


def _may_repeat(region: Region) -> bool:
    """Whether nobody could tell if it ran again on the same values, as a callback's owner could."""
    ops = with_nested(op for body in region.bodies.values() for op in body.ops)
    return all(
        not op.args or isinstance(op._primitive, Identity | Region | Output) or can_batch(op)
        for op in ops
    )


def _region_in_turn(region: Region, args: list[Op], axis: Axis, count: int) -> list[Op]:
    parameters = _one_position(args, axis)
    results = outputs(Op(region, *parameters), range(count))
    return _in_turn(Body(parameters, tuple(results)), args, axis)


_REGION_RULES: dict[type, Callable[[Any, list[Op], Axis], list[Op]]] = {
    Scan: _scan,
    Cond: _cond,
    While: _while,
    Checkpoint: _checkpoint,
    CustomVjp: _custom_vjp,
}
