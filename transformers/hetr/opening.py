"""Takes apart the regions whose ops must communicate, since a device runs a region on its own."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.control.body import Output, bodies_of, copied
from ngraph_ir.op_graph.control.checkpoint import Checkpoint
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.correlation import Correlation
from ngraph_ir.op_graph.ops.joining import Concat
from ngraph_ir.op_graph.ops.slicing import Slice, items_along
from ngraph_ir.op_graph.ops.views import Broadcast
from ngraph_ir.op_graph.ops.windows import sized
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.symbolic import hint
from ngraph_ir.transformers.hetr.choosing import choose
from ngraph_ir.transformers.hetr.layouts import even_cut
from ngraph_ir.transformers.passes.placement import Device, placement_of

# A trip must have this many multiplications to pay for its transfers, as a layer's has. With more
# trips than this, compiling each one would take too long. A free count is never unrolled.
_MIN_TRIP_WORK, _MAX_TRIPS = 2**25, 64


def opened(roots: Sequence[Op], default: Device) -> list[Op]:
    """Such checkpoints are inlined, and such scans are unrolled if they have few, heavy trips."""
    values: dict[Op, list[Op]] = {}

    def copy(op: Op, args: list[Op]) -> Op:
        primitive = op._primitive
        if isinstance(primitive, Output) and args[0] in values:
            return values[args[0]][primitive.position]
        made = op if tuple(args) == op.args else rebuilt(op, args)
        if isinstance(primitive, Checkpoint) and _must_communicate(op, default):
            values[made] = primitive.body.applied(args)
        elif isinstance(primitive, Scan) and _is_worth_unrolling(op, primitive, default):
            with op._origin():
                values[made] = _unrolled(primitive, args)
        return made

    return copied(roots, {}, copy)


def _must_communicate(region: Op, default: Device) -> bool:
    placement = placement_of(region, default)
    inner = [op for body in bodies_of(region) for op in body.ops if op.args]
    if any(placement_of(op, default) != placement for op in inner):
        return True
    cuts = [even_cut(arg.axes, placement) for arg in region.args]
    return any(cuts) and choose(region, cuts, placement).gives is None


def _is_worth_unrolling(op: Op, scan: Scan, default: Device) -> bool:
    work = sum(_multiplications(inner) for inner in scan.body.ops)
    trips = scan.axis._length
    is_short = isinstance(trips, int) and 0 < trips <= _MAX_TRIPS
    return is_short and work >= _MIN_TRIP_WORK and _must_communicate(op, default)


def _multiplications(op: Op) -> int:
    if isinstance(op._primitive, Dot | Correlation):
        return hint((op.args[0].axes | op.args[1].axes)._size)
    return sum(_multiplications(inner) for body in bodies_of(op) for inner in body.ops)


def _unrolled(scan: Scan, args: Sequence[Op]) -> list[Op]:
    given, trips = list(args), {}
    for trip in range(scan.axis._extent)[:: -1 if scan.reverse else 1]:
        for position in scan.sequence_positions:
            x = args[position]
            given[position] = Op(Slice(items_along(x.axes, Axes(scan.axis), trip)), x)
        trips[trip] = scan.body.applied(given)
        given[: scan.carries] = trips[trip][: scan.carries]
    outputs, single = given[: scan.carries], sized(scan.axis, 1)
    for position in range(scan.carries, len(scan.body.results)):
        if position in scan.stack_positions:
            ys = [trips[trip][position] for trip in sorted(trips)]
            outputs.append(Op(Concat(single), *(Op(Broadcast(single + y.axes), y) for y in ys)))
        else:
            outputs.append(functools.reduce(ADD, [results[position] for results in trips.values()]))
    return outputs
