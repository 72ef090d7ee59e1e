"""Drops the outputs of loops and branches that nothing uses, and all that only they need."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from ngraph_ir.op_graph.control.body import Body, Output, Region
from ngraph_ir.op_graph.control.while_loop import While
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.rebuild import Recounter, rebuilt, rebuilt_as
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.passes.graph import Graph


class _Narrowed(NamedTuple):
    """A region's new primitive, the positions of the arguments that it keeps, and the new
    position of each output."""

    primitive: Region
    args: list[int]
    positions: dict[int, int]


def prune(graph: Graph) -> Graph:
    return graph.with_outputs(pruned(graph.outputs))


def pruned(
    roots: Sequence[Op], inputs: Callable[[Op], Sequence[Op]] = attrgetter("_inputs")
) -> list[Op]:
    live = set(roots)
    wanted: dict[Op, set[int]] = defaultdict(set)
    narrowed: dict[Op, _Narrowed] = {}
    kept = []
    for op in reversed(post_order(roots, inputs)):
        if op not in live:
            continue
        args = op.args
        if isinstance(op._primitive, Output):
            wanted[args[0]].add(op._primitive.position)
        elif isinstance(op._primitive, Region):
            narrowed[op] = _narrow(op._primitive, len(args), wanted[op])
            args = tuple(args[position] for position in narrowed[op].args)
        live.update(args, narrowed[op].primitive.counts() if op in narrowed else op._counts)
        kept.append((op, args))

    done: dict[Op, Op] = {}
    recounted = Recounter(done)
    for op, args in reversed(kept):
        new_args = tuple(done[arg] for arg in args)
        if op in narrowed:
            done[op] = recounted(rebuilt_as(op, narrowed[op].primitive, new_args))
        elif isinstance(op._primitive, Output):
            position = narrowed[args[0]].positions[op._primitive.position]
            output = dataclasses.replace(op._primitive, position=position)
            done[op] = recounted(rebuilt_as(op, output, new_args))
        else:
            done[op] = recounted(op) if new_args == args else rebuilt(recounted(op), new_args)
    return [done[root] for root in roots]


def _narrow(region: Region, arg_count: int, wanted: set[int]) -> _Narrowed:
    """A carry stays if it is wanted, or if something that stays is computed from it."""
    more = wanted | {0} if isinstance(region, While) else wanted
    results: list[int] = []
    while more:
        results = sorted({*results, *more})
        values = {
            role: pruned([body.results[position] for position in results], body.inside)
            for role, body in region.bodies.items()
        }
        used = {position for position in results if position < region.carried}
        for role, body in region.bodies.items():
            kept = [body.parameters[position] for position in used]
            reached = set(post_order([*values[role], *kept], body.inside))
            used.update(i for i, parameter in enumerate(body.parameters) if parameter in reached)
            leading = arg_count - len(body.parameters)
        more = {position for position in used if position < region.carried} - set(results)
    parameters = sorted(used)
    bodies = {
        role: Body(tuple(body.parameters[i] for i in parameters), tuple(values[role]))
        for role, body in region.bodies.items()
    }
    return _Narrowed(
        dataclasses.replace(region.keeping(parameters, results), **bodies),
        [*range(leading), *(leading + position for position in parameters)],
        {old: new for new, old in enumerate(results)},
    )
