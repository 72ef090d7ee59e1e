"""From a graph with tags to a copy in which every op has devices, and every move has its ops."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Sequence

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Output, Region, copied, with_nested
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.leaves import Iota, Size
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.ops.reductions import ArgReduce, Variance
from ngraph_ir.op_graph.ops.softmax import _Normalisation
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.ordered_set import OrderedSet
from ngraph_ir.op_graph.origin import Origin
from ngraph_ir.op_graph.primitive import IDENTITY, Primitive
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.transformers.hetr.opening import opened
from ngraph_ir.transformers.passes import CommunicationPass, DeviceAssignPass, simplify
from ngraph_ir.transformers.passes.device_passes import Registrar
from ngraph_ir.transformers.passes.folding import fold_constants
from ngraph_ir.transformers.passes.graph import Graph, Initial, Input
from ngraph_ir.transformers.passes.placement import (
    Device,
    Placement,
    assigned,
    has_placement,
    placement_of,
)
from ngraph_ir.transformers.passes.regions import rewrite_with_regions
from ngraph_ir.transformers.passes.rewriting import rule


def place(
    graph: Graph,
    state: Sequence[Placement],
    readers: Placement | None,
    default: Device,
    registrar: Registrar,
) -> Graph:
    """`state` says where each state is held. The results go to `readers`, or by default to the
    first device that has them. Each output of the copy is an identity op where it is wanted."""
    _warn_of_misspelt_axes(graph)
    copies = {op: _moved(op, where) for op, where in zip(graph.state, state, strict=True)}
    graph = graph.mapped(lambda root: copied([root], copies, _copy)[0])
    graph = rewrite_with_regions(graph, _RULES, finish=False)
    graph = graph.with_outputs(opened(graph.outputs, default))

    targets = [readers or Placement(placement_of(op, default).devices[:1]) for op in graph.results]
    targets += [state[position] for position in graph.updates]
    graph = graph.with_outputs(list(map(_delivered, graph.outputs, targets)))
    _follow_updates(graph, default)
    _feed_directly(graph, default)

    roots = [*graph.arguments, *graph.state, *graph.outputs]
    DeviceAssignPass(registrar, default.kind, str(default.number)).do_pass(roots)
    CommunicationPass(OrderedSet()).do_pass(roots)
    return graph


def _warn_of_misspelt_axes(graph: Graph) -> None:
    """A graph may well lack the parallel axis, but one with a similar name suggests a slip."""
    ops = list(with_nested(graph.ops()))
    names = {name for op in ops for name in op.axes.names}
    lines = {name: op._line for op in ops if isinstance(name := op.metadata.get("parallel"), str)}
    for name, line in lines.items():
        if name not in names and (similar := difflib.get_close_matches(name, names, 1, 0.75)):
            problem = f"parallel={name!r} splits nothing, as no tensor has that axis"
            hint = f"did you mean {similar[0]!r}?"
            warnings.warn_explicit(f"{problem}; {hint}", UserWarning, line.path, line.number)


def _moved(op: Op, placement: Placement) -> Op:
    copy = rebuilt(op, op.args)
    copy.metadata.update(placement.tags())
    return copy


def _copy(op: Op, args: list[Op]) -> Op:
    """A region without tags runs where its body says, and its outputs are where it is."""
    copy = rebuilt(op, args)
    if isinstance(op._primitive, Output):
        copy.metadata = dict(args[0].metadata)
    elif isinstance(op._primitive, Region) and not has_placement(op):
        tagged = next(filter(has_placement, with_nested([op])), op)
        copy.metadata = dict(tagged.metadata)
    return copy


def _delivered(op: Op, target: Placement) -> Op:
    with Origin(op._line, target.tags()):
        return Op(IDENTITY, op)


def _share_count(op: Op) -> int:
    """Among how many devices a length is shared, where the user says how to combine their work."""
    if not (isinstance(op._primitive, Size) and op.metadata.get("reduce_func")):
        return 1
    placement = assigned(op)
    return len(placement.devices) if placement.splits(op._primitive.axes) else 1


@rule(Cast)
def _count_of_one_device(op: Op) -> Op | None:
    """With `reduce_func`, a mean's partial result is the mean of a device's share."""
    (size,) = op.args
    if (count := _share_count(size)) == 1 or not dtypes.is_float(op.dtype):
        return None
    assert isinstance(size._primitive, Size)
    whole = Op(Size(Axes(Axis(size._primitive.axes._size))))
    return converted(converted(whole, dtypes.FLOAT64) / count, op.dtype)


@rule(Primitive)
def _fold_constants(op: Op) -> Op | None:
    return fold_constants.apply(op) if _share_count(op) == 1 else None


@rule(ArgReduce, Variance, _Normalisation, Initial)
def _expand_across_devices(op: Op) -> Op | None:
    """Statistics over a cut axis -> the sums and maxima that they consist of."""
    primitive = op._primitive
    is_spread = isinstance(primitive, Initial) or assigned(op).splits(vars(primitive)["over"])
    return primitive.expand(*op.args) if is_spread else None


# The rules that look at lengths are left to each device, which has other lengths.
_LATER = (fold_constants, simplify.expand)
_RULES = (
    _count_of_one_device,
    *(each for each in simplify.RULES if each not in _LATER),
    _fold_constants,
    _expand_across_devices,
)


def _follow_updates(graph: Graph, default: Device) -> None:
    """Untagged elementwise ops that only compute new values of state run where that state is."""
    wanted: dict[Op, list[Placement | None]] = {}
    sinks = set(graph.updates.values())
    for op in reversed(Op.ordered_ops(graph.outputs)):
        target = placement_of(op, default) if op in sinks else None
        users = wanted.pop(op, [None])
        is_light = isinstance(op._primitive, Elementwise | Cast | Broadcast | Relabel)
        if is_light and not has_placement(op) and None not in users:
            known = list(filter(None, users))
            if len({each.devices for each in known}) == 1:
                target = max(known, key=lambda each: each.splits(op.axes))
                op.metadata.update(target.tags())
        for arg in op.args:
            wanted.setdefault(arg, []).append(target)


def _feed_directly(graph: Graph, default: Device) -> None:
    """What any device can have without a transfer gets a copy wherever it is used."""
    copies: dict[tuple[Op, Placement], Op] = {}
    for op in graph.ops():
        if any(map(_is_at_hand, op.args)):
            placement = placement_of(op, default)
            for arg in filter(_is_at_hand, op.args):
                if (arg, placement) not in copies:
                    copies[arg, placement] = _moved(arg, placement)
            op.args = tuple([copies.get((arg, placement), arg) for arg in op.args])


def _is_at_hand(op: Op) -> bool:
    primitive = op._primitive
    if isinstance(primitive, Input):
        return primitive.is_sparse or not has_placement(op)
    is_fill = isinstance(primitive, Broadcast) and op.args[0].is_constant
    return is_fill or isinstance(primitive, Iota | Size)
