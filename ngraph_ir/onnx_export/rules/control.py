"""Loops and branches. What their bodies only read, they take from the graph around them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ngraph_ir.onnx_export.layouts import Dims, Value, arranged, placed, singly
from ngraph_ir.onnx_export.lowering import Lowering, lowers
from ngraph_ir.onnx_export.nodes import Scope, Shape, Tensor
from ngraph_ir.onnx_export.recurrent import Trips, as_recurrent
from ngraph_ir.onnx_export.shaping import Shaper
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.control.body import CountedOutput, Output, Region
from ngraph_ir.op_graph.control.checkpoint import Checkpoint
from ngraph_ir.op_graph.control.cond import Cond
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.control.while_loop import While
from ngraph_ir.op_graph.dtypes import BOOL, INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.summing import total_dtype
from ngraph_ir.op_graph.symbolic import symbol


def _shape(dims: Dims, axes: Axes) -> Shape:
    return tuple(axes[axes.index(axis)]._length if axis else 1 for axis in dims)


@lowers(Output)
def _output(lowering: Lowering, op: Op, primitive: Output) -> Value:
    value = lowering.outputs(op.args[0])[primitive.position]
    if type(primitive) is CountedOutput and value.tensor.op_type in ("If", "Loop"):
        # Outside the region, other counts stand for the lengths that it decides.
        value.tensor.shape = _shape(value.dims, op.axes)
    return value


@lowers(Checkpoint)
def _checkpoint(lowering: Lowering, op: Op, primitive: Checkpoint) -> list[Value]:
    return lowering.applied(primitive.body, [lowering[arg] for arg in op.args])


@lowers(Cond)
def _cond(lowering: Lowering, op: Op, primitive: Cond) -> list[Value]:
    b, (chosen, *given) = lowering.b, (lowering[arg] for arg in op.args)
    layouts, branches = list[Dims](), {}
    for role, body in ("then_branch", primitive.if_true), ("else_branch", primitive.if_false):
        with lowering.subgraph() as branches[role]:
            results = lowering.applied(body, given)
            layouts = layouts or [[*x.in_order(x.axes)] for x in results]
            b.scope.outputs = [
                arranged(b, x, singly(dims)) for x, dims in zip(results, layouts, strict=True)
            ]
    types = [(x.dtype, x.shape) for x in branches["then_branch"].outputs]
    made = b.multiple("If", [b.reshape(chosen.tensor, ())], types, **branches)
    return _outputs(op, made, layouts)


def _loop_body(
    lowering: Lowering, carries: Sequence[Op], run: Callable[[Tensor, list[Value]], list[Value]]
) -> tuple[Scope, list[Dims], list[Value]]:
    """The body, the layouts of its carries, and what else `run(trip, carries)` gives.

    The body is made again if it leaves a carry in another layout, so that no trip transposes it.
    """
    b, layouts = lowering.b, [list(x.axes) for x in carries]
    for is_final in (False, True):
        with lowering.subgraph(is_branch=False) as body:
            trip, goes_on = b.input(INT64, ()), b.input(BOOL, ())
            pairs = zip(carries, layouts, strict=True)
            given = [
                placed(b.input(x.dtype, _shape(dims, x.axes)), dims, x.axes) for x, dims in pairs
            ]
            results = run(trip, given)
            following = list(zip(results, layouts, strict=False))
            body.outputs = [goes_on, *(arranged(b, x, singly(dims)) for x, dims in following)]
            for at, (old, carry) in enumerate(zip(body.inputs[2:], carries, strict=True), 1):
                if not carry.axes._counts:  # A run fails, as a call does, if it changes its length.
                    body.outputs[at] = b.reshape(body.outputs[at], old.shape)
        if is_final or all(x.stored == [a for a in dims if a in x.dims] for x, dims in following):
            break
        layouts = [x.in_order(x.axes) for x, _ in following]
    return body, list(layouts), results[len(carries) :]


@lowers(While)
def _while(lowering: Lowering, op: Op, primitive: While) -> list[Value]:
    b, count = lowering.b, primitive.carries
    shared = [lowering[arg] for arg in op.args[count:]]
    body, layouts, _ = _loop_body(
        lowering,
        primitive.body.parameters[:count],
        lambda trip, carries: lowering.applied(primitive.body, [*carries, *shared]),
    )
    body.outputs[0] = body.outputs[1]
    starts = [lowering.laid_out(arg, dims) for arg, dims in zip(op.args, layouts, strict=False)]
    made = b.multiple(
        "Loop", [None, starts[0], *starts], [(x.dtype, x.shape) for x in starts], body=body
    )
    return _outputs(op, made, layouts)


@lowers(Scan)
def _scan(lowering: Lowering, op: Op, primitive: Scan) -> list[Value]:
    """As a Loop, since runtimes refuse a Scan of no trips. Its sums are further carries."""
    b, axis, count = lowering.b, primitive.axis, primitive.carries
    trips = axis._length
    given = [lowering[arg] for arg in op.args]
    sequences = {}
    for at in primitive.sequence_positions:
        if axis in given[at].dims:
            dims = [own for own in given[at].stored if own != axis]
            sequences[at] = lowering.laid_out(op.args[at], [axis, *dims]), dims

    places = []

    def run(trip: Tensor, carries: list[Value]) -> list[Value]:
        place = b.map("Sub", b.scalar(trips - 1), trip) if primitive.reverse else trip
        places.append(place)
        arguments = [*carries, *given[count:]]
        for at, (x, dims) in sequences.items():
            arguments[at] = placed(b.gather(x, 0, place), dims, given[at].axes)
        return lowering.applied(primitive.body, arguments)

    body, layouts, others = _loop_body(lowering, primitive.body.parameters[:count], run)
    starts = [lowering.laid_out(arg, dims) for arg, dims in zip(op.args, layouts, strict=False)]
    stacked, summed = others[: len(others) - primitive.sums], others[len(others) - primitive.sums :]
    for term in summed:
        wide = total_dtype(term.tensor.dtype, trips)
        starts.append(b.expand(b.constant(0, wide), term.tensor.shape))
        with b.within(body):
            total = b.input(wide, term.tensor.shape)
            body.outputs.append(b.map("Add", total, b.cast(term.tensor, wide)))
    body.outputs += [x.tensor for x in stacked]
    loop = Trips(body, starts, trips, places[-1], primitive.reverse)
    made = as_recurrent(b, loop) or _as_loop(b, loop)
    layouts = [*layouts, *([axis, *y.dims] for y in stacked), *(y.dims for y in summed)]
    sums = [b.cast(x, y.tensor.dtype) for x, y in zip(made[count:], summed, strict=False)]
    return _outputs(op, [*made[:count], *made[len(starts) :], *sums], layouts)


def _as_loop(b: Shaper, loop: Trips) -> list[Tensor]:
    body, starts, trips = loop.body, loop.starts, loop.length
    types = [(x.dtype, x.shape) for x in starts]
    types += [(x.dtype, (trips, *x.shape)) for x in body.outputs[1 + len(starts) :]]
    made = list(b.multiple("Loop", [b.scalar(trips), b.constant(True), *starts], types, body=body))
    for at, x in enumerate(made[len(starts) :], len(starts)):
        if not (isinstance(trips, int) and trips):
            # After no trips, a runtime does not know the other lengths.
            shape, x.shape = x.shape, (trips, *(symbol("") for _ in x.shape[1:]))
            x = b.reshape(x, shape)
        made[at] = b.flip(x, 0) if loop.is_reversed else x
    return made


def _outputs(region: Op, tensors: Sequence[Tensor], layouts: Sequence[Dims]) -> list[Value]:
    assert isinstance(region._primitive, Region)
    return [
        Value(x, tuple(dims), region._primitive.output_type(region.args, position)[0])
        for position, (x, dims) in enumerate(zip(tensors, layouts, strict=True))
    ]
